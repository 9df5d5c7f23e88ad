"""A mask's largest connected component, with holes filled, cropped to its bounding box."""

from dataclasses import dataclass

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.types import Array


@dataclass(frozen=True, slots=True)
class Region:
    mask: Array  # uint8, 0 or 1
    contour: Array  # through the border pixels' centers, within the box
    left: int
    top: int

    @classmethod
    def from_mask(cls, mask: Array) -> Region | None:
        """Return the region of a boolean mask, or None if it is empty."""
        pixels = np.ascontiguousarray(mask).view(np.uint8)
        left, top, width, height = cv2.boundingRect(pixels)
        if not width:
            return None
        pixels = pixels[top : top + height, left : left + width].copy()
        contours, hierarchy = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        if len(contours) == 1:
            return cls(pixels, contours[0], left, top)
        components = [
            item for item, (*_, parent) in zip(contours, hierarchy[0], strict=True) if parent < 0
        ]
        # A contour's area bounds its component's, so few need their pixels counted.
        max_area, contour = 0, components[0]
        for component in sorted(components, key=cv2.contourArea, reverse=True):
            if cv2.contourArea(component) + cv2.arcLength(component, True) / 2 + 1 > max_area:
                area = cv2.floodFill(pixels, None, component[0, 0].tolist(), (0,), flags=8)[0]
                max_area, contour = (area, component) if area > max_area else (max_area, contour)
        x, y, width, height = cv2.boundingRect(contour)
        contour = contour - np.array([x, y], np.int32)
        filled = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour], (1,))
        return cls(filled, contour, left + x, top + y)

    @property
    def box(self) -> tuple[slice, slice]:
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def to_full_mask(self, shape: tuple[int, ...]) -> Array:
        """Return a boolean mask of the uncropped `shape`."""
        mask = np.zeros(shape, bool)
        mask[self.box] = self.mask.view(bool)
        return mask

    def contains(self, other: Region) -> bool:
        """Return whether `other`, which is wholly inside or wholly outside, is inside."""
        x, y = other.contour[0, 0].tolist()
        point = (x + other.left - self.left, y + other.top - self.top)
        return cv2.pointPolygonTest(self.contour, point, False) >= 0


def clean_cell_masks(cell: Cell) -> Cell | None:
    """Keep one filled nucleus in one filled body, cropped to it. Return None with no nucleus."""
    nucleus = Region.from_mask(cell.nucleus)
    if nucleus is None:
        return None
    nucleus_mask = nucleus.to_full_mask(cell.nucleus.shape)
    if cell.body is None:
        return Cell(
            nucleus_mask[nucleus.box], None, cell.left + nucleus.left, cell.top + nucleus.top
        )
    body = Region.from_mask(cell.body | nucleus_mask)
    if body is None or not body.contains(nucleus):
        body = nucleus
    return Cell(
        nucleus_mask[body.box], body.mask.view(bool), cell.left + body.left, cell.top + body.top
    )
