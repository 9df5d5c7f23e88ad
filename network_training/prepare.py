"""Normalize the public data sets, assign their folds, and write the archive for `train`."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.model_selection import StratifiedGroupKFold

from cytograde.core.cell import Cell
from cytograde.core.types import Array
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.patches import FoveatedPatchSampler, get_overlapping_views
from cytograde.models.model_file import load_model
from network_training import labels
from network_training.archive import FOLD_COUNT, Archive, encode_image, encode_mask
from network_training.artifacts import draw_artifact
from network_training.sources import AnnotatedImage, Mark, read_all_sources

CLASSIFIER_SAMPLER = FoveatedPatchSampler(center_mpp=0.42, radius_um=32)
SEGMENTER_SAMPLER = FoveatedPatchSampler(center_mpp=0.4, radius_um=52)
_MAX_BLOBS_PER_MEGAPIXEL = 200
_ARTIFACT_FRACTION = 0.15  # of the fields that are benign or completely marked
_MIN_OUTLINE_AGREEMENT = 0.92
_MAX_RECENTERING_UM = 3.5


def find_blobs(pixels: Array) -> Array:
    """Return the (x, y) of the most distinct dark spots of about a nucleus's size."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    contrast = cv2.GaussianBlur(grey, (0, 0), 9) - cv2.GaussianBlur(grey, (0, 0), 3)
    is_peak = (contrast == cv2.dilate(contrast, np.ones((15, 15), np.uint8))) & (contrast > 4)
    rows, columns = np.nonzero(is_peak)
    count = 2 + _MAX_BLOBS_PER_MEGAPIXEL * grey.size // 10**6
    order = np.argsort(-contrast[rows, columns])[:count]
    return np.column_stack([columns, rows])[order] + 0.5


def _is_reliable(cell: Cell, transformed: Cell, label: int) -> bool:
    """Whether a model-labelled outline is stable, and has a plausible amount of cytoplasm."""
    own, other = get_overlapping_views(
        cell.full_mask,
        transformed.full_mask,
        transformed.left - cell.left,
        transformed.top - cell.top,
    )
    dice = 2 * (own & other).sum() / (cell.full_mask.sum() + transformed.full_mask.sum())
    min_area_ratio = 9 if label & labels.NILM else 4 if label & labels.LOW_GRADE else 1.4
    return (
        dice > _MIN_OUTLINE_AGREEMENT and cell.full_mask.sum() > min_area_ratio * cell.nucleus.sum()
    )


def add_model_outlines(item: AnnotatedImage, normalized: NormalizedImage) -> list[Mark]:
    """Outline marked points with the shipped segmenter, and move each to its nucleus's center."""
    segmenter = load_model().segmenter
    points = np.reshape([(mark.x, mark.y) for mark in item.marks], (-1, 2))
    outlines = (
        segmenter.segment_cells(normalized, points, transforms, False)
        for transforms in ((0, 5), (3,))
    )
    marks = []
    for mark, point, cell, transformed in zip(item.marks, points, *outlines, strict=True):
        if cell and np.linalg.norm(cell.centre - point) * item.image.mpp < _MAX_RECENTERING_UM:
            is_reliable = transformed and _is_reliable(cell, transformed, mark.label)
            mark = Mark(*cell.centre, mark.label, cell if is_reliable else None)
        marks.append(mark)
    return marks


def _resample_masks(cell: Cell, scale: Array) -> tuple[Array, Array]:
    """Return soft masks on the normalized image's pixel grid, and their top left corner."""
    masks = np.dstack([cell.nucleus, cell.full_mask, np.zeros_like(cell.full_mask)]) * np.uint8(255)
    corner = np.array([cell.left, cell.top])
    origin = np.floor(corner / scale) - 2
    size = np.ceil(masks.shape[1::-1] / scale).astype(int) + 5
    matrix = np.column_stack([np.diag(1 / scale), (corner + 0.5) / scale - origin - 0.5])
    smooth = cv2.GaussianBlur(masks, (0, 0), 0.3 * scale[0], borderType=cv2.BORDER_REPLICATE)
    # Five grey levels locate the edge well enough, and compress to half the size.
    layers = np.rint(cv2.warpAffine(smooth, matrix, size.tolist()) / 63.75) * 63.75
    return layers.astype(np.uint8), origin


