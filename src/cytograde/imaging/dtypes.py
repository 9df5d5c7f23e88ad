"""Conversion of image arrays to 8-bit gray or RGB."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cytograde.core.errors import InputError
from cytograde.core.types import Array

# Cameras store 10, 12 or 14 bits in 16. A bright-field background is near the full scale.
_FULL_SCALES = (255, 1023, 4095, 16383, 65535)
_MAX_FLOAT_OVERSHOOT = 1.5  # from interpolation or flat-field correction
_OUTLIER_PERCENT = 0.1
_MAX_SAMPLE_COUNT = 1 << 20
# An image that stays below this fraction of its stated full scale would be black.
_MIN_BRIGHTNESS = 1 / 16


def _get_value_range(pixels: Array) -> tuple[float, float]:
    """Return the minimum and maximum. For floats, exclude outliers and non-finite values."""
    if pixels.dtype.kind != "f":
        return float(pixels.min()), float(pixels.max())
    values = _subsample(pixels).astype(float)
    if not (values := values[np.isfinite(values)]).size:
        raise InputError("all pixel values are NaN or infinite")
    low, high = np.percentile(values, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT])
    return float(low), float(high)


def _subsample(pixels: Array) -> Array:
    step = int(np.sqrt(pixels.size / _MAX_SAMPLE_COUNT)) + 1
    return pixels[::step, ::step].ravel()


def _is_expanded_to_16_bits(pixels: Array) -> bool:
    """Return whether fewer bits were shifted or multiplied to fill 16, as the value steps show."""
    if pixels.dtype != np.uint16:
        return False
    return int(np.gcd.reduce(_subsample(pixels))) in (4, 16, 64, 256, 257)


def infer_full_scale(pixels: Array, stated_full_scale: int | None = None) -> int:
    """Return the value that stands for white.

    `stated_full_scale` is used unless the pixels exceed it, or would be black with it.
    """
    if pixels.dtype.kind not in "buif":
        raise InputError(f"an image must hold numbers, not {pixels.dtype}")
    low, high = _get_value_range(pixels)
    tolerance = _MAX_FLOAT_OVERSHOOT if pixels.dtype.kind == "f" else 1
    scales = (1, *_FULL_SCALES) if pixels.dtype.kind in "bf" else _FULL_SCALES
    full_scale = next((scale for scale in scales if high <= scale * tolerance), None)
    if full_scale is None or low < -(tolerance - 1) * full_scale:
        raise InputError(f"pixel values must lie in 0 to 1 or 0 to 65535, not {low} to {high}")
    if stated_full_scale and _MIN_BRIGHTNESS < high / stated_full_scale <= 1:
        return stated_full_scale
    if high > _MIN_BRIGHTNESS * _FULL_SCALES[-1] and _is_expanded_to_16_bits(pixels):
        return _FULL_SCALES[-1]
    return full_scale


def _rescale_to_uint8(pixels: Array, full_scale: int | None = None) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    scaled = np.float32(255 / (full_scale or infer_full_scale(pixels))) * pixels
    # NaN marks pixels without data, which are treated as background.
    return np.rint(np.fmax(np.fmin(scaled, 255), 0)).astype(np.uint8)


def convert_to_uint8(image: ArrayLike, full_scale: int | None = None) -> Array:
    """Return 8-bit gray (height × width) or RGB, with any alpha composited over white.

    `full_scale` is the value that maps to 255. By default it is inferred from the pixels.
    """
    pixels = np.asarray(image)
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channel_count not in (1, 3, 4) or not pixels.size:
        raise InputError(
            f"an image must be height × width, with 1, 3 or 4 channels last, not {pixels.shape}"
        )
    if channel_count == 4:
        colors = _rescale_to_uint8(pixels[..., :3], full_scale)
        alpha = _rescale_to_uint8(pixels[..., 3])
        return 255 - cv2.multiply(255 - colors, cv2.merge([alpha] * 3), scale=1 / 255)
    pixels = pixels if channel_count == 3 else pixels.reshape(pixels.shape[:2])
    return np.ascontiguousarray(_rescale_to_uint8(pixels, full_scale))


def convert_to_rgb(image: ArrayLike) -> Array:
    pixels = convert_to_uint8(image)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def convert_to_gray(pixels: Array) -> Array:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
