"""EXIF and TIFF orientation: the transform from stored pixels to displayed pixels."""

import numpy as np

from cytograde.core.types import Array

ORIENTATION_TAG = 274
# An orientation transposes the stored image first, and then mirrors the displayed axes.
_TRANSPOSED, _MIRRORED_IN_X, _MIRRORED_IN_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def orient_pair[T](pair: tuple[T, T], orientation: int) -> tuple[T, T]:
    """Swap an (x, y) pair, such as a size, if the orientation transposes the image."""
    return (pair[1], pair[0]) if orientation in _TRANSPOSED else pair


def orient_pixels(pixels: Array, orientation: int) -> Array:
    pixels = pixels.swapaxes(0, 1) if orientation in _TRANSPOSED else pixels
    pixels = pixels[:, ::-1] if orientation in _MIRRORED_IN_X else pixels
    return np.ascontiguousarray(pixels[::-1] if orientation in _MIRRORED_IN_Y else pixels)


def _mirror_points(points: Array, displayed_size: tuple[int, int], orientation: int) -> Array:
    is_mirrored = orientation in _MIRRORED_IN_X, orientation in _MIRRORED_IN_Y
    return np.where(is_mirrored, np.subtract(displayed_size, points), points)


def convert_to_displayed(points: Array, displayed_size: tuple[int, int], orientation: int) -> Array:
    points = points[..., ::-1] if orientation in _TRANSPOSED else points
    return np.ascontiguousarray(_mirror_points(points, displayed_size, orientation))


def convert_to_stored(points: Array, displayed_size: tuple[int, int], orientation: int) -> Array:
    points = _mirror_points(points, displayed_size, orientation)
    return np.ascontiguousarray(points[..., ::-1] if orientation in _TRANSPOSED else points)
