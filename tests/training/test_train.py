"""`train` with a user's own classes, and its choice of mode."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cytograde
from cytograde.datasets.sample import Sample
from cytograde.models.model_file import load_model
from cytograde.training.train import _choose_mode, train
from tests.support.results import find_nearest_rows
from tests.support.study_inputs import class_directories as class_directories
from tests.support.study_inputs import create_feature_table
from tests.support.study_inputs import save_table as save_table
from tests.support.study_inputs import small_grids_without_network as small_grids_without_network


@pytest.fixture(scope="module")
def measured_table(class_directories, tmp_path_factory):
    path = tmp_path_factory.mktemp("measured") / "cells.parquet"
    cytograde.measure_dataset(class_directories, 0.25, out=path, jobs=1)
    return path


def assert_model_grades_field(model_path, field):
    cells = cytograde.screen(field[0], 0.25, model=model_path, quality_control=False).cells
    cells = find_nearest_rows(cells, [cell.centre for cell in field[1]]).sort_values("nc_area")
    assert cells["grade"].iloc[[0, 1, -2, -1]].tolist() == ["Normal", "Normal", "HSIL", "HSIL"]
    assert cells["p_abnormal"].tolist() == cells["p_HSIL"].tolist()


@pytest.mark.parametrize("classifier", ["svm", "lda", "knn", "network", "stepwise-svm"])
def test_each_classifier_grades_a_field(measured_table, field, tmp_path, classifier):
    # Many features separate these cells perfectly, and the stepwise SVM keeps the first in its
    # random order. The default seed gives one that changes with the source of the masks.
    options = {"selector": "welch", "classifier": classifier, "seed": 1, "jobs": 1}
    train(measured_table, tmp_path / "lab.model", group_by="folder", **options)
    assert_model_grades_field(tmp_path / "lab.model", field)


@pytest.mark.parametrize("selector", ["none", "welch"])
def test_images_add_the_embedding(run_cli, class_directories, field, tmp_path, selector):
    options = "--mpp", 0.25, "--group-by", "folder", "--jobs", 1, "--selector", selector
    result = run_cli("train", class_directories, "-o", tmp_path / "lab.model", *options)
    assert result.exit_code == 0
    assert "Normal classes: Normal" in result.stdout
    assert "Specificity" in result.stdout
    model = load_model(tmp_path / "lab.model")
    assert model.feature_classifier.uses_embedding
    assert set(load_model().training_image_hashes) < set(model.training_image_hashes)
    assert_model_grades_field(tmp_path / "lab.model", field)


def test_measured_table_trains_the_same_model_as_its_images(class_directories, measured_table):
    bundles = [
        train(cells, mpp=0.25, embedding=False, jobs=1).model
        for cells in (class_directories, measured_table)
    ]
    first, second = (bundle.feature_classifier for bundle in bundles)
    assert (first.features, first.mpp) == (second.features, 0.25)
    assert bundles[0].training_image_hashes == bundles[1].training_image_hashes
    np.testing.assert_allclose(first.classifier.scaler.mean, second.classifier.scaler.mean)


def test_named_features_replace_the_default_inputs(class_directories):
    result = train(class_directories, mpp=0.25, features="nc_area+nucleus_area", jobs=1)
    assert list(result.model.feature_classifier.features) == ["nc_area", "nucleus_area"]
    assert not result.model.feature_classifier.uses_embedding


def test_damaged_and_conflicting_crops_are_reported_but_not_stored(class_directories, tmp_path):
    cells = shutil.copytree(class_directories, tmp_path / "cells")
    (cells / "HSIL/patient0/damaged.png").write_bytes(b"text")
    for file in (cells / "Normal/patient0").glob("0*"):
        shutil.copy(file, cells / "HSIL/patient0")
    result = train(
        cells, tmp_path / "lab.model", mpp=0.25, classifier="lda", embedding=False, jobs=1
    )
    assert "is labelled HSIL and Normal" in result.warnings[0]
    assert "patient0/damaged.png" in result.errors[0]
    assert result.model.provenance["training_cells"] == {"HSIL": 18, "Normal": 17}
    content = (tmp_path / "lab.model").read_bytes()
    assert b"patient0" not in content
    assert b".png" not in content


@pytest.mark.parametrize(
    ("labels", "point", "tiers", "expected"),
    [
        (["normal", "ASCUS", "CIN 2", "not a cell"] * 1000, (1, 1), False, "fine-tune"),
        (["NILM", "reactive"], (1, 1), False, "own-classes"),
        (["nilm", "Low grade", "high-grade"], None, False, "fine-tune"),
        (["NILM", "HSIL"], None, False, "own-classes"),
        (["NILM", "HSIL"], None, True, "fine-tune"),
        (["parabasal", "metaplastic"], None, False, "own-classes"),
    ],
)
def test_default_mode(labels, point, tiers, expected):
    samples = [Sample("a.png", Path("a.png"), label, point=point) for label in labels]
    assert _choose_mode(samples, tiers) == expected


def test_invalid_input_is_refused(run_cli, class_directories, measured_table, save_table, tmp_path):
    table, out = save_table(create_feature_table()), tmp_path / "lab.model"
    for arguments, message in [
        ((class_directories, "-o", out), "no pixel size"),
        ((table, "-o", out, "--mpp", 0.25), "can measure none"),
        ((table, "-o", table), "exists and is not a model"),
        ((table, "-o", out, "--classifier", "forest"), "'forest' is none of"),
        ((measured_table, "-o", out, "--normal", "NILM"), "none of the classes"),
        ((measured_table, "-o", out, "--embedding"), "--embedding cannot be used"),
        ((measured_table, "-o", out, "--mode", "fine-tune"), "fine-tuning needs images"),
    ]:
        result = run_cli("train", *arguments)
        assert result.exit_code == 2
        assert message in result.stderr
    assert not out.exists()
