"""Metrics of confusion matrices and of masks."""

import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.patches import get_overlapping_views


def divide_or_nan(numerator: Array, denominator: Array) -> Array:
    result = np.full(numerator.shape, np.nan)
    return np.divide(numerator, denominator, out=result, where=denominator > 0)


def compute_confusion_matrix(
    true_labels: Array, predicted_labels: Array, class_count: int
) -> Array:
    """Return the counts, with a row per true class and a column per predicted class."""
    counts = np.bincount(true_labels * class_count + predicted_labels, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def compute_class_metrics(matrices: Array) -> dict[str, Array]:
    """Return each class's metrics against the rest, for one confusion matrix or a stack."""
    true_positives = np.diagonal(matrices, axis1=-2, axis2=-1)
    positives, predicted_positives = matrices.sum(axis=-1), matrices.sum(axis=-2)
    negatives = positives.sum(axis=-1, keepdims=True) - positives
    return {
        "sensitivity": divide_or_nan(true_positives, positives),
        "specificity": divide_or_nan(negatives - predicted_positives + true_positives, negatives),
        "precision": divide_or_nan(true_positives, predicted_positives),
    }


def compute_overall_metrics(matrices: Array) -> dict[str, Array]:
    """Average the class metrics.

    Precision and recall are weighted by class size, as in Jeleń et al., so recall equals accuracy.
    """
    by_class, class_sizes = compute_class_metrics(matrices), matrices.sum(axis=-1)
    weights = class_sizes / class_sizes.sum(axis=-1, keepdims=True)
    accuracy = np.nansum(by_class["sensitivity"] * weights, axis=-1)
    return {
        "accuracy": accuracy,
        "balanced_accuracy": np.nanmean(by_class["sensitivity"], axis=-1),
        "precision": np.nansum(by_class["precision"] * weights, axis=-1),
        "recall": accuracy,
    }


def compute_balanced_accuracy(true_labels: Array, predicted_labels: Array) -> float:
    class_count = max(true_labels.max(), predicted_labels.max()) + 1
    matrix = compute_confusion_matrix(true_labels, predicted_labels, class_count)
    return float(compute_overall_metrics(matrix)["balanced_accuracy"])


def compute_dice(mask: Array, other_mask: Array, offset: tuple[int, int] = (0, 0)) -> float:
    """Return the Dice coefficient of two boolean masks, or NaN if both are empty.

    `offset` is the (x, y) of the corner of `other_mask` in `mask`.
    """
    total_area = np.count_nonzero(mask) + np.count_nonzero(other_mask)
    intersection = np.logical_and(*get_overlapping_views(mask, other_mask, *offset))
    return float(2 * np.count_nonzero(intersection) / total_area) if total_area else np.nan
