"""The files of a DICOM slide, which has one for each level or focal plane."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

_PREAMBLE_BYTES, _MAGIC_NUMBER = 128, b"DICM"
_PLANE_TAGS = ["TotalPixelMatrixFocalPlanes", "TotalPixelMatrixColumns", "ImageType"]


def is_dicom(file: Path) -> bool:
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            return stream.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == _MAGIC_NUMBER
    except OSError:
        return False


def _read_attributes(file: Path, names: list[str]) -> dict[str, Any]:
    if not is_dicom(file):
        return {}
    import pydicom  # slow to import

    try:
        dataset = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=names)
        return {name: dataset.get(name) for name in names}
    except Exception:  # OpenSlide reports a damaged file when it opens the slide.
        return {}


def read_series_id(file: Path) -> str | None:
    """Return the identifier that the files of one slide share, or None for any other file."""
    series_id = _read_attributes(file, ["SeriesInstanceUID"]).get("SeriesInstanceUID")
    return str(series_id) if series_id else None


@lru_cache(maxsize=8)
def _index_directory(directory: Path, file_names: frozenset[str]) -> dict[str | None, list[Path]]:
    files_by_series: dict[str | None, list[Path]] = {}
    for name in file_names:
        files_by_series.setdefault(read_series_id(directory / name), []).append(directory / name)
    return files_by_series


def list_series_files(file: Path) -> list[Path]:
    """Return the files in the directory of `file` that belong to its slide."""
    if (series_id := read_series_id(file)) is None:
        return [file]
    files_by_series = _index_directory(file.parent, frozenset(os.listdir(file.parent)))  # noqa: PTH208
    return sorted({file, *files_by_series.get(series_id, [])})


def count_focal_planes(file: Path) -> int:
    """Return the number of focal planes in all full-resolution files of the slide."""
    instances = [_read_attributes(member, _PLANE_TAGS) for member in list_series_files(file)]
    levels = [instance for instance in instances if "VOLUME" in (instance.get("ImageType") or ())]
    widths = [level["TotalPixelMatrixColumns"] or 0 for level in levels]
    return sum(
        level["TotalPixelMatrixFocalPlanes"] or 1
        for level, width in zip(levels, widths, strict=True)
        if width == max(widths)
    )
