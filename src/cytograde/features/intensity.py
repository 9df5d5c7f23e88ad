"""Histogram statistics, local extrema and the radial intensity difference of the nucleus."""

import math

import numpy as np

from cytograde.core.types import Array
from cytograde.features._kernels.distance import compute_squared_distances
from cytograde.features._kernels.patch import GRAY_LEVEL_COUNT, MASKED_VALUE
from cytograde.runtime.jit import jit_kernel


@jit_kernel
def _count_local_extrema(patch: Array) -> tuple[float, float]:
    # In `shifted`, masked pixels have the lowest value instead of the highest.
    shifted = np.empty_like(patch)
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            shifted[y, x] = 0 if patch[y, x] == MASKED_VALUE else patch[y, x] + 1
    maxima = minima = 0
    for y in range(patch.shape[0] - 2):
        a, b, c = shifted[y], shifted[y + 1], shifted[y + 2]
        for x in range(patch.shape[1] - 2):
            neighbor_extremum = max(
                a[x], a[x + 1], a[x + 2], b[x], b[x + 2], c[x], c[x + 1], c[x + 2]
            )
            maxima += b[x + 1] > neighbor_extremum
        a, b, c = patch[y], patch[y + 1], patch[y + 2]
        for x in range(patch.shape[1] - 2):
            neighbor_extremum = min(
                a[x], a[x + 1], a[x + 2], b[x], b[x + 2], c[x], c[x + 1], c[x + 2]
            )
            minima += b[x + 1] < neighbor_extremum
    return float(maxima), float(minima)


@jit_kernel
def _sum_first_pixels(counts: Array, sums: Array, pixel_count: float) -> float:
    """Sum the first `pixel_count` pixels of ordered bins, prorating the last bin."""
    total = 0.0
    for i in range(len(counts)):
        if counts[i] >= pixel_count:
            return total + sums[i] * pixel_count / counts[i]
        total += sums[i]
        pixel_count -= counts[i]
    return total


@jit_kernel
def _compute_radial_difference(patch: Array, area: int) -> float:
    # The outer half's depth is maximal in a disc, at 1 - √½ of the radius.
    max_depth = int(0.3 * math.sqrt(area / math.pi)) + 3
    squared_depths, ring_count = (
        compute_squared_distances(patch == MASKED_VALUE, max_depth),
        max_depth**2 + 1,
    )
    counts, sums = np.zeros(ring_count, np.int64), np.zeros(ring_count, np.int64)
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            if patch[y, x] != MASKED_VALUE:
                ring = np.uint64(squared_depths[y, x])
                counts[ring] += 1
                sums[ring] += patch[y, x]
    if counts[1] == area:
        return np.nan
    return (2 * _sum_first_pixels(counts, sums, area / 2) - sums.sum()) / (area / 2)


@jit_kernel
def compute_intensity_features(patch: Array, histogram: Array) -> tuple[float, ...]:
    area = histogram.sum()
    sums = histogram * np.arange(GRAY_LEVEL_COUNT)
    mean = sums.sum() / area
    second_moment = third_moment = fourth_moment = 0.0
    for gray in range(GRAY_LEVEL_COUNT):
        weighted = histogram[gray] / area * (gray - mean) ** 2
        second_moment += weighted
        third_moment += weighted * (gray - mean)
        fourth_moment += weighted * (gray - mean) ** 2
    quintile_count = float((area + 4) // 5)
    maxima, minima = _count_local_extrema(patch)
    return (
        mean,
        maxima,
        minima,
        _compute_radial_difference(patch, area),
        third_moment / second_moment**1.5,
        fourth_moment / second_moment**2 - 3,
        math.sqrt(second_moment) / mean,
        _sum_first_pixels(histogram[::-1].copy(), sums[::-1].copy(), quintile_count)
        / quintile_count
        / 255,
    )
