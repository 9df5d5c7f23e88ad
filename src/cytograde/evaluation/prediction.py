"""A model's predictions on a labelled data set, made by `analyze_image` as in `screen`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cytograde.core.cell import stack_centers
from cytograde.core.classes import ClassSchema, Role
from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.datasets.labels import HIGH_GRADE, parse_label
from cytograde.datasets.measurement import SampleSegmenter
from cytograde.evaluation.dataset import EvaluationDataset, LabelledImage
from cytograde.evaluation.grading import GradedImage, grade_image, grade_slide
from cytograde.evaluation.labels import resolve_label
from cytograde.evaluation.matching import compute_cell_dice, match_detections, read_annotations
from cytograde.inference.analysis import AnalysisOptions
from cytograde.inference.flags import FLAG_NAMES, format_flags, get_flag_bit
from cytograde.inference.scoring import compute_score
from cytograde.io.scan import release_scan_cache
from cytograde.models.bundle import ModelBundle
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.runtime.threads import map_in_threads

GRADED, UNDETECTED, REFUSED = "graded", "undetected", "refused"
type Row = dict[str, Any]


@dataclass(frozen=True)
class Predictions:
    """The tables from which all metrics are computed. docs/evaluation.md lists their columns."""

    items: pd.DataFrame  # a row per model and labelled cell or image
    images: pd.DataFrame  # a row per model and image, with its counts
    cases: pd.DataFrame  # a row per model and case, with the columns of `items`
    errors: tuple[str, ...] = ()

    @classmethod
    def concatenate(cls, parts: Sequence[Predictions]) -> Predictions:
        """Join the predictions of several models, or of several folds under one model name."""
        items, images, cases = (
            pd.concat([getattr(part, name) for part in parts], ignore_index=True)
            for name in ("items", "images", "cases")
        )
        errors = dict.fromkeys(error for part in parts for error in part.errors)
        return cls(items, images, cases, tuple(errors))


@dataclass(frozen=True)
class _ImagePredictions:
    items: list[Row]
    summary: Row
    region_risks: Array = field(default_factory=lambda: np.empty(0))


def _describe_label(label: str, schema: ClassSchema) -> Row:
    ground_truth = asdict(resolve_label(label, schema))
    return {"label": label} | {f"true_{name}": value for name, value in ground_truth.items()}


def _get_most_severe_label(labels: Iterable[str], schema: ClassSchema) -> str:
    return max(labels, key=lambda label: resolve_label(label, schema).severity)


def _describe_cell(graded: GradedImage, index: int, schema: ClassSchema) -> Row:
    """Return the prediction columns of one cell, or those for no cell if `index` is -1."""
    status, grade, category, flags = REFUSED if graded.is_refused else UNDETECTED, "", "", ""
    probabilities = np.full((1, len(schema.grades)), np.nan)
    if index >= 0:
        class_index, probabilities = (
            graded.class_indices[index],
            graded.grade_probabilities[[index]],
        )
        grade, category = schema.classes[class_index].grade, schema.categories[class_index]
        status, flags = GRADED, format_flags(int(graded.flags[index]))
    is_abnormal = index >= 0 and grade not in schema.normal_grades
    return {
        "status": status,
        "predicted_label": grade,
        "predicted_category": category,
        "predicted_abnormal": float(is_abnormal) if schema.normal_grades else np.nan,
        "score": schema.compute_risk_scores(probabilities)[0] if schema.normal_grades else np.nan,
        **{f"p_{name}": p for name, p in zip(schema.grades, probabilities[0], strict=True)},
        "p_abnormal": schema.compute_abnormal_probability(probabilities)[0],
        "flags": flags,
    }


def _find_most_severe_cell(graded: GradedImage, schema: ClassSchema) -> int:
    severities = schema.grade_severities[schema.grade_indices[graded.class_indices]]
    order = np.lexsort((schema.compute_risk_scores(graded.grade_probabilities), severities))
    return int(order[-1]) if len(order) else -1


def _summarize_image(graded: GradedImage, schema: ClassSchema) -> Row:
    grades = schema.grade_indices[graded.class_indices]
    is_abnormal = ~schema.is_normal_grade[grades]
    diagnoses = map(parse_label, schema.grades)
    is_high_grade = np.array([bool(d and d.grade == HIGH_GRADE) for d in diagnoses])
    summary: Row = {
        "is_refused": graded.is_refused,
        "message": graded.message,
        "area_mm2": graded.area_mm2,
        "true_role": "",
        "all_cells_labelled": False,
        "n_cells": len(grades),
        "n_abnormal": is_abnormal.sum() if schema.normal_grades else np.nan,
        "n_high_grade": is_high_grade[grades].sum() if is_high_grade.any() else np.nan,
    }
    for name in FLAG_NAMES:
        has_flag = graded.flags & get_flag_bit(name) > 0
        summary[f"n_flag_{name}"] = has_flag.sum()
        summary[f"n_abnormal_flag_{name}"] = (has_flag & is_abnormal).sum()
    return summary


def _create_item(position: Array, label: str, prediction: Row, schema: ClassSchema) -> Row:
    return {"x": position[0], "y": position[1]} | _describe_label(label, schema) | prediction


def _predict_image_level(
    labelled: LabelledImage, bundle: ModelBundle, options: AnalysisOptions, jobs: int | None
) -> _ImagePredictions:
    if labelled.slide:
        graded = grade_slide(labelled.slide, bundle, options, jobs)
    else:
        graded = grade_image(labelled.samples[0].read_image(), bundle, options)
    schema, index = bundle.schema, _find_most_severe_cell(graded, bundle.schema)
    item = _create_item(
        graded.positions[index] if index >= 0 else graded.center,
        _get_most_severe_label((sample.label for sample in labelled.samples), schema),
        _describe_cell(graded, index, schema) | {"score": graded.score},
        schema,
    )
    summary = _summarize_image(graded, schema) | {"true_role": item["true_role"]}
    return _ImagePredictions([item], summary, graded.region_risks)


def _predict_cell_level(
    labelled: LabelledImage, bundle: ModelBundle, options: AnalysisOptions, all_cells_labelled: bool
) -> _ImagePredictions:
    schema, first = bundle.schema, labelled.samples[0]
    image = first.read_image()
    assert image.mpp
    segmenter = SampleSegmenter(image, "given")
    pairs = [(s.label, a) for s in labelled.samples for a in read_annotations(s, segmenter)]
    is_crop = len(pairs) == 1 and not first.point
    # `screen` does not refuse a slide for the look of one small region.
    quality_control = options.quality_control and not first.is_slide_region
    options = replace(options, single_cell=is_crop, quality_control=quality_control)
    graded = grade_image(image, bundle, options)
    if is_crop:
        matches = np.array([0 if graded.cells else -1])
    else:
        matches = match_detections([a for _, a in pairs], stack_centers(graded.cells), image.mpp)
    items = []
    for (label, annotation), index in zip(pairs, matches, strict=True):
        prediction = _describe_cell(graded, index, schema)
        if annotation.masks and index >= 0:
            dice = compute_cell_dice(annotation.masks, graded.cells[index])
            prediction["dice_nucleus"], prediction["dice_cell"] = dice
        position = image.to_file_coordinates(annotation.center)
        items.append(_create_item(position, label, prediction, schema))
    is_field = not (is_crop or first.is_slide_region)
    cells = [item for item in items if item["true_role"] != Role.NON_EPITHELIAL]
    summary = _summarize_image(graded, schema) | {
        "area_mm2": graded.area_mm2 if is_field else np.nan,
        "all_cells_labelled": all_cells_labelled and is_field,
        "n_labelled": len(cells),
        "n_matched": sum(item["status"] == GRADED for item in cells),
        "n_true_alarms": sum(
            item["true_role"] == Role.ABNORMAL and item["predicted_abnormal"] == 1 for item in cells
        ),
    }
    return _ImagePredictions(items, summary)


def _summarize_case(case: str, images: Sequence[_ImagePredictions], schema: ClassSchema) -> Row:
    rows = [image.items[0] for image in images]
    label = _get_most_severe_label((row["label"] for row in rows), schema)
    severities = dict(zip(schema.grades, schema.grade_severities, strict=True))
    row = max(
        rows,
        key=lambda row: (
            severities.get(row["predicted_label"], -1),
            np.nan_to_num(row["score"]),
            row["status"] != REFUSED,
        ),
    )
    cell_count = sum(image.summary["n_cells"] for image in images)
    risks = np.concatenate([image.region_risks for image in images])
    score = compute_score(risks, cell_count) if cell_count and schema.normal_grades else np.nan
    return row | _describe_label(label, schema) | {"level": "case", "group": case, "score": score}


def predict_dataset(
    dataset: EvaluationDataset,
    bundle: ModelBundle,
    model_name: str = "model",
    fold: int | None = None,
    operating_point: str = DEFAULT_OPERATING_POINT,
    quality_control: bool = True,
    jobs: int | None = None,
    progress: ProgressFactory = ignore_progress,
) -> Predictions:
    """Run `bundle` on every image. The caller excludes the images that it was trained on."""
    options = AnalysisOptions(False, bundle.default_segmenter, operating_point, quality_control)

    def predict_image(image: LabelledImage) -> _ImagePredictions | str:
        try:
            if image.level == "image":
                result = _predict_image_level(image, bundle, options, jobs)
            else:
                result = _predict_cell_level(image, bundle, options, dataset.all_cells_labelled)
        except (InputError, OSError) as error:
            return f"{image.name}: {error}"
        identity = {"image": image.name, "group": image.group, "image_hash": image.pixel_hash}
        items = [{"level": image.level} | identity | item for item in result.items]
        return replace(result, items=items, summary=identity | result.summary)

    # A slide's tiles already use all the cores.
    thread_count = 1 if any(image.slide for image in dataset.images) else jobs
    callback = progress(f"Running {model_name}")
    results = list(map_in_threads(predict_image, dataset.images, thread_count, callback))
    release_scan_cache()
    errors, successes, by_case = list(dataset.errors), [], defaultdict(list)
    for image, result in zip(dataset.images, results, strict=True):
        if isinstance(result, str):
            errors.append(result)
            continue
        successes.append(result)
        if image.case:
            by_case[image.case].append(result)
    if not successes:
        raise InputError(f"no image could be evaluated. {''.join(errors[:1])}")
    items, images, cases = (
        pd.DataFrame([{"model": model_name, "fold": fold} | row for row in rows])
        for rows in (
            [row for result in successes for row in result.items],
            [result.summary for result in successes],
            [_summarize_case(case, parts, bundle.schema) for case, parts in by_case.items()],
        )
    )
    return Predictions(items, images, cases, tuple(errors))
