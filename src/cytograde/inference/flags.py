"""Flags that mark a cell's outline or grade as less reliable."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import shapely

from cytograde.core.cell import Cell
from cytograde.core.types import Array
from cytograde.imaging.normalization import NORMALIZED_MPP, NormalizedImage
from cytograde.imaging.patches import get_overlapping_views

FLAG_NAMES = ("border", "overlapping", "out_of_focus", "unfamiliar")  # from the lowest bit
_NEAR_RADII = 3  # of a nucleus: another nucleus or the border within this distance causes errors
_MAX_EDGE_WIDTH_UM = 0.65  # as a Gaussian's sigma
_REBLUR_SIGMA = 1.5  # normalized pixels


def get_flag_bit(name: str) -> int:
    return 1 << FLAG_NAMES.index(name)


def _is_cut_by_border(cell: Cell, image: NormalizedImage, is_crop: bool) -> bool:
    """A crop's edge may touch its cell, so with `is_crop` only a long contact counts."""
    body, (rows, columns), (height, width) = cell.full_mask, cell.box, image.image_shape
    sides = (
        (rows.start == 0, body[0]),
        (rows.stop == height, body[-1]),
        (columns.start == 0, body[:, 0]),
        (columns.stop == width, body[:, -1]),
    )
    if any(touches and side.mean() > 0.6 * is_crop for touches, side in sides):
        return True
    if image.valid_mask is None:
        return False
    top, left = max(rows.start - 1, 0), max(columns.start - 1, 0)
    invalid = ~image.valid_mask[top : rows.stop + 1, left : columns.stop + 1]
    if not invalid.any():
        return False
    dilated = cv2.dilate(invalid.view(np.uint8), np.ones((3, 3), np.uint8))
    return bool(
        np.logical_and(
            *get_overlapping_views(dilated, body, columns.start - left, rows.start - top)
        ).any()
    )


def _is_nucleus_near_border(cell: Cell, image: NormalizedImage) -> bool:
    (x, y), (height, width) = cell.centre, image.image_shape
    return min(x, y, width - x, height - y) < _NEAR_RADII * cell.nucleus_radius


def compute_overlap_flags(centers_um: Array, radii_um: Array) -> Array:
    """Flag the nuclei that another one crowds. Overlapping cytoplasm alone predicts no error."""
    points = shapely.points(centers_um)
    indices, _ = shapely.STRtree(points).query(points, "dwithin", _NEAR_RADII * radii_um)
    is_crowded = np.bincount(indices, minlength=len(points)) > 1
    return is_crowded * np.uint8(get_flag_bit("overlapping"))


def estimate_edge_width(image: NormalizedImage, cell: Cell) -> float:
    """Estimate the blur of the nucleus's edge in µm, from how much more blur lowers its slope."""
    x, y = (cell.centre / image.scale).astype(int)
    radius = 5 + int(cell.nucleus_radius / image.scale[0])
    patch = image.pixels[
        max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1, 1
    ]
    sharp = patch.astype(np.float32)
    before, after = (
        float((cv2.Sobel(grey, -1, 1, 0) ** 2 + cv2.Sobel(grey, -1, 0, 1) ** 2).max())
        for grey in (sharp, cv2.GaussianBlur(sharp, (0, 0), _REBLUR_SIGMA))
    )
    # A step blurred by sigma has a steepest slope of 1 / sigma, and variances add.
    return (
        NORMALIZED_MPP * _REBLUR_SIGMA * math.sqrt(after / (before - after))
        if before > after
        else math.inf
    )


def compute_cell_flags(
    image: NormalizedImage, cells: Sequence[Cell], is_outlier: Array, is_crop: bool
) -> Array:
    """Return the flags that do not depend on other cells."""
    flags = {
        "border": [
            _is_cut_by_border(cell, image, is_crop)
            or (not is_crop and _is_nucleus_near_border(cell, image))
            for cell in cells
        ],
        "out_of_focus": [estimate_edge_width(image, cell) > _MAX_EDGE_WIDTH_UM for cell in cells],
        "unfamiliar": is_outlier,
    }
    return np.sum(
        [get_flag_bit(name) * np.array(values, int) for name, values in flags.items()], axis=0
    )


@cache
def format_flags(bits: int) -> str:
    return ";".join(name for name in FLAG_NAMES if bits & get_flag_bit(name))
