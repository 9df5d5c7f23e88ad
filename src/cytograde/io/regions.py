"""Assembly of an image region from tiles."""

from collections.abc import Iterable

import cv2
import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.rasterization import BoundingBox

# RGB pixels, and the mask of the scanned pixels, which is None if all were scanned.
MaskedPixels = tuple[Array, Array | None]
PositionedTile = tuple[int, int, MaskedPixels]  # left, top and content


def assemble_region(
    box: BoundingBox, tiles: Iterable[PositionedTile], may_overlap: bool = False
) -> MaskedPixels:
    """Copy `tiles` into `box`. Pixels that no tile covers are white, and are not in the mask."""
    left, top, right, bottom = box
    pixels = np.empty((bottom - top, right - left, 3), np.uint8)
    masks_by_destination, valid_count = [], 0
    for x, y, (tile, tile_mask) in tiles:
        source = np.s_[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
        height, width = tile[source].shape[:2]
        row, column = max(y - top, 0), max(x - left, 0)
        destination = np.s_[row : row + height, column : column + width]
        pixels[destination] = tile[source]
        masks_by_destination.append((destination, True if tile_mask is None else tile_mask[source]))
        valid_count += height * width if tile_mask is None else 0
    if 3 * valid_count == pixels.size and not may_overlap:  # the usual case, which needs no mask
        return pixels, None
    valid_mask = np.zeros(pixels.shape[:2], bool)
    uncovered = np.full(pixels.shape[:2], 255, np.uint8)
    for destination, mask in masks_by_destination:
        valid_mask[destination], uncovered[destination] = mask, 0
    cv2.bitwise_or(pixels, cv2.cvtColor(uncovered, cv2.COLOR_GRAY2RGB), dst=pixels)
    return pixels, None if valid_mask.all() else valid_mask
