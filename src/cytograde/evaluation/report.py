"""The HTML report of `evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import pandas as pd

from cytograde.core.classes import GRADE_BY_CATEGORY, GRADES, Role
from cytograde.core.types import Array
from cytograde.datasets.sample import Sample
from cytograde.evaluation.dataset import EvaluationDataset
from cytograde.evaluation.prediction import GRADED, Predictions
from cytograde.imaging.patches import get_overlapping_views
from cytograde.imaging.resampling import resize_approximately
from cytograde.reporting import plots
from cytograde.reporting.html_report import HtmlReport

MAIN_METRICS = (
    "sensitivity",
    "sensitivity[high-grade]",
    "sensitivity[low-grade]",
    "specificity",
    "auc",
    "accuracy",
    "balanced_accuracy",
    "detection_recall",
    "false_alarms_per_mm2",
    "high_grade_calls_per_normal_image",
    "refusal_rate",
)
_PICTURE_SIZE_UM, _PICTURE_SIZE_PX, _SCALE_BAR_UM, _RING_RADIUS_UM = 72, 180, 20, 10
_MAX_PICTURES = 18  # of each kind of error
_PREDICTED_ORDER = (*GRADES, *GRADE_BY_CATEGORY)


def format_estimate(value: float, low: float, high: float, sign: str = "") -> str:
    interval = "" if np.isnan(low) else f" ({low:{sign}.3f} to {high:{sign}.3f})"
    return f"{value:{sign}.3f}{interval}"


def tabulate_metrics(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return formatted estimates, with a row per level and metric and a column per model."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in metrics.to_dict("records"):
        text = f"{format_estimate(row['value'], row['low'], row['high'])}, n = {row['n']:,}"
        identity = {"Level": row["level"], "Metric": row["metric"]}
        rows.setdefault((row["level"], row["metric"]), identity)[row["model"]] = text
    return pd.DataFrame(list(rows.values()))


def select_main_metrics(metrics: pd.DataFrame) -> pd.DataFrame:
    main = metrics[metrics["metric"].isin(MAIN_METRICS)]
    orders = {"level": ("cell", "image", "case"), "metric": MAIN_METRICS}
    return main.sort_values(list(orders), key=lambda c: c.map(orders[str(c.name)].index))


def _render_picture(sample: Sample, x: float, y: float) -> Array:
    """Return the region around (x, y), with a ring around that point and a scale bar."""
    image = replace(sample, point=(x, y)).read_image()
    assert image.mpp
    side = max(round(_PICTURE_SIZE_UM / image.mpp), 1)
    left, top = np.rint(image.from_file_coordinates((x, y)) - side / 2).astype(int).tolist()
    crop = np.full((side, side, 3), 238, np.uint8)
    np.copyto(*get_overlapping_views(crop, image.pixels, -left, -top))
    size, middle = _PICTURE_SIZE_PX, _PICTURE_SIZE_PX // 2
    picture = resize_approximately(crop, (size, size))
    bar_length = size * _SCALE_BAR_UM // _PICTURE_SIZE_UM
    cv2.line(picture, (8, size - 8), (8 + bar_length, size - 8), (0, 0, 0), 2)
    radius = size * _RING_RADIUS_UM // _PICTURE_SIZE_UM
    cv2.circle(picture, (middle, middle), radius, (255, 215, 0), 1, cv2.LINE_AA)
    return picture


def _add_error_gallery(
    report: HtmlReport, text: str, errors: pd.DataFrame, samples: dict[str, Sample]
) -> None:
    def create_picture(row: dict[Any, Any]) -> tuple[Array, str, str]:
        outcome = f"graded {row['predicted_label']}" if row["status"] == GRADED else row["status"]
        note = f"{row['image']} at ({row['x']:.0f}, {row['y']:.0f})"
        picture = _render_picture(samples[row["image"]], row["x"], row["y"])
        return picture, f"{row['label']}, {outcome}", note

    if len(errors):
        shown = errors.head(_MAX_PICTURES)
        report.add_text(f"{text}: the worst {len(shown)} of {len(errors):,}.")
        report.add_gallery(list(map(create_picture, shown.to_dict("records"))))


def _add_worst_errors(report: HtmlReport, rows: pd.DataFrame, samples: dict[str, Sample]) -> None:
    is_abnormal = rows["true_role"] == Role.ABNORMAL
    is_miss = is_abnormal & (rows["predicted_abnormal"] == 0)
    is_false_alarm = ~is_abnormal & rows["true_role"].ne("") & (rows["predicted_abnormal"] == 1)
    is_misgraded = rows["true_grade"].ne("") & (rows["true_grade"] != rows["predicted_label"])
    ranked = rows.assign(is_lower_grade=rows["true_bethesda_grade"] != GRADES[2])
    ranked = ranked.sort_values(["is_lower_grade", "score"], na_position="first")
    # Undetected cells have no score to rank them by, so they would fill the gallery.
    for text, errors in (
        ("Abnormal, but graded normal", ranked.loc[is_miss & (rows["status"] == GRADED)]),
        ("Abnormal, but undetected or refused", ranked.loc[is_miss & (rows["status"] != GRADED)]),
        ("False alarms", rows[is_false_alarm].sort_values("score", ascending=False)),
        ("Other errors", ranked.loc[is_misgraded & ~is_miss & ~is_false_alarm]),
    ):
        _add_error_gallery(report, text, errors, samples)


def _tabulate_confusion(rows: pd.DataFrame) -> pd.DataFrame:
    predicted = rows["predicted_category"].where(
        rows["predicted_category"] != "", rows["predicted_label"]
    )
    table = pd.crosstab(rows["label"], predicted.where(rows["status"] == GRADED, rows["status"]))
    order = dict.fromkeys([*(name for name in _PREDICTED_ORDER if name in table), *table.columns])
    return table[list(order)].reset_index(names="Labelled ↓, predicted →")


def _add_curves(report: HtmlReport, rows: pd.DataFrame, level: str, name: str) -> None:
    rows = rows[rows["true_role"].ne("") & rows["predicted_abnormal"].notna()]
    is_abnormal = (rows["true_role"] == Role.ABNORMAL).to_numpy()
    is_graded = (rows["status"] == GRADED).to_numpy()
    scores = rows[["p_abnormal" if level == "cell" else "score"]].fillna(-1).to_numpy()
    if len(set(is_abnormal[is_graded])) == 2:
        labels = np.where(is_abnormal, 0, 1)
        report.add_figure(f"ROC of {name}", plots.plot_roc_curves(labels, scores, ["abnormal"]))
        if level == "cell":
            figure = plots.plot_calibration(labels[is_graded], scores[is_graded], ["abnormal"])
            report.add_figure(f"Calibration of {name}", figure)


def create_report(
    title: str,
    dataset: EvaluationDataset,
    predictions: Predictions,
    metrics: pd.DataFrame,
    comparison: pd.DataFrame,
    warnings: Sequence[str],
) -> HtmlReport:
    image_count = predictions.images["image"].nunique()
    summary = f"Images: {image_count:,}. Brackets hold 95% intervals, by bootstrap over groups."
    report = HtmlReport(title, summary, list(warnings))
    report.add_section(
        "Metrics",
        "Sensitivity is the fraction of abnormal items that were graded abnormal, so undetected "
        "and refused ones are misses. Specificity is the fraction of the others that were not.",
    )
    report.add_table(tabulate_metrics(select_main_metrics(metrics)))
    report.add_table(tabulate_metrics(metrics), "All metrics")
    if len(comparison):
        report.add_section(
            "Paired comparison",
            f"Each model minus {comparison['baseline'].iloc[0]}, on the same resamples. An "
            "interval that includes 0 does not show a difference.",
        )
        main = select_main_metrics(comparison)
        values = main[["difference", "low", "high"]].itertuples(index=False)
        table = main[["model", "level", "metric"]].rename(columns=str.capitalize)
        differences = [format_estimate(value, low, high, "+") for value, low, high in values]
        report.add_table(table.assign(Difference=differences))
    samples = {
        image.name: replace(image.samples[0], scan=image.slide or image.samples[0].scan)
        for image in dataset.images
    }
    items = pd.concat([predictions.items, predictions.cases], ignore_index=True)
    for (model, level), rows in items.groupby(["model", "level"], sort=False):
        name = f"{model}, by {level}"
        report.add_section(name)
        report.add_table(_tabulate_confusion(rows))
        _add_curves(report, rows, str(level), name)
        if level != "case":
            subject = "labelled cell" if level == "cell" else "image's most suspicious cell"
            report.add_text(
                f"Each picture of an error is {_PICTURE_SIZE_UM} µm wide, with a ring around the "
                f"{subject}. The bar is {_SCALE_BAR_UM} µm. Labels can be wrong too."
            )
            _add_worst_errors(report, rows, samples)
    return report
