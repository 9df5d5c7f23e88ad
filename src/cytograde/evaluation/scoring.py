"""Metrics of `Predictions`, with intervals by group and paired differences between models."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cytograde.core.classes import GRADES, Role
from cytograde.core.types import Array
from cytograde.datasets.cohort import merge_groups
from cytograde.evaluation.bootstrap import GroupBootstrap, compute_percentile_interval
from cytograde.evaluation.metrics import divide_or_nan
from cytograde.evaluation.prediction import GRADED, Predictions
from cytograde.inference.flags import FLAG_NAMES

_CALIBRATION_BIN_COUNT = 10
_MIN_RELIABLE_GROUP_COUNT = 10
_METRIC_COLUMNS = ["model", "level", "metric", "value", "low", "high", "n"]
_COMPARISON_COLUMNS = ["model", "baseline", "level", "metric", "difference", "low", "high"]
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Estimate:
    name: str
    values: Array  # the estimate, followed by its value in each resample
    count: int
    group_count: int


@dataclass(frozen=True)
class _Table:
    """Rows together with the resamples of their groups."""

    rows: pd.DataFrame
    bootstrap: GroupBootstrap

    def select_rows(self, mask: pd.Series) -> _Table:
        return _Table(self.rows[mask], self.bootstrap.select_rows(mask))

    def create_estimate(self, name: str, values: Array) -> _Estimate:
        return _Estimate(name, values, len(self.rows), self.bootstrap.count_groups())

    def estimate_ratio(
        self, name: str, numerators: pd.Series, denominators: pd.Series | None = None
    ) -> _Estimate:
        """The arguments may have more rows than the table. By default the ratio is a mean."""
        index = self.rows.index
        divisors: ArrayLike = 1 if denominators is None else denominators.loc[index]
        values = self.bootstrap.compute_ratio(numerators.loc[index], divisors)
        return self.create_estimate(name, values)


def _estimate_alarm_metrics(table: _Table, level: str) -> Iterator[_Estimate]:
    """Yield the metrics of abnormal against everything else."""
    table = table.select_rows(
        table.rows["predicted_abnormal"].notna() & table.rows["true_role"].ne("")
    )
    rows = table.rows
    is_abnormal, is_graded = rows["true_role"] == Role.ABNORMAL, rows["status"] == GRADED
    is_alarm = rows["predicted_abnormal"] == 1
    # A cell's `score` also ranks the grades, so its probability of being abnormal is used instead.
    scores = rows["p_abnormal" if level == "cell" else "score"].fillna(-1)
    for suffix, mask in (("", is_graded | True), ("_graded", is_graded)):
        subset = table.select_rows(mask)
        sensitivity = table.select_rows(mask & is_abnormal)
        yield sensitivity.estimate_ratio(f"sensitivity{suffix}", is_alarm)
        yield table.select_rows(mask & ~is_abnormal).estimate_ratio(
            f"specificity{suffix}", ~is_alarm
        )
        auc = subset.bootstrap.compute_auc(is_abnormal[mask].to_numpy(), scores[mask].to_numpy())
        yield subset.create_estimate(f"auc{suffix}", auc)
    for grade in GRADES[1:]:
        subset = table.select_rows(rows["true_bethesda_grade"] == grade)
        yield subset.estimate_ratio(f"sensitivity[{grade}]", is_alarm)
    for label in sorted(set(rows["label"])):
        subset = table.select_rows(rows["label"] == label)
        name = "sensitivity" if is_abnormal[subset.rows.index].all() else "specificity"
        yield subset.estimate_ratio(f"{name}[label={label}]", is_alarm == is_abnormal)
    if level == "cell":
        graded = table.select_rows(is_graded)
        residuals = rows["p_abnormal"] - is_abnormal
        yield graded.estimate_ratio("brier_score", residuals**2)
        edges = np.linspace(0, 1, _CALIBRATION_BIN_COUNT + 1)[1:-1]
        bins = np.digitize(graded.rows["p_abnormal"], edges)
        gaps = graded.bootstrap.sum_by_bin(residuals[is_graded], bins, _CALIBRATION_BIN_COUNT)
        error = divide_or_nan(np.abs(gaps).sum(axis=1), graded.bootstrap.compute_sum(1))
        yield graded.create_estimate("calibration_error", error)


def _estimate_accuracies(
    table: _Table, prefix: str, true_column: str, predicted_column: str
) -> Iterator[_Estimate]:
    table = table.select_rows(table.rows[true_column] != "")
    rows = table.rows
    is_correct, is_graded = rows[true_column] == rows[predicted_column], rows["status"] == GRADED
    for suffix, subset in (("", table), ("_graded", table.select_rows(is_graded))):
        yield subset.estimate_ratio(f"{prefix}accuracy{suffix}", is_correct)
        recalls = [
            subset.select_rows(subset.rows[true_column] == name).estimate_ratio(
                f"{prefix}recall[{name}]", is_correct
            )
            for name in sorted(set(subset.rows[true_column]))
        ]
        if len(recalls) > 1:
            # A resample that lacks a class is averaged over the others.
            stack = np.array([recall.values for recall in recalls])
            mean = divide_or_nan(np.nansum(stack, axis=0), np.isfinite(stack).sum(axis=0))
            yield subset.create_estimate(f"{prefix}balanced_accuracy{suffix}", mean)
        if not suffix:
            yield from recalls


def _estimate_cell_metrics(table: _Table) -> Iterator[_Estimate]:
    """Yield the metrics of detection, outlines and flags."""
    rows = table.rows
    is_graded, is_cell = rows["status"] == GRADED, rows["true_role"] != Role.NON_EPITHELIAL
    yield table.select_rows(is_cell).estimate_ratio("detection_recall", is_graded)
    for label in sorted(set(rows["label"][is_cell])):
        subset = table.select_rows(rows["label"] == label)
        yield subset.estimate_ratio(f"detection_recall[label={label}]", is_graded)
        subset = subset.select_rows(subset.rows["true_grade"] != "")
        is_correct = rows["predicted_label"] == rows["true_grade"]
        yield subset.estimate_ratio(f"accuracy[label={label}]", is_correct)
    for name in rows.columns.intersection(["dice_nucleus", "dice_cell"]):
        yield table.select_rows(rows[name].notna()).estimate_ratio(name, rows[name])
    has_grade, is_abnormal = rows["true_grade"] != "", rows["true_role"] == Role.ABNORMAL
    is_error = (rows["predicted_label"] != rows["true_grade"]).where(
        has_grade, (rows["predicted_abnormal"] != is_abnormal) | ~is_cell
    )
    is_scored = is_graded & (has_grade | rows["true_role"].ne(""))
    for name in ("any", *FLAG_NAMES):
        has_flag = rows["flags"] != "" if name == "any" else rows["flags"].str.contains(name)
        for title, mask in ((f"flag={name}", has_flag), (f"flag!={name}", ~has_flag)):
            subset = table.select_rows(is_scored & mask)
            yield subset.estimate_ratio(f"error_rate[{title}]", is_error)


def _estimate_item_metrics(table: _Table, level: str) -> Iterator[_Estimate]:
    yield from _estimate_alarm_metrics(table, level)
    yield from _estimate_accuracies(table, "", "true_grade", "predicted_label")
    if set(table.rows["predicted_category"]) - {"", GRADES[0]}:
        yield from _estimate_accuracies(table, "category_", "true_category", "predicted_category")
    if level == "cell":
        yield from _estimate_cell_metrics(table)


def _estimate_count_metrics(table: _Table) -> Iterator[tuple[str, _Estimate]]:
    """Yield the metrics that count all the cells of an image, each with its level."""
    rows = table.rows
    cells, alarms, is_accepted = rows["n_cells"], rows["n_abnormal"], ~rows["is_refused"]
    yield "image", table.estimate_ratio("refusal_rate", rows["is_refused"])
    fields = table.select_rows(is_accepted & rows["area_mm2"].notna())
    yield "image", fields.estimate_ratio("cells_per_image", cells)

    is_normal = is_accepted & rows["true_role"].isin([Role.NORMAL, Role.NON_EPITHELIAL])
    normal = table.select_rows(is_normal & alarms.notna())
    for name, numerators, denominators in (
        ("cells_per_normal_image", cells, None),
        ("false_alarms_per_normal_image", alarms, None),
        ("high_grade_calls_per_normal_image", rows["n_high_grade"], None),
        ("false_alarms_per_mm2", alarms, rows["area_mm2"]),
        ("normal_cell_fraction_in_normal_images", cells - alarms, cells),
    ):
        yield "image", normal.estimate_ratio(name, numerators, denominators)
    for name in FLAG_NAMES:
        flagged, flagged_alarms = rows[f"n_flag_{name}"], rows[f"n_abnormal_flag_{name}"]
        for title, errors, counts in (
            (f"flag={name}", flagged_alarms, flagged),
            (f"flag!={name}", alarms - flagged_alarms, cells - flagged),
        ):
            estimate = normal.estimate_ratio(f"error_rate[{title}]", errors, counts)
            count = int(counts[normal.rows.index].sum())
            yield "image", _Estimate(estimate.name, estimate.values, count, estimate.group_count)

    if rows["all_cells_labelled"].any():
        complete = table.select_rows(rows["all_cells_labelled"])
        matched, labelled = rows["n_matched"], rows["n_labelled"]
        yield "cell", complete.estimate_ratio("detection_precision", matched, cells)
        yield "cell", complete.estimate_ratio("detection_f1", 2 * matched, cells + labelled)
        accepted = table.select_rows(rows["all_cells_labelled"] & is_accepted)
        errors = alarms - rows["n_true_alarms"]
        yield "cell", accepted.estimate_ratio("false_alarms_per_mm2", errors, rows["area_mm2"])


def _estimate_metrics(predictions: Predictions) -> dict[str, dict[tuple[str, str], _Estimate]]:
    """Return the estimates by model, and then by level and name. All share their resamples."""
    images = predictions.images
    groups = merge_groups(images["group"], images["image"], images["image_hash"])
    bootstrap = GroupBootstrap.from_groups(groups)
    if (count := bootstrap.count_groups()) < _MIN_RELIABLE_GROUP_COUNT:
        _logger.warning(f"The intervals are unreliable, because the number of groups is {count}.")
    row_by_hash = {pixel_hash: row for row, pixel_hash in enumerate(images["image_hash"])}
    items = pd.concat([predictions.items, predictions.cases], ignore_index=True)
    estimates = {}
    for model in images["model"].unique():
        found = []
        for level, rows in items[items["model"] == model].groupby("level", sort=False):
            table = _Table(rows, bootstrap.select_rows(rows["image_hash"].map(row_by_hash)))
            found += [(str(level), e) for e in _estimate_item_metrics(table, str(level))]
        found += _estimate_count_metrics(
            _Table(images, bootstrap).select_rows(images["model"] == model)
        )
        estimates[model] = {(level, e.name): e for level, e in found if np.isfinite(e.values[0])}
    return estimates


def _summarize_values(values: Array, group_count: int) -> list[float]:
    has_interval = group_count > 1
    return [values[0], *(compute_percentile_interval(values[1:]) if has_interval else [np.nan] * 2)]


def score_predictions(predictions: Predictions) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the metrics of each model, and the paired differences from the first model."""
    estimates = _estimate_metrics(predictions)
    metrics = [
        [model, level, name, *_summarize_values(e.values, e.group_count), e.count]
        for model, by_key in estimates.items()
        for (level, name), e in by_key.items()
    ]
    (baseline, *others), differences = estimates, []
    by_model = dict(list(predictions.items.groupby("model")))
    for model in others:
        own, reference = by_model[model], by_model[baseline]
        if set(own["image_hash"]) != set(reference["image_hash"]):
            _logger.warning(f"{model} and {baseline} are not compared: their images differ.")
            continue
        has_same_classes = set(own["true_grade"]) == set(reference["true_grade"])
        for (level, name), estimate in estimates[model].items():
            depends_on_classes = name.startswith(("accuracy", "balanced", "recall", "error_rate"))
            other = estimates[baseline].get((level, name))
            if other and (has_same_classes or not depends_on_classes):
                summary = _summarize_values(estimate.values - other.values, estimate.group_count)
                differences.append([model, baseline, level, name, *summary])
    return (
        pd.DataFrame(metrics, columns=_METRIC_COLUMNS),
        pd.DataFrame(differences, columns=_COMPARISON_COLUMNS),
    )
