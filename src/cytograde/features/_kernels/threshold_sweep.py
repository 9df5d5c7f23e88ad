"""Contour lengths, hull perimeters and box counts at all 256 thresholds in one pass."""

import math

import numpy as np

from cytograde.core.types import Array
from cytograde.features._kernels.patch import GRAY_LEVEL_COUNT, MASKED_VALUE
from cytograde.runtime.jit import jit_kernel

_EMPTY_MAXIMUM = -1
BOX_SIZE_COUNT = 4  # 2, 4, 8 and 16 px


@jit_kernel
def compute_block_thresholds(a: int, b: int, c: int, d: int) -> tuple[int, int, int, bool]:
    """Return the thresholds at which 2, 3 and 4 pixels of the block [[a, b], [c, d]] are set.

    With two pixels set, the contour takes one straight step, or two diagonal steps if the returned
    flag is True. With three it takes one diagonal step, and with four none.
    """
    low, high = max(min(a, d), min(b, c)), min(max(a, d), max(b, c))
    return min(low, high), max(low, high), max(a, b, c, d), high < low


@jit_kernel
def compute_contour_lengths(patch: Array) -> Array:
    """Return L(i): the total length of OpenCV's contours of the pixels with gray ≤ i."""
    # Difference arrays of the counts of straight and diagonal steps.
    deltas = np.zeros((2, GRAY_LEVEL_COUNT + 1), np.int64)
    for y in range(patch.shape[0] - 1):
        row, next_row = patch[y], patch[y + 1]
        for x in range(patch.shape[1] - 1):
            second, third, fourth, is_diagonal = compute_block_thresholds(
                row[x], row[x + 1], next_row[x], next_row[x + 1]
            )
            if second != MASKED_VALUE:
                step_type = np.uint64(is_diagonal)
                deltas[step_type, second] += 1 + is_diagonal
                deltas[step_type, third] -= 1 + is_diagonal
                deltas[1, third] += 1
                deltas[1, fourth] -= 1
    return np.cumsum(deltas[0, :GRAY_LEVEL_COUNT]) + math.sqrt(2) * np.cumsum(
        deltas[1, :GRAY_LEVEL_COUNT]
    )


@jit_kernel
def _accumulate_hull_side(patch: Array, is_mirrored: bool, lengths: Array, ends: Array) -> None:
    """Add the left side of each threshold's hull to `lengths`, and its two ends' x to `ends`."""
    height, width = patch.shape
    # Only a pixel darker than everything to its left can be a hull vertex.
    candidate_columns = np.full((GRAY_LEVEL_COUNT, height), width, np.int32)
    has_candidate = np.zeros(GRAY_LEVEL_COUNT, np.bool_)
    for y in range(height):
        running_minimum = MASKED_VALUE
        for x in range(width):
            gray = patch[y, np.uint64(width - 1 - x if is_mirrored else x)]
            if gray < running_minimum:
                running_minimum, candidate_columns[gray, y], has_candidate[gray] = gray, x, True
    leftmost = np.full(height, width, np.int32)
    xs, ys = np.empty(height, np.int64), np.empty(height, np.int64)
    length, vertex_count = 0.0, 0
    for gray in range(GRAY_LEVEL_COUNT):
        if has_candidate[gray]:
            vertex_count = 0
            for y in range(height):
                x = min(leftmost[y], candidate_columns[gray, y])
                if x == width:
                    continue
                while vertex_count > 1:
                    last, previous = np.uint64(vertex_count - 1), np.uint64(vertex_count - 2)
                    if (xs[last] - xs[previous]) * (y - ys[previous]) < (x - xs[previous]) * (
                        ys[last] - ys[previous]
                    ):
                        break
                    leftmost[ys[last]] = width  # the hull only grows, so this point stays interior
                    vertex_count -= 1
                xs[vertex_count], ys[vertex_count], leftmost[y] = x, y, x
                vertex_count += 1
            length = 0.0
            for i in range(vertex_count - 1):
                length += math.sqrt((xs[i + 1] - xs[i]) ** 2 + (ys[i + 1] - ys[i]) ** 2)
        if vertex_count:
            lengths[gray] += length
            ends[gray] += width - 1 - xs[0] - xs[vertex_count - 1]


@jit_kernel
def compute_hull_lengths(patch: Array) -> Array:
    """Return Lc(i): the perimeter of the convex hull of the pixels with gray ≤ i."""
    lengths, horizontal_lengths = np.zeros(GRAY_LEVEL_COUNT), np.zeros(GRAY_LEVEL_COUNT, np.int64)
    _accumulate_hull_side(patch, False, lengths, horizontal_lengths)
    _accumulate_hull_side(patch, True, lengths, horizontal_lengths)
    return lengths + horizontal_lengths  # the top and bottom edges


@jit_kernel
def count_boxes(patch: Array) -> Array:
    """Count, by box size and threshold, the boxes with nucleus pixels on both sides of it."""
    height, width = patch.shape[0] - 2, patch.shape[1] - 2
    minima = np.full((height + 2, width + 2), MASKED_VALUE, np.int16)
    maxima = np.full((height + 2, width + 2), _EMPTY_MAXIMUM, np.int16)
    for y in range(height):
        for x in range(width):
            minima[y, x] = gray = patch[y + 1, x + 1]
            maxima[y, x] = _EMPTY_MAXIMUM if gray == MASKED_VALUE else gray
    deltas = np.zeros((BOX_SIZE_COUNT, GRAY_LEVEL_COUNT), np.int64)
    for size in range(BOX_SIZE_COUNT):
        height, width = (height + 1) // 2, (width + 1) // 2
        box_minima = np.full((height + 1, width + 1), MASKED_VALUE, np.int16)
        box_maxima = np.full((height + 1, width + 1), _EMPTY_MAXIMUM, np.int16)
        for y in range(height):
            a, b, c, d = minima[2 * y], minima[2 * y + 1], maxima[2 * y], maxima[2 * y + 1]
            for x in range(width):
                box_minima[y, x] = min(a[2 * x], a[2 * x + 1], b[2 * x], b[2 * x + 1])
                box_maxima[y, x] = max(c[2 * x], c[2 * x + 1], d[2 * x], d[2 * x + 1])
                if box_maxima[y, x] != _EMPTY_MAXIMUM:
                    deltas[size, box_minima[y, x]] += 1
                    deltas[size, box_maxima[y, x]] -= 1
        minima, maxima = box_minima, box_maxima
        deltas[size] = np.cumsum(deltas[size])
    return deltas
