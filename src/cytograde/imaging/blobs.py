"""Dark blobs of about a nucleus's size, by a difference of Gaussians."""

import cv2
import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.resampling import resample_image

BLOB_MAP_MPP = 2.0
_MIN_CONTRAST = 2.0  # grey levels


def compute_blob_maps(image: NormalizedImage) -> tuple[Array, Array]:
    """Return the smoothed grey level and the blob contrast, at BLOB_MAP_MPP."""
    grey = cv2.cvtColor(image.pixels, cv2.COLOR_RGBA2GRAY)
    coarse = resample_image(resample_image(grey, 0.5), 0.5).astype(np.float32)
    surround = cv2.GaussianBlur(coarse, (0, 0), 3)
    return surround, surround - cv2.GaussianBlur(coarse, (0, 0), 1)


def find_dark_blobs(image: NormalizedImage, max_count: int) -> Array:
    """Return the (x, y) in the original image of the most distinct blobs, spaced apart."""
    _, contrast = compute_blob_maps(image)
    is_peak = contrast == cv2.dilate(contrast, np.ones((15, 15), np.uint8))
    rows, columns = np.nonzero(is_peak & (contrast > max(_MIN_CONTRAST, contrast.max() / 4)))
    order = np.argsort(-contrast[rows, columns], kind="stable")[:max_count]
    scale = np.divide(image.image_shape, contrast.shape)[::-1]
    return (np.column_stack([columns, rows])[order] + 0.5) * scale
