import hashlib
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely

import cytograde
from cytograde.core.classes import GRADE_BY_CATEGORY, GRADES
from cytograde.features.catalog import FEATURES
from cytograde.models.model_file import encode_model
from cytograde.screening import writers
from cytograde.screening.cell_encoding import round_measurements

PROBABILITY_COLUMNS = [f"p_{grade}" for grade in GRADES]
CELL_COLUMNS = [
    *("image", "cell_id", "x", "y", "grade", "category", "p_abnormal"),
    *(*PROBABILITY_COLUMNS, "flags", *FEATURES),
]


def read_features(file):
    return json.loads(file.read_text())["features"]


def test_tables_are_consistent(small_field_result):
    cells, (image,) = small_field_result.cells, small_field_result.images.to_dict("records")
    assert list(cells) == CELL_COLUMNS
    assert cells["cell_id"].tolist() == list(range(1, image["n_cells"] + 1))
    np.testing.assert_allclose(cells[PROBABILITY_COLUMNS].sum(axis=1), 1)
    np.testing.assert_allclose(cells["p_abnormal"], 1 - cells["p_NILM"], atol=1e-12)
    assert [image[f"n_{g}"] for g in GRADES] == [(cells["grade"] == g).sum() for g in GRADES]
    assert cells["category"].map(GRADE_BY_CATEGORY).tolist() == cells["grade"].tolist()
    assert (image["n_non_epithelial"], image["unreadable_fraction"], image["case"]) == (8, 0, "")


def test_measurements_are_rounded_to_short_decimals():
    rng = np.random.default_rng(0)
    values = np.append(
        rng.normal(size=999) * 10.0 ** rng.integers(-12, 7, 999), [0, np.nan, np.inf]
    )
    np.testing.assert_array_equal(round_measurements(values), [float(f"{v:.7g}") for v in values])


def test_command_writes_all_outputs_despite_bad_files(
    run_screen, small_model, save_image, field, tmp_path
):
    save_image("in/sub/field.png", field[0], compress_level=1)
    save_image("in/=blank.png", np.full((99, 99), 255, np.uint8))
    (tmp_path / "in/notes.jpg").write_text("no image")
    out = tmp_path / "in/out"
    result = run_screen(tmp_path / "in", "-o", out, "--mpp", 0.25)
    assert result.exit_code == 1 and f"cytograde review {out}" in result.stdout
    images, cells = pd.read_csv(out / "images.csv"), pd.read_csv(out / "cells.csv")
    assert images["image"].tolist() == ["'=blank.png", "notes.jpg", "sub/field.png"]
    assert images["status"].tolist() == ["unsuitable", "failed", "ok"]
    assert "notes.jpg is empty or not an image" in images["message"][1]
    features = read_features(out / "outlines/sub/field.png.geojson")
    for feature, row in zip(features, cells.itertuples(), strict=True):
        body, nucleus = (
            shapely.geometry.shape(feature[key]) for key in ("geometry", "nucleusGeometry")
        )
        assert body.covers(nucleus)
        assert nucleus.area / 16 == pytest.approx(row.nucleus_area, rel=0.02)
        assert nucleus.centroid.coords[0] == pytest.approx((row.x, row.y), abs=0.1)
        properties = feature["properties"]
        assert (properties["classification"]["name"], properties["category"]) == row[5:7]
    record = json.loads((out / "run.json").read_text())
    assert record["complete"] and record["settings"]["mpp"] == 0.25
    assert record["model"]["sha256"] == hashlib.sha256(small_model.read_bytes()).hexdigest()


def test_large_geojson_abridges_only_normal_cells(
    screen_small, small_fields, tmp_path, monkeypatch
):
    def screen_features():
        screen_small(small_fields[0], 0.25, out=tmp_path)
        features = read_features(tmp_path / "outlines/array.geojson")
        return {feature["properties"]["category"]: feature for feature in features}

    full = screen_features()
    monkeypatch.setattr(writers, "MAX_FULL_GEOJSON_CELLS", 2)
    abridged = screen_features()
    assert abridged["HSIL"] == full["HSIL"]
    measurements = abridged["NILM"]["properties"]["measurements"]
    assert list(measurements) == ["p_abnormal", *PROBABILITY_COLUMNS]
    for key in ("geometry", "nucleusGeometry"):
        simplified, exact = (shapely.geometry.shape(f["NILM"][key]) for f in (abridged, full))
        assert simplified.is_valid and 0 < shapely.hausdorff_distance(simplified, exact) < 2


