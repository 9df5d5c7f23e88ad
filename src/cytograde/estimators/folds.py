"""Stratified cross-validation folds that never split a group."""

import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from cytograde.core.types import Array


def assign_folds(labels: Array, groups: Array | None, folds: int = 5, seed: int = 0) -> Array:
    """Return each sample's fold index. Too few samples or groups give fewer folds, none empty."""
    fold_indices = np.empty(len(labels), np.int64)
    group_count = len(labels) if groups is None else len(np.unique(groups))
    if group_count == len(labels):
        shuffled = np.random.default_rng(seed).permutation(len(labels))
        fold_indices[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels))
        return fold_indices % folds
    folds = min(folds, group_count, int(np.unique(labels, return_counts=True)[1].max()))
    if folds < 2:
        return np.zeros_like(fold_indices)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, held_out) in enumerate(splitter.split(labels, labels, groups)):
            fold_indices[held_out] = fold
    return np.unique(fold_indices, return_inverse=True)[1]


def assign_tuning_folds(labels: Array, groups: Array | None, folds: int, seed: int) -> Array:
    """Assign folds for model selection within a training set.

    If a class has only one group, no fold could both learn and test it, so `groups` is ignored.
    Reported scores never use these folds.
    """
    if groups is not None and any(
        len(np.unique(groups[labels == c])) < 2 for c in np.unique(labels)
    ):
        groups = None
    return assign_folds(labels, groups, folds, seed)


def iterate_splits(fold_indices: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the training indices and the held-out indices of each fold."""
    for fold in range(fold_indices.max() + 1):
        yield np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold)


def subsample_indices(labels: Array, limit: int, seed: int, evenly: bool = True) -> Array:
    """Return up to `limit` sorted indices, balanced if `evenly` and otherwise stratified."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    ranks = np.empty(len(labels))
    for label in np.unique(labels):
        members = shuffled[labels[shuffled] == label]
        # The first samples of every class have rank 0, so rare classes are kept.
        positions = np.arange(len(members))
        ranks[members] = positions if evenly else np.maximum(positions - 5, 0) / len(members)
    return np.sort(np.argsort(ranks, kind="stable")[:limit])
