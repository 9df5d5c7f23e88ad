"""The parts of a tile that hold material, so that the background between them is skipped."""

from collections.abc import Iterator

import cv2
import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.background import COARSE_MPP, is_background
from cytograde.imaging.grid import BLOCK_SIZE_UM, BlockRegion

_MIN_GAP_BLOCKS = 3  # two regions read two more margins, so a narrower gap saves nothing
_STAINED_RANGE = 0.03, 0.8  # of the background's brightness; anything darker is a stitching gap


def find_material_blocks(coarse_pixels: Array, background_color: tuple[float, ...]) -> Array:
    """Return the mask of the blocks that hold a dark spot, or that are dark throughout like ink."""
    side = round(BLOCK_SIZE_UM / COARSE_MPP)
    blocks = coarse_pixels.reshape(len(coarse_pixels) // side, side, -1, side, 3).swapaxes(1, 2)
    means = cv2.resize(coarse_pixels, blocks.shape[1::-1], interpolation=cv2.INTER_AREA)
    brightness = (means / background_color).mean(axis=2)
    mask = (brightness > _STAINED_RANGE[0]) & (brightness < _STAINED_RANGE[1])
    if not is_background(coarse_pixels):
        mask[~mask] = [not is_background(block) for block in blocks[~mask]]
    return mask


def _split_at_gaps(mask: Array, column: int, row: int) -> Iterator[BlockRegion]:
    """Apply a recursive XY-cut. `column` and `row` are the position of `mask`."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return
    for axis, indices in enumerate((rows, columns)):
        gaps = np.diff(indices) - 1
        if gaps.max(initial=0) >= _MIN_GAP_BLOCKS:
            cut = int(indices[gaps.argmax() + 1])
            first, second = np.split(mask, [cut], axis)
            yield from _split_at_gaps(first, column, row)
            yield from _split_at_gaps(second, column + cut * axis, row + cut * (1 - axis))
            return
    left, top, right, bottom = map(int, (columns[0], rows[0], columns[-1], rows[-1]))
    yield column + left, row + top, right - left + 1, bottom - top + 1


def find_material_regions(material_mask: Array, tile: BlockRegion) -> list[BlockRegion]:
    """Return disjoint regions of `tile` that cover every block in or next to material.

    `material_mask` has a value per block of the tile and its margin. Adjacent blocks are included
    because a nucleus on a block boundary can appear on either side at low resolution.
    """
    dilated = cv2.dilate(material_mask.astype(np.uint8), np.ones((3, 3), np.uint8))
    return list(_split_at_gaps(dilated[1:-1, 1:-1], *tile[:2]))


def add_margin(region: BlockRegion) -> BlockRegion:
    """Add one block on each side, which exceeds the receptive radius of every network."""
    column, row, column_count, row_count = region
    return column - 1, row - 1, column_count + 2, row_count + 2
