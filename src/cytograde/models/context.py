"""The grades of a cell's nearest neighbors.

Lesions shed cells in groups, so a doubtful nucleus among plainly abnormal ones is usually abnormal.
"""

import numpy as np
import shapely

from cytograde.core.types import Array

# With the classifier's patch, this stays within the margin of a slide's tile.
CONTEXT_RADIUS_UM = 26.0
_TAPER_UM = 8.0  # so that a neighbor at the limit cannot flip a grade
_MIN_DISTANCE_UM = 3.5  # a closer detection is the same nucleus


def find_neighbors(centers_um: Array, indices: Array) -> tuple[Array, Array]:
    """Return pairs of a position in `indices`, and the index of a center that is near it."""
    points = shapely.points(centers_um)
    rows, neighbors = shapely.STRtree(points).query(points[indices], "dwithin", CONTEXT_RADIUS_UM)
    return rows, neighbors


def compute_context(centers_um: Array, grade_probabilities: Array, indices: Array) -> Array:
    """Return each grade's share of the neighbors of the objects at `indices`.

    The shares of an object with few epithelial neighbors sum to less than 1.
    """
    rows, neighbors = find_neighbors(centers_um, indices)
    distances = np.linalg.norm(centers_um[indices[rows]] - centers_um[neighbors], axis=1)
    weights = np.minimum((CONTEXT_RADIUS_UM - distances) / _TAPER_UM, 1)
    weights *= distances > _MIN_DISTANCE_UM
    counts = np.zeros((len(indices), grade_probabilities.shape[1]))
    np.add.at(counts, rows, weights[:, None] * grade_probabilities[neighbors])
    return counts / (counts.sum(axis=1, keepdims=True) + 1)
