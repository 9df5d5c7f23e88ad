"""Stainability and the perinuclear halo, which Jeleń's Table 1 names as signs of LSIL.

Both are ratios within one cell, so they are independent of the illumination.
"""

import math

import numpy as np

from cytograde.core.types import Array
from cytograde.runtime.jit import jit_kernel

_HALO_BRIGHTNESS_RATIO = 1.1
_NO_THRESHOLD = -1


@jit_kernel
def _compute_optical_density(gray: float, reference: float) -> float:
    return math.log10(max(reference, 1.0) / max(gray, 1.0))


@jit_kernel
def _sum_masked_pixels(
    gray: Array, mask: Array, top: int, left: int, threshold: int
) -> tuple[int, int]:
    """Return the count and sum of the pixels above `threshold` under `mask` at (top, left)."""
    area = total = 0
    for y in range(mask.shape[0]):
        gray_row, mask_row = gray[top + y, left:], mask[y]
        for x in range(len(mask_row)):
            is_counted = (mask_row[x] != 0) & (gray_row[x] > threshold)
            area += is_counted
            total += np.int64(gray_row[x]) * is_counted
    return area, total


@jit_kernel
def _dilate_nucleus(
    nucleus: Array, radius: float, top: int, left: int, shape: tuple[int, int]
) -> Array:
    """Dilate the nucleus by a disc of `radius`, run by run, into an array of `shape`."""
    height, width = nucleus.shape
    runs, count = np.empty((height * (width + 1) // 2, 3), np.int64), 0
    for y in range(height):
        row, x = nucleus[y], 0
        while x < width:
            start = x
            while x < width and row[np.uint64(x)]:
                x += 1
            if x > start:
                runs[count, 0], runs[count, 1], runs[count, 2] = top + y, left + start, left + x
                count += 1
            x += 1
    half_chords = np.sqrt(radius * radius - np.arange(int(radius) + 1) ** 2).astype(np.int64)
    dilated = np.zeros(shape, np.uint8)
    for y in range(max(top - int(radius), 0), min(top + height + int(radius), shape[0])):
        low = high = 0  # overlapping intervals are merged before they are filled
        for run in range(count):
            row_distance = np.uint64(abs(runs[run, 0] - y))
            if row_distance < len(half_chords):
                start, stop = (
                    max(runs[run, 1] - half_chords[row_distance], 0),
                    runs[run, 2] + half_chords[row_distance],
                )
                if start > high or stop < low:
                    dilated[y, low:high] = 1
                    low, high = start, stop
                low, high = min(low, start), max(high, stop)
        dilated[y, low:high] = 1
    return dilated


@jit_kernel
def compute_stain_features(
    gray: Array, cell: Array, nucleus: Array, top: int, left: int
) -> tuple[float, ...]:
    """`gray` and `cell` cover the cell's box, which contains the nucleus's box at (top, left)."""
    area, total = _sum_masked_pixels(gray, nucleus, top, left, _NO_THRESHOLD)
    cell_area, cell_total = _sum_masked_pixels(gray, cell, 0, 0, _NO_THRESHOLD)
    if cell_area == area:
        return np.nan, np.nan, np.nan, np.nan
    density = _compute_optical_density(total / area, (cell_total - total) / (cell_area - area))
    # The ring is the cytoplasm within one nuclear radius of the nucleus.
    dilated = _dilate_nucleus(nucleus, math.sqrt(area / math.pi), top, left, cell.shape)
    flat = dilated.ravel()
    for index, inside in enumerate(cell.ravel()):
        flat[index] &= inside
    dilated_area, dilated_total = _sum_masked_pixels(gray, dilated, 0, 0, _NO_THRESHOLD)
    if dilated_area in (area, cell_area):
        return density, density * area, np.nan, np.nan
    outer_mean = (cell_total - dilated_total) / (cell_area - dilated_area)
    halo_threshold, ring_area = int(_HALO_BRIGHTNESS_RATIO * outer_mean), dilated_area - area
    halo_area = (
        _sum_masked_pixels(gray, dilated, 0, 0, halo_threshold)[0]
        - _sum_masked_pixels(gray, nucleus, top, left, halo_threshold)[0]
    )
    halo = _compute_optical_density(outer_mean, (dilated_total - total) / ring_area)
    return density, density * area, halo, halo_area / ring_area
