"""ADASYN oversampling, with SMOTE and duplication as fallbacks."""

import numpy as np
from imblearn.over_sampling import ADASYN, SMOTE

from cytograde.core.types import Array


def oversample_classes(values: Array, labels: Array, size: int, seed: int) -> tuple[Array, Array]:
    """Return the samples, followed by synthetic ones that bring smaller classes to about `size`."""
    parts = [(values, labels)]
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        if count >= size:
            continue
        if count == 1:
            rows = np.repeat(np.flatnonzero(labels == label), size - 1)
            parts.append((values[rows], labels[rows]))
            continue
        target_counts, neighbor_count = {label: size}, int(min(5, count - 1))
        try:
            sampler = ADASYN(
                sampling_strategy=target_counts, n_neighbors=neighbor_count, random_state=seed
            )
            resampled = sampler.fit_resample(values, labels)
        except RuntimeError, ValueError:  # no neighbor has another class, or all weights round to 0
            sampler = SMOTE(
                sampling_strategy=target_counts, k_neighbors=neighbor_count, random_state=seed
            )
            resampled = sampler.fit_resample(values, labels)
        parts.append((resampled[0][len(labels) :], resampled[1][len(labels) :]))
    return np.vstack([part for part, _ in parts]), np.concatenate([part for _, part in parts])
