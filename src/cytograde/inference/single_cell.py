"""Selection of the one cell that a crop was cut for."""

import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.classes import Role
from cytograde.core.types import Array
from cytograde.imaging.dihedral import DIHEDRAL_TRANSFORMS
from cytograde.imaging.normalization import NormalizedImage
from cytograde.models.bundle import ModelBundle
from cytograde.models.predictions import CellPredictions
from cytograde.models.segmenter import CellSegmenter

_MAX_CANDIDATES = 5
# Penalties in log-probability, per image width between the image's center and that part's.
_CELL_OFFSET_PENALTY, _NUCLEUS_OFFSET_PENALTY = 10, 3


def add_center_candidate(
    image: NormalizedImage, centers: Array, scores: Array
) -> tuple[Array, Array]:
    """Append the image's center with a score of 0, in case the detector proposes nothing there."""
    return np.vstack([centers, np.divide(image.image_shape[::-1], 2)]), np.append(scores, 0)


def _compute_offset_penalty(cell: Cell, image_size: Array) -> float:
    box_center = np.array([cell.left, cell.top]) + np.array(cell.nucleus.shape[::-1]) / 2
    offsets = np.linalg.norm(np.array([box_center, cell.centre]) / image_size - 0.5, axis=1)
    return float(offsets @ (_CELL_OFFSET_PENALTY, _NUCLEUS_OFFSET_PENALTY))


def select_main_cell(
    segmenter: CellSegmenter, image: NormalizedImage, candidates: CellPredictions
) -> tuple[int, Cell] | None:
    """Return the index and the outline of the candidate that is most epithelial and central."""
    size = np.array(image.image_shape[::-1])
    is_epithelial = ~candidates.schema.get_role_mask(Role.NON_EPITHELIAL)
    epithelial = candidates.class_probabilities @ is_epithelial
    merits = np.log(epithelial * (candidates.detection_scores + 0.02) + 1e-9)
    offsets = np.linalg.norm(candidates.centers / size - 0.5, axis=1)
    shortlist = np.argsort(_CELL_OFFSET_PENALTY * offsets - merits, kind="stable")[:_MAX_CANDIDATES]
    cells = segmenter.segment_cells(image, candidates.centers[shortlist], is_known_nucleus=False)
    outlined = [(int(index), cell) for index, cell in zip(shortlist, cells, strict=True) if cell]
    return max(
        outlined,
        key=lambda pair: merits[pair[0]] - _compute_offset_penalty(pair[1], size),
        default=None,
    )


def refine_outline(segmenter: CellSegmenter, image: NormalizedImage, cell: Cell) -> Cell:
    """Segment again at the nucleus's center, with test-time augmentation."""
    return segmenter.segment_cells(image, np.array([cell.centre]), DIHEDRAL_TRANSFORMS)[0] or cell


def segment_single_cell(
    bundle: ModelBundle, image: NormalizedImage, point: tuple[float, float] | None = None
) -> Cell | None:
    """Outline the cell at `point`, or else the one that the crop was cut for."""
    if point is None:
        centers, scores = add_center_candidate(image, *bundle.detector.detect_nuclei(image))
        outputs = bundle.cell_classifier.compute_outputs(image, centers, scores, use_prefilter=True)
        candidates = bundle.cell_classifier.classify_outputs(outputs, centers, scores)
        _, cell = select_main_cell(bundle.segmenter, image, candidates) or (0, None)
    else:
        (cell,) = bundle.segmenter.segment_cells(image, np.array([point]), is_known_nucleus=False)
    return cell and refine_outline(bundle.segmenter, image, cell)
