"""Patch alignment and foveated patch sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.normalization import NORMALIZED_MPP, PADDING_RGBA, NormalizedImage
from cytograde.imaging.resampling import resample_image

PATCH_SIZE = 64
_MAX_RELATIVE_RADIUS = 1.15  # the corners of the square patch sample no farther than this


def get_overlapping_views(canvas: Array, patch: Array, x: int, y: int) -> tuple[Array, Array]:
    """Return views of the parts that coincide when the corner of `patch` is at (x, y)."""
    part = patch[max(-y, 0) : max(len(canvas) - y, 0), max(-x, 0) : max(canvas.shape[1] - x, 0)]
    return canvas[max(y, 0) :, max(x, 0) :][: len(part), : part.shape[1]], part


@dataclass(frozen=True)
class FoveatedPatchSampler:
    """Samples patches that are fine at the center and coarse at the rim.

    Chromatin needs 0.5 µm per pixel, and a squamous cell spans up to 100 µm. A uniform patch that
    served both would have ten times the pixels.
    """

    center_mpp: float
    radius_um: float

    def _convert_to_microns(self, radius: Array) -> Array:
        rim = PATCH_SIZE / 2
        cubic_coefficient = self.radius_um - self.center_mpp * rim
        return self.center_mpp * radius + cubic_coefficient * (radius / rim) ** 3

    @cached_property
    def offsets(self) -> Array:
        """The 2 × 2 sampling positions per patch pixel, in normalized pixels from the center."""
        steps = (np.arange(2 * PATCH_SIZE) + 0.5 - PATCH_SIZE) / 2
        grid = np.dstack(np.meshgrid(steps, steps))
        radius = np.linalg.norm(grid, axis=2, keepdims=True)
        microns = np.minimum(
            self._convert_to_microns(radius), _MAX_RELATIVE_RADIUS * self.radius_um
        )
        return (grid / radius * microns / NORMALIZED_MPP).astype(np.float32)

    @cached_property
    def _inverse_map(self) -> Array:
        half_size = round(self.radius_um / NORMALIZED_MPP)
        steps = np.arange(2 * half_size) + 0.5 - half_size
        grid = np.dstack(np.meshgrid(steps, steps))
        distance = np.linalg.norm(grid, axis=2, keepdims=True)
        radii = np.linspace(0, PATCH_SIZE, 1024)
        radius = np.interp(distance * NORMALIZED_MPP, self._convert_to_microns(radii), radii)
        return (grid / distance * radius + PATCH_SIZE / 2 - 0.5).astype(np.float32)

    def sample_patches(self, image: NormalizedImage, centers: Array) -> Array:
        """Return an RGBA patch for each (x, y) of the original image."""
        patches = np.empty((len(centers), PATCH_SIZE, PATCH_SIZE, 4), np.uint8)
        radius = _MAX_RELATIVE_RADIUS * self.radius_um / NORMALIZED_MPP
        # Small, rounded coordinates are interpolated alike wherever the tile begins.
        points = np.round((centers / image.scale - 0.5) * 256) / 256
        corners, size = np.maximum(points - radius - 1, 0).astype(int), int(2 * radius) + 5
        for patch, (x, y), (left, top) in zip(patches, points - corners, corners, strict=True):
            coordinates = cv2.add(self.offsets, np.array([x, y, 0, 0]))
            region = image.pixels[top : top + size, left : left + size]
            samples = cv2.remap(
                region, coordinates, None, cv2.INTER_LINEAR, borderValue=PADDING_RGBA
            )
            patch[:] = resample_image(samples, 0.5)
        return patches

    @cached_property
    def _extents(self) -> Sequence[Array]:
        """How far left, up, right and down of the center each patch pixel has any effect."""
        offsets, kernel = resample_image(self.offsets, 0.5), np.ones((3, 3), np.uint8)
        return cv2.split(np.dstack([-cv2.erode(offsets, kernel), cv2.dilate(offsets, kernel)]))

    def unwarp_patch(self, patch: Array, mask: Array) -> tuple[Array, Array]:
        """Resample the bounding box of `mask` to normalized pixels.

        Also return that box's top left corner, as an offset from the patch's center.
        """
        half = len(self._inverse_map) // 2
        extents = [cv2.minMaxLoc(side, mask.view(np.uint8))[1] for side in self._extents]
        left, top, right, bottom = (min(max(int(extent) + 2, 1), half) for extent in extents)
        coordinates = self._inverse_map[half - top : half + bottom, half - left : half + right]
        unwarped = cv2.remap(
            patch, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        return unwarped, -np.array([left, top])
