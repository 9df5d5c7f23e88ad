"""Files that cytograde 0.1.0 stored still load and give the same results."""

import hashlib
import json

import pandas as pd
import pytest

from tests.reference.commands import FORMAT1_DIRECTORY, classify_crops, run_command

MODEL_NAMES = ("dense", "rectifier", "kernel", "neighbours", "stepwise", "rejection", "network")


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_model_gives_recorded_probabilities(model_name, tmp_path):
    predictions = pd.read_csv(FORMAT1_DIRECTORY / "predictions.csv", index_col="model")
    expected = predictions.loc[model_name].reset_index(drop=True)
    actual = classify_crops(FORMAT1_DIRECTORY / f"models/{model_name}.model", tmp_path / "out")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("model_name", "expected_counts"), [("dense", [1, 1, 1]), ("rejection", [1, 1, 0])]
)
def test_rejection_stage_removes_only_the_rejected_cell(model_name, expected_counts, tmp_path):
    """The models differ only in the rejection stage, which `--single-cell` would bypass."""
    model_path = FORMAT1_DIRECTORY / f"models/{model_name}.model"
    options = "--segmenter", "kmeans", "--mpp", 0.5, "--model", model_path
    run_command("screen", FORMAT1_DIRECTORY / "crops", *options, "-o", tmp_path / "out")
    counts = pd.read_csv(tmp_path / "out/images.csv", index_col="image")["n_cells"]
    assert counts[["NILM.png", "high-grade.png", "low-grade.png"]].tolist() == expected_counts


def test_exported_corrections_load_as_a_dataset(tmp_path):
    text = (FORMAT1_DIRECTORY / "corrections.csv").read_text("utf-8")
    manifest, table_path = tmp_path / "corrections.csv", tmp_path / "cells.csv"
    manifest.write_text(text.replace("/data/lab", FORMAT1_DIRECTORY.as_posix()), "utf-8")
    run_command("measure", manifest, "--segmenter", "kmeans", "-o", table_path)
    table = pd.read_csv(table_path).sort_values("y")
    assert table["label"].tolist() == ["high-grade", "NILM"]  # The third row is "not a cell".
    assert table["x"].tolist() == pytest.approx([195.81, 169.84], abs=3)


def test_results_directory_is_unmodified():
    directory = FORMAT1_DIRECTORY / "results"
    checksums = json.loads((directory / "run.json").read_bytes())["files"]
    del checksums["report.html"]  # It embeds absolute paths, so it is not committed.
    actual = {n: hashlib.sha256((directory / n).read_bytes()).hexdigest() for n in checksums}
    assert actual == checksums
