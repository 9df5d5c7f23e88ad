import cv2
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile

import cytograde
from cytograde.datasets.measurement import measure_dataset
from tests.support.image_files import get_resolution_tag
from tests.support.measure import draw_disc
from tests.support.results import find_nearest_rows


def test_mask_matches_image_after_exif_rotation(run_cli, save_image, crop, tmp_path):
    exif = PIL.Image.Exif()
    exif[274] = 6
    save_image("set/x/a.jpg", np.rot90(crop[0][:70]), exif=exif, quality=98)
    save_image("set/x/a_nucleus.png", crop[1][:70])
    assert run_cli("measure", tmp_path / "set", "-o", tmp_path / "t.csv").exit_code == 0
    expected = cytograde.measure(crop[0][:70], crop[1][:70])["intensity_mean"]
    assert pd.read_csv(tmp_path / "t.csv")["intensity_mean"].item() == pytest.approx(
        expected, abs=1
    )


def test_pixel_size_is_read_from_each_file(run_cli, save_image, crop, tmp_path):
    save_image("set/x/a_nucleus.png", crop[1])
    tifffile.imwrite(tmp_path / "set/x/a.tif", crop[0], **get_resolution_tag("centimeter", 40_000))
    run_cli("measure", tmp_path / "set", "-o", tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["nucleus_area"].item() == crop[1].sum() / 16


@pytest.mark.parametrize(
    ("name", "label_values"),
    [
        ("m.png", np.uint8([3, 200, 7])),
        ("m.png", np.uint16([9, 65535, 256])),
        ("m.tif", np.uint32([70_000, 4_000_000_000, 65_536])),
        ("m.tif", np.int64([2**40, 2**40 + 1, 1])),
        ("m.tif", np.float32([1, 5, 2])),
    ],
)
def test_label_images_give_a_row_for_each_nucleus(
    run_cli, save_image, field, tmp_path, name, label_values
):
    cells = [field[1][index] for index in (0, 1, -1)]
    nuclei, bodies = np.zeros((2, *field[0].shape[:2]), label_values.dtype)
    for cell, number, other in zip(cells, label_values, np.roll(label_values, 1), strict=True):
        nuclei[cell.box][cell.nucleus] = number
        if cell is not cells[1]:  # Cell 1 has no cytoplasm. Cell 0 has a hole at its nucleus.
            bodies[cell.box][cell.body & ~cell.nucleus if cell is cells[0] else cell.body] = other
    save_image("set/x/m.bmp", field[0])
    for part, mask in (("nucleus", nuclei), ("cell", bodies)):
        file = tmp_path / "set/x" / name.replace(".", f"_{part}.")
        tifffile.imwrite(file, mask) if name.endswith("tif") else save_image(file, mask)
    assert run_cli("measure", tmp_path / "set", "-o", tmp_path / "t.csv").exit_code == 0
    table = pd.read_csv(tmp_path / "t.csv")
    rows = find_nearest_rows(table, [cell.centre for cell in cells], within=0.1)
    assert len(table) == 3 and rows["nucleus_area"].tolist() == [c.nucleus.sum() for c in cells]
    np.testing.assert_equal(
        rows["cell_area"].tolist(), [cells[0].body.sum(), np.nan, cells[2].body.sum()]
    )


@pytest.mark.parametrize("body", ["empty", "nucleus", "soft"])
def test_degenerate_or_soft_cell_mask_gives_one_row(run_cli, save_image, crop, tmp_path, body):
    soft = [cv2.GaussianBlur(mask * np.uint8(255), (0, 0), 1) for mask in crop[1:]]
    masks = {"empty": (crop[1], crop[2] & False), "nucleus": (crop[1], crop[1]), "soft": soft}[body]
    for suffix, pixels in zip(("", "_nucleus", "_cell"), (crop[0], *masks), strict=True):
        save_image(f"set/x/a{suffix}.png", pixels)
    assert run_cli("measure", tmp_path / "set", "-o", tmp_path / "t.csv").exit_code == 0
    assert pd.read_csv(tmp_path / "t.csv")["nucleus_area"].item() == pytest.approx(
        crop[1].sum(), rel=0.02
    )


@pytest.fixture
def binary_masks(save_image):
    """Save a field with six cells of different sizes, and return its nucleus and cell masks."""
    nuclei, bodies = np.zeros((2, 100, 600), np.uint8)
    for index in range(6):
        cv2.circle(nuclei, (50 + 100 * index, 50), 6 + 3 * index, (255,), -1)
        cv2.circle(bodies, (50 + 100 * index, 50), 45 - 3 * index, (255,), -1)
    save_image("set/x/a.png", 240 - nuclei // 2 - bodies // 4)
    return {"nucleus": nuclei, "cell": bodies}


def test_binary_mask_gives_a_row_for_each_nucleus(binary_masks, save_image, tmp_path):
    expected = {part: np.hsplit(mask > 0, 6) for part, mask in binary_masks.items()}
    binary_masks["nucleus"][2, 2:4] = 255  # noise
    for part, mask in binary_masks.items():
        save_image(f"set/x/a_{part}.png", mask)
    table = measure_dataset(tmp_path / "set").sort_values("x")
    for part, masks in expected.items():
        assert table[f"{part}_area"].tolist() == [mask.sum() for mask in masks]


@pytest.mark.parametrize("inverted_part", ["nucleus", "cell"])
def test_inverted_mask_is_reported(binary_masks, save_image, tmp_path, inverted_part):
    for part, mask in binary_masks.items():
        save_image(f"set/x/a_{part}.png", ~mask if part == inverted_part else mask)
    table = measure_dataset(tmp_path / "set")
    assert (
        table.empty and f"a_{inverted_part}.png appears to be inverted" in table.attrs["errors"][0]
    )


def test_masks_that_fill_a_tight_crop_are_not_inverted(save_image, tmp_path):
    nucleus = draw_disc(20, 41)
    for suffix, pixels in (
        ("", nucleus * np.uint8(90)),
        ("_nucleus", nucleus),
        ("_cell", ~nucleus),
    ):
        save_image(f"set/x/a{suffix}.png", pixels)
    assert measure_dataset(tmp_path / "set")["cell_area"].tolist() == [41 * 41]


def test_dark_16_bit_crop_measures_like_its_8_bit_copy(save_image, crop, tmp_path):
    dark = crop[0] // 5
    for name, pixels in (("bright", crop[0]), ("dark", dark)):
        save_image(f"set/x/{name}_nucleus.png", crop[1])
        noise = np.random.default_rng(0).integers(2, size=dark.shape, dtype=np.uint16)
        tifffile.imwrite(tmp_path / f"set/x/{name}.tif", pixels * np.uint16(257) ^ noise)
    expected = cytograde.measure(dark, crop[1])["intensity_mean"]
    assert measure_dataset(tmp_path / "set")["intensity_mean"][1] == pytest.approx(expected)
