import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import cytograde
from cytograde.io.corrections import REVIEWED_COLUMNS
from tests.support.results import find_nearest_rows

FORMAT_1 = Path(__file__).parents[1] / "reference/format1"


def test_invalid_arguments_raise_and_name_the_parameter(screen_small, small_fields, tmp_path):
    pixels = small_fields[0]
    for arguments, options, cause in [
        ((pixels,), {}, "no pixel size"),
        ((pixels, -1), {}, "positive"),
        ((pixels, "fine"), {}, "`mpp`"),
        (([pixels] * 2, [0.25]), {}, "each of the 2 sources"),
        ((pixels, {"other": 0.25}), {}, "not one of the images"),
        ((tmp_path / "missing.png", 0.25), {}, "does not exist"),
        ((tmp_path, 0.25), {}, "holds no images"),
        ((None, 0.25), {}, "takes a NumPy array"),
        (([], 0.25), {}, "takes a NumPy array"),
        ((pixels, 0.25), {"operating_point": "high"}, "`operating_point`"),
        ((pixels, 0.25), {"jobs": 1.5}, "`jobs`"),
        ((pixels, 0.25), {"group_by": "folder"}, "needs files"),
        ((pixels, 0.25), {"nucleus_masks": np.ones((3, 3))}, "has shape"),
    ]:
        with pytest.raises(cytograde.InputError, match=cause) as raised:
            screen_small(*arguments, **options)
        assert "--" not in str(raised.value)


@pytest.mark.parametrize("scalar", [np.float64(0.25), np.float32(0.25), np.array(0.25)])
def test_numpy_scalars_are_accepted(screen_small, small_fields, tmp_path, scalar):
    options = {"jobs": np.int64(1), "tile_size": np.int32(512), "single_cell": np.False_}
    screen_small(small_fields[0], scalar, out=tmp_path, **options)
    assert cytograde.load_result(tmp_path).images["mpp"].item() == 0.25


@pytest.mark.parametrize(
    "mpp", [[0.25, 0.5], np.array([0.25, 0.5]), pd.Series({"array_1": 0.5, "array_0": 0.25})]
)
def test_each_array_can_have_its_own_pixel_size(screen_small, small_fields, mpp):
    halved = PIL.Image.fromarray(small_fields[0]).reduce(2)
    result = screen_small([small_fields[0], halved], mpp)
    assert result.images["mpp"].tolist() == [0.25, 0.5]
    full, half = result.cells["nucleus_area"].to_numpy().reshape(2, 3)
    np.testing.assert_allclose(full, half, rtol=0.1)


def draw_label_images(cells, shape):
    nuclei, bodies = np.zeros((2, *shape), np.uint16)
    for number, cell in enumerate(cells, 1):
        bodies[cell.box][cell.body] = number
    for number, cell in enumerate(cells, 1):
        nuclei[cell.box][cell.nucleus] = bodies[cell.box][cell.nucleus] = number
    return nuclei, bodies


def test_masks_from_another_tool_are_graded(screen_small, run_screen, save_image, field, tmp_path):
    pixels, cells = field[0], field[1][-5:]
    nuclei, bodies = draw_label_images(cells, pixels.shape[:2])
    table = screen_small(pixels, 0.25, nucleus_masks=nuclei, cell_masks=bodies).cells
    rows = find_nearest_rows(table, [cell.centre for cell in cells], 0.01)
    assert len(table) == 5
    assert rows["category"].tolist() == ["NILM", "LSIL", "LSIL", "HSIL", "HSIL"]
    np.testing.assert_allclose(rows["nucleus_area"], [c.nucleus.sum() / 16 for c in cells], 0.02)

    names = "a.bmp", "a_nucleus.png", "a_cell.png", "no-mask.bmp"
    files = map(save_image, names, (pixels, nuclei, bodies, pixels), strict=True)
    result = run_screen(*files, "-o", tmp_path / "out", "--mpp", 0.25, "--segmenter", "given")
    assert "no-mask.bmp (failed): it has no nucleus mask" in result.stderr
    loaded = cytograde.load_result(tmp_path / "out")
    assert loaded.images["image"].tolist() == ["a.bmp", "no-mask.bmp"]
    np.testing.assert_allclose(loaded.cells["cell_area"], table["cell_area"])

    (tmp_path / "a_cell.png").unlink()
    changed = screen_small(tmp_path / "a.bmp", 0.25, segmenter="given", out=tmp_path / "out")
    assert changed.cells["cell_area"].isna().tolist() == [True] * 5


