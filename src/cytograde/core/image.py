"""An RGB image with its pixel size and its position in the source file."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cytograde.core.errors import InputError
from cytograde.core.types import Array


def validate_mpp(mpp: float | None) -> None:
    if mpp is not None and not (math.isfinite(mpp) and mpp > 0):
        raise InputError(f"the pixel size `mpp` must be a positive number of µm, not {mpp}")


@dataclass(frozen=True)
class Image:
    pixels: Array  # height × width × RGB, uint8
    mpp: float | None = None
    valid_mask: Array | None = None  # None if the whole image was photographed
    background_color: tuple[float, ...] | None = None  # set for a tile, from its whole slide
    origin: tuple[float, float] = (0, 0)  # in file pixels
    file_scale: tuple[float, float] = (1, 1)  # file pixels per image pixel
    note: str = ""  # reports a choice that the reader made

    def __post_init__(self) -> None:
        validate_mpp(self.mpp)

    def to_file_coordinates(self, points: ArrayLike) -> Array:
        return np.multiply(points, self.file_scale) + self.origin

    def from_file_coordinates(self, points: ArrayLike) -> Array:
        return np.subtract(points, self.origin) / self.file_scale

    def compute_hash(self) -> str:
        """Hash the pixels, so that a renamed or losslessly converted copy has the same hash."""
        return "sha256:" + hashlib.sha256(np.ascontiguousarray(self.pixels).data).hexdigest()[:16]
