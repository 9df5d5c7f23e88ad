"""Exact squared Euclidean distance transform, in integers so that ties are preserved."""

import numpy as np

from cytograde.core.types import Array
from cytograde.runtime.jit import jit_kernel


@jit_kernel
def compute_squared_distances(targets: Array, max_distance: int) -> Array:
    """Return each pixel's squared distance to the nearest target, capped at `max_distance`²."""
    height, width = targets.shape
    column_distances = np.empty((height, width), np.int32)
    for y in range(height):
        for x in range(width):
            column_distances[y, x] = 0 if targets[y, x] else max_distance
    for y in range(1, height):
        _relax_row(column_distances[y], column_distances[y - 1], np.int32(1))
    for y in range(height - 2, -1, -1):
        _relax_row(column_distances[y], column_distances[y + 1], np.int32(1))
    column_distances *= column_distances
    squared_distances = column_distances.copy()
    # Whole rows at a time: more arithmetic than a lower envelope, but it vectorises.
    for y in range(height):
        row_maximum = column_distances[y].max()
        for shift in range(1, width):
            increment = np.int32(shift * shift)
            if increment >= row_maximum:
                break
            for x in range(width - shift):
                squared_distances[y, x] = min(
                    squared_distances[y, x],
                    np.int32(column_distances[y, np.uint64(x + shift)] + increment),
                )
            for x in range(width - shift):
                right = np.uint64(x + shift)
                squared_distances[y, right] = min(
                    squared_distances[y, right], np.int32(column_distances[y, x] + increment)
                )
    return squared_distances


@jit_kernel
def _relax_row(row: Array, adjacent_row: Array, increment: np.int32) -> None:
    for x in range(len(row)):
        row[x] = min(row[x], np.int32(adjacent_row[x] + increment))
