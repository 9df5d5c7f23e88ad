"""The segmenter: from a point in a nucleus to the masks of that nucleus and its cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.types import Array
from cytograde.imaging.dihedral import apply_dihedral_transform, invert_dihedral_transform
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.patches import PATCH_SIZE, FoveatedPatchSampler
from cytograde.imaging.region import clean_cell_masks
from cytograde.runtime.onnx_session import OnnxNetwork

_CENTER = slice(PATCH_SIZE // 2 - 3, PATCH_SIZE // 2 + 3)
_MIN_CENTER_LOGIT = 1.5
_BATCH_SIZE = 64  # bounds the memory of a dense tile


@dataclass(frozen=True)
class CellSegmenter:
    network: OnnxNetwork
    sampler: FoveatedPatchSampler

    def segment_cells(
        self,
        image: NormalizedImage,
        points: Array,
        transforms: Sequence[int] = (),
        is_known_nucleus: bool = True,
    ) -> list[Cell | None]:
        """Return a cell per (x, y) of the original image, averaged over dihedral `transforms`.

        With `is_known_nucleus`, a faint nucleus is outlined at a lower threshold rather than lost,
        and None means that the point is outside the photographed area.
        """
        batches = (points[i : i + _BATCH_SIZE] for i in range(0, len(points), _BATCH_SIZE))
        return [
            cell
            for batch in batches
            for cell in self._segment_batch(image, batch, transforms, is_known_nucleus)
        ]

    def _segment_batch(
        self,
        image: NormalizedImage,
        points: Array,
        transforms: Sequence[int],
        is_known_nucleus: bool,
    ) -> list[Cell | None]:
        patches = self.sampler.sample_patches(image, points)
        transforms = transforms or [image.dihedral_transform]
        logits = np.zeros((len(points), PATCH_SIZE, PATCH_SIZE, 2), np.float32)
        for transform in transforms:
            outputs = self.network(apply_dihedral_transform(patches, transform))
            logits += invert_dihedral_transform(outputs, transform) / len(transforms)
        if is_known_nucleus:
            peaks = logits[:, _CENTER, _CENTER, 0].max(axis=(1, 2), keepdims=True)
            logits[..., 0] += np.maximum(_MIN_CENTER_LOGIT - peaks, 0)
        return [self._create_cell(image, *pair) for pair in zip(points, logits, strict=True)]

    def _create_cell(self, image: NormalizedImage, point: Array, logits: Array) -> Cell | None:
        """Threshold in the original pixels. Enlarging logits, not masks, keeps outlines smooth."""
        foreground = (logits[..., 0] > 0) | (logits[..., 1] > 0)
        unwarped, offset = self.sampler.unwarp_patch(logits, foreground)
        scale = image.scale
        origin = point + offset * scale
        low = np.ceil(np.maximum(origin, 0)).astype(int)
        high = np.minimum(origin + unwarped.shape[1::-1] * scale, image.image_shape[::-1])
        size = high.astype(int) - low
        if size.min() <= 0:
            return None
        matrix = np.column_stack([np.diag(1 / scale), (low + 0.5 - origin) / scale - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        nucleus, body = (
            cv2.warpAffine(layer, matrix, size.tolist(), flags=flags) > 0
            for layer in cv2.split(unwarped)
        )
        if image.valid_mask is not None:
            valid_mask = image.valid_mask[low[1] :, low[0] :][: size[1], : size[0]]
            nucleus, body = nucleus & valid_mask, body & valid_mask
        return clean_cell_masks(Cell(nucleus, body, *low.tolist()))
