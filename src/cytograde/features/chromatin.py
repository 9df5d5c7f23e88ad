"""Komagata's and Kiyuna's features of the chromatin distribution in the nucleus."""

import math

import numpy as np

from cytograde.core.types import Array
from cytograde.features._kernels.patch import GRAY_LEVEL_COUNT, MASKED_VALUE
from cytograde.features._kernels.threshold_sweep import (
    BOX_SIZE_COUNT,
    compute_block_thresholds,
    compute_contour_lengths,
    compute_hull_lengths,
    count_boxes,
)
from cytograde.features.shape import Moments
from cytograde.runtime.jit import jit_kernel

_NO_QUADRANT = 4
_EPSILON = 1e-9


@jit_kernel
def _compute_complexity(
    contour_lengths: Array, hull_lengths: Array
) -> tuple[float, float, float, float, float]:
    # The last threshold selects the whole nucleus.
    perimeter, hull_ratio = contour_lengths[-1], contour_lengths[-1] / hull_lengths[-1]
    if perimeter == 0:
        return np.nan, np.nan, np.nan, np.nan, np.nan
    contour = hull = width_11 = width_12 = width_13 = 0.0
    for i in range(GRAY_LEVEL_COUNT):
        if hull_lengths[i] > 0:
            ratio = contour_lengths[i] / hull_lengths[i] / hull_ratio
            contour += max(contour_lengths[i] - perimeter, 0.0) / perimeter
            hull += ratio - 1 if ratio > 1 + _EPSILON else 0.0
            width_11 += ratio > 1.1 - _EPSILON
            width_12 += ratio > 1.2 - _EPSILON
            width_13 += ratio > 1.3 - _EPSILON
    return contour, hull, width_11, width_12, width_13


@jit_kernel
def _compute_fractal_dimension(box_counts: Array) -> float:
    max_slope = -np.inf
    for i in range(GRAY_LEVEL_COUNT):
        if box_counts[0, i]:  # then the count of every larger box size is positive too
            covariance = variance = 0.0
            for size in range(BOX_SIZE_COUNT):
                centered_log_size = (BOX_SIZE_COUNT - 1) / 2 - size
                covariance += centered_log_size * math.log2(box_counts[size, i])
                variance += centered_log_size * centered_log_size
            max_slope = max(max_slope, covariance / variance)
    return max_slope if max_slope > -np.inf else np.nan


@jit_kernel
def _compute_otsu_threshold(histogram: Array) -> int:
    """Return the lowest threshold of maximal between-class variance, or -1 for a single level."""
    area, gray_sum = histogram.sum(), (histogram * np.arange(GRAY_LEVEL_COUNT)).sum()
    max_variance, threshold, lower_count, lower_sum = 0.0, -1, 0, 0
    for i in range(GRAY_LEVEL_COUNT):
        lower_count += histogram[i]
        lower_sum += histogram[i] * i
        if histogram[i] and lower_count < area:
            between_class_variance = float(gray_sum * lower_count - area * lower_sum) ** 2 / (
                lower_count * (area - lower_count)
            )
            if between_class_variance > max_variance:
                max_variance, threshold = between_class_variance, i
    return threshold


@jit_kernel
def _compute_spread(patch: Array, histogram: Array, diameter: float) -> float:
    threshold = _compute_otsu_threshold(histogram[::-1].copy())
    if threshold < 0:
        return np.nan
    mass = sum_x = sum_y = sum_squares = 0.0
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            weight = max(255.0 - threshold - patch[y, x], 0.0)
            mass += weight
            sum_x += weight * x
            sum_y += weight * y
            sum_squares += weight * (x * x + y * y)
    inertia = max(sum_squares - (sum_x**2 + sum_y**2) / mass, 0.0)
    return math.sqrt(inertia / histogram.sum()) / diameter


