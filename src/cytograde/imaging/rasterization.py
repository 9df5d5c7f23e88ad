"""Rasterization of polygons into cells, and of cells into label images."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.patches import get_overlapping_views

LABEL_PARTS = ("cell", "nucleus")
BoundingBox = tuple[int, int, int, int]  # left, top, right, bottom


def rasterize_polygons(nucleus: Any, body: Any, image: Image) -> Cell:
    """Return the pixels whose centers are inside two Shapely polygons in file coordinates."""
    import shapely  # Screening does not need it, and it is slow to import.

    polygons = shapely.transform([nucleus, body], image.from_file_coordinates)
    bounds = np.add(shapely.total_bounds(polygons), (0, 0, 1, 1)).astype(int)
    left, top, right, bottom = np.clip(bounds, 0, image.pixels.shape[1::-1] * 2).tolist()
    y, x = np.mgrid[top:bottom, left:right] + 0.5
    nucleus_mask, body_mask = (shapely.contains_xy(polygon, x, y) for polygon in polygons)
    return Cell(nucleus_mask, body_mask, left, top)


def rasterize_labels(
    boxes: Array, get_cell: Callable[[int], Cell], part: str, region: BoundingBox
) -> Array:
    """Return the label image of `region`. `boxes` has each cell's left, top, right and bottom.

    Where cells overlap, the smaller one is on top. Nuclei are on top of all cytoplasm.
    """
    left, top, right, bottom = region
    labels = np.zeros(
        (bottom - top, right - left), np.uint16 if len(boxes) < 1 << 16 else np.uint32
    )
    intersects = ((boxes[:, :2] < (right, bottom)) & (boxes[:, 2:] > (left, top))).all(axis=1)
    cells = {index: get_cell(index) for index in np.flatnonzero(intersects).tolist()}
    for layer in ("full_mask", "nucleus")[LABEL_PARTS.index(part) :]:
        masks = {index: getattr(cell, layer) for index, cell in cells.items()}
        for index in sorted(masks, key=lambda index: -np.count_nonzero(masks[index])):
            x, y = cells[index].left - left, cells[index].top - top
            destination, mask = get_overlapping_views(labels, masks[index], x, y)
            destination[mask] = index + 1
    return labels
