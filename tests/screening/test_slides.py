import json
from contextlib import nullcontext
from dataclasses import replace

import cv2
import numpy as np
import openslide
import pandas as pd
import PIL.Image
import pytest
import shapely
import tifffile
from scipy.spatial.distance import pdist

import cytograde
from benchmarks.assemble import BACKGROUND, SLOT, write_slide
from cytograde import synthetic
from cytograde.inference import scoring
from cytograde.inference.readability import Readability
from cytograde.screening import worker
from cytograde.screening.coverage import UNDETERMINED_ADEQUACY
from cytograde.screening.regions import find_material_regions
from tests.support.results import assert_same_cells, assert_same_tables, find_nearest_rows
from tests.support.slide_formats import write_tiled_tiff
from tests.support.tiling import force_tiling as force_tiling
from tests.support.tiling import tiled_or_untiled as tiled_or_untiled
from tests.support.tiling import translate_cells


def test_every_synthetic_cell_of_a_slide_is_found_once(small_slide_output, field):
    cells = pd.read_csv(small_slide_output / "cells.csv")
    (image,) = pd.read_csv(small_slide_output / "images.csv").to_dict("records")
    centers = np.array([cell.centre for cell in field[1]])
    points = [
        ((1280, 960) - centers if column % 2 else centers) + np.multiply((column, row), SLOT[::-1])
        for row in range(5)
        for column in range(6)
        if min(row, column) < 3
    ]
    rows = find_nearest_rows(cells, np.vstack(points), within=3)
    assert rows["cell_id"].is_unique and len(cells) == len(rows)
    assert rows["grade"].tolist() == list(synthetic.FIELD_GRADES) * len(points)
    assert cells["y"].is_monotonic_increasing
    assert (image["status"], image["mpp"], image["mpp_source"]) == ("ok", 0.25, "slide")
    assert (image["n_cells"], image["adequacy"]) == (len(cells), "too few cells")
    assert image["n_non_epithelial"] == 8 * len(points)


@pytest.mark.parametrize(("tile_size", "jobs"), [(800, 2), (8192, 1)])
def test_tile_size_and_jobs_do_not_change_results(
    screen_small, slide, small_slide_output, tmp_path, tile_size, jobs
):
    screen_small(slide, out=tmp_path, tile_size=tile_size, jobs=jobs)
    assert_same_tables(tmp_path, small_slide_output)


@pytest.mark.parametrize("pixel_size", [(0.247, 0.247), (0.51, 0.51), (0.19, 0.19), (0.25, 0.31)])
def test_tile_size_does_not_change_results_on_real_crowded_fields(
    data_directory, tmp_path, force_tiling, pixel_size
):
    """This uses the shipped networks, whose receptive fields must fit in a tile's margin."""
    names = pd.read_csv(data_directory / "cric/classifications.csv")["image_filename"]
    paths = (data_directory / "cric/images" / name for name in names.value_counts().index[:2])
    pixels = np.vstack([np.asarray(PIL.Image.open(path)) for path in paths])
    pixels = cv2.resize(pixels, None, fx=0.247 / pixel_size[0], fy=0.247 / pixel_size[1])
    file = write_tiled_tiff(tmp_path / "a.tif", pixels, pixel_size)
    one, many = (
        cytograde.screen(file, tile_size=size, quality_control=False).cells for size in (8192, 400)
    )
    assert len(one) > 100 and pdist(one[["x", "y"]].to_numpy() * pixel_size).min() > 1
    pd.testing.assert_frame_equal(one, many, rtol=1e-4, atol=2e-4)


def test_large_image_gives_the_same_cells_as_a_slide(
    screen_small, slide, small_slide_output, tmp_path
):
    with openslide.OpenSlide(slide) as opened:
        opened.read_region((0, 0), 0, opened.dimensions).convert("RGB").save(tmp_path / "a.bmp")
    cells = screen_small(tmp_path / "a.bmp", 0.25).cells
    expected, columns = pd.read_csv(small_slide_output / "cells.csv"), ["x", "y", "p_abnormal"]
    assert cells["grade"].tolist() == expected["grade"].tolist()
    np.testing.assert_allclose(cells[columns], expected[columns], atol=1e-5)


def test_non_square_pixels(screen_small, field, small_field_result, tmp_path, tiled_or_untiled):
    squeezed = cv2.resize(field[0], None, fx=1, fy=0.625, interpolation=cv2.INTER_AREA)
    for options in ({}, {"tile": None}):
        file = write_tiled_tiff(tmp_path / "a.tif", squeezed, (0.25, 0.4), **options)
        result = screen_small(file, out=tmp_path / "out")
        assert_same_cells(result.cells, translate_cells(small_field_result.cells, (1, 0.625)))
        first = json.loads((tmp_path / "out/outlines/a.tif.geojson").read_text())["features"][0]
        center = shapely.geometry.shape(first["nucleusGeometry"]).centroid.coords[0]
        assert center == pytest.approx(tuple(result.cells.loc[0, ["x", "y"]]), abs=0.1)
        assert result.outlines["a.tif"][0].centre == pytest.approx(center, abs=1)
        assert result.crop(None, 1, 20).size == (80, 80)


@pytest.mark.parametrize("seed", range(20))
def test_regions_cover_all_material_once(seed):
    mask = np.random.default_rng(seed).random((18, 22)) < 0.002 * seed
    coverage = np.zeros((16, 20), int)
    for column, row, column_count, row_count in find_material_regions(mask, (7, 9, 20, 16)):
        coverage[row - 9 :, column - 7 :][:row_count, :column_count] += 1
    is_near_material = np.lib.stride_tricks.sliding_window_view(mask, (3, 3)).any(axis=(2, 3))
    assert coverage.max() <= 1 and coverage[is_near_material].all()