@jit_kernel
def _assign_quadrants(patch: Array, center_x: float, center_y: float, angle: float) -> Array:
    """Return each pixel's quadrant. Pixels on an axis have none, for flip invariance."""
    cos, sin = math.cos(angle), math.sin(angle)
    quadrants = np.empty(patch.shape, np.uint8)
    for y in range(patch.shape[0]):
        for x in range(patch.shape[1]):
            major_offset = (x - center_x) * cos + (y - center_y) * sin
            minor_offset = (y - center_y) * cos - (x - center_x) * sin
            is_assigned = (patch[y, x] != MASKED_VALUE) & (
                min(abs(major_offset), abs(minor_offset)) > _EPSILON
            )
            quadrants[y, x] = (
                2 * (major_offset > 0) + (minor_offset > 0) if is_assigned else _NO_QUADRANT
            )
    return quadrants


@jit_kernel
def _compute_quadrant_biases(
    patch: Array, quadrants: Array, perimeter: float
) -> tuple[float, float]:
    # The rows of `sums` are pixel count, gray sum, straight steps and diagonal steps.
    sums = np.zeros((4, 4), np.int64)  # columns are quadrants
    for y in range(patch.shape[0] - 1):
        row, next_row, quadrant_row, next_quadrant_row = (
            patch[y],
            patch[y + 1],
            quadrants[y],
            quadrants[y + 1],
        )
        for x in range(patch.shape[1] - 1):
            quadrant = quadrant_row[x]
            if quadrant == _NO_QUADRANT:
                continue
            sums[0, quadrant] += 1
            sums[1, quadrant] += row[x]
            if (
                (quadrant_row[x + 1] == quadrant)
                & (next_quadrant_row[x] == quadrant)
                & (next_quadrant_row[x + 1] == quadrant)
            ):
                second, third, fourth, is_diagonal = compute_block_thresholds(
                    row[x], row[x + 1], next_row[x], next_row[x + 1]
                )
                threshold_count = np.int64(third - second)
                sums[2, quadrant] += threshold_count * (1 - is_diagonal)
                sums[3, quadrant] += 2 * threshold_count * is_diagonal + np.int64(fourth - third)
    if sums[0].min() == 0:
        return np.nan, np.nan
    lengths = sums[2] + math.sqrt(2) * sums[3]
    return np.std(sums[1] / sums[0]), np.std(lengths) / (perimeter / 4)


@jit_kernel
def _compute_features(
    patch: Array, histogram: Array, diameter: float, x: float, y: float, angle: float
) -> tuple[float, ...]:
    contour_lengths = compute_contour_lengths(patch)
    contour, hull, width_11, width_12, width_13 = _compute_complexity(
        contour_lengths, compute_hull_lengths(patch)
    )
    fractal, spread = (
        _compute_fractal_dimension(count_boxes(patch)),
        _compute_spread(patch, histogram, diameter),
    )
    intensity, texture = _compute_quadrant_biases(
        patch, _assign_quadrants(patch, x, y, angle), contour_lengths[-1]
    )
    return contour, fractal, hull, width_11, width_12, width_13, spread, intensity, texture


def compute_chromatin_features(
    patch: Array, histogram: Array, moments: Moments, diameter: float
) -> tuple[float, ...]:
    angle = math.atan2(2 * moments.xy, moments.xx_minus_yy) / 2
    return _compute_features(patch, histogram, diameter, moments.x + 1, moments.y + 1, angle)


def compute_chromatin_image(patch: Array, histogram: Array) -> tuple[Array, Array]:
    """Return Komagata's chromatin image (Eq. 17) and Lr(i), which is 0 where undefined."""
    threshold = _compute_otsu_threshold(histogram[::-1].copy())
    chromatin_image = np.clip(255 - threshold - patch.astype(int), 0, 255) * (threshold >= 0)
    contour_lengths, hull_lengths = compute_contour_lengths(patch), compute_hull_lengths(patch)
    ratios = np.divide(
        contour_lengths, hull_lengths, out=np.zeros(GRAY_LEVEL_COUNT), where=hull_lengths > 0
    )
    return chromatin_image.astype(np.uint8), ratios / (ratios[-1] or 1)
