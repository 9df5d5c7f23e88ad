"""A study's output tables, computed from its out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from cytograde.core.types import Array
from cytograde.datasets.cohort import Cohort
from cytograde.evaluation.bootstrap import GroupBootstrap, compute_percentile_interval
from cytograde.evaluation.cross_validation import (
    METHOD_COLUMNS,
    CrossValidationResult,
    tabulate_results,
)
from cytograde.evaluation.metrics import compute_class_metrics, compute_overall_metrics

TABLE_NAMES = (
    "results",
    "predictions",
    "classes",
    "abnormal",
    "comparisons",
    "selected_features",
    "choices",
)
_COMPARED_METRICS = ("balanced_accuracy", "accuracy", "auc")
_NAME_COLUMNS = METHOD_COLUMNS[:3]


def summarize_resamples(resamples: Mapping[str, Array]) -> dict[str, Array]:
    """Return each metric's estimate, which is resample 0, and its `_low` and `_high` bounds."""
    summary: dict[str, Array] = {}
    for name, values in resamples.items():
        low, high = compute_percentile_interval(values[1:])
        summary |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    return summary


def select_rows(table: pd.DataFrame, result: CrossValidationResult) -> pd.DataFrame:
    """Return the rows of `table` that belong to `result`."""
    return table[table[METHOD_COLUMNS].eq(pd.Series(result.method_columns)).all(axis=1)]


