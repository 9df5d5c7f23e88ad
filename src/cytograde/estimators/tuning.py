"""The inner cross-validation that gives every classifier a comparable tuning score."""

import numpy as np

from cytograde.core.types import Array
from cytograde.estimators.folds import assign_tuning_folds, iterate_splits


def create_tuning_splits(
    labels: Array, groups: Array | None, fold_count: int, seed: int
) -> list[tuple[Array, Array]]:
    """Return the training and held-out indices of each fold.

    A class that is absent from a training set adds one sample, so all folds have the same outputs.
    """
    classes, first_indices = np.unique(labels, return_index=True)
    return [
        (np.append(training, first_indices[~np.isin(classes, labels[training])]), held_out)
        for training, held_out in iterate_splits(
            assign_tuning_folds(labels, groups, fold_count, seed)
        )
    ]


def compute_tuning_score(true_labels: Array, predicted_labels: Array) -> float:
    """Return the balanced accuracy. Every label from 0 to the maximum must occur."""
    correct_counts = np.bincount(true_labels, true_labels == predicted_labels)
    return float(np.mean(correct_counts / np.bincount(true_labels)))
