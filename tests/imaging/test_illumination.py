import cv2
import numpy as np
import pytest

import cytograde
from cytograde.imaging.illumination import correct_vignetting
from cytograde.io.images import read_image
from tests.support.results import assert_same_cells, find_nearest_rows


def through_an_eyepiece(pixels, radius, margin, dimming):
    """Also returns the disc's centre."""
    padded = cv2.copyMakeBorder(pixels, *[margin] * 4, cv2.BORDER_CONSTANT, value=(243, 243, 246))
    centre = np.array(padded.shape[1::-1]) / 2 + (17, -9)
    y, x = np.indices(padded.shape[:2])
    distance = np.hypot(x - centre[0], y - centre[1]) / radius
    light = (1 - dimming * distance**2) * np.clip((1 - distance) * 50, 0, 1)
    noise = np.random.default_rng(0).normal(6, 3, padded.shape)
    return (padded * light[..., None] * (0.95, 0.9, 0.8) + noise).clip(0, 255).astype(
        np.uint8
    ), centre


@pytest.mark.parametrize("dimming", [0, 0.45])
def test_an_eyepiece_photo_has_the_same_cells(field, field_result, dimming):
    cells = cytograde.screen(through_an_eyepiece(field[0], 860, 400, dimming)[0], 0.25).cells
    assert_same_cells(cells.assign(x=cells["x"] - 400, y=cells["y"] - 400), field_result.cells)


def test_the_rim_of_an_eyepiece_is_a_border_and_no_cell(field, field_result):
    photo, centre = through_an_eyepiece(field[0], 560, 0, 0.3)  # cut off at the top and bottom
    cells = cytograde.screen(photo, 0.25).cells
    distances = np.hypot(*(cells[["x", "y"]].to_numpy() - centre).T)
    find_nearest_rows(field_result.cells, cells[["x", "y"]][distances > 500])
    outer = distances > 500
    assert (
        outer.any()
        and cells["flags"][outer & (cells["grade"] == "NILM")].str.contains("border").all()
    )


def test_black_bars_are_no_part_of_the_picture(field, field_result):
    cells = cytograde.screen(np.pad(field[0], ((0, 0), (200, 200), (0, 0))), 0.25).cells
    assert_same_cells(cells.assign(x=cells["x"] - 200), field_result.cells)


def test_no_real_field_or_crop_is_taken_for_an_eyepiece(data_directory, herlev_cells):
    fields = (read_image(file).pixels for file in (data_directory / "cric/images").iterdir())
    on_black = (pixels * cell.body[..., None] for _, pixels, cell in herlev_cells)
    assert all(correct_vignetting(pixels, 0.247)[1] is None for pixels in fields)
    assert all(correct_vignetting(pixels, 0.201)[1] is None for pixels in on_black)
