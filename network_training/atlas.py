"""Many images in one tensor, so that a whole batch is sampled from them in one kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_ALIGNMENT = 16


def _pack_rectangles(sizes: NDArray, gap: int) -> tuple[NDArray, tuple[int, int]]:
    """Place (width, height) `sizes` in rows. Return their corners, and the atlas's shape."""
    padded = -(-(sizes + gap) // _ALIGNMENT) * _ALIGNMENT
    width = max(int(math.sqrt(padded.prod(axis=1).sum())), padded[:, 0].max())
    width = -(-width // _ALIGNMENT) * _ALIGNMENT
    corners, x, y, row_height = np.zeros_like(sizes), 0, 0, 0
    for index in np.argsort(-padded[:, 1], kind="stable"):
        if x + padded[index, 0] > width:
            x, y, row_height = 0, y + row_height, 0
        corners[index] = x + gap // 2, y + gap // 2
        x, row_height = x + padded[index, 0], max(row_height, padded[index, 1])
    return corners, (int(y + row_height), int(width))


@dataclass(frozen=True)
class Atlas:
    values: Tensor  # 1 × channels × height × width, from 0 to 1
    corners: Tensor  # (x, y) of each image, in pixels of the full-resolution atlas
    sizes: Tensor
    extent: Tensor  # (width, height) of the full-resolution atlas

    def sample(self, image_indices: Tensor, coordinates: Tensor) -> Tensor:
        """Interpolate at batch × height × width × (x, y), replicating each image's border."""
        corners, sizes = (part[image_indices, None, None] for part in (self.corners, self.sizes))
        inside = torch.minimum(coordinates.clamp(min=0.5), sizes - 0.5)
        grid = torch.addcmul(corners * (2 / self.extent) - 1, inside, 2 / self.extent)
        samples = functional.grid_sample(self.values, grid.flatten(0, 1)[None], align_corners=False)
        return samples[0].unflatten(1, coordinates.shape[:2]).transpose(0, 1)

    def with_values(self, values: Tensor) -> "Atlas":  # noqa: UP037 (GPU hosts run older Pythons)
        """Return an atlas with the same layout and other values, at any resolution."""
        return Atlas(values, self.corners, self.sizes, self.extent)


def build_atlas(images: Sequence[NDArray], device: str, gap: int = 32, fill: int = 255) -> Atlas:
    sizes = np.array([image.shape[1::-1] for image in images])
    corners, shape = _pack_rectangles(sizes, gap)
    canvas = np.full((*shape, images[0].shape[2]), fill, np.uint8)
    for image, (x, y) in zip(images, corners, strict=True):
        canvas[y : y + image.shape[0], x : x + image.shape[1]] = image
    values = torch.from_numpy(canvas).to(device).permute(2, 0, 1)[None].contiguous()
    layout = (torch.tensor(part).float().to(device) for part in (corners, sizes, shape[::-1]))
    return Atlas(values.float().div_(255), *layout)
