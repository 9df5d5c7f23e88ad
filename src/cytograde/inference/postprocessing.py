"""Non-maximum suppression. It runs on a whole image's cells, so tile seams cannot affect it."""

from collections.abc import Sequence

import numpy as np
import shapely

from cytograde.core.cell import Cell
from cytograde.core.types import Array
from cytograde.models.predictions import CellPredictions

DETECTION_DTYPE = np.dtype([("priority", "f8"), ("radius_um", "f8"), ("is_given", "?")])
# Of the nucleus's radius. Two detections of one nucleus get nearly the same outline.
_SUPPRESSION_DISTANCE = 0.25
_MIN_DISTANCE_UM = 1.2


def describe_detections(
    cells: Sequence[Cell], predictions: CellPredictions, mpp: float, is_given: bool
) -> Array:
    """Return what suppression needs of each cell. An abnormal cell outranks every normal one."""
    detections = np.zeros(len(cells), DETECTION_DTYPE)
    is_normal = predictions.schema.is_normal_grade[predictions.grade_indices]
    detections["priority"] = np.where(
        is_normal, predictions.detection_scores, 2 + predictions.risk_scores
    )
    detections["radius_um"] = [cell.nucleus_radius * mpp for cell in cells]
    detections["is_given"] = is_given
    return detections


def suppress_duplicate_detections(centers_um: Array, detections: Array) -> Array:
    """Return the mask of the cells whose nucleus is also that of a cell with a higher priority."""
    ranks = np.argsort(np.lexsort((*centers_um.T, -detections["priority"].round(5))))
    points = shapely.points(centers_um)
    distances = np.maximum(_SUPPRESSION_DISTANCE * detections["radius_um"], _MIN_DISTANCE_UM)
    lower, higher = shapely.STRtree(points).query(points, "dwithin", distances)
    is_outranked = (ranks[higher] < ranks[lower]) & ~detections["is_given"][lower]
    pairs = np.column_stack([ranks[lower], lower, higher])[is_outranked]
    is_duplicate = np.zeros(len(centers_um), bool)
    for _, index, other in sorted(pairs.tolist()):
        is_duplicate[index] |= not is_duplicate[other]
    return is_duplicate


def filter_detections(centers_um: Array, detections: Array) -> Array:
    """Return the indices of the cells to report, from top to bottom."""
    order = np.lexsort(centers_um.T)
    return order[~suppress_duplicate_detections(centers_um, detections)[order]]
