"""Readers of SIPaKMeD's two layouts.

The authors' layout is CLASS/FIELD.bmp and CLASS/CROPPED/FIELD_CELL.bmp, with contours in `.dat`
files. The indexed layout is `fields/CLASS/FIELD.jpg` and `crops/CLASS/FIELD_CELL.jpg`, with
`boxes.csv`, which locates crops in fields, and optionally `contours.json`.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import orjson
import pandas as pd
import shapely

from cytograde.core.errors import InputError
from cytograde.datasets.groups import format_run_of_numbers
from cytograde.datasets.sample import CellOutlines, Sample
from cytograde.io.discovery import find_images
from cytograde.io.header import FilePath
from cytograde.io.images import read_header

CROP_DIRECTORY = "CROPPED"
_BOXES_NAME, _CONTOURS_NAME = "boxes.csv", "contours.json"
_BOX_COLUMNS = ["crop", "field", "label", "left", "top", "width", "height"]
_FIELD_WIDTH_UM = 1024 * 0.32  # estimated from the size of normal cells
_FIELDS_PER_GROUP = 15  # Neighboring fields overlap.


def _parse_group(label: str, file_name: str) -> str | None:
    """Each class numbers its fields from 1."""
    match = re.match(r"\d+", file_name)
    return match and f"{label}/{format_run_of_numbers(int(match[0]), _FIELDS_PER_GROUP)}"


def _infer_mpp(field_files: Iterable[FilePath]) -> float | None:
    """Return the pixel size of the first whole field, or None if there is no such field."""
    for file in field_files:
        try:
            width, height = read_header(file).size
        except InputError:
            continue
        if 3 * width == 4 * height:
            return round(_FIELD_WIDTH_UM / width, 4)
    return None


def select_contoured_crops(root: FilePath, samples: list[Sample]) -> list[Sample]:
    """Return the crops if `samples` are in the authors' layout, and otherwise an empty list."""
    crops, field_files = [], []
    for sample in samples:
        stem = sample.name.removesuffix(sample.file.suffix)
        nucleus, cell = root / f"{stem}_nuc.dat", root / f"{stem}_cyt.dat"
        if nucleus.exists():
            group = _parse_group(sample.label, sample.file.name)
            crops.append(replace(sample, group=group, nucleus_mask=nucleus, cell_mask=cell))
        elif f"/{CROP_DIRECTORY}/" in sample.name:
            crops.append(replace(sample, group=_parse_group(sample.label, sample.file.name)))
        else:
            field_files.append(sample.file)
    if not any(crop.has_masks for crop in crops):
        return []
    mpp = _infer_mpp(field_files)
    return [replace(crop, mpp=mpp, level="cell") for crop in crops]


def find_indexed_root(path: Path) -> Path | None:
    """Return the root of the indexed layout, if `path` is that root or one of its parts."""
    path = path.resolve()
    root = path.parent if path.name in ("crops", "fields", _BOXES_NAME) else path
    is_indexed = (root / _BOXES_NAME).is_file() and (root / "fields").is_dir()
    return root if is_indexed else None


def _read_field_samples(root: Path) -> dict[str, Sample]:
    """Return the located cells, by the path of their crops."""
    contours_file = root / _CONTOURS_NAME
    try:
        boxes = pd.read_csv(root / _BOXES_NAME, usecols=_BOX_COLUMNS)[_BOX_COLUMNS]
        contours = orjson.loads(contours_file.read_bytes()) if contours_file.exists() else {}
        outlines_by_field = {
            field: [
                CellOutlines(shapely.Polygon(cell["nucleus"]), shapely.Polygon(cell["cell"]))
                for cell in cells
            ]
            for field, cells in contours.items()
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{_BOXES_NAME} or {_CONTOURS_NAME} in {root} is not in SIPaKMeD's format: {error}"
        ) from None
    samples = {}
    for crop, field, label, left, top, width, height in boxes.itertuples(index=False):
        box = left, top, left + width, top + height
        # A crop is its cell's bounding box plus a margin, so its cell is the largest inside it.
        area = shapely.box(*box).buffer(1)
        outlines = max(
            (o for o in outlines_by_field.get(field, []) if area.contains(o.cell.envelope)),
            key=lambda candidate: candidate.cell.envelope.area,
            default=None,
        )
        x, y = (outlines.nucleus if outlines else shapely.box(*box)).centroid.coords[0]
        group = _parse_group(label, Path(field).name)
        samples[crop] = Sample(
            field, root / field, label, group, point=(x, y), outlines=outlines, box=box
        )
    return samples


def read_indexed_samples(path: Path, root: Path) -> list[Sample]:
    """Read the crops or the located cells, according to `path`.

    The root itself gives each cell once: in its field if it is located, and otherwise as a crop.
    """
    part = path.resolve().relative_to(root).name
    samples = {} if part == "crops" else _read_field_samples(root)
    if part in ("", "crops") and (root / "crops").is_dir():
        for entry in find_images(root / "crops", "crops/"):
            label = entry.name.split("/")[1]
            crop = Sample(entry.name, entry.file, label, _parse_group(label, entry.file.name))
            samples.setdefault(entry.name, crop)
    mpp = _infer_mpp(sorted((root / "fields").glob("*/*")))
    return [
        replace(sample, name=sample.name.removeprefix(f"{part}/"), mpp=mpp, level="cell")
        for sample in samples.values()
    ]