@pytest.mark.parametrize("orientation", [1, 6])
def test_loaded_result_equals_the_returned_one_after_a_move(
    screen_small, save_image, small_fields, tmp_path, orientation
):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    save_image("old/NA/=1.png", small_fields[0], exif=exif)
    source, out = tmp_path / "old/NA", tmp_path / "old/out"
    result = screen_small(source, 0.25, out=out, group_by="folder")
    labels, crop = result.labels(part="nucleus"), result.crop(None, 2)
    loaded = cytograde.load_result(str((tmp_path / "old").rename(tmp_path / "new") / "out"))
    pd.testing.assert_frame_equal(loaded.cells.drop(columns=[*REVIEWED_COLUMNS]), result.cells)
    pd.testing.assert_frame_equal(loaded.images, result.images)
    pd.testing.assert_frame_equal(loaded.cases, result.cases)
    np.testing.assert_array_equal(loaded.labels(part="nucleus"), labels)
    assert loaded.crop("=1.png", 2) == crop
    assert loaded.overlay().size == labels.shape[::-1]


def test_format_1_results_load(tmp_path):
    result = cytograde.load_result(shutil.copytree(FORMAT_1 / "results", tmp_path / "out"))
    expected = pd.read_csv(FORMAT_1 / "results/cells.csv")
    pd.testing.assert_frame_equal(
        result.cells[[*expected]].drop(columns="flags"), expected.drop(columns="flags")
    )
    assert result.images["status"].tolist() == ["unsuitable", "ok", "failed"]
    centers = [cell.centre for cell in result.outlines["field.png"]]
    np.testing.assert_allclose(centers, expected[["x", "y"]], atol=0.01)
    with pytest.raises(cytograde.InputError, match="moved or changed"):
        result.crop("field.png", 1)


def test_load_result_rejects_another_directory(tmp_path):
    with pytest.raises(cytograde.InputError, match="not an output directory"):
        cytograde.load_result(tmp_path)


def test_crop_is_centered_on_the_nucleus(small_field_result, field):
    cell = find_nearest_rows(small_field_result.cells, [field[1][0].centre]).iloc[0]
    left, top = round(cell["x"] - 40), round(cell["y"] - 40)
    crop = small_field_result.crop("array", cell["cell_id"], width_um=20)
    np.testing.assert_array_equal(crop, field[0][top : top + 80, left : left + 80])
    for arguments in [("array", 0), ("array", 99), ("other", 1), ("array", 1, 0), (None, 1, 1e9)]:
        with pytest.raises(cytograde.InputError):
            small_field_result.crop(*arguments)


def test_crop_and_overlay_work_on_a_loaded_slide(small_slide_output):
    result = cytograde.load_result(small_slide_output)
    crop = np.asarray(result.crop(None, len(result.cells), 40))
    assert crop.shape == (160, 160, 3) and crop[76:84, 76:84].mean() < 0.7 * crop.mean()
    assert result.overlay().width > 1000


def test_notebook_display_escapes_names(screen_small, save_image, small_fields):
    result = screen_small(save_image("a&b.bmp", small_fields[0]), 0.25)
    page = pickle.loads(pickle.dumps(result))._repr_html_()
    assert "3 cells in 1 images" in page and "a&amp;b.bmp" in page


def test_model_can_be_a_bundle(screen_small, small_model, small_fields):
    cells = cytograde.screen(small_fields[0], 0.25, model=cytograde.load_model(small_model)).cells
    pd.testing.assert_frame_equal(cells, screen_small(small_fields[0], 0.25).cells)
