"""Background color estimation and background detection."""

import cv2
import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.grid import BLOCK_SIZE_UM, BlockRegion
from cytograde.imaging.resampling import resize_approximately


def estimate_background_color(pixels: Array, valid_mask: Array | None = None) -> tuple[float, ...]:
    """Return the mean color of the brightest 3% of the valid pixels."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    mask = None if valid_mask is None else valid_mask.view(np.uint8)
    counts = np.cumsum(cv2.calcHist([grey], [0], mask, [256], [0, 256]), dtype=float)
    is_bright = grey >= int(np.searchsorted(counts, 0.97 * counts[-1]))
    is_bright = is_bright if valid_mask is None else is_bright & valid_mask
    return tuple(max(level, 1) for level in cv2.mean(pixels, is_bright.view(np.uint8))[:3])


COARSE_MPP = 2.0
_MIN_CONTRAST = 9  # grey levels below its block's mean


def downsample_region(pixels: Array, blocks: BlockRegion) -> Array:
    """Resize the pixels of the region `blocks` to COARSE_MPP."""
    block_size = round(BLOCK_SIZE_UM / COARSE_MPP)
    return resize_approximately(pixels, (blocks[2] * block_size, blocks[3] * block_size))


def is_background(pixels: Array) -> bool:
    """Return whether every block of a region at COARSE_MPP is free of dark spots."""
    block_size = round(BLOCK_SIZE_UM / COARSE_MPP)
    blocks = pixels.reshape(len(pixels) // block_size, block_size, -1, block_size, 3)
    return bool((blocks.mean(axis=(1, 3)) - blocks.min(axis=(1, 3))).max() < _MIN_CONTRAST)
