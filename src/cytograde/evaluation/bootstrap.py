"""Confidence intervals by bootstrap over groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cytograde.core.types import Array
from cytograde.evaluation.metrics import (
    compute_confusion_matrix,
    compute_overall_metrics,
    divide_or_nan,
)

DRAW_COUNT = 1000
_MAX_CHUNK_VALUES = 4_000_000  # limits the memory of `compute_auc`


@dataclass(frozen=True)
class GroupBootstrap:
    """Resamples of whole groups, with replacement.

    Each method returns a value per resample. Index 0 is the original sample, so it holds the
    estimate. Equal numbers of groups give equal resamples, which makes comparisons paired.
    """

    group_indices: Array  # one per row of the data
    group_counts: Array  # resamples × groups: how often each group was drawn

    @classmethod
    def from_groups(cls, groups: ArrayLike) -> GroupBootstrap:
        names, indices = np.unique(groups, return_inverse=True)
        count, rng = len(names), np.random.default_rng(0)
        counts = np.ones((DRAW_COUNT + 1, count), np.uint8)
        for row in counts[1:]:
            row[:] = np.bincount(rng.integers(count, size=count), minlength=count)
        return cls(indices, counts)

    def select_rows(self, rows: ArrayLike) -> GroupBootstrap:
        return GroupBootstrap(self.group_indices[np.asarray(rows)], self.group_counts)

    def count_groups(self) -> int:
        return len(np.unique(self.group_indices))

    def sum_by_bin(self, values: ArrayLike, bins: Array, bin_count: int) -> Array:
        """Return the sums of `values`, with a row per resample and a column per bin."""
        weights = np.broadcast_to(np.asarray(values, float), bins.shape)
        shape = bin_count, self.group_counts.shape[1]
        by_group = sparse.csr_array((weights, (bins, self.group_indices)), shape=shape)
        return (by_group @ self.group_counts.T).T

    def compute_sum(self, values: ArrayLike) -> Array:
        return self.sum_by_bin(values, np.zeros_like(self.group_indices), 1)[:, 0]

    def compute_ratio(self, numerators: ArrayLike, denominators: ArrayLike = 1) -> Array:
        """Return the ratio of the two sums, which by default is the mean of `numerators`."""
        return divide_or_nan(self.compute_sum(numerators), self.compute_sum(denominators))

    def compute_confusion_matrices(
        self, true_labels: Array, predicted_labels: Array, class_count: int
    ) -> Array:
        counts = self.sum_by_bin(1, true_labels * class_count + predicted_labels, class_count**2)
        return counts.reshape(-1, class_count, class_count)

    def compute_auc(self, is_positive: Array, scores: Array) -> Array:
        """Return the area under the ROC curve. Tied scores count one half."""
        values, ranks = np.unique(scores, return_inverse=True)
        chunk_count = 1 + len(values) * len(self.group_counts) // _MAX_CHUNK_VALUES
        areas = []
        for counts in np.array_split(self.group_counts, chunk_count):
            chunk = GroupBootstrap(self.group_indices, counts)
            positives = chunk.sum_by_bin(is_positive, ranks, len(values))
            negatives = chunk.sum_by_bin(~is_positive, ranks, len(values))
            concordant = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
            areas.append(divide_or_nan(concordant, positives.sum(axis=1) * negatives.sum(axis=1)))
        return np.concatenate(areas)


def bootstrap_confusion_matrices(
    true_labels: Array, predicted_labels: Array, groups: Array, class_count: int
) -> Array:
    """Return the confusion matrix of each resample of `groups`, without the original sample."""
    bootstrap = GroupBootstrap.from_groups(groups)
    return bootstrap.compute_confusion_matrices(true_labels, predicted_labels, class_count)[1:]


def compute_percentile_interval(draws: Array) -> Array:
    """Return the bounds of the central 95% of the values along the first axis."""
    return np.nanpercentile(draws, [2.5, 97.5], axis=0)


def compute_metrics_with_intervals(
    true_labels: Array, predicted_labels: Array, groups: Array, class_count: int
) -> dict[str, float]:
    """Return the overall metrics, each followed by its `_low` and `_high` bounds."""
    matrix = compute_confusion_matrix(true_labels, predicted_labels, class_count)
    draws = compute_overall_metrics(
        bootstrap_confusion_matrices(true_labels, predicted_labels, groups, class_count)
    )
    metrics: dict[str, float] = {}
    for name, value in compute_overall_metrics(matrix).items():
        low, high = compute_percentile_interval(draws[name]).tolist()
        metrics |= {name: float(value), f"{name}_low": low, f"{name}_high": high}
    return metrics
