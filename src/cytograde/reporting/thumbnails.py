"""Thumbnails and overviews for report.html, encoded while a worker has the pixels in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import orjson

from cytograde.core.cell import Cell
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.features.measure import compute_cell_chromatin_image
from cytograde.imaging.contours import simplify_contour
from cytograde.imaging.patches import get_overlapping_views
from cytograde.imaging.resampling import resample_image, resize_approximately
from cytograde.inference.analysis import ImageAnalysis
from cytograde.inference.flags import get_flag_bit
from cytograde.reporting.region_reader import PADDING_GRAY
from cytograde.reporting.review_page import THUMBNAIL_SIZE_UM, encode_base64

THUMBNAIL_SIZE_PX = 224
OUTLINE_UNITS = 2 * THUMBNAIL_SIZE_PX  # across a thumbnail: outlines are integers of half pixels
_JPEG_QUALITY = 66
_MIN_THUMBNAILS_PER_TILE, _MAX_THUMBNAILS_PER_TILE = 8, 400
_TOTAL_OVERVIEW_PIXELS = 45_000_000
_MIN_OVERVIEW_PIXELS, _MAX_OVERVIEW_PIXELS = 20_000, 9_000_000
_MAX_OVERVIEW_SIDE = 16_000
_MAX_IMAGES_FOR_ALL_CELLS = 32
_CHROMATIN_SIZE_PX = 56
_CURVE_LEVELS_PER_UNIT = 40


@dataclass(frozen=True)
class ThumbnailOptions:
    is_enabled: bool  # thumbnails and outlines are needed only for an output directory
    overview_pixels: int  # per image
    include_all_cells: bool

    @classmethod
    def from_image_count(cls, image_count: int, is_enabled: bool) -> ThumbnailOptions:
        """Divide the page's size limit among `image_count` images."""
        # Rounding up to a power of two means that adding an image rarely invalidates stored tiles.
        pixels = _TOTAL_OVERVIEW_PIXELS // (1 << (image_count - 1).bit_length())
        pixels = min(max(pixels, _MIN_OVERVIEW_PIXELS), _MAX_OVERVIEW_PIXELS)
        return cls(is_enabled, pixels, image_count <= _MAX_IMAGES_FOR_ALL_CELLS)


def encode_jpeg(pixels: Array, size: tuple[int, int], optimize: bool = True) -> bytes:
    """Resize and encode RGB `pixels`. `optimize` saves up to a third in up to twice the time."""
    bgr = cv2.cvtColor(resize_approximately(pixels, size), cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimize)]
    return cv2.imencode(".jpg", bgr, options)[1].tobytes()


def decode_image(content: bytes) -> Array:
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    assert bgr is not None
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def encode_overview(pixels: Array, max_pixels: int) -> bytes:
    height, width = pixels.shape[:2]
    factor = min(
        math.sqrt(max_pixels / (width * height)), _MAX_OVERVIEW_SIDE / max(width, height), 1
    )
    size = max(round(width * factor), 1), max(round(height * factor), 1)
    return encode_jpeg(pixels, size, factor < 1)


def get_overview_block_size(grid_size: tuple[int, int], max_pixels: int) -> int:
    """Return the width of one block in a slide's overview, in pixels."""
    return min(max(int(math.sqrt(max_pixels / math.prod(grid_size))), 1), 128)


def select_thumbnail_cells(analysis: ImageAnalysis, include_all_cells: bool) -> Array:
    """Return the mask of the suspicious cells and of one normal reference cell."""
    order = np.argsort(-analysis.predictions.risk_scores, kind="stable")
    is_normal = analysis.predictions.schema.is_normal_grade[analysis.predictions.grade_indices]
    is_selected = ~is_normal | include_all_cells
    is_selected[order[:_MIN_THUMBNAILS_PER_TILE]] = True
    is_selected[order[_MAX_THUMBNAILS_PER_TILE:]] = False
    is_selected[select_reference_cell(order, is_normal, analysis.flags)] = True
    return is_selected


def select_reference_cell(order: Array, is_normal: Array, flags: Array) -> Array:
    """Return at most one index: a clearly normal cell. `order` lists cells by descending risk."""
    normal = order[is_normal[order]]
    has_serious_flag = flags[normal] | get_flag_bit("overlapping") != get_flag_bit("overlapping")
    penalties = (flags[normal] > 0) + 2 * has_serious_flag
    candidates = normal[penalties == penalties.min(initial=3)]
    return candidates[len(candidates) * 4 // 5 :][:1]


def encode_chromatin(image: Image, cell: Cell) -> dict[str, str]:
    """Return the cell's chromatin image as a PNG, and its threshold curve as bytes, in base64."""
    chromatin, curve = compute_cell_chromatin_image(image, cell)
    reduced = resample_image(chromatin, min(_CHROMATIN_SIZE_PX / max(chromatin.shape), 1))
    # Five times brighter, as in Komagata's figure. Quantizing halves the size of the PNG.
    brightened = np.minimum(reduced, 51) // 3 * 15
    levels = np.clip(curve * _CURVE_LEVELS_PER_UNIT + 0.5, 0, 255).astype(np.uint8)
    return {
        "chromatin": encode_base64(cv2.imencode(".png", brightened)[1].tobytes()),
        "curve": encode_base64(levels.tobytes()),
    }


def encode_thumbnail(
    image: Image, cell: Cell, contours: Sequence[Array], offset: tuple[int, int], optimize: bool
) -> bytes:
    """Return a cell's thumbnail as JSON. `contours` are in `image`, which starts at `offset`."""
    assert image.mpp
    side = round(THUMBNAIL_SIZE_UM / image.mpp)
    left, top = (round(center - side / 2) for center in cell.centre)
    crop = np.full((side, side, 3), PADDING_GRAY, np.uint8)
    np.copyto(*get_overlapping_views(crop, image.pixels, -left, -top))
    outlines = [
        simplify_contour((contour - (left, top)) * OUTLINE_UNITS / side, 1.2)
        for contour in contours
    ]
    jpeg = encode_jpeg(crop, (THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX), optimize)
    return orjson.dumps(
        {
            "box": [left + offset[0], top + offset[1], side],
            "jpeg": encode_base64(jpeg),
            "outlines": [points.round().astype(int).ravel().tolist() for points in outlines],
            **encode_chromatin(image, cell),
        }
    )
