"""Image resizing."""

import cv2

from cytograde.core.types import Array


def resample_image(pixels: Array, factor: float) -> Array:
    """Scale an image by `factor`, to the nearest whole number of pixels."""
    height, width = pixels.shape[:2]
    size = max(1, round(width * factor)), max(1, round(height * factor))
    # Bilinear is several times faster than area averaging, and identical at a factor of 0.5.
    mode = cv2.INTER_AREA if factor < 0.45 else cv2.INTER_LINEAR
    return cv2.resize(pixels, size, interpolation=mode)


def resize_approximately(pixels: Array, size: tuple[int, int]) -> Array:
    """Resize to (width, height) from at most 16 samples per pixel, which is fast but aliases."""
    if len(pixels) > 2 * size[1]:
        pixels = cv2.resize(pixels, (2 * size[0], 2 * size[1]))
    return cv2.resize(pixels, size)
