"""One-to-one matching of labelled cells with detections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from cytograde.core.cell import Cell
from cytograde.core.types import Array, XYPair
from cytograde.datasets.measurement import SampleSegmenter
from cytograde.datasets.sample import Sample
from cytograde.evaluation.metrics import compute_dice

MAX_MATCH_DISTANCE_UM = 5.0


@dataclass(frozen=True)
class CellAnnotation:
    """Where a labelled cell is, in the image's coordinates."""

    center: XYPair  # of the nucleus or, if only `box` is known, of the box
    masks: Cell | None = None
    box: Array | None = None  # [[left, top], [right, bottom]]

    def contains_points(self, points: Array) -> Array:
        if self.masks:
            mask = self.masks.full_mask
            indices = np.floor(points - (self.masks.left, self.masks.top)).astype(int)
            is_inside = ((indices >= 0) & (indices < mask.shape[::-1])).all(axis=1)
            is_inside[is_inside] = mask[indices[is_inside, 1], indices[is_inside, 0]]
            return is_inside
        if self.box is not None:
            return ((points >= self.box[0]) & (points <= self.box[1])).all(axis=1)
        return np.zeros(len(points), bool)


def read_annotations(sample: Sample, segmenter: SampleSegmenter) -> list[CellAnnotation]:
    """Locate the sample's cells. A crop without masks gives the image's center."""
    image = segmenter.image
    if sample.has_masks:
        return [CellAnnotation(cell.centre, cell) for cell in segmenter(sample)]
    box = image.from_file_coordinates(np.reshape(sample.box, (2, 2))) if sample.box else None
    image_center = image.pixels.shape[1] / 2, image.pixels.shape[0] / 2
    return [CellAnnotation(segmenter.get_point(sample) or image_center, box=box)]


def match_detections(annotations: Sequence[CellAnnotation], centers: Array, mpp: float) -> Array:
    """Return each annotation's index into `centers`, or -1 if it has no match.

    A detection can match if it is near the center, or inside the outline or box. The assignment
    has as many pairs as possible, and among those the least total distance.
    """
    points = np.reshape([annotation.center for annotation in annotations], (-1, 1, 2))
    distances = np.linalg.norm(points - centers, axis=2) * mpp
    is_inside = np.array([a.contains_points(centers) for a in annotations], bool)
    is_allowed = (distances <= MAX_MATCH_DISTANCE_UM) | is_inside.reshape(distances.shape)
    penalty = distances[is_allowed].sum() + 1
    rows, columns = linear_sum_assignment(np.where(is_allowed, distances, penalty))
    matches = np.full(len(annotations), -1)
    matches[rows] = np.where(is_allowed[rows, columns], columns, -1)
    return matches


def compute_cell_dice(annotated: Cell, predicted: Cell) -> tuple[float, float]:
    """Return the Dice coefficients of the nuclei and of the whole cells, or NaN for no mask."""
    offset = predicted.left - annotated.left, predicted.top - annotated.top
    nucleus_dice = compute_dice(annotated.nucleus, predicted.nucleus, offset)
    if annotated.body is None or predicted.body is None:
        return nucleus_dice, np.nan
    return nucleus_dice, compute_dice(annotated.body, predicted.body, offset)
