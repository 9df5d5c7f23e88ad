"""Which blocks of an image hold material, and which of those cannot be read."""

from dataclasses import dataclass, field

import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.blobs import BLOB_MAP_MPP, compute_blob_maps
from cytograde.imaging.grid import BLOCK_SIZE_UM
from cytograde.imaging.normalization import NormalizedImage
from cytograde.inference.quality_control import QualityClass, predict_quality
from cytograde.runtime.onnx_session import OnnxNetwork

_BLOCK_SIZE = round(BLOCK_SIZE_UM / BLOB_MAP_MPP)
# A block holds material if it has a blob of this contrast, or an area this dark.
_MIN_BLOB_CONTRAST, _MAX_STAINED_LEVEL = 4.0, 205
_MIN_UNREADABLE_PROBABILITY = 0.85


@dataclass(frozen=True)
class Readability:
    """Counts and positions are of 64 µm blocks. Those of a tile's margin are left out."""

    material_count: int = 0
    # The (column, row) of each blurred or obscured block, from the image's top left corner.
    unreadable_blocks: Array = field(default_factory=lambda: np.empty((0, 2), int))


def _split_into_blocks(values: Array, fill: float) -> Array:
    """Return an array of block rows × block columns × the pixels of one block."""
    padding = [(0, -size % _BLOCK_SIZE) for size in values.shape]
    padded = np.pad(values, padding, constant_values=fill)
    blocks = padded.reshape(len(padded) // _BLOCK_SIZE, _BLOCK_SIZE, -1, _BLOCK_SIZE).swapaxes(1, 2)
    return blocks.reshape(*blocks.shape[:2], -1)


def assess_readability(
    image: NormalizedImage, network: OnnxNetwork, sharp_centers: Array, has_margin: bool
) -> Readability:
    """Judge each block with material by its most distinct spot.

    A block that holds one of the `sharp_centers`, which are nuclei in focus, is readable.
    """
    levels, contrast = compute_blob_maps(image)
    scale = np.divide(image.image_shape, levels.shape)[::-1]
    levels, contrast = _split_into_blocks(levels, 255), _split_into_blocks(contrast, -255)
    has_blob = contrast.max(axis=2) > _MIN_BLOB_CONTRAST
    has_material = has_blob | (levels.min(axis=2) < _MAX_STAINED_LEVEL)
    if has_margin:
        has_material[[0, -1]] = has_material[:, [0, -1]] = False
    is_pending = has_material.copy()
    columns, rows = (sharp_centers / scale // _BLOCK_SIZE).astype(int).T
    is_pending[rows, columns] = False
    blocks = np.argwhere(is_pending)[:, ::-1]
    if len(blocks):
        spots = np.where(has_blob, contrast.argmax(axis=2), levels.argmin(axis=2))[is_pending]
        offsets = np.column_stack(np.divmod(spots, _BLOCK_SIZE)[::-1]) + 0.5
        probabilities = predict_quality(image, (blocks * _BLOCK_SIZE + offsets) * scale, network)
        unreadable = probabilities[:, QualityClass.BLURRED] + probabilities[
            :, QualityClass.OBSCURED :
        ].sum(axis=1)
        blocks = blocks[unreadable > _MIN_UNREADABLE_PROBABILITY]
    return Readability(int(has_material.sum()), blocks)
