"""Polygon contours of masks."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely

from cytograde.core.cell import Cell
from cytograde.core.types import Array, XYPair

_DECIMALS = 2  # QuPath rounds to this as it reads
_SIMPLIFICATION_TOLERANCE = 0.005  # of a cell's width


def trace_contour(mask: Array, left: int, top: int) -> Array:
    """Trace a connected mask's pixel edges. The polygon is valid even at diagonal contacts."""
    # On a grid of half pixels, each pixel fills 3 × 3 points, from one corner to the other.
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    half_pixel_grid = np.zeros((2 * height + 1, 2 * width + 1), np.uint8)
    half_pixel_grid[1::2, 1::2] = mask[y : y + height, x : x + width]
    filled = cv2.dilate(half_pixel_grid, np.ones((3, 3), np.uint8))
    (contour,), _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return contour[:, 0] / 2 + (left + x, top + y)


def simplify_contour(points: Array, tolerance: float) -> Array:
    start = points[0]
    return cv2.approxPolyDP((points - start).astype(np.float32), tolerance, True)[:, 0] + start


def simplify_ring(ring: Array, tolerance: float) -> Array:
    """Simplify a closed contour, unless that would make it intersect itself."""
    points = simplify_contour(ring[:-1], tolerance)
    simplified = np.concatenate([points, points[:1]]).round(_DECIMALS)
    return (
        simplified
        if len(points) >= 3 and shapely.is_simple(shapely.linearrings(simplified))
        else ring
    )


def _close_rings(contours: Sequence[Array], file_scale: XYPair) -> tuple[list[Array], Array]:
    """Return the contours as closed rings in the file's pixels, and as Shapely polygons."""
    points = np.concatenate([part for contour in contours for part in (contour, contour[:1])])
    points = np.round(points * file_scale, _DECIMALS)
    counts = [len(contour) + 1 for contour in contours]
    rings = shapely.linearrings(points, indices=np.repeat(np.arange(len(counts)), counts))
    return np.split(points, np.cumsum(counts)[:-1]), shapely.polygons(rings)


def trace_cell_contours(
    cells: Sequence[Cell], file_scale: XYPair = (1, 1), offset: tuple[int, int] = (0, 0)
) -> list[tuple[Array, Array]]:
    """Return each cell's closed contour and its nucleus's, shifted by `offset` and then scaled.

    The nucleus's contour is exact. The cell's is simplified, if it stays valid.
    """
    if not cells:
        return []
    bodies, nuclei, simplified = [], [], []
    for cell in cells:
        corner = cell.left + offset[0], cell.top + offset[1]
        nuclei.append(trace_contour(cell.nucleus, *corner))
        bodies.append(body := trace_contour(cell.full_mask, *corner))
        points = simplify_contour(body, _SIMPLIFICATION_TOLERANCE * min(cell.full_mask.shape))
        simplified.append(points if len(points) >= 3 else body)
    body_rings, body_polygons = _close_rings(simplified, file_scale)
    nucleus_rings, nucleus_polygons = _close_rings(nuclei, file_scale)
    # Not is_valid, which hides warnings in a way that can silence them for good across threads.
    is_usable = shapely.is_simple(body_polygons)
    is_usable[is_usable] = shapely.covers(body_polygons[is_usable], nucleus_polygons[is_usable])
    for index in np.flatnonzero(~is_usable):
        body_rings[index] = _close_rings([bodies[index]], file_scale)[0][0]
    return list(zip(body_rings, nucleus_rings, strict=True))
