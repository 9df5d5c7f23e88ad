"""The networks' input: an image at one physical scale, white-balanced."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.background import estimate_background_color
from cytograde.imaging.dihedral import DIHEDRAL_TRANSFORMS, apply_dihedral_transform
from cytograde.imaging.resampling import resample_image

NORMALIZED_MPP = 0.5
# What was not photographed is white, and has an alpha of 0.
PADDING_RGBA = (255, 255, 255, 0)
_MAX_GAP_LEVEL = 3
_MIN_GAP_SHAPE = (3, 101)  # pixels: longer than any black nucleus


def apply_white_balance(pixels: Array, background_color: Sequence[float]) -> Array:
    return cv2.transform(pixels, np.diag(np.divide(255, background_color)))


def _find_stitching_gaps(pixels: Array) -> Array | None:
    """Return the mask of straight, pure black bands, which a scanner leaves between its fields."""
    black = cv2.inRange(pixels, (0,) * 3, (_MAX_GAP_LEVEL,) * 3)
    if cv2.countNonZero(black) < np.prod(_MIN_GAP_SHAPE):
        return None
    horizontal, vertical = (
        cv2.morphologyEx(black, cv2.MORPH_OPEN, np.ones(shape, np.uint8), borderValue=(0,))
        for shape in (_MIN_GAP_SHAPE, _MIN_GAP_SHAPE[::-1])
    )
    # Resampling and JPEG darken the pixels beside a gap.
    return cv2.dilate(cv2.bitwise_or(horizontal, vertical), np.ones((5, 5), np.uint8)) > 0


def _find_canonical_transform(pixels: Array) -> int:
    """Return the dihedral transform that brings the stain's center of mass into one octant."""
    moments = cv2.moments(255 - cv2.extractChannel(pixels, 1))
    height, width = pixels.shape[:2]
    x = moments["m10"] - moments["m00"] * (width - 1) / 2
    y = moments["m01"] - moments["m00"] * (height - 1) / 2
    ramp = (x * np.array([[-1, 1]]) + y * np.array([[-1], [1]]))[None]
    return max(DIHEDRAL_TRANSFORMS, key=lambda t: apply_dihedral_transform(ramp, t)[0, 0].tolist())


@dataclass(frozen=True)
class NormalizedImage:
    pixels: Array  # RGBA at NORMALIZED_MPP
    image_shape: tuple[int, int]  # of the original image
    # Applied before each network, so that a rotated or flipped copy gets the same results.
    dihedral_transform: int
    valid_mask: Array | None  # of the original image

    @classmethod
    def from_image(cls, image: Image) -> NormalizedImage:
        assert image.mpp
        factor = image.mpp / NORMALIZED_MPP
        resampled, valid_mask = resample_image(image.pixels, factor), None
        if image.valid_mask is not None:
            valid_mask = resample_image(image.valid_mask.view(np.uint8), factor) > 0
        color = image.background_color or estimate_background_color(resampled, valid_mask)
        pixels = cv2.cvtColor(apply_white_balance(resampled, color), cv2.COLOR_RGB2RGBA)
        for mask in (_find_stitching_gaps(resampled), None if valid_mask is None else ~valid_mask):
            if mask is not None:  # assigning whole pixels is far faster than assigning channels
                pixels.view(np.uint32)[mask] = np.array(PADDING_RGBA, np.uint8).view(np.uint32)
        # All tiles of a slide keep the slide's orientation.
        transform = 0 if image.background_color else _find_canonical_transform(pixels)
        height, width = image.pixels.shape[:2]
        return cls(pixels, (height, width), transform, image.valid_mask)

    @property
    def scale(self) -> Array:
        """Original pixels per normalized pixel, in x and y."""
        return np.divide(self.image_shape, self.pixels.shape[:2])[::-1]
