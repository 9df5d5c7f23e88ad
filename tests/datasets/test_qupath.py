import gzip
import hashlib
import json

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import shapely
import tifffile

import cytograde
from cytograde.datasets import qupath
from cytograde.datasets.readers import read_dataset
from cytograde.io import scan
from tests.support import slide_formats
from tests.support.exports import exported_result as exported_result


def simulate_qupath_corrections(file):
    """Regrade one cell, unclassify another, and replace a third with a point."""
    regraded, deleted, unclassified, *rest = json.loads(file.read_text())["features"]
    regraded["properties"]["classification"] = {"names": ["HSIL", "sure"], "color": [1, 2, 3]}
    del unclassified["properties"]["classification"]
    center = shapely.geometry.shape(deleted["nucleusGeometry"]).centroid.coords[0]
    point = {"type": "Feature", "geometry": {"type": "MultiPoint", "coordinates": [center]}}
    point["properties"] = {"objectType": "annotation", "classification": {"name": "missed"}}
    return json.dumps([regraded, point, unclassified, *rest])


@pytest.mark.parametrize(
    "geojson_path", ["out/outlines/f.png.geojson", "out/f.geojson", "in/f.geojson"]
)
def test_qupath_corrections_are_read(exported_result, run_cli, tmp_path, geojson_path):
    (tmp_path / geojson_path).write_text(
        simulate_qupath_corrections(tmp_path / "out/outlines/f.png.geojson")
    )
    mpp_options = ("--mpp", 0.25) if geojson_path.startswith("in") else ()
    for dataset in (tmp_path / geojson_path, (tmp_path / geojson_path).parent):
        assert run_cli("measure", dataset, "-o", tmp_path / "t.csv", *mpp_options).exit_code == 0
        table, expected = pd.read_csv(tmp_path / "t.csv"), exported_result.cells.drop(index=2)
        assert table["label"].tolist() == ["HSIL: sure", "missed", *expected["grade"][2:]]
        assert table["outlined_by"].tolist()[:3] == ["given", "net", "given"]
        np.testing.assert_allclose(table[["x", "y"]], expected[["x", "y"]], atol=0.1)
        exact_columns = ["nucleus_area", "glcm_contrast", "chromatin_spread"]
        np.testing.assert_allclose(table[exact_columns][2:], expected[exact_columns][2:], rtol=1e-5)
        np.testing.assert_allclose(table["cell_area"], expected["cell_area"], rtol=0.03)


def test_coordinates_are_relative_to_slide_bounds(field, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_UNTILED_PIXELS", 1000)
    file = slide_formats.write_mirax(tmp_path / "a.mrxs", {(2, 1): field[0]}, (4, 3), 0.25)
    cells = cytograde.screen(file, out=tmp_path / "out").cells
    assert run_cli("measure", tmp_path / "out/outlines", "-o", tmp_path / "t.csv").exit_code == 0
    columns = ["x", "y", "nucleus_area", "intensity_mean"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "t.csv")[columns], cells[columns], rtol=1e-4)


@pytest.mark.parametrize(
    "content", ["", "{", "[1]", '{"features": [{"properties": {"classification": "x"}}]}']
)
def test_invalid_geojson_raises_error_with_file_name(run_cli, save_image, crop, tmp_path, content):
    save_image("a.png", crop[0])
    (tmp_path / "a.geojson").write_text(content)
    result = run_cli("measure", tmp_path / "a.geojson", "-o", tmp_path / "t.csv")
    assert result.exit_code == 2 and "a.geojson is not GeoJSON" in result.stderr


def encode_points(*class_names):
    geometry = {"type": "Point", "coordinates": [20, 30]}
    features = [
        {"geometry": geometry, "properties": {"classification": {"name": name}}}
        for name in class_names
    ]
    return json.dumps({"features": features}).encode()


@pytest.mark.parametrize(
    "name",
    [
        "slide.geojson",
        "slide.ome.geojson",
        "slide.ome.tif.geojson",
        "slide.ome.tif - Image0.geojson",
        "slide.ome.tif - 40x - 1.geojson",
        "slide.GeoJSON.gz",
    ],
)
def test_default_export_names_are_matched_to_the_image(tmp_path, crop, name):
    for image_name in ("slide.ome.tif", "slide2.ome.tif"):
        tifffile.imwrite(tmp_path / image_name, crop[0])
    content = encode_points("HSIL")
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    for path in (tmp_path / name, tmp_path):
        assert [(s.name, s.point) for s in read_dataset(path)] == [("slide.ome.tif", (20, 30))]


def test_classes_that_qupath_excludes_are_not_cells(save_image, crop, tmp_path):
    save_image("a.png", crop[0])
    (tmp_path / "a.geojson").write_bytes(encode_points("Region*", "HSIL", "Fold*", "Ignore*"))
    samples = read_dataset(tmp_path / "a.geojson")
    assert [(s.label, s.is_rejected) for s in samples] == [("HSIL", False), ("Ignore*", True)]


def test_size_limit_applies_after_decompression(save_image, crop, tmp_path, monkeypatch):
    monkeypatch.setattr(qupath, "MAX_BYTES", 1000)
    save_image("a.png", crop[0])
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(encode_points(*["HSIL"] * 100)))
    with pytest.raises(cytograde.InputError, match="over 1,000 bytes"):
        read_dataset(tmp_path / "a.geojson.gz")


@pytest.mark.parametrize("is_version_1_output", [False, True])
def test_qupath_points_are_rotated_with_the_photograph(save_image, tmp_path, is_version_1_output):
    exif, content = PIL.Image.Exif(), encode_points("HSIL")
    exif[274] = 6
    save_image("a.jpg", np.zeros((100, 200), np.uint8), exif=exif)
    (tmp_path / "a.geojson").write_bytes(content)
    files = {"a.geojson": hashlib.sha256(content if is_version_1_output else b"").hexdigest()}
    (tmp_path / "run.json").write_text(json.dumps({"program": "cytograde screen", "files": files}))
    (sample,) = read_dataset(tmp_path / "a.geojson")
    assert sample.point == ((20, 30) if is_version_1_output else (70, 20))


def test_export_of_one_scene_is_matched_to_that_scene(crop, tmp_path):
    slide_formats.write_ome(tmp_path / "a.ome.tif", {"left": crop[0], "right": crop[0][::-1]})
    (tmp_path / "a.ome.tif - right.geojson").write_bytes(encode_points("HSIL"))
    (sample,) = read_dataset(tmp_path)
    assert np.array_equal(sample.read_image().pixels, crop[0][::-1])
