"""Histogram gradient boosting, fitted by scikit-learn and stored as complete binary trees."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from cytograde.core.types import Array
from cytograde.estimators.conversion import create_output_layer
from cytograde.estimators.layers import Layer, TreeEnsembleLayer
from cytograde.runtime.threads import limit_library_threads


def _complete_tree(nodes: Array, depth: int) -> tuple[Array, Array, Array]:
    """Return split features, thresholds and leaf values, repeating each leaf down to `depth`."""
    levels = [np.zeros(1, int)]
    for _ in range(depth):
        level = nodes[levels[-1]]
        children = np.column_stack([level["left"], level["right"]])
        levels.append(np.where(level["is_leaf"][:, None], levels[-1][:, None], children).ravel())
    splits = nodes[np.concatenate(levels[:-1])]
    return splits["feature_idx"], splits["num_threshold"], nodes["value"][levels[-1]]


def convert_gradient_boosting(booster: HistGradientBoostingClassifier) -> list[Layer]:
    """Convert a booster that has a `max_depth`, for inputs without missing values."""
    # scikit-learn has no public access to the trees. The tests compare the predictions.
    trees = [
        [_complete_tree(tree.nodes, booster.max_depth) for tree in iteration]
        for iteration in booster._predictors
    ]
    ensemble = TreeEnsembleLayer(
        *(np.array([[tree[part] for tree in row] for row in trees]) for part in range(3))
    )
    origin = np.zeros((1, booster.n_features_in_))
    bias = booster.decision_function(origin).ravel() - ensemble(origin)[0]
    return [ensemble, create_output_layer(np.eye(len(bias)), bias)]


def fit_gradient_boosting(
    values: Array, labels: Array, depth: int, iteration_count: int, seed: int
) -> list[Layer]:
    booster = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=iteration_count,
        max_depth=depth,
        min_samples_leaf=int(np.clip(len(labels) // 10, 1, 20)),
        l2_regularization=1.0,
        max_features=0.3,
        max_bins=63,
        early_stopping=False,  # its validation split would ignore groups
        random_state=seed,
    )
    # On data this small, OpenMP threads only busy-wait, which is very slow on a loaded machine.
    with limit_library_threads():
        return convert_gradient_boosting(booster.fit(values, labels))
