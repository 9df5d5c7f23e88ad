"""Conversion of fitted scikit-learn estimators to layers that output class logits."""

from itertools import combinations

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from cytograde.core.types import Array
from cytograde.estimators.layers import DenseLayer, Layer, RbfLayer, ReluLayer


def create_output_layer(weights: Array, bias: Array) -> DenseLayer:
    """Create the last layer, expanding scikit-learn's single binary log-odds to two logits."""
    return (
        DenseLayer(weights * [0, 1], bias * [0, 1]) if len(bias) == 1 else DenseLayer(weights, bias)
    )


def fit_logistic_layer(inputs: Array, labels: Array, cost: float = 1.0) -> DenseLayer:
    fitted = LogisticRegression(C=cost, max_iter=2000).fit(inputs, labels)
    return create_output_layer(fitted.coef_.T, fitted.intercept_)


def fit_calibration_layer(
    held_out_decisions: Array, labels: Array, final_decisions: Array
) -> DenseLayer:
    """Fit a layer from pairwise decisions to class logits, using held-out decisions.

    Margins grow with the training set, so each of the two inputs is standardized separately.
    """

    def compute_scale(decisions: Array) -> Array:
        return np.maximum(decisions.std(axis=0), 1e-6)

    layer = fit_logistic_layer(
        (held_out_decisions - held_out_decisions.mean(axis=0)) / compute_scale(held_out_decisions),
        labels,
    )
    weights = layer.weights / compute_scale(final_decisions)[:, None]
    return DenseLayer(weights, layer.bias - final_decisions.mean(axis=0) @ weights)


def convert_mlp(network: MLPClassifier) -> list[Layer]:
    *hidden, output_parameters = zip(network.coefs_, network.intercepts_, strict=True)
    return [
        *(layer for part in hidden for layer in (DenseLayer(*part), ReluLayer())),
        create_output_layer(*output_parameters),
    ]


def convert_svm(svm: SVC) -> list[Layer]:
    """Return layers that output each class pair's decision, positive for its first class."""
    support_classes = np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
    pairs = combinations(range(len(svm.classes_)), 2)
    dual = svm.dual_coef_
    weights = np.column_stack(
        [dual[b - 1] * (support_classes == a) + dual[a] * (support_classes == b) for a, b in pairs]
    )
    feature_count = svm.n_features_in_
    sign = -1 if len(svm.classes_) == 2 else 1  # scikit-learn negates a binary decision
    return [
        RbfLayer(svm.support_vectors_, np.full((1, feature_count), svm.gamma)),
        DenseLayer(sign * np.pad(weights, ((feature_count, 0), (0, 0))), sign * svm.intercept_),
    ]


def count_pairwise_votes(decisions: Array, class_count: int) -> Array:
    """Count each class's pairwise wins. Margins add less than a third of a vote to break ties."""
    one_hot = np.eye(class_count)
    first, second = (
        one_hot[list(side)] for side in zip(*combinations(range(class_count), 2), strict=True)
    )
    margins = decisions @ (first - second)
    wins = (decisions > 0) @ first + (decisions <= 0) @ second
    return wins + margins / (3 * (np.abs(margins) + 1))
