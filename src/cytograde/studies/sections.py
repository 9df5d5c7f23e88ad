"""Report sections that all protocols share."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cytograde.evaluation.cross_validation import CrossValidationResult
from cytograde.evaluation.metrics import compute_confusion_matrix
from cytograde.reporting import plots
from cytograde.studies.context import StudyContext
from cytograde.studies.error_gallery import add_error_gallery
from cytograde.studies.tables import compute_differences, select_rows

NESTED_DESCRIPTION = (
    "In nested validation, stratified folds never split a group, and imputation, scaling, "
    "oversampling, selection and tuning use only a fold's training cells. Parentheses give 95% "
    "confidence intervals, by bootstrap over groups."
)
_CLASS_METRICS = {"sensitivity": "Sensitivity", "specificity": "Specificity", "auc": "AUC"}


def format_scores(table: pd.DataFrame, metric: str) -> pd.Series:
    """Format the column `metric` with its confidence interval."""
    template = "{:+.3f} ({:+.3f} to {:+.3f})"
    template = template if metric == "difference" else template.replace("+", "")
    rows = table[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy()
    entries = ["–" if np.isnan(row[0]) else template.format(*row) for row in rows]
    return pd.Series(entries, table.index)


def format_balanced_accuracy(
    tables: Mapping[str, pd.DataFrame], result: CrossValidationResult
) -> str:
    return format_scores(select_rows(tables["results"], result), "balanced_accuracy").iloc[0]


def format_differences(
    context: StudyContext, results: Sequence[CrossValidationResult], baseline: CrossValidationResult
) -> list[str]:
    differences = compute_differences(results, baseline, context.cohort)
    return format_scores(differences, "difference").tolist()


def _format_class_metrics(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {title: format_scores(rows, metric) for metric, title in _CLASS_METRICS.items()}


def add_class_details(
    context: StudyContext,
    tables: Mapping[str, pd.DataFrame],
    result: CrossValidationResult,
    description: str,
) -> None:
    report, labels, classes = context.report, context.cohort.labels, context.cohort.classes
    report.add_section("Results by class", f"These are the held-out predictions of {description}.")
    rows = select_rows(tables["classes"], result)
    sizes = {"Class": rows["class"], "Cells": rows["n_cells"], "Groups": rows["n_groups"]}
    report.add_table(pd.DataFrame(sizes | _format_class_metrics(rows)))
    if context.normal_classes:
        report.add_text(
            f"Abnormal against normal. The normal classes are {', '.join(context.normal_classes)}, "
            "and every other class counts as abnormal."
        )
        rows = select_rows(tables["abnormal"], result)
        sizes = {"Abnormal cells": rows["n_abnormal"], "Normal cells": rows["n_normal"]}
        report.add_table(pd.DataFrame(sizes | _format_class_metrics(rows)))
    else:
        report.add_text(
            "There is no result for abnormal against normal, because the class names do not show "
            "which are normal. Name the normal classes with the normal option."
        )
    matrix = compute_confusion_matrix(labels, result.predicted_labels, len(classes))
    report.add_figure("confusion", plots.plot_confusion_matrix(matrix, classes))
    report.add_figure("roc", plots.plot_roc_curves(labels, result.probabilities, classes))
    report.add_figure("calibration", plots.plot_calibration(labels, result.probabilities, classes))
    add_error_gallery(report, result, context.cohort)


def add_final_sections(
    context: StudyContext, methods_text: str, results: Sequence[CrossValidationResult]
) -> None:
    """Add the methods paragraph, and the confusion matrix of each of `results`."""
    report, labels, classes = context.report, context.cohort.labels, list(context.cohort.classes)
    report.add_section("Methods paragraph", "This text describes the run, and is in methods.txt.")
    for paragraph in filter(None, methods_text.splitlines()):
        report.add_text(paragraph)
    report.add_section(
        "Confusion matrices", "Rows are true classes, and columns are held-out predictions."
    )
    for result in results:
        matrix = compute_confusion_matrix(labels, result.predicted_labels, len(classes))
        table = pd.DataFrame(matrix, columns=classes)
        table.insert(0, "", classes)
        report.add_table(table, collapsed_title=result.title)
