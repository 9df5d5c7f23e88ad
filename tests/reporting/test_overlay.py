import cv2
import numpy as np
import pytest

from cytograde.core.image import Image
from cytograde.core.palette import get_class_colors
from cytograde.features.measure import compute_cell_chromatin_image
from cytograde.reporting.overlay import draw_overlay
from tests.support.results import find_nearest_rows

COLORS = get_class_colors(["NILM", "high-grade"])


def find_color(image, color):
    """Return the (x, y) of the pixels that have `color`, below the legend."""
    distances = np.abs(np.asarray(image, int)[30:] - list(bytes.fromhex(color[1:]))).max(axis=2)
    return np.argwhere(distances < 25)[:, ::-1] + (0, 30)


def test_overlay_draws_each_grade_in_its_color(small_field_result):
    overlay, cells = small_field_result.overlay(), small_field_result.cells
    assert overlay._repr_png_().startswith(b"\x89PNG")
    for grade, color in COLORS.items():
        points = find_color(overlay, color)
        assert len(points)
        find_nearest_rows(cells[cells["grade"] == grade], points, within=160)


def test_overlay_draws_dots_on_an_overview(field):
    cell = max(field[1], key=lambda cell: cell.centre[1])
    overview = np.full((96, 128, 3), 255, np.uint8)
    overlay = draw_overlay(overview, (1280, 960), [(cell, "NILM")], COLORS)
    assert np.abs(find_color(overlay, COLORS["NILM"]) - np.divide(cell.centre, 10)).max() < 3


def test_chromatin_view_matches_measurements(small_field_result, field):
    cells, rows = small_field_result.outlines["array"], small_field_result.cells.itertuples()
    for cell, row in zip(cells, rows, strict=True):
        chromatin, curve = compute_cell_chromatin_image(Image(field[0], 0.25), cell)
        assert np.maximum(curve - 1, 0).sum() == pytest.approx(row.chromatin_hull_complexity)
        inertia = sum(cv2.moments(chromatin)[name] for name in ("mu20", "mu02"))
        spread = np.sqrt(inertia / cell.nucleus.sum()) / (4 * row.nucleus_max_diameter)
        assert spread == pytest.approx(row.chromatin_spread)
