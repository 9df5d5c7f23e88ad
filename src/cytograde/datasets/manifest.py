"""Reader of manifests: tables with a row per sample."""

import math
import os
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from cytograde.core.errors import InputError
from cytograde.datasets.sample import Sample
from cytograde.io.corrections import resolve_exported_paths
from cytograde.io.tables import read_table

_PATH_COLUMNS = ("image", "nucleus_mask", "cell_mask")


def _normalize_separators(path: str, directory: Path) -> str:
    """Treat backslashes as separators, as Windows does, unless a file has them in its name."""
    if "\\" not in path or (os.sep == "/" and (directory / path).exists()):
        return path
    return path.replace("\\", "/")


def read_manifest_table(file: Path, known_columns: Collection[str] = ()) -> pd.DataFrame:
    """Read a table. In an export of the review page, replace image names by their paths."""
    return resolve_exported_paths(read_table(file, known_columns), file)


def parse_manifest(table: pd.DataFrame, file: Path) -> list[Sample]:
    """Convert a table from `read_table`. Its paths are relative to the directory of `file`."""
    samples, directory = [], file.parent
    for line_number, record in zip(table.index, table.to_dict("records"), strict=True):
        row = {name: value for name, value in record.items() if pd.notna(value) and value != ""}
        point = (row.get("x", -1), row.get("y", -1)) if "x" in row or "y" in row else None
        if "image" not in row:
            raise InputError(f"{file.name}: line {line_number}: the image is missing")
        if point and not 0 <= min(point) <= max(point) < math.inf:
            raise InputError(f"{file.name}: line {line_number}: x and y must both be 0 or more")
        paths = {
            name: _normalize_separators(row[name], directory)
            for name in _PATH_COLUMNS
            if name in row
        }
        files = {name: directory / path for name, path in paths.items()}
        samples.append(
            Sample(
                paths["image"],
                files["image"],
                row["label"],
                row.get("group"),
                row.get("mpp"),
                point,
                files.get("nucleus_mask"),
                files.get("cell_mask"),
                site=row.get("site"),
                category=row.get("category"),
            )
        )
    return samples
