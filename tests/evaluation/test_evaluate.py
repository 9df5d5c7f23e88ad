from dataclasses import replace

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks.assemble import write_slide
from cytograde import synthetic
from cytograde.core.classes import GRADES, ClassSchema
from cytograde.core.errors import InputError
from cytograde.datasets.readers import read_dataset
from cytograde.evaluation import dataset as dataset_module
from cytograde.evaluation import grading
from cytograde.evaluation.dataset import load_evaluation_dataset
from cytograde.evaluation.evaluate import evaluate, summarize_predictions
from cytograde.evaluation.labels import resolve_label
from cytograde.evaluation.prediction import Predictions, predict_dataset
from cytograde.inference.pixel_size import PixelSizeEstimate
from cytograde.io import scan
from cytograde.models.model_file import load_model

SHAPE = 480, 640
AREA_MM2 = 480 * 640 * (synthetic.MPP / 1000) ** 2
LABELS = ["NILM", "NILM", "LSIL", "HSIL"]


def save_field(file, seed, grades):
    pixels, cells = synthetic.draw_field(seed, grades, SHAPE, neutrophils=0)
    file.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(file, compress_level=1)
    return cells


def get_values(result, level):
    return result.metrics.query("level == @level").set_index("metric")["value"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Three fields in which the small model is right, but for four planted errors."""
    directory, rows = tmp_path_factory.mktemp("points"), []
    for seed in range(3):
        cells = save_field(directory / f"{seed}.png", seed, [GRADES[0], *GRADES])
        pairs = zip(LABELS, cells, strict=True)
        rows += [[f"{seed}.png", label, f"p{seed}", *cell.centre] for label, cell in pairs]
    rows[2][1] = "NILM"  # a false alarm
    del rows[6]  # an unlabelled abnormal detection
    rows.append(["0.png", "HSIL", "p0", 1, 1])  # an undetected cell
    PIL.Image.new("RGB", SHAPE[::-1], "white").save(directory / "blank.png")
    rows.append(["blank.png", "HSIL", "p3", 50, 50])  # a refused cell
    table = pd.DataFrame(rows, columns=["image", "label", "group", "x", "y"])
    table.assign(mpp=synthetic.MPP).to_csv(directory / "cells.csv", index=False)
    return directory / "cells.csv"


@pytest.fixture(scope="module")
def point_result(manifest, small_model):
    return evaluate(manifest, manifest.parent / "out", model=small_model, all_cells_labelled=True)


def test_cell_metrics_match_counts_of_planted_errors(point_result):
    expected = {
        "sensitivity": 4 / 6,
        "sensitivity_graded": 1,
        "sensitivity[high-grade]": 3 / 5,
        "sensitivity[label=LSIL]": 1,
        "specificity": 6 / 7,
        "accuracy": 10 / 13,
        "balanced_accuracy": (6 / 7 + 1 + 3 / 5) / 3,
        "category_recall[HSIL]": 3 / 5,
        "detection_recall": 11 / 13,
        "detection_precision": 11 / 12,
        "detection_f1": 22 / 25,
        "false_alarms_per_mm2": 2 / (3 * AREA_MM2),
    }
    assert get_values(point_result, "cell")[list(expected)].to_dict() == pytest.approx(expected)
    assert get_values(point_result, "image")["refusal_rate"] == 1 / 4
    statuses = point_result.predictions["status"].value_counts().to_dict()
    assert statuses == {"graded": 11, "undetected": 1, "refused": 1}


def test_probability_metrics_match_independent_formulas(point_result):
    rows, values = point_result.predictions, get_values(point_result, "cell")
    assert values["auc"] == pytest.approx(
        roc_auc_score(rows["label"] != "NILM", rows["p_abnormal"].fillna(-1))
    )
    graded = rows.dropna(subset="p_abnormal").assign(y=lambda table: table["label"] != "NILM")
    assert values["brier_score"] == pytest.approx(brier_score_loss(graded.y, graded.p_abnormal))
    bins = graded.groupby((graded.p_abnormal * 10).astype(int).clip(upper=9))
    gaps = (bins.y.mean() - bins.p_abnormal.mean()).abs()
    assert values["calibration_error"] == pytest.approx(np.average(gaps, weights=bins.size()))


def test_output_directory_has_tables_and_error_pictures(manifest, point_result):
    out = manifest.parent / "out"
    metrics = pd.read_csv(out / "metrics.csv")
    assert list(metrics) == ["model", "level", "metric", "value", "low", "high", "n"]
    assert len(pd.read_csv(out / "predictions.csv")) == 13
    page = (out / "report.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 3
    assert "NILM, graded low-grade" in page
    assert "HSIL, refused" in page


def test_concatenated_folds_score_as_one_model(manifest, small_model, point_result):
    dataset = load_evaluation_dataset(manifest, all_cells_labelled=True)
    hashes = [image.pixel_hash for image in dataset.images]
    folds = [
        predict_dataset(dataset.exclude_images(hashes[fold::2]), load_model(small_model), "m", fold)
        for fold in (1, 0)
    ]
    result = summarize_predictions(Predictions.concatenate(folds), dataset)
    assert get_values(result, "cell").to_dict() == pytest.approx(
        get_values(point_result, "cell").to_dict()
    )
    assert set(result.predictions["fold"]) == {0, 1}


def test_models_are_compared_on_images_that_neither_was_trained_on(manifest, small_model):
    bundle, first_image = load_model(small_model), load_evaluation_dataset(manifest).images[0]
    trained = replace(bundle, training_image_hashes=(first_image.pixel_hash,))
    result = evaluate(manifest, model=[bundle, trained])
    assert "0.png" not in set(result.predictions["image"])
    assert "1 of 4 images are left out" in result.warnings[0]
    assert set(result.comparison["model"]) == {"model (2)"}
    # Unpaired intervals of two equal models would have a width.
    assert not result.comparison[["difference", "low", "high"]].fillna(0).to_numpy().any()
    assert "detection_precision" not in set(result.metrics["metric"])


@pytest.mark.parametrize("is_inherited", [False, True])
def test_training_images_are_refused_before_inference(
    manifest, small_model, monkeypatch, is_inherited
):
    hashes = tuple(image.pixel_hash for image in load_evaluation_dataset(manifest).images)
    bundle = load_model(small_model)
    trained = replace(bundle, training_image_hashes=hashes)
    monkeypatch.setattr(grading, "analyze_image", None)
    if is_inherited:
        monkeypatch.setattr(dataset_module, "load_model", lambda: trained)
    with pytest.raises(InputError, match="was trained on all 4 of these images"):
        evaluate(manifest, model=bundle if is_inherited else trained)


def test_image_labels_give_image_and_case_metrics(tmp_path, small_model):
    normal, high_grade = [GRADES[0]] * 3, [GRADES[0], GRADES[2]]
    fields = {
        "NILM/a/0": normal,
        "NILM/a/1": high_grade,
        "NILM/b/2": normal,
        "HSIL/c/3": high_grade,
        "HSIL/c/4": normal,
    }
    for seed, (name, grades) in enumerate(fields.items()):
        save_field(tmp_path / "data" / f"{name}.png", seed, grades)
    (tmp_path / "data/HSIL/c/damaged.png").write_bytes(b"text")
    options = {"mpp": np.float64(0.25), "group_by": "folder", "model": str(small_model)}
    result = evaluate(str(tmp_path / "data"), str(tmp_path / "out"), **options)
    expected = {
        "sensitivity": 1 / 2,
        "specificity": 2 / 3,
        "high_grade_calls_per_normal_image": 1 / 3,
        "false_alarms_per_mm2": 1 / (3 * AREA_MM2),
        "normal_cell_fraction_in_normal_images": 7 / 8,
        "cells_per_normal_image": 8 / 3,
    }
    assert get_values(result, "image")[list(expected)].to_dict() == pytest.approx(expected)
    assert get_values(result, "case")[["sensitivity", "specificity"]].tolist() == [1, 1 / 2]
    assert len(result.errors) == 1
    assert "<table" in result._repr_html_()


def test_whole_slides_are_screened_by_tile(tmp_path, small_model, field, monkeypatch):
    monkeypatch.setattr(scan, "MAX_UNTILED_PIXELS", 100_000)
    (tmp_path / "NILM").mkdir()
    slide = write_slide(tmp_path / "NILM/a.svs", [field[0]], np.zeros((1, 1), int), 0.25)
    options = {"model": small_model, "quality_control": False, "jobs": 1}
    result = evaluate(tmp_path, tmp_path.parent / "slide-out", **options)
    assert result.predictions[["level", "predicted_label"]].to_numpy().tolist() == [
        ["image", "high-grade"]
    ]
    assert get_values(result, "image")["high_grade_calls_per_normal_image"] == 2
    rows = [
        (slide, grade, *cell.centre)
        for grade, cell in zip(synthetic.FIELD_GRADES, field[1], strict=True)
    ]
    points = tmp_path / "points.csv"
    pd.DataFrame(rows[9:13], columns=["image", "label", "x", "y"]).to_csv(points, index=False)
    assert get_values(evaluate(points, **options), "cell")["accuracy"] == 1
    hashes = tuple(dataset_module.get_slide_hashes(read_dataset(points)))
    with pytest.raises(InputError, match="was trained on all"):
        evaluate(tmp_path, model=replace(load_model(small_model), training_image_hashes=hashes))


def test_command_estimates_the_pixel_size(run_cli, manifest, small_model, tmp_path, monkeypatch):
    estimate = PixelSizeEstimate(0.26, 0.2, 0.3)
    monkeypatch.setattr(dataset_module, "estimate_pooled_size", lambda *_: estimate)
    result = run_cli("evaluate", manifest, "-o", tmp_path, "--model", small_model, "--mpp", "auto")
    assert "estimated at 0.26 µm" in result.stderr
    assert "sensitivity" in result.stdout
    area = pd.read_csv(tmp_path / "images.csv")["area_mm2"][0]
    assert area == pytest.approx(AREA_MM2 * (0.26 / synthetic.MPP) ** 2)


def test_crops_with_masks_give_dice(tmp_path, small_model, save_image):
    for seed, grade in enumerate(GRADES):
        pixels, (cell,) = synthetic.draw_field(seed, [grade], (320, 320), neutrophils=0)
        save_image(f"{grade}/a.png", pixels[cell.box])
        save_image(f"{grade}/a_nucleus.png", cell.nucleus)
        save_image(f"{grade}/a_cell.png", cell.body)
    values = get_values(evaluate(tmp_path, model=small_model, mpp=0.25), "cell")
    assert values["accuracy"] == 1
    assert 0.7 < values["dice_nucleus"] < 1
    assert 0.5 < values["dice_cell"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mpp": 0.25}, "'purple' is neither a Bethesda term nor one of the model's classes"),
        ({}, "no pixel size"),
        ({"mpp": 0.25, "level": "case"}, "`level` must be"),
        ({"mpp": 0.25, "operating_point": "best"}, "operating_point"),
    ],
)
def test_invalid_input_is_refused(tmp_path, save_image, small_model, options, message):
    save_image("purple/a.png", np.zeros((64, 64, 3), np.uint8))
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path, model=small_model, **options)


@pytest.mark.parametrize(
    ("label", "role", "grade"),
    [
        ("HEALTHY", "normal", "healthy"),
        ("odd", "abnormal", "odd"),
        ("CIN 2", "abnormal", "HSIL"),
        ("LSIL", "abnormal", ""),
        ("not a cell", "non_epithelial", ""),
        ("herpes", "", ""),
    ],
)
def test_labels_resolve_against_user_classes(label, role, grade):
    resolved = resolve_label(
        label, ClassSchema.from_grades(["healthy", "odd", "HSIL"], ["healthy"])
    )
    assert (resolved.role, resolved.grade) == (role, grade)
