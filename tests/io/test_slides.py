import json
import shutil

import cv2
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import shapely
import tifffile

import cytograde
from cytograde.io import scan, slides
from cytograde.screening.inputs import list_inputs
from tests.support import slide_formats
from tests.support.results import assert_same_cells
from tests.support.tiling import tiled_or_untiled as tiled_or_untiled
from tests.support.tiling import translate_cells


def test_smallest_sufficient_level_is_read(
    field, field_result, tmp_path, tiled_or_untiled, monkeypatch
):
    levels = [field[0], field[0][::2, ::2]]
    file = slide_formats.write_tiled_tiff(
        tmp_path / "a.tif", cv2.resize(field[0], None, fx=2, fy=2), (0.125,) * 2, levels
    )
    levels_read, read = set(), slides.read_region
    monkeypatch.setattr(slides, "read_region", lambda *a: levels_read.add(a[3]) or read(*a))
    result = cytograde.screen(file)
    assert 0 not in levels_read and "level 1" in result.images["message"].item()
    assert_same_cells(result.cells, translate_cells(field_result.cells, (2, 2)), within=5)


def test_mirax_with_bounds_and_unscanned_tiles(field, field_result, tmp_path, tiled_or_untiled):
    file = slide_formats.write_mirax(
        tmp_path / "a.mrxs", {(2, 1): field[0], (3, 2): field[0]}, (5, 4), 0.25
    )
    PIL.Image.fromarray(field[0]).save(tmp_path / "a/label.jpg")
    result = cytograde.screen(tmp_path, out=tmp_path / "out")
    assert result.images["image"].tolist() == ["a.mrxs"]
    expected = [
        translate_cells(field_result.cells, shift=shift) for shift in ((2560, 960), (3840, 1920))
    ]
    assert_same_cells(result.cells, pd.concat(expected))
    # QuPath's origin is the corner of the bounds.
    first = json.loads((tmp_path / "out/outlines/a.mrxs.geojson").read_text())["features"][0]
    center = shapely.geometry.shape(first["nucleusGeometry"]).centroid.coords[0]
    assert np.add(center, (2560, 960)) == pytest.approx(
        result.cells.loc[0, ["x", "y"]].tolist(), abs=0.1
    )
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(cytograde.InputError, match="needs its directory"):
        cytograde.screen(file, 0.25)


def test_message_reports_focal_plane_selection(field, field_result, tmp_path, tiled_or_untiled):
    blurred = cv2.GaussianBlur(field[0], (0, 0), 10)
    result = cytograde.screen(
        slide_formats.write_ndpi(
            tmp_path / "a.ndpi", {-1200: blurred, 0: blurred, 1200: field[0]}, 0.25
        )
    )
    assert result.images["message"].item() == "read the sharpest of 3 focal planes for each tile"
    assert_same_cells(result.cells, field_result.cells)


def test_truncated_slide_raises_error_with_file_name(slide, tmp_path):
    for fraction in (0, 0.001, 0.5):
        (tmp_path / "cut.svs").write_bytes(
            slide.read_bytes()[: int(fraction * slide.stat().st_size)]
        )
        with pytest.raises(cytograde.InputError, match=r"cut\.svs (cannot be read|is empty)"):
            cytograde.screen(tmp_path / "cut.svs")


def test_openslide_test_files(run_cli, data_directory, tmp_path, tiled_or_untiled):
    assert run_cli("screen", data_directory / "slides", "-o", tmp_path).exit_code == 1
    images = pd.read_csv(tmp_path / "images.csv", index_col="image")
    assert images.index.tolist() == [
        "boxes.tiff",
        "boxes_0.dcm",
        "cmu-1-small-region.svs",
        "small.svs",
    ]
    assert images["status"].tolist() == ["failed", "unsuitable", "unsuitable", "unsuitable"]
    assert "no pixel size" in images["message"].iloc[0]  # Its resolution is 72 dpi.
    assert "not Pap" in images["message"].iloc[2]
    assert images["mpp"].iloc[1:].tolist() == [0.499] * 3
    assert len(list_inputs(sorted((data_directory / "slides").glob("*.dcm"))).inputs) == 1


@pytest.mark.parametrize("position", [0.01, 0.5, 0.99])
def test_fingerprints_of_large_files_differ_wherever_the_files_do(tmp_path, position):
    pixels = np.full((4000, 4000, 3), 250, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    pixels[int(4000 * position) :][:20] = 90
    tifffile.imwrite(tmp_path / "b.tif", pixels)
    shutil.copy(tmp_path / "a.tif", tmp_path / "copy.tif")
    a, b, copy = (scan.open_scan(file).compute_fingerprint() for file in sorted(tmp_path.iterdir()))
    assert a == copy != b
