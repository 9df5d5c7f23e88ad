"""Cell outlines drawn over their image, for display in a notebook."""

from collections.abc import Iterable, Mapping

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from cytograde.core.cell import Cell
from cytograde.core.types import Array

_SUBPIXEL_BITS = 4
_MIN_OUTLINE_SCALE = 0.15  # relative to full resolution; below it, each cell is drawn as a dot


def draw_overlay(
    pixels: Array,
    size: tuple[int, int],
    cells: Iterable[tuple[Cell, str]],
    colors: Mapping[str, str],
) -> PIL.Image.Image:
    """Draw each (cell, grade) on `pixels`, which show an image of `size` at any scale."""
    canvas, scale = pixels.copy(), np.divide(pixels.shape[1::-1], size)
    line_width = max(round(max(canvas.shape) / 900), 1)
    for cell, grade in cells:
        color = tuple(bytes.fromhex(colors[grade][1:]))
        if scale[0] < _MIN_OUTLINE_SCALE:
            cv2.circle(canvas, (scale * cell.centre).astype(int).tolist(), line_width, color, -1)
            continue
        for mask in (cell.full_mask, cell.nucleus):
            contours, _ = cv2.findContours(
                mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
            )
            offset = np.add((cell.left, cell.top), 0.5)
            scaled = [(contour + offset) * scale - 0.5 for contour in contours]
            lines = [(points * (1 << _SUBPIXEL_BITS)).astype(np.int32) for points in scaled]
            cv2.polylines(canvas, lines, True, color, line_width, cv2.LINE_AA, _SUBPIXEL_BITS)
    return _add_legend(PIL.Image.fromarray(canvas), colors, 12 * line_width + 2)


def _add_legend(image: PIL.Image.Image, colors: Mapping[str, str], em: int) -> PIL.Image.Image:
    """`em` is the font size in pixels."""
    if image.height < 20 * em:  # the legend would cover the cell of a crop
        return image
    draw, font, left = ImageDraw.Draw(image), ImageFont.load_default(em), 0.0
    for name, color in colors.items():
        right = left + draw.textlength(name, font) + 2.2 * em
        draw.rectangle((left, 0, right, 1.7 * em), "white")
        draw.rectangle((left + 0.4 * em, 0.45 * em, left + 1.2 * em, 1.25 * em), color)
        draw.text((left + 1.5 * em, 0.2 * em), name, "black", font)
        left = right
    return image
