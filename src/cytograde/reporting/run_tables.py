"""The image and case tables of a results directory, read without pandas for a fast start."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cytograde.core.classes import ClassSchema
from cytograde.core.names import normalize_name
from cytograde.io.csv_encoding import FORMULA_PATTERN
from cytograde.io.run_images import read_screen_record
from cytograde.reporting.cell_index import CellIndex, check_unedited


def _parse_field(column: str, text: str) -> object:
    if column.startswith("n_"):
        return int(text) if text else None
    if column in ("score", "mpp", "unreadable_fraction"):
        return float(text) if text else None
    return re.sub(f"^'({FORMULA_PATTERN})", r"\1", text)


def _read_rows(directory: Path, record: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    if name not in record["files"]:
        return []
    check_unedited(directory, record, name)
    with (directory / name).open(encoding="utf-8", newline="") as stream:
        return [
            {column: _parse_field(column, text) for column, text in row.items()}
            for row in csv.DictReader(stream)
        ]


@dataclass(frozen=True)
class RunTables:
    directory: Path
    record: dict[str, Any]  # run.json
    image_rows: list[dict[str, Any]]
    case_rows: list[dict[str, Any]]

    @classmethod
    def from_directory(cls, directory: Path) -> RunTables:
        record = read_screen_record(directory)
        rows = (_read_rows(directory, record, name) for name in ("images.csv", "cases.csv"))
        return cls(directory, record, *rows)

    def create_schema(self) -> ClassSchema:
        if review := self.record.get("review"):
            return ClassSchema.from_grades(review["grades"], review["normal_grades"])
        # cytograde 0.1 recorded the classes only as column names.
        grades = [c[2:] for c in self.image_rows[0] if c.startswith("n_") and c != "n_cells"]
        normal_grades = [g for g in grades if normalize_name(g).startswith(("nilm", "normal"))]
        return ClassSchema.from_grades(grades, normal_grades)

    def open_cell_index(self) -> CellIndex:
        cell_counts = {row["image"]: row["n_cells"] for row in self.image_rows}
        return CellIndex(self.directory, self.record, self.create_schema().grades, cell_counts)
