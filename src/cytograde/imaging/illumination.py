"""Vignetting correction for photographs through an eyepiece, which show a circular aperture."""

import cv2
import numpy as np

from cytograde.core.types import Array

_SEARCH_SIZE = 400  # pixels: the image is reduced to this width to find the aperture
_MIN_RADIUS_UM = 55.0  # a smaller bright area on black is a masked cell
_MAX_BLACK_LEVEL = 40
_RING_COUNT = 32
_STRIP_HEIGHT = 512


def _compute_distances(shape: tuple[int, ...], x: float, y: float) -> Array:
    x_offsets, y_offsets = (
        np.arange(n, dtype=np.float32) - c for n, c in ((shape[1], x), (shape[0], y))
    )
    return np.sqrt(x_offsets**2 + y_offsets[:, None] ** 2)


def _fit_aperture(grey: Array) -> tuple[float, float, float] | None:
    """Return the center and radius of the bright area, if it is a circle surrounded by black."""
    is_bright = cv2.medianBlur((grey > 0.3 * np.percentile(grey, 98)).view(np.uint8), 5)
    contours, _ = cv2.findContours(is_bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    components = [contour for contour in contours if cv2.contourArea(contour) > grey.size / 1000]
    if not components:
        return None
    hull = cv2.convexHull(np.vstack(components))[:, 0].astype(float)
    rim = hull[((hull > 0) & (hull < np.subtract(grey.shape[::-1], 1))).all(axis=1)]
    if len(rim) < 10:
        return None
    for _ in range(3):  # dark cells on the rim are outliers, so each pass drops the worst fifth
        x, y, _ = np.linalg.lstsq(np.column_stack([2 * rim, np.ones(len(rim))]), (rim**2).sum(1))[0]
        radii = np.hypot(*(rim - (x, y)).T)
        rim = rim[np.argsort(np.abs(radii - np.median(radii)))[: len(rim) - len(rim) // 5]]
    outside = is_bright[_compute_distances(grey.shape, x, y) > 1.03 * radii.mean()]
    is_round = radii.std() < 0.01 * radii.mean() and len(outside) > 0.005 * grey.size
    return (x, y, radii.mean()) if is_round and outside.mean() < 0.1 else None


def _mask_black_borders(pixels: Array, min_radius: float) -> tuple[Array, Array | None]:
    """Mask the straight black borders of a video frame or a screenshot."""
    is_bright = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) > _MAX_BLACK_LEVEL
    left, top, width, height = cv2.boundingRect(is_bright.view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    if not 0 < width * height < 0.99 * is_bright.size or min(width, height) < 2 * min_radius:
        return pixels, None
    valid_mask = np.zeros_like(is_bright)
    valid_mask[box] = True
    return np.where(valid_mask[..., None], pixels, np.uint8(255)), valid_mask


def correct_vignetting(pixels: Array, mpp: float) -> tuple[Array, Array | None]:
    """Return the corrected pixels and the valid mask, or `pixels` and None if nothing is black."""
    step, min_radius = max(pixels.shape[:2]) // _SEARCH_SIZE + 1, _MIN_RADIUS_UM / mpp
    if min(pixels.shape[:2]) < min_radius or pixels[np.ix_([0, -1], [0, -1], [1])].min() > 70:
        return pixels, None
    grey = cv2.cvtColor(pixels[::step, ::step].copy(), cv2.COLOR_RGB2GRAY)
    aperture = _fit_aperture(grey)
    if aperture is None or aperture[2] * step < min_radius:
        return _mask_black_borders(pixels, min_radius)
    x, y, radius = aperture
    rings = (_compute_distances(grey.shape, x, y) / radius * _RING_COUNT).astype(int)
    background_levels = [
        np.percentile(np.append(grey[rings == ring], 1), 98) for ring in range(_RING_COUNT)
    ]
    # Illumination decreases outward, so a ring darker than an outer one is covered by cells.
    illumination = np.maximum.accumulate(background_levels[::-1])[::-1]
    radii = (np.arange(_RING_COUNT) + 0.5) / _RING_COUNT * radius * step
    valid_radius = min(radii[illumination > 0.45 * illumination[0]].max(), 0.97 * radius * step)
    corrected, valid_mask = np.empty_like(pixels), np.empty(pixels.shape[:2], bool)
    for top in range(0, len(pixels), _STRIP_HEIGHT):
        rows = slice(top, top + _STRIP_HEIGHT)
        distances = _compute_distances(pixels[rows].shape, x * step, y * step - top)
        gain = np.interp(distances, radii, illumination[0] / illumination).astype(np.float32)
        valid_mask[rows] = distances < valid_radius
        corrected[rows] = cv2.multiply(pixels[rows], cv2.merge([gain] * 3), dtype=cv2.CV_8U)
    corrected[~valid_mask] = 255
    return corrected, valid_mask
