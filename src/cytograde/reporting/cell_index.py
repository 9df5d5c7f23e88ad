"""Random access to the cells of a results directory.

The index is a cache that is derived from cells.csv and the outlines, and rebuilt if it is missing.
"""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from cytograde.core.classes import GRADE_BY_CATEGORY
from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.io.csv_encoding import escape_csv_formula

CATEGORIES = ("", *GRADE_BY_CATEGORY)
_FORMAT_VERSION = 1
_FEATURE_PREFIX = b'{"type":"Feature",'


def get_cache_directory(results_directory: Path) -> Path:
    return results_directory / ".cytograde" / "review"


def get_overview_path(results_directory: Path, fingerprint: str) -> Path:
    name = hashlib.sha256(fingerprint.encode()).hexdigest()[:16]
    return get_cache_directory(results_directory) / f"overview-{name}.jpg"


def get_index_directory(results_directory: Path, record: Mapping[str, Any]) -> Path:
    files = {name: digest for name, digest in record["files"].items() if name != "report.html"}
    key = hashlib.sha256(orjson.dumps([_FORMAT_VERSION, files, list(FEATURES)])).hexdigest()[:16]
    return get_cache_directory(results_directory) / f"index-{key}"


def get_review_record_dtype(grade_count: int) -> np.dtype[np.void]:
    """Return the packed layout in which the front end (`cells.js`) receives cells."""
    return np.dtype(
        [
            ("cell_id", "<u4"),
            ("center", "<f4", 2),
            ("grade", "u1"),
            ("category", "u1"),  # an index into `CATEGORIES`
            ("flags", "u1"),
            ("probabilities", "<f4", (grade_count,)),
        ]
    )


def check_unedited(results_directory: Path, record: Mapping[str, Any], name: str) -> None:
    with (results_directory / name).open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != record["files"][name]:
            raise InputError(
                f"{results_directory / name} was edited after the run: run `screen` again, which "
                "restores it and keeps the edited copy"
            )


def _find_outline_offsets(path: Path, cell_count: int) -> Array:
    """Return the byte offset of each cell's line, or -1 for all if the file was edited."""
    offsets, position = [], 0
    with contextlib.suppress(OSError), path.open("rb") as stream:
        for line in stream:
            if line.startswith(_FEATURE_PREFIX):
                offsets.append(position)
            position += len(line)
    return np.array(offsets if len(offsets) == cell_count else [-1] * cell_count, "<i8")


def _convert_cell_table(table_path: Path, directory: Path, grades: Sequence[str]) -> list[str]:
    """Write the records and measurements of cells.csv to `directory`. Return the flag names."""
    import pyarrow
    import pyarrow.csv

    probability_names = [f"p_{grade}" for grade in grades]
    types = dict.fromkeys(["x", "y", *probability_names, *FEATURES], pyarrow.float64())
    types |= dict.fromkeys(["grade", "category", "flags"], pyarrow.string())
    types["cell_id"] = pyarrow.uint32()
    batches = pyarrow.csv.open_csv(
        table_path,
        pyarrow.csv.ReadOptions(block_size=1 << 22, use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), include_missing_columns=True
        ),
    )
    written_grades = [escape_csv_formula(grade) for grade in grades]
    flag_bits: dict[str, int] = {}

    def encode_flags(text: str) -> int:
        names = filter(None, text.split(";"))
        return sum(1 << flag_bits.setdefault(name, len(flag_bits)) for name in names)

    def stack_columns(batch: pyarrow.RecordBatch, names: Iterable[str]) -> Array:
        return np.asarray(batch.select(list(names)).to_tensor(null_to_nan=True))

    with (
        (directory / "records").open("wb") as record_stream,
        (directory / "measurements").open("wb") as measurement_stream,
    ):
        for batch in batches:
            records = np.zeros(len(batch), get_review_record_dtype(len(grades)))
            records["cell_id"] = batch["cell_id"].to_pylist()
            records["center"] = stack_columns(batch, ["x", "y"])
            records["grade"] = list(map(written_grades.index, batch["grade"].to_pylist()))
            records["category"] = [CATEGORIES.index(c or "") for c in batch["category"].to_pylist()]
            records["flags"] = list(map(encode_flags, batch["flags"].to_pylist()))
            records["probabilities"] = stack_columns(batch, probability_names)
            record_stream.write(records.tobytes())
            measurement_stream.write(stack_columns(batch, FEATURES).astype("<f4").tobytes())
    return list(flag_bits)


