"""Jeleń's segmentation: a median filter, 3-means on RGB, then a cell and a nucleus threshold."""

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.types import Array
from cytograde.imaging.region import clean_cell_masks

_MEDIAN_SIZE = 5
_SAMPLE_SIZE = 4000
_CROP_RADIUS_UM = 20.0
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_MAX_ITER, 50, 0.1)
_NUCLEUS_AREA_RANGE_UM2 = (12.0, 500.0)


def compute_masks(pixels: Array, seed: int = 0) -> tuple[Array, Array]:
    """Return the nucleus and cell masks: the darkest cluster, and all but the brightest."""
    filtered = cv2.medianBlur(pixels, _MEDIAN_SIZE)
    flat = filtered.reshape(-1, 3)
    indices = np.random.default_rng(seed).integers(len(flat), size=_SAMPLE_SIZE)
    cv2.setRNGSeed(seed)  # each thread has its own generator
    _, _, centroids = cv2.kmeans(
        flat[indices].astype(np.float32),
        3,
        np.empty(0),
        _TERMINATION_CRITERIA,
        3,
        cv2.KMEANS_PP_CENTERS,
    )
    centroids = centroids[np.argsort(centroids.mean(axis=1))]
    # Squared distances to the centroids, without the term that all three share.
    distance_matrix = np.column_stack([-2 * centroids, (centroids**2).sum(axis=1)])
    dark, middle, bright = cv2.split(cv2.transform(filtered.astype(np.float32), distance_matrix))
    return dark < np.minimum(middle, bright), np.minimum(dark, middle) < bright


def segment_single_cell(pixels: Array) -> Cell | None:
    return clean_cell_masks(Cell(*compute_masks(pixels)))


def segment_cell_at(pixels: Array, point: tuple[float, float], mpp: float) -> Cell | None:
    """Segment the cell at `point` in a crop around it, since the method expects single cells."""
    (x, y), radius = map(int, point), round(_CROP_RADIUS_UM / mpp)
    left, top = max(x - radius, 0), max(y - radius, 0)
    dark, stained = compute_masks(pixels[top : y + radius + 1, left : x + radius + 1].copy())
    dark_pixels = np.argwhere(dark)
    if not len(dark_pixels):
        return None
    nearest = tuple(dark_pixels[((dark_pixels - (y - top, x - left)) ** 2).sum(axis=1).argmin()])
    nucleus, body = (
        (components := cv2.connectedComponents(mask.view(np.uint8))[1]) == components[nearest]
        for mask in (dark, stained | dark)
    )
    return clean_cell_masks(Cell(nucleus, body, left, top))


def segment_field(pixels: Array, mpp: float) -> list[Cell]:
    """Return a cell per nucleus-sized dark component. Cytoplasm goes to the nearest nucleus."""
    from scipy import ndimage  # slow to import, and needed nowhere else in screening

    dark, stained = compute_masks(pixels)
    _, components, stats, _ = cv2.connectedComponentsWithStats(dark.view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA] * mpp**2
    is_nucleus_sized = (areas >= _NUCLEUS_AREA_RANGE_UM2[0]) & (areas <= _NUCLEUS_AREA_RANGE_UM2[1])
    is_nucleus_sized[0] = False
    nuclei = is_nucleus_sized[np.asarray(components, np.intp)]
    _, cell_labels = cv2.distanceTransformWithLabels((~nuclei).view(np.uint8), cv2.DIST_L2, 5)
    cell_labels[~stained] = 0
    boxes = ndimage.find_objects(cell_labels) if nuclei.any() else []
    cells = []
    for label, box in enumerate(boxes, 1):
        cell_mask = cell_labels[box] == label
        cells.append(
            clean_cell_masks(Cell(cell_mask & nuclei[box], cell_mask, box[1].start, box[0].start))
        )
    return [cell for cell in cells if cell]