def test_tables_have_headers_without_a_pixel_size(run_screen, save_image, crop, tmp_path):
    result = run_screen(save_image("a.png", crop[0]), "-o", tmp_path / "out")
    assert result.exit_code == 1 and "--mpp" in result.stderr
    cells = pd.read_csv(tmp_path / "out/cells.csv")
    assert (list(cells), len(cells)) == (CELL_COLUMNS, 0)
    assert "no pixel size" in pd.read_csv(tmp_path / "out/images.csv")["message"].item()


def test_common_failure_does_not_hide_a_rare_one(run_screen, save_image, crop, tmp_path):
    for number in range(23):
        save_image(f"in/{number:02}.png", crop[0])
    (tmp_path / "in/last.png").touch()
    common, rare = run_screen(tmp_path / "in", "-o", tmp_path / "out").stderr.splitlines()
    assert common.startswith("00.png, 01.png") and "and 3 more (failed): no pixel size" in common
    assert rare.startswith("last.png (failed)")


def test_job_count_does_not_change_results(screen_small, small_fields):
    one, three = (screen_small(small_fields, 0.25, jobs=jobs).cells for jobs in (1, 3))
    pd.testing.assert_frame_equal(one, three)


def test_operating_point_changes_grades_and_is_recorded(run_screen, save_image, field, tmp_path):
    file, normal_counts = save_image("a.bmp", field[0]), []
    for name in ("sensitive", "balanced", "specific"):
        run_screen(file, "-o", tmp_path / "out", "--mpp", 0.25, "--operating-point", name)
        normal_counts.append(pd.read_csv(tmp_path / "out/images.csv")["n_NILM"].item())
        record = json.loads((tmp_path / "out/run.json").read_text())
        assert record["settings"]["operating_point"] == name
    assert normal_counts[0] < normal_counts[1] < normal_counts[2]


def test_no_quality_control_grades_a_refused_image_and_says_so(
    screen_small, small_fields, monkeypatch
):
    monkeypatch.setattr("cytograde.inference.analysis.check_image_quality", lambda *_: "blurred")
    with pytest.warns(UserWarning, match="unsuitable"):
        assert screen_small(small_fields[0], 0.25).cells.empty
    (image,) = screen_small(small_fields[0], 0.25, quality_control=False).images.itertuples()
    assert (image.status, image.n_cells) == ("ok", 3)
    assert "without quality control" in image.message and "blurred" in image.message


def test_run_record_holds_no_text_from_model_provenance(small_model, small_fields, tmp_path):
    provenance = {
        "made_by": "cytograde train",
        "warnings": ["Left out /patients/Doe/1.png"],
        "adapted_from": {"file": "Doe.model", "sha256": "abc"},
        "future": {"notes": [{"text": "Doe"}], "path": "Doe"},
        "training_cells": {"NILM": 3},
    }
    bundle = replace(cytograde.load_model(small_model), provenance=provenance)
    (tmp_path / "lab.model").write_bytes(encode_model(bundle, include_all_networks=True))
    cytograde.screen(small_fields[0], 0.25, model=tmp_path / "lab.model", out=tmp_path / "out")
    text = (tmp_path / "out/run.json").read_text()
    assert "Doe" not in text and json.loads(text)["model"]["training_cells"] == {"NILM": 3}


@pytest.mark.parametrize(
    "options",
    [
        ("--mpp", 0),
        ("--mpp", "nan"),
        ("--mpp", "0,25"),
        ("--jobs", 0),
        ("--model", "missing"),
        ("--group-by", "("),
        ("missing.png",),
    ],
)
def test_invalid_arguments_exit_2_and_write_nothing(
    run_screen, save_image, crop, tmp_path, options
):
    result = run_screen(save_image("a.png", crop[0]), "-o", tmp_path / "out", *options)
    assert result.exit_code == 2 and not (tmp_path / "out").exists()


def test_demo_says_that_it_is_synthetic(run_cli, tmp_path):
    for _ in range(2):
        result = run_cli("demo", "-o", tmp_path)
        assert result.exit_code == 0
    assert "synthetic" in result.stdout
    assert set(pd.read_csv(tmp_path / "cells.csv")["grade"]) == set(GRADES)