def _map_array(path: Path, dtype: np.dtype[Any]) -> Array:
    return np.memmap(path, dtype, "r") if path.stat().st_size else np.empty(0, dtype)


class CellIndex:
    """`cell_counts` holds each image's number of cells, by name, in the order of images.csv."""

    def __init__(
        self,
        results_directory: Path,
        record: Mapping[str, Any],
        grades: Sequence[str],
        cell_counts: Mapping[str, int],
    ) -> None:
        self._results_directory, self._cell_counts = results_directory, cell_counts
        self._starts = dict(zip(cell_counts, accumulate([0, *cell_counts.values()]), strict=False))
        self._outline_files: Mapping[str, str] = record.get("outline_files", {})
        directory = get_index_directory(results_directory, record)
        if not directory.exists():
            check_unedited(results_directory, record, "cells.csv")
            self._build(directory, grades)
        self.flag_names: list[str] = orjson.loads((directory / "flags").read_bytes())
        self.records = _map_array(directory / "records", get_review_record_dtype(len(grades)))
        self.measurements = _map_array(directory / "measurements", np.dtype(("<f4", len(FEATURES))))
        self._outline_offsets = _map_array(directory / "outline_offsets", np.dtype("<i8"))

    def _get_outline_path(self, image_name: str) -> Path:
        name = self._outline_files.get(image_name, f"outlines/{image_name}.geojson")
        path = self._results_directory / name
        if not path.resolve().is_relative_to(self._results_directory.resolve()):
            raise InputError(f"{name} is outside {self._results_directory}")
        return path

    def _build(self, directory: Path, grades: Sequence[str]) -> None:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            staging = Path(temporary_directory, "index")
            staging.mkdir()
            flag_names = _convert_cell_table(self._results_directory / "cells.csv", staging, grades)
            (staging / "flags").write_bytes(orjson.dumps(flag_names))
            with (staging / "outline_offsets").open("wb") as stream:
                for name, count in self._cell_counts.items():
                    path = self._get_outline_path(name)
                    stream.write(_find_outline_offsets(path, count).tobytes())
            if not directory.exists():  # another reviewer's server may have built it meanwhile
                staging.rename(directory)

    def get_rows(self, image_name: str) -> slice:
        """Return the image's rows of `records` and `measurements`."""
        start = self._starts[image_name]
        return slice(start, start + self._cell_counts[image_name])

    def read_outlines(self, image_name: str, cell_ids: Iterable[int]) -> list[list[Any]]:
        """Return the outlines of each cell and of its nucleus, or an empty list if unavailable."""
        offsets = self._outline_offsets[self.get_rows(image_name)]
        outlines = []
        for cell_id in cell_ids:
            try:
                with self._get_outline_path(image_name).open("rb") as stream:
                    stream.seek(offsets[cell_id - 1])
                    feature = orjson.loads(
                        stream.readline().rstrip().removesuffix(b"]}").rstrip(b",")
                    )
                parts = feature["geometry"], feature["nucleusGeometry"]
                outlines.append([part["coordinates"][0] for part in parts])
            except OSError, ValueError, LookupError, TypeError:  # the file was edited or deleted
                outlines.append([])
        return outlines


def delete_stale_cache(results_directory: Path, current_paths: Iterable[Path]) -> None:
    """Delete the indexes and overviews of earlier runs."""
    for path in set(get_cache_directory(results_directory).glob("*")) - set(current_paths):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)  # Windows keeps a running server's files open
        else:
            path.unlink(missing_ok=True)