def assign_folds(images: pd.DataFrame, fold_count: int = FOLD_COUNT) -> Array:
    """Split each source by group. An image with no group is in no test fold."""
    folds = np.full(len(images), -1)
    for _, rows in images[images.group != ""].groupby("source"):
        if rows.group.nunique() < fold_count:
            folds[rows.index] = 0
            continue
        splitter = StratifiedGroupKFold(fold_count)
        for fold, (_, test) in enumerate(splitter.split(rows, rows.stratum, rows.group)):
            folds[rows.index[test]] = fold
    return folds


class ArchiveBuilder:
    def __init__(self) -> None:
        self._tables: dict[str, list[dict[str, Any]]] = {"images": [], "marks": [], "blobs": []}
        self._image_files: list[bytes] = []
        self._mask_files: list[bytes] = []

    def add_image(self, item: AnnotatedImage, rng: Generator) -> None:
        normalized = NormalizedImage.from_image(item.image)
        if item.source in ("cric", "bttfa"):
            item = replace(item, marks=add_model_outlines(item, normalized))
        pixels = np.ascontiguousarray(normalized.pixels[..., :3])
        marks = [self._convert_mark(mark, normalized.scale) for mark in item.marks]
        self._add_rows(item, pixels, marks, np.zeros(pixels.shape[:2], bool))
        is_eligible = item.source in ("cric", "mendeley", "bttfa") and not item.label
        if is_eligible and rng.random() < _ARTIFACT_FRACTION:
            kind = rng.choice(["bubbles", "ink", "text"], p=[0.4, 0.3, 0.3])
            pixels, covered = draw_artifact(rng, pixels[:448, :448], kind)
            height, width = covered.shape
            marks = [
                mark | {"mask": -1} for mark in marks if mark["x"] < width and mark["y"] < height
            ]
            self._add_rows(item, pixels, marks, covered, kind)

    def _convert_mark(self, mark: Mark, scale: Array) -> dict[str, Any]:
        (x, y), (width, height) = np.array([(mark.x, mark.y), mark.box_size]) / scale
        row = {"x": x, "y": y, "label": mark.label, "box_width": width, "box_height": height}
        row |= {"mask": -1, "mask_left": 0, "mask_top": 0}
        if mark.cell:
            layers, (left, top) = _resample_masks(mark.cell, scale)
            row |= {"mask": len(self._mask_files), "mask_left": left, "mask_top": top}
            self._mask_files.append(encode_mask(layers))
        return row

    def _add_rows(
        self,
        item: AnnotatedImage,
        pixels: Array,
        marks: list[dict[str, Any]],
        covered: Array,
        artifact: str = "",
    ) -> None:
        index, (height, width) = len(self._image_files), covered.shape
        self._image_files.append(encode_image(pixels))
        self._tables["images"].append(
            {key: getattr(item, key) for key in ("name", "source", "group", "stratum", "label")}
            | {"annotation": str(item.annotation), "is_crop": item.is_crop, "artifact": artifact}
            | {"width": width, "height": height, "fingerprint": item.image.compute_hash()}
        )
        for mark in marks:
            if covered[min(int(mark["y"]), height - 1), min(int(mark["x"]), width - 1)]:
                # A covered cell may be reported as what it is, or as an artifact.
                mark = mark | {"label": mark["label"] | labels.ARTIFACT}
            self._tables["marks"].append({"image": index} | mark)
        self._tables["blobs"] += [
            {"image": index, "x": x, "y": y, "is_covered": covered[int(y), int(x)]}
            for x, y in find_blobs(pixels)
        ]

    def build(self) -> Archive:
        images, marks, blobs = map(pd.DataFrame, self._tables.values())
        images["fold"] = assign_folds(images)
        grids = CLASSIFIER_SAMPLER.offsets, SEGMENTER_SAMPLER.offsets
        return Archive(images, marks, blobs, self._image_files, self._mask_files, *grids)


def build_archive(items: Iterable[AnnotatedImage]) -> Archive:
    builder, rng = ArchiveBuilder(), np.random.default_rng(0)
    for item in items:
        builder.add_image(item, rng)
    return builder.build()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/archive.zip"))
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    build_archive(read_all_sources(arguments.data_directory)).save(arguments.output)


if __name__ == "__main__":
    main()
