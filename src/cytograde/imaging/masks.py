"""Conversion of masks and label images to cells."""

import cv2
import numpy as np
from scipy import ndimage

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.types import Array

_NEIGHBORHOOD = np.ones((3, 3), np.uint8)
_MIN_RELATIVE_AREA = 0.02  # A smaller component of a binary mask is noise.
_MAX_BORDER_FRACTION = 0.75
Box = tuple[slice, slice]


def _label_components(mask: Array, nuclei: Array | None) -> Array:
    if nuclei is not None:  # A nucleus can divide its cell's cytoplasm into pieces.
        return cv2.connectedComponents((mask | (nuclei > 0)).view(np.uint8))[1] * mask
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    # Weighted by area, the median is an object's, however many specks there are.
    typical_area = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    is_object = np.append(False, areas >= _MIN_RELATIVE_AREA * typical_area)
    return (np.cumsum(is_object, dtype=np.int32) * is_object)[labels]


def label_objects(mask: Array, nuclei: Array | None = None) -> Array:
    """Number the objects from 1: a label image's labels in order, or a binary mask's components.

    For a mask of cells, pass their `nuclei`.
    """
    labels, is_foreground = np.zeros(mask.shape, np.int32), mask > 0
    values, indices = np.unique(mask[is_foreground], return_inverse=True)
    labels[is_foreground] = indices + 1
    if len(values) <= 1:
        return _label_components(is_foreground, nuclei) if len(values) else labels
    as_float = labels.astype(np.float32)
    is_interior = cv2.erode(as_float, _NEIGHBORHOOD) == cv2.dilate(as_float, _NEIGHBORHOOD)
    # If most values have no interior, they are the shades of soft edges and not labels.
    if 2 * np.count_nonzero(np.unique(labels[is_interior])) < len(values):
        return _label_components(mask > values[-1] / 2, nuclei)
    return labels


def fills_border(labels: Array) -> bool:
    """Return whether one object covers most of the border, as an inverted background does."""
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return bool(np.bincount(border)[1:].max(initial=0) > _MAX_BORDER_FRACTION * len(border))


def _find_component_at(labels: Array, point: tuple[float, float]) -> Array | None:
    """Return the connected component at `point`, with holes filled, as in a cytoplasm mask."""
    x, y = map(int, point)
    for value in [labels[y, x]] if labels[y, x] else np.unique(labels[y][labels[y] > 0]):
        components, _ = ndimage.label(ndimage.binary_fill_holes(labels == value), _NEIGHBORHOOD)
        if components[y, x]:
            return components == components[y, x]
    return None


def extract_cell_at(nuclei: Array, bodies: Array | None, point: tuple[float, float]) -> Cell:
    nucleus = _find_component_at(nuclei, point)
    if nucleus is None:
        raise InputError(f"the nucleus mask has no object at ({point[0]:.0f}, {point[1]:.0f})")
    return Cell(nucleus, None if bodies is None else _find_component_at(bodies, point))


def _unite_boxes(*boxes: Box, margin: int = 0) -> Box:
    rows, columns = (
        slice(max(min(s.start for s in slices) - margin, 0), max(s.stop for s in slices) + margin)
        for slices in zip(*boxes, strict=True)
    )
    return rows, columns


def _find_body_label(nucleus: Array, bodies: Array) -> int:
    """Return the label under the nucleus or, for a mask of cytoplasm alone, around it."""
    ring = (cv2.dilate(nucleus.view(np.uint8), _NEIGHBORHOOD) > 0) & ~nucleus
    under, around = (int(np.bincount(bodies[m], minlength=1).argmax()) for m in (nucleus, ring))
    return under or around


def extract_cells(nuclei: Array, bodies: Array | None) -> list[Cell]:
    """Pair each nucleus with the body that contains it, if any. Their labels need not match."""
    cells, body_boxes = [], [] if bodies is None else ndimage.find_objects(bodies)
    for label, box in enumerate(ndimage.find_objects(nuclei), 1):
        body, padded_box = None, _unite_boxes(box, margin=1)
        if bodies is not None and (
            body_label := _find_body_label(nuclei[padded_box] == label, bodies[padded_box])
        ):
            box = _unite_boxes(box, body_boxes[body_label - 1])
            body = bodies[box] == body_label
        cells.append(Cell(nuclei[box] == label, body, box[1].start, box[0].start))
    return cells