def _concatenate(
    results: Sequence[CrossValidationResult], parts: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """Stack a table per result, after the columns that identify the method."""
    methods = pd.DataFrame([result.method_columns for result in results])
    rows = methods.index.repeat([len(part) for part in parts])
    body = pd.concat(parts, ignore_index=True)
    return pd.concat([methods.loc[rows].reset_index(drop=True), body], axis=1)


def _tabulate_predictions(result: CrossValidationResult, cohort: Cohort) -> pd.DataFrame:
    classes = np.array(cohort.classes)
    return cohort.metadata[["image", "x", "y", "site", "group"]].assign(
        cell=range(1, len(cohort.labels) + 1),
        merged_group=np.unique(cohort.groups, return_inverse=True)[1] + 1,
        fold=result.folds + 1,
        label=classes[cohort.labels],
        predicted_label=classes[result.predicted_labels],
        **{f"p_{name}": result.probabilities[:, index] for index, name in enumerate(classes)},
    )


def _tabulate_selected_features(result: CrossValidationResult) -> pd.DataFrame:
    folds, columns = np.nonzero(result.selected_features.to_numpy())
    return pd.DataFrame({"fold": folds + 1, "feature": result.selected_features.columns[columns]})


def _tabulate_choices(results: Sequence[CrossValidationResult]) -> pd.DataFrame:
    rows = [
        (result.validation, fold + 1, *names, result.tuning_scores[fold])
        for result in results
        for fold, names in enumerate(result.fold_choices)
    ]
    return pd.DataFrame(rows, columns=["validation", "fold", *_NAME_COLUMNS, "tuning_score"])


def _resample_matrices(
    result: CrossValidationResult, cohort: Cohort, bootstrap: GroupBootstrap
) -> Array:
    class_count = len(cohort.classes)
    return bootstrap.compute_confusion_matrices(cohort.labels, result.predicted_labels, class_count)


def _score_abnormal(
    result: CrossValidationResult, labels: Array, is_abnormal: Array, bootstrap: GroupBootstrap
) -> dict[str, object]:
    """Score the classes marked in `is_abnormal`, taken together, against the others."""
    is_positive, is_predicted = is_abnormal[labels], is_abnormal[result.predicted_labels]
    resamples = {
        "sensitivity": bootstrap.compute_ratio(is_positive & is_predicted, is_positive),
        "specificity": bootstrap.compute_ratio(~is_positive & ~is_predicted, ~is_positive),
        "auc": bootstrap.compute_auc(is_positive, result.probabilities @ is_abnormal),
    }
    counts = {"n_abnormal": is_positive.sum(), "n_normal": (~is_positive).sum()}
    return {**result.method_columns, **counts, **summarize_resamples(resamples)}


def _compare_methods(
    results: Sequence[CrossValidationResult], resamples: Sequence[dict[str, Array]]
) -> pd.DataFrame:
    """Subtract each earlier method from each later one, on the same resamples of groups."""
    rows = []
    for (baseline, before), (result, after) in combinations(
        zip(results, resamples, strict=True), 2
    ):
        if result.validation != baseline.validation:
            continue
        for metric in _COMPARED_METRICS:
            differences = (after[metric] - before[metric]).round(12)  # so that ties are exact
            draws = differences[1:][np.isfinite(differences[1:])]
            tail_count = min(np.sum(draws <= 0), np.sum(draws >= 0))
            p_value = min(1, 2 * (tail_count + 1) / (len(draws) + 1))
            values = differences[0], *compute_percentile_interval(draws), p_value
            rows.append((*result.names, result.validation, *baseline.names, metric, *values))
    baseline_columns = [f"baseline_{name}" for name in _NAME_COLUMNS]
    value_columns = ["metric", "difference", "difference_low", "difference_high", "p_value"]
    return pd.DataFrame(rows, columns=[*METHOD_COLUMNS, *baseline_columns, *value_columns])


def compute_differences(
    results: Sequence[CrossValidationResult], baseline: CrossValidationResult, cohort: Cohort
) -> pd.DataFrame:
    """Return each result's balanced accuracy minus that of `baseline`, with paired bounds."""
    bootstrap = GroupBootstrap.from_groups(cohort.groups)
    *scores, baseline_scores = (
        compute_overall_metrics(_resample_matrices(result, cohort, bootstrap))["balanced_accuracy"]
        for result in (*results, baseline)
    )
    return pd.DataFrame(summarize_resamples({"difference": s - baseline_scores}) for s in scores)


def compute_tables(
    results: Sequence[CrossValidationResult], cohort: Cohort, normal_classes: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Return each table in TABLE_NAMES. One that does not apply is empty."""
    labels, class_indices = cohort.labels, range(len(cohort.classes))
    bootstrap = GroupBootstrap.from_groups(cohort.groups)
    class_sizes = {
        "class": cohort.classes,
        "n_cells": np.bincount(labels),
        "n_groups": [len(np.unique(cohort.groups[labels == index])) for index in class_indices],
    }
    class_tables, overall_resamples = [], []
    for result in results:
        matrices = _resample_matrices(result, cohort, bootstrap)
        aucs = np.column_stack(
            [bootstrap.compute_auc(labels == i, result.probabilities[:, i]) for i in class_indices]
        )
        by_class = compute_class_metrics(matrices)
        by_class = {name: by_class[name] for name in ("sensitivity", "specificity")} | {"auc": aucs}
        class_tables.append(pd.DataFrame({**class_sizes, **summarize_resamples(by_class)}))
        # A resample can lack a class. pandas skips its NaN without a warning.
        mean_aucs = pd.DataFrame(aucs).mean(axis=1).to_numpy()
        overall_resamples.append(compute_overall_metrics(matrices) | {"auc": mean_aucs})
    auc_table = pd.DataFrame(summarize_resamples({"auc": r["auc"]}) for r in overall_resamples)
    is_abnormal = ~np.isin(cohort.classes, normal_classes)
    return {
        "results": tabulate_results(results, cohort).join(auc_table),
        "predictions": _concatenate(results, [_tabulate_predictions(r, cohort) for r in results]),
        "classes": _concatenate(results, class_tables),
        "abnormal": pd.DataFrame(
            _score_abnormal(r, labels, is_abnormal, bootstrap) for r in results if normal_classes
        ),
        "comparisons": _compare_methods(results, overall_resamples),
        "selected_features": _concatenate(results, list(map(_tabulate_selected_features, results))),
        "choices": _tabulate_choices(results),
    }