@pytest.mark.parametrize("levels", [(4, 16), (16,), ()])
@pytest.mark.parametrize("column", [1, 3])
def test_background_is_skipped_but_a_lone_small_cell_is_not(
    screen_small, tmp_path, monkeypatch, levels, column
):
    pixels, (cell,) = synthetic.draw_field(1, ["high-grade"], (120, 120), neutrophils=0)
    layout = np.full((5, 6), BACKGROUND)
    layout[2, column] = 0
    file = write_slide(tmp_path / "a.svs", [(pixels * 1.02).clip(0, 255)], layout, 0.25, levels)
    areas, analyze_tile = [], worker.analyze_tile
    monkeypatch.setattr(
        worker, "analyze_tile", lambda *a: areas.append(a[0].pixels.size / 3) or analyze_tile(*a)
    )
    cells = screen_small(file, quality_control=False).cells
    assert cells["grade"].tolist() == ["high-grade"]
    find_nearest_rows(cells, [np.add(cell.centre, (column * SLOT[1], 2 * SLOT[0]))], within=3)
    assert sum(areas) < layout.size * np.prod(SLOT) / 10


@pytest.mark.parametrize("tile_size", [900, 4096])
def test_corrupt_tile_is_reported_and_other_cells_are_kept(
    run_screen, slide, small_slide_output, tmp_path, tile_size
):
    def read_distant_cells(directory):
        cells = pd.read_csv(directory / "cells.csv")[["x", "y", "grade"]]
        return cells[np.hypot(cells["x"] - 1920, cells["y"] - 1408) > 600].reset_index(drop=True)

    with tifffile.TiffFile(slide) as tiff:
        start = tiff.pages[0].dataoffsets[5 * 30 + 7]  # row 5, column 7
    content, out = bytearray(slide.read_bytes()), tmp_path / "out"
    content[start : start + 400] = bytes(400)
    (tmp_path / "slide.svs").write_bytes(content)
    result = run_screen(tmp_path / "slide.svs", "-o", out, "--tile-size", tile_size)
    assert result.exit_code == 1 and "corrupt" in result.stderr
    assert "x 1792, y 1280" in result.stderr
    pd.testing.assert_frame_equal(*map(read_distant_cells, (out, small_slide_output)), atol=0.5)
    (image,) = pd.read_csv(out / "images.csv").itertuples()
    assert (image.status, image.adequacy) == ("failed", UNDETERMINED_ADEQUACY)
    assert image.unreadable_fraction > 0


@pytest.mark.parametrize(("material_count", "is_reported"), [(10, True), (100, False)])
def test_unreadable_blocks_are_summed_over_tiles(
    screen_small, field, tmp_path, monkeypatch, force_tiling, material_count, is_reported
):
    analyze_tile, readability = worker.analyze_tile, Readability(material_count, np.array([[1, 1]]))
    monkeypatch.setattr(
        worker, "analyze_tile", lambda *a: replace(analyze_tile(*a), readability=readability)
    )
    file = write_tiled_tiff(tmp_path / "a.tif", field[0], (0.25, 0.25))
    with pytest.warns(UserWarning, match="unreadable") if is_reported else nullcontext():
        (image,) = screen_small(file, tile_size=768).images.itertuples()
    assert (image.status, image.unreadable_fraction) == ("ok", 1 / material_count)
    assert ("10% of the area with material is unreadable" in image.message) == is_reported
    assert image.adequacy == (UNDETERMINED_ADEQUACY if is_reported else "too few cells")


@pytest.mark.parametrize(
    ("degrade", "cause"),
    [
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 10), "unsuitable"),
        (np.zeros_like, "unsuitable"),
        (lambda pixels: np.full_like(pixels, 248), "unsuitable.*blank"),
    ],
)
def test_unsuitable_slide_has_no_score(field, tmp_path, force_tiling, degrade, cause):
    file = write_slide(tmp_path / "a.svs", [degrade(field[0])], np.zeros((2, 2), int), 0.25)
    with pytest.warns(UserWarning, match=cause):
        result = cytograde.screen(file)
    assert result.cells.empty and np.isnan(result.images["score"].item())


def test_options_that_slides_do_not_support_are_refused(slide):
    for options, cause in [
        ({"single_cell": True}, "too large to show one"),
        ({"segmenter": "kmeans"}, "not slides"),
        ({"segmenter": "given"}, "not slides"),
    ]:
        with pytest.raises(cytograde.InputError, match=cause):
            cytograde.screen(slide, quality_control=False, **options)


def test_only_a_confirmed_abnormal_cell_overrides_cellularity(screen_small, field, tmp_path):
    file = write_tiled_tiff(tmp_path / "a.tif", field[0], (0.25, 0.25))
    for label, expected in [
        ("NILM", "too few cells"),
        ("not a cell", "too few cells"),
        ("High-grade", scoring.CONFIRMED_ADEQUACY),
        ("HSIL", scoring.CONFIRMED_ADEQUACY),
    ]:
        (tmp_path / "c.csv").write_text(f"image,label,x,y\na.tif,{label},50,50\n")
        result = screen_small(file, corrections=tmp_path / "c.csv", group_by="folder")
        assert result.images["n_high-grade"].item()
        assert result.images["adequacy"].item() == result.cases["adequacy"].item() == expected
