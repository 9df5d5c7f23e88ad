"""Haralick's 14 features, averaged over 4 distances × 4 directions.

Matrices are indexed by the gray levels that occur, not by all 256.
"""

import math

import numpy as np

from cytograde.core.types import Array
from cytograde.features._kernels.eigenvalue import compute_second_eigenvalue
from cytograde.features._kernels.patch import GRAY_LEVEL_COUNT, MASKED_VALUE
from cytograde.runtime.jit import jit_kernel

_DISTANCES = (1, 2, 4, 8)
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
_TABULATED_COUNTS = np.arange(2048)
_N_LOG_N = _TABULATED_COUNTS * np.log2(np.maximum(_TABULATED_COUNTS, 1))
_CORRELATION, _IMC1, _MAX_CORRELATION = 2, 11, 13


@jit_kernel
def _compute_n_log_n(n: int) -> float:
    return _N_LOG_N[np.uint64(n)] if n < len(_N_LOG_N) else n * math.log2(n)


@jit_kernel
def _compute_histogram_statistics(histogram: Array, total: int) -> tuple[float, float, float]:
    """Return the mean, variance and entropy of a histogram."""
    first_moment = second_moment = 0
    n_log_n_sum = 0.0
    for value in range(len(histogram)):
        first_moment += histogram[value] * value
        second_moment += histogram[value] * value * value
        n_log_n_sum += _compute_n_log_n(histogram[value])
    mean = first_moment / total
    return (
        mean,
        second_moment / total - mean * mean,
        (_compute_n_log_n(total) - n_log_n_sum) / total,
    )


@jit_kernel
def _count_pairs(levels: Array, spans: Array, dy: int, dx: int, pairs: Array) -> None:
    """Count the level pairs at offset (dy, dx). `spans` holds each row's start and stop column."""
    flat, stride = pairs.ravel(), np.uint64(len(pairs))
    flat[:] = 0
    for y in range(len(levels) - dy):
        start = max(spans[y, 0], spans[y + dy, 0] - dx)
        stop = min(spans[y, 1], spans[y + dy, 1] - dx)
        first, second = levels[y, start:], levels[y + dy, start + dx :]
        for x in range(stop - start):
            flat[first[x] * stride + second[x]] += 1


@jit_kernel
def _accumulate_features(pairs: Array, gray_levels: Array, matrix: Array, sums: Array) -> bool:
    """Add one matrix's features to `sums`. Return False if the matrix has no pair."""
    n = len(gray_levels)
    gray_histogram = np.zeros(GRAY_LEVEL_COUNT, np.int64)
    sum_histogram = np.zeros(2 * GRAY_LEVEL_COUNT, np.int64)
    difference_histogram = np.zeros(GRAY_LEVEL_COUNT, np.int64)
    marginals = np.zeros(len(matrix))
    sum_squares, n_log_n_sum = 0, 0.0
    for i in range(n):
        for j in range(i):
            count = int(pairs[i, j]) + int(pairs[j, i])
            matrix[i, j] = matrix[j, i] = count
            sum_histogram[np.uint64(gray_levels[i] + gray_levels[j])] += 2 * count
            difference_histogram[np.uint64(gray_levels[i] - gray_levels[j])] += 2 * count
            sum_squares += 2 * count * count
            n_log_n_sum += 2 * _compute_n_log_n(count)
        count = 2 * int(pairs[i, i])
        matrix[i, i] = count
        sum_histogram[2 * gray_levels[i]] += count
        difference_histogram[0] += count
        sum_squares += count * count
        n_log_n_sum += _compute_n_log_n(count)
    for i in range(n):
        row_sum = 0.0
        for j in range(n):
            row_sum += matrix[i, j]
        marginals[i] = gray_histogram[gray_levels[i]] = int(row_sum)
    total = int(gray_histogram.sum())
    if total == 0:
        return False
    _, variance, gray_entropy = _compute_histogram_statistics(gray_histogram, total)
    sum_average, sum_variance, sum_entropy = _compute_histogram_statistics(sum_histogram, total)
    difference, difference_variance, difference_entropy = _compute_histogram_statistics(
        difference_histogram, total
    )
    contrast = difference_variance + difference**2
    entropy = (_compute_n_log_n(total) - n_log_n_sum) / total
    mutual_information = 2 * gray_entropy - entropy
    homogeneity = 0.0
    for step in range(GRAY_LEVEL_COUNT):
        homogeneity += difference_histogram[step] / (1 + step * step)
    # A matrix with a single gray level has correlation 1, as in mahotas.
    has_multiple_levels = gray_histogram.max() < total
    features = (
        contrast,
        sum_squares / total / total,
        1 - contrast / (2 * variance) if has_multiple_levels else 1.0,
        variance,
        entropy,
        sum_variance,
        sum_entropy,
        difference_variance,
        difference_entropy,
        homogeneity / total,
        sum_average,
        -mutual_information / gray_entropy if has_multiple_levels else 0.0,
        math.sqrt(max(0.0, 1 - math.exp(-2 * mutual_information))),
        compute_second_eigenvalue(matrix, marginals) if has_multiple_levels else 1.0,
    )
    for i, value in enumerate(features):
        sums[i] += value
    return True


@jit_kernel
def compute_glcm_features(patch: Array, histogram: Array) -> Array:
    gray_levels = np.nonzero(histogram)[0]
    n = len(gray_levels)
    # Index n collects the pairs that have a pixel outside the mask.
    level_indices = np.full(GRAY_LEVEL_COUNT + 1, n, np.uint16)
    for level in range(n):
        level_indices[gray_levels[level]] = level
    height, width = patch.shape
    levels, spans = np.empty_like(patch), np.empty((height, 2), np.int64)
    for y in range(height):
        start, stop = width, 0
        for x in range(width):
            levels[y, x] = level_indices[patch[y, x]]
            if patch[y, x] != MASKED_VALUE:
                start, stop = min(start, x), x + 1
        spans[y, 0], spans[y, 1] = start, stop
    pairs = np.empty((n + 1, n + 1), np.int32)
    padded_size = (n + 7) // 8 * 8
    matrix = np.zeros((padded_size, padded_size), np.float32)  # exact for integer counts
    sums, matrix_count = np.zeros(14), 0
    for distance in _DISTANCES:
        for dy, dx in _DIRECTIONS:
            _count_pairs(levels, spans, dy * distance, dx * distance, pairs)
            matrix_count += _accumulate_features(pairs, gray_levels, matrix, sums)
    if n == 1:
        sums[_CORRELATION] = sums[_IMC1] = sums[_MAX_CORRELATION] = np.nan
    return sums / matrix_count
