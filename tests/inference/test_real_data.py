"""Floors that catch a broken pipeline or a bad export.

The shipped model was trained on these images, so the values are no estimate of its accuracy.
"""

from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import pytest

from cytograde import load_model
from cytograde.core.image import Image
from cytograde.evaluation.dataset import load_evaluation_dataset
from cytograde.evaluation.evaluate import summarize_predictions
from cytograde.evaluation.prediction import predict_dataset
from cytograde.inference.analysis import analyze_image
from cytograde.io.images import read_image
from network_training.artifacts import draw_artifact


@pytest.mark.parametrize(
    ("name", "step", "floors"),
    [
        ("cric", 12, {"sensitivity": 0.78, "specificity": 0.82, "detection_f1": 0.76}),
        ("sipakmed/crops", 14, {"sensitivity": 0.85, "specificity": 0.8}),
        ("herlev.zip", 7, {"sensitivity": 0.9, "specificity": 0.6, "dice_nucleus": 0.92}),
        ("lbc", 6, {"sensitivity": 0.8, "specificity": 0.8}),
        ("mendeley", 10, {"auc": 0.9, "normal_cell_fraction_in_normal_images": 0.93}),
    ],
)
def test_sensitivity_and_specificity_stay_above_floors(data_directory, name, step, floors):
    dataset = load_evaluation_dataset(data_directory / name, jobs=1)
    dataset = replace(dataset, images=dataset.images[::step])
    metrics = summarize_predictions(predict_dataset(dataset, load_model(), jobs=1), dataset).metrics
    values = metrics[metrics["level"] != "case"].set_index("metric")["value"]
    assert {key: values[key] for key, floor in floors.items() if not values[key] >= floor} == {}
    assert values["refusal_rate"] <= 0.04


def count_grades(image):
    return np.bincount(analyze_image(image, load_model()).predictions.grade_indices, minlength=3)


def test_neutrophils_of_inflamed_field_are_not_cells(data_directory):
    analysis = analyze_image(read_image(data_directory / "lbc-field.jpg", 0.2), load_model())
    grades = analysis.predictions.grade_indices
    assert 30 < len(grades) < 70 and (grades == 2).sum() <= 10


@pytest.mark.parametrize("kind", ["bubbles", "ink", "text"])
def test_artifacts_add_almost_no_abnormal_cells(data_directory, kind):
    rng, added = np.random.default_rng(123), 0
    for file in sorted(data_directory.glob("mendeley/NILM/*/01.jpg"))[:6]:
        image = read_image(file, 0.44)
        covered = replace(image, pixels=draw_artifact(rng, image.pixels, kind)[0])
        added += count_grades(covered)[1:].sum() - count_grades(image)[1:].sum()
    assert added <= 3


def test_tissue_negatives_and_gross_scale_errors_are_refused(data_directory):
    def find_problem(pixels, mpp):
        return analyze_image(Image(np.ascontiguousarray(pixels), mpp), load_model()).quality_problem

    with PIL.Image.open(data_directory / "slides/cmu-1-small-region.svs") as slide:
        assert "not Pap" in find_problem(np.asarray(slide.convert("RGB"))[2000:], 0.499)
    reduced_problems, enlarged_problems = [], []
    for file in sorted((data_directory / "cric/images").iterdir())[:5]:
        pixels = read_image(file).pixels
        assert "not Pap" in find_problem(255 - pixels, 0.247)
        assert "blurred" in find_problem(cv2.GaussianBlur(pixels, (0, 0), 10), 0.247)
        reduced_problems.append(find_problem(cv2.resize(pixels, None, fx=0.25, fy=0.25), 0.247))
        enlarged_problems.append(find_problem(cv2.resize(pixels, None, fx=2, fy=2), 0.5))
    # A reduced field offers as few patches as a crop, so it is not always refused.
    assert sum("wrong scale" in (problem or "") for problem in reduced_problems) >= 4
    assert all("wrong scale" in (problem or "") for problem in enlarged_problems)
