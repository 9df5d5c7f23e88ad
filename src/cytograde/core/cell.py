"""A segmented cell.

Positions are continuous (x, y) pixels, in which pixel (0, 0) spans 0 to 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cytograde.core.types import Array


@dataclass(frozen=True)
class Cell:
    """One cell's masks, cropped to its bounding box. Cells overlap, so each has its own.

    Attributes
    ----------
    nucleus : ndarray of bool, shape (height, width)
        The nucleus.
    body : ndarray of bool or None
        The whole cell, nucleus included, if it is known.
    left, top : int
        The position of the masks in the image, in pixels.
    """

    nucleus: Array
    body: Array | None
    left: int = 0
    top: int = 0

    @property
    def full_mask(self) -> Array:
        """The mask of the whole cell if it is known, and otherwise of the nucleus."""
        return self.nucleus if self.body is None else self.body

    @property
    def box(self) -> tuple[slice, slice]:
        """The rows and columns of the image that the masks cover."""
        height, width = self.nucleus.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @cached_property
    def centre(self) -> tuple[float, float]:
        """The (x, y) of the nucleus's centroid in the image."""
        moments = cv2.moments(self.nucleus.view(np.uint8))
        x, y = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
        return self.left + x + 0.5, self.top + y + 0.5

    @cached_property
    def nucleus_radius(self) -> float:
        """The radius in pixels of a disc with the nucleus's area."""
        return math.sqrt(np.count_nonzero(self.nucleus) / math.pi)


def stack_centers(cells: Sequence[Cell]) -> Array:
    """Return the nucleus centroids as an array of shape (cell count, 2)."""
    return np.reshape([cell.centre for cell in cells], (-1, 2))
