"""Shape features of the nucleus and the cell, and their ratios."""

import math
from operator import itemgetter
from typing import NamedTuple

import cv2
import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.region import Region
from cytograde.runtime.jit import jit_kernel


class Moments(NamedTuple):
    """Second moments are multiplied by area², so they are integers and symmetry cancels exactly."""

    area: float
    x: float
    y: float
    xx_minus_yy: float
    xy: float


class Geometry(NamedTuple):
    area: float = math.nan
    perimeter: float = math.nan
    max_diameter: float = math.nan
    min_diameter: float = math.nan
    solidity: float = math.nan
    aspect: float = math.nan
    extent: float = math.nan
    equivalent_diameter: float = math.nan
    orientation: float = math.nan
    hull_area: float = math.nan
    hull_perimeter: float = math.nan
    circularity: float = math.nan
    elongation: float = math.nan
    hull_ratio: float = math.nan


_RAW_MOMENTS = itemgetter("m00", "m10", "m01", "m20", "m11", "m02")
_CELL_FIELD_COUNT = Geometry._fields.index("hull_area")  # the cell has only the earlier fields


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def compute_moments(region: Region) -> Moments:
    raw_moments = cv2.moments(region.mask)
    n, x, y, xx, xy, yy = map(int, _RAW_MOMENTS(raw_moments))
    return Moments(n, x / n, y / n, float(n * (xx - yy) - x * x + y * y), float(n * xy - x * y))


@jit_kernel
def _compute_feret_diameters(hull: Array) -> tuple[float, float]:
    max_squared_distance, min_width = 0.0, np.inf
    for i in range(len(hull)):
        x, y = float(hull[i, 0, 0]), float(hull[i, 0, 1])
        edge_x, edge_y = hull[i - 1, 0, 0] - x, hull[i - 1, 0, 1] - y
        max_cross_product = 0.0
        for j in range(len(hull)):
            dx, dy = hull[j, 0, 0] - x, hull[j, 0, 1] - y
            max_squared_distance = max(max_squared_distance, dx * dx + dy * dy)
            max_cross_product = max(max_cross_product, abs(dx * edge_y - dy * edge_x))
        min_width = min(min_width, max_cross_product / max(math.hypot(edge_x, edge_y), 1.0))
    return math.sqrt(max_squared_distance), min_width


def compute_geometry(region: Region | None) -> Geometry:
    if region is None:
        return Geometry()
    height, width = region.mask.shape
    moments = compute_moments(region)
    hull = cv2.convexHull(region.contour)
    perimeter, hull_perimeter = cv2.arcLength(region.contour, True), cv2.arcLength(hull, True)
    contour_area, hull_area = cv2.contourArea(region.contour), cv2.contourArea(hull)
    max_diameter, min_diameter = _compute_feret_diameters(hull)
    return Geometry(
        area=float(moments.area),
        perimeter=perimeter,
        max_diameter=max_diameter,
        min_diameter=min_diameter,
        solidity=_divide_or_nan(contour_area, hull_area),
        aspect=width / height,
        extent=moments.area / (width * height),
        equivalent_diameter=math.sqrt(4 * moments.area / math.pi),
        orientation=_divide_or_nan(-2 * moments.xy, moments.xx_minus_yy),  # the y axis points down
        hull_area=hull_area,
        hull_perimeter=hull_perimeter,
        circularity=_divide_or_nan(4 * math.pi * contour_area, perimeter**2),
        elongation=_divide_or_nan(max_diameter, min_diameter),
        hull_ratio=_divide_or_nan(perimeter, hull_perimeter),
    )


def compute_shape_features(nucleus: Geometry, cell: Geometry) -> tuple[float, ...]:
    ratios = map(_divide_or_nan, nucleus[:_CELL_FIELD_COUNT], cell[:_CELL_FIELD_COUNT], strict=True)
    return (
        *nucleus[:_CELL_FIELD_COUNT],
        *cell[:_CELL_FIELD_COUNT],
        *ratios,
        *nucleus[_CELL_FIELD_COUNT:],
    )
