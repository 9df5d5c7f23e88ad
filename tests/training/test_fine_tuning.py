"""`train` on corrections."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import cytograde
from cytograde import synthetic
from cytograde.core.classes import GRADES
from cytograde.core.errors import InputError
from cytograde.datasets.readers import read_dataset
from cytograde.io.review_database import Decision, ReviewDatabase
from cytograde.io.scan import open_scan
from cytograde.models.model_file import encode_model, load_model
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from cytograde.training.labelled_outputs import get_allowed_classes
from cytograde.training.replay import build_replay_set, encode_replay_set, load_replay_set
from cytograde.training.train import train
from tests.support.results import find_nearest_rows

FIELD_GRADES = GRADES * 2


def write_fields(directory, seeds):
    """Return the manifest of synthetic fields with their true labels."""
    rows = []
    for seed in seeds:
        pixels, cells = synthetic.draw_field(seed, FIELD_GRADES, (600, 800), neutrophils=0)
        file = directory / f"patient-{seed}.png"
        PIL.Image.fromarray(pixels).save(file, compress_level=1)
        pairs = zip(cells, FIELD_GRADES, strict=True)
        rows += [(str(file), grade, seed, synthetic.MPP, *cell.centre) for cell, grade in pairs]
    return pd.DataFrame(rows, columns=["image", "label", "group", "mpp", "x", "y"])


@pytest.fixture(scope="module")
def base_path(tmp_path_factory, small_model):
    """The small model with a replay set that does not anchor low-grade cells."""
    directory = tmp_path_factory.mktemp("base")
    table = write_fields(directory, range(20, 24))
    table[table["label"] != "low-grade"].to_csv(directory / "cells.csv", index=False)
    samples = read_dataset(directory / "cells.csv")
    replay = build_replay_set(load_model(small_model), {"synthetic": samples})
    (directory / "base.replay").write_bytes(encode_replay_set(replay))
    return shutil.copy(small_model, directory / "base.model")


@pytest.fixture(scope="module")
def corrections(tmp_path_factory):
    return write_fields(tmp_path_factory.mktemp("corrections"), range(30, 34))


@pytest.fixture
def fine_tune(base_path, tmp_path):
    def run_train(table, **options):
        table.to_csv(tmp_path / "c.csv", index=False)
        return train(
            str(tmp_path / "c.csv"), tmp_path / "lab.model", **{"base": base_path} | options
        )

    return run_train


def get_scores(result, cells="own"):
    return result.scores[result.scores["cells"] == cells].set_index("metric")


def test_corrections_transfer_to_another_field(fine_tune, corrections, field, tmp_path):
    result = fine_tune(corrections.replace({"label": {"low-grade": "nilm "}}))
    assert get_scores(result).loc["specificity", ["before", "value"]].tolist() == [0.5, 1]
    assert get_scores(result, "replay").loc["sensitivity[high-grade]", "value"] == 1
    cells = cytograde.screen(
        field[0], 0.25, model=tmp_path / "lab.model", quality_control=False
    ).cells
    grades = find_nearest_rows(cells, [cell.centre for cell in field[1]])["grade"]
    assert grades.tolist() == ["NILM"] * 12 + ["high-grade"] * 2


def test_rejected_objects_are_no_longer_reported(fine_tune, corrections, field, tmp_path):
    fine_tune(corrections.replace({"label": {"low-grade": "not a cell"}}))
    cells = cytograde.screen(
        field[0], 0.25, model=tmp_path / "lab.model", quality_control=False
    ).cells
    assert cells["grade"].value_counts().to_dict() == {"NILM": 10, "high-grade": 2}


@pytest.mark.parametrize("label", ["NILM", "not a cell"])
def test_replay_set_keeps_high_grade_cells_abnormal(fine_tune, corrections, label):
    result = fine_tune(corrections.assign(label=label))
    assert get_scores(result, "replay").loc["sensitivity[high-grade]", "value"] == 1
    assert "sensitivity" not in get_scores(result).index
    assert "n = 0" not in repr(result)


def test_held_out_scores_do_not_reward_memorization(fine_tune, corrections):
    """Labels that depend only on the group can be fitted, but not predicted for another group."""
    cells = corrections[corrections["label"] == "low-grade"]
    result = fine_tune(cells.assign(label=np.where(cells["group"] % 2, "NILM", "low-grade")))
    assert result.model.provenance["held_out_scores"]["accuracy"] < 0.6


def test_duplicates_count_once_and_conflicts_are_not_learned(fine_tune, corrections, tmp_path):
    expected = fine_tune(corrections.iloc[1:]).model.cell_classifier.layers[1].weights
    copy = shutil.copy(corrections["image"][0], tmp_path / "copy.png")
    repeats = corrections.iloc[1:4].assign(image=copy, x=lambda table: table["x"] + 1)
    result = fine_tune(pd.concat([corrections, corrections[:1].assign(label="HSIL"), repeats]))
    np.testing.assert_array_equal(result.model.cell_classifier.layers[1].weights, expected)
    assert "Repeated labels left out: 3" in result.warnings[0]
    assert "is labelled NILM and HSIL" in result.warnings[1]


def test_model_file_holds_no_paths_or_file_names(fine_tune, corrections, tmp_path):
    missing = corrections[:1].assign(image=str(tmp_path / "patient-gone.png"))
    result = fine_tune(pd.concat([corrections, corrections[:1].assign(label="HSIL"), missing]))
    assert "patient-gone.png" in result.errors[0]
    content = (tmp_path / "lab.model").read_bytes()
    for text in ("patient-", "base.model", "c.csv", tmp_path.name):
        assert text.encode() not in content


def test_reviewed_results_are_evaluated_and_learned(corrections, base_path, tmp_path):
    path, out = Path(corrections["image"][0]), tmp_path / "out"
    cytograde.screen(path, 0.25, out=out, model=base_path, quality_control=False, jobs=1)
    labels = [("NILM", ""), ("not a cell", ""), ("high-grade", "HSIL")]
    fingerprint = open_scan(path).compute_fingerprint()
    ReviewDatabase(out).write_decisions(
        Decision(fingerprint, x, y, *label)
        for label, (x, y) in zip(labels, corrections[["x", "y"]][:3].to_numpy(), strict=True)
    )
    evaluation = cytograde.evaluate(out, model=base_path)
    assert sorted(evaluation.predictions["label"]) == ["HSIL", "NILM", "not a cell"]
    assert evaluation.metrics.set_index("metric")["value"]["specificity"] == 0.5
    assert any("not a random sample" in warning for warning in evaluation.warnings)
    model = cytograde.train(out, base=base_path).model
    assert model.provenance["training_cells"] == {"NILM": 1, "high-grade": 1, "not a cell": 1}
    with pytest.raises(InputError, match="was trained on all"):
        cytograde.evaluate(out, model=model)


def test_training_images_are_not_scored(fine_tune, corrections, base_path, tmp_path):
    hashes = fine_tune(corrections).model.training_image_hashes
    seen = replace(load_model(base_path), training_image_hashes=hashes)
    (tmp_path / "seen.model").write_bytes(encode_model(seen))
    shutil.copy(base_path.with_suffix(".replay"), tmp_path / "seen.replay")
    result = fine_tune(corrections, base=tmp_path / "seen.model")
    assert get_scores(result).empty
    assert "network was trained on their images" in result.warnings[0]


@pytest.mark.parametrize(
    ("label", "tiers", "expected"),
    [
        ("Negative for intraepithelial lesion or malignancy", False, ["NILM"]),
        ("hsil", False, ["HSIL"]),
        ("ASCUS", False, ["LSIL"]),  # The model has no such category, so its grade is used.
        ("dyskeratotic", True, ["LSIL", "HSIL"]),
        ("Not a cell", False, ["leukocyte"]),
        ("herpes", False, []),
    ],
)
def test_labels_become_class_masks(small_model, label, tiers, expected):
    schema = load_model(small_model).schema
    assert np.array(schema.names)[get_allowed_classes(label, schema, tiers)].tolist() == expected


def test_shipped_replay_set_belongs_to_the_shipped_network():
    classifier = load_model().cell_classifier
    replay = load_replay_set(classifier)
    for cells in (replay.anchors, replay.held_back):
        grades = cells.allowed_classes @ classifier.schema.grade_membership
        assert (grades[grades.sum(axis=1) == 1].sum(axis=0) >= 30).all()


def test_command_fine_tunes_the_shipped_model_on_bethesda_labels(run_cli, corrections, tmp_path):
    labels = {"low-grade": "LSIL", "high-grade": "Squamous cell carcinoma"}
    corrections[:12].replace({"label": labels}).to_csv(tmp_path / "c.csv", index=False)
    result = run_cli("train", tmp_path / "c.csv", "-o", tmp_path / "lab.model")
    assert "Fine-tuned the model on these cells: 4 NILM, 4 high-grade, 4 low-grade" in result.stdout
    assert "Reference cells" in result.stdout
    assert load_model(tmp_path / "lab.model").schema == load_model().schema
    with pytest.raises(InputError, match="fine-tuned already"):
        train(tmp_path / "c.csv", base=tmp_path / "lab.model")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"mpp": None}, {}, "no pixel size"),
        ({"image": "gone.png"}, {}, "gone.png does not exist"),
        ({"label": "NLIM"}, {}, "'NLIM' is not a Bethesda category"),
        ({"x": 5, "y": 5}, {}, "labels conflict"),
        ({}, {"base": SHIPPED_MODEL_PATHS["kmeans"]}, "cannot be fine-tuned"),
        ({}, {"classifier": "lda"}, "fine-tuning needs images"),
        ({}, {"mode": "own-classes"}, "`base` is a model to fine-tune"),
        ({}, {"mode": "adapt"}, "`mode` must be"),
    ],
)
def test_invalid_input_is_refused(fine_tune, corrections, tmp_path, columns, options, message):
    with pytest.raises(InputError, match=message):
        fine_tune(corrections.head(3).assign(**columns), **options)
    assert not (tmp_path / "lab.model").exists()


def test_replay_set_of_another_network_is_refused(fine_tune, corrections, small_model):
    with pytest.raises(InputError, match="needs a replay set of the model's own network"):
        fine_tune(corrections, base=small_model)
