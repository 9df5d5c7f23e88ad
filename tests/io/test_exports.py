"""GeoJSON outlines and label images."""

import json
import threading
import warnings

import cv2
import numpy as np
import pytest
import shapely
import tifffile

import cytograde
from cytograde.core.cell import Cell
from cytograde.core.palette import get_class_colors
from cytograde.features.catalog import FEATURES
from cytograde.imaging.contours import trace_cell_contours
from cytograde.imaging.rasterization import LABEL_PARTS, rasterize_labels
from cytograde.imaging.region import clean_cell_masks
from cytograde.io import label_images
from tests.support.exports import exported_result as exported_result


def test_geojson_has_the_members_that_qupath_reads(exported_result, tmp_path):
    text = (tmp_path / "out/outlines/f.png.geojson").read_text()
    features = json.loads(text, parse_constant=pytest.fail)["features"]
    for feature, (_, row) in zip(features, exported_result.cells.iterrows(), strict=True):
        properties = feature["properties"]
        assert (feature["type"], properties["objectType"]) == ("Feature", "cell")
        color = bytes(properties["classification"].pop("color")).hex()
        assert f"#{color}" == get_class_colors([row["grade"]])[row["grade"]]
        assert properties["classification"] == {"name": row["grade"]}
        assert (
            properties["measurements"]
            == row.filter(["p_abnormal", *row.filter(regex="^p_").index[1:], *FEATURES])
            .dropna()
            .to_dict()
        )
        assert shapely.geometry.shape(feature["geometry"]).area / 16 == pytest.approx(
            row["cell_area"], rel=0.01
        )


@pytest.mark.parametrize("seed", range(60))
def test_polygons_stay_valid_after_rounding(seed):
    rng = np.random.default_rng(seed)
    noise = cv2.GaussianBlur(rng.normal(size=(260, 260)), (0, 0), rng.uniform(0.5, 6))
    cell = clean_cell_masks(Cell(noise > noise.std(), noise > -0.2 * noise.std(), 98_765, 43_210))
    scale = (1, 1) if seed % 2 else rng.uniform(0.4, 4, 2)
    body, nucleus = (
        shapely.Polygon(ring.round(2)) for ring in trace_cell_contours([cell], scale)[0]
    )
    assert body.is_valid and nucleus.is_valid and body.buffer(0.02).covers(nucleus)


def test_worker_threads_do_not_modify_warning_filters(exported_result, tmp_path, monkeypatch):
    """Concurrent `catch_warnings` blocks can leave all warnings suppressed."""
    callers, enter = set(), warnings.catch_warnings.__enter__
    monkeypatch.setattr(
        warnings.catch_warnings,
        "__enter__",
        lambda self: callers.add(threading.current_thread()) or enter(self),
    )
    cytograde.screen(tmp_path / "in", 0.25, out=tmp_path / "again")
    assert callers <= {threading.main_thread()}


@pytest.mark.parametrize("max_untiled_pixels", [1 << 27, 0])
def test_label_images(save_image, field, tmp_path, monkeypatch, max_untiled_pixels):
    monkeypatch.setattr(label_images, "_MAX_UNTILED_PIXELS", max_untiled_pixels)
    save_image("f.png", field[0], compress_level=1)
    for _ in range(2):  # The first run's label images must not become inputs.
        result = cytograde.screen(tmp_path, 0.25, out=tmp_path / "out", labels=True)
    assert result.images["image"].tolist() == ["f.png"]
    cells, nuclei = (tifffile.imread(tmp_path / f"out/labels/f.png_{p}.tif") for p in LABEL_PARTS)
    assert cells.dtype == np.uint16 and cells.shape == field[0].shape[:2]
    assert (np.bincount(nuclei.ravel())[1:] / 16).tolist() == result.cells["nucleus_area"].tolist()
    assert np.array_equal(cells[nuclei > 0], nuclei[nuclei > 0])
    covered = np.zeros(cells.shape, bool)
    for cell in result.outlines["f.png"]:
        covered[cell.box] |= cell.body
    assert np.array_equal(cells > 0, covered) and np.array_equal(result.labels(), cells)


@pytest.mark.parametrize(("count", "dtype"), [(65_535, np.uint16), (65_536, np.uint32)])
def test_label_dtype_fits_cell_count(count, dtype):
    boxes = np.add.outer(np.arange(count), [0, 0, 1, 0]) * [1, 0, 1, 0] + [0, 0, 0, 1]
    pixel = np.ones((1, 1), bool)
    labels = rasterize_labels(
        boxes, lambda i: Cell(pixel, pixel, i, 0), "cell", (count - 2, 0, count, 1)
    )
    assert labels.dtype == dtype and labels.tolist() == [[count - 1, count]]
