"""Komagata's stepwise SVM: one-versus-one, with separate features, kernel and cost per pair."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from cytograde.core.types import Array
from cytograde.estimators.conversion import count_pairwise_votes, fit_calibration_layer
from cytograde.estimators.folds import assign_tuning_folds, subsample_indices
from cytograde.estimators.layers import DenseLayer, Layer, RbfLayer, apply_layers
from cytograde.estimators.oversampling import oversample_classes
from cytograde.estimators.pair_search import PairConfiguration, PairSearch, compute_rbf_gamma
from cytograde.estimators.smo import EXACT_TOLERANCE, cross_validate_svm
from cytograde.estimators.validation import (
    draw_seed,
    validate_prediction_data,
    validate_training_data,
)

KERNELS = ("linear", "rbf")
COSTS = (0.1, 1, 10, 100)
MAX_SEARCH_CELLS = 800  # per pair, because time and memory are quadratic


def _get_pair_samples(labels: Array, limit: int | None = None) -> list[tuple[Array, Array]]:
    """Return each class pair's sample indices and signs, which are +1 for its first class."""
    pairs = []
    for first, second in combinations(range(labels.max() + 1), 2):
        rows = np.flatnonzero((labels == first) | (labels == second))
        rows = rows[subsample_indices(labels[rows], limit, seed=0)] if limit else rows
        pairs.append((rows, np.where(labels[rows] == first, 1.0, -1.0)))
    return pairs


def search_pairs(
    values: Array,
    labels: Array,
    groups: Array | None,
    seed: int,
    restarts: int = 1,
    settings: Sequence[tuple[str, float]] = tuple(product(KERNELS, COSTS)),
    folds: int = 10,
) -> list[PairConfiguration]:
    """Return each pair's configuration with the fewest errors, and then the fewest features."""
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(values.shape[1]) for _ in range(restarts)]
    # The search starts from the most general setting: RBF if allowed, at the cost nearest to 1.
    ranked = sorted(
        ((k, float(c)) for k, c in settings), key=lambda s: (s[0] != "rbf", abs(np.log(s[1])))
    )
    configurations = []
    for rows, signs in _get_pair_samples(labels, MAX_SEARCH_CELLS):
        fold_indices = assign_tuning_folds(
            signs, None if groups is None else groups[rows], folds, seed
        )
        search = PairSearch(values[rows], signs, fold_indices)
        runs = (search.run_search(order, ranked) for order in orders)
        configurations.append(
            min(runs, key=lambda configuration: (configuration.errors, len(configuration.features)))
        )
    return configurations


def compute_held_out_decisions(
    values: Array,
    labels: Array,
    configurations: Sequence[PairConfiguration],
    fold_assignments: Sequence[Array],
) -> Array:
    """Return out-of-fold decisions of shape (fold assignments, samples, pairs)."""
    decisions = np.empty((len(fold_assignments), len(labels), len(configurations)))
    for pair, (rows, signs) in enumerate(_get_pair_samples(labels, MAX_SEARCH_CELLS)):
        configuration = configurations[pair]
        selected = values[:, configuration.features]
        if configuration.kernel == "rbf":
            kernel = rbf_kernel(selected, selected[rows], compute_rbf_gamma(selected[rows]))
        else:
            kernel = linear_kernel(selected, selected[rows])
        gram, initial_weights = kernel[rows].astype(np.float32), np.zeros(len(rows))
        for out, folds in zip(decisions, fold_assignments, strict=True):
            solutions = np.empty((folds.max() + 1, len(rows) + 1))
            cross_validate_svm(
                gram,
                signs,
                folds[rows],
                configuration.cost,
                initial_weights,
                len(rows),
                solutions,
                EXACT_TOLERANCE,
            )
            fold_decisions = kernel @ solutions[:, :-1].T + np.nan_to_num(
                solutions[:, -1], posinf=1, neginf=-1
            )
            out[:, pair], initial_weights = (
                fold_decisions[np.arange(len(labels)), folds],
                solutions[0, :-1].copy(),
            )
    return decisions


def _fit_pair_layers(
    values: Array, labels: Array, configurations: Sequence[PairConfiguration]
) -> list[Layer]:
    """Fit each pair's SVM with scikit-learn, and merge all of them into two layers."""
    feature_count = values.shape[1]
    support, gammas = [np.empty((0, feature_count))], [np.empty((0, feature_count))]
    weights, biases = [np.zeros((feature_count, len(configurations)))], []
    for pair, (configuration, (rows, signs)) in enumerate(
        zip(configurations, _get_pair_samples(labels), strict=True)
    ):
        selected = values[rows][:, configuration.features]
        svm = SVC(
            kernel=configuration.kernel, C=configuration.cost, gamma=compute_rbf_gamma(selected)
        ).fit(selected, signs)
        biases.append(svm.intercept_[0])
        if configuration.kernel == "linear":
            weights[0][configuration.features, pair] = svm.coef_[0]
        else:
            support.append(values[rows[svm.support_]])
            feature_mask = np.isin(np.arange(feature_count), configuration.features)
            gammas.append(np.tile(svm.gamma * feature_mask, (len(svm.support_), 1)))
            weights.append(np.outer(svm.dual_coef_[0], np.arange(len(configurations)) == pair))
    return [
        RbfLayer(np.vstack(support), np.vstack(gammas)),
        DenseLayer(np.vstack(weights), np.array(biases)),
    ]


class StepwiseSVM(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The one-versus-one SVM of Komagata et al. (2017), with a floating search for each pair.

    Features are scaled to the range 0 to 1. Each pair of classes gets the features, kernel and
    cost with the fewest cross-validation errors.

    Parameters
    ----------
    kernels : sequence of {"linear", "rbf"}, default ("linear", "rbf")
        The kernels to search.
    costs : sequence of float, default (0.1, 1, 10, 100)
        The values of the SVM's C to search.
    cv : int, default 10
        The number of folds in the search.
    restarts : int, default 40
        The number of searches per pair, each with a different random feature order.
    random_state : int, RandomState or None, default 0
        The seed for the feature orders, the folds and oversampling.
    oversample_to : int, optional
        If given, ADASYN oversamples each smaller class to about this size.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    choices_ : dict
        For each pair of labels, the selected ``features`` (column indices), ``kernel`` and
        ``cost``, and the search's optimistic count of ``errors``.
    layers_ : list
        Layers that output calibrated class logits, whose ranking can differ from the votes'.
    """

    def __init__(
        self,
        kernels: Sequence[str] = KERNELS,
        costs: Sequence[float] = COSTS,
        cv: int = 10,
        restarts: int = 40,
        random_state: Any = 0,
        oversample_to: int | None = None,
    ) -> None:
        self.kernels = kernels
        self.costs = costs
        self.cv = cv
        self.restarts = restarts
        self.random_state = random_state
        self.oversample_to = oversample_to

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Finite feature values.
        y : array_like of shape (n_samples,)
            Class labels.
        groups : array_like of shape (n_samples,), optional
            The patient or slide of each sample. Internal cross-validation never splits a group.

        Returns
        -------
        self
            The fitted classifier.
        """
        raw_values, real_labels, real_groups = validate_training_data(self, X, y, groups)
        if not len(self.kernels) or not set(self.kernels) <= set(KERNELS):
            raise ValueError(
                f"kernels must be a non-empty subset of {KERNELS}, not {self.kernels!r}"
            )
        if self.cv < 2 or self.restarts < 1 or min(self.costs, default=0) <= 0:
            raise ValueError("cv must be 2 or more, restarts 1 or more, and costs positive")
        seed, scaler = draw_seed(self.random_state), MinMaxScaler().fit(raw_values)
        real_values = scaler.transform(raw_values)
        values, labels = oversample_classes(real_values, real_labels, self.oversample_to or 0, seed)
        all_groups = None
        if real_groups is not None:  # each synthetic sample is its own group
            all_groups = np.append(real_groups, -1 - np.arange(len(labels) - len(real_values)))
        settings = list(product(self.kernels, self.costs))
        configurations = search_pairs(
            values, labels, all_groups, seed, self.restarts, settings, self.cv
        )
        self.choices_ = dict(
            zip(combinations(self.classes_.tolist(), 2), configurations, strict=True)
        )
        folds = assign_tuning_folds(real_labels, real_groups, self.cv, seed + 1)
        (held_out_decisions,) = compute_held_out_decisions(
            real_values, real_labels, configurations, [folds]
        )
        self.layers_ = [
            DenseLayer(np.diag(scaler.scale_), scaler.min_),
            *(pair_layers := _fit_pair_layers(values, labels, configurations)),
            fit_calibration_layer(
                held_out_decisions, real_labels, apply_layers(pair_layers, real_values)
            ),
        ]
        return self

    def _count_votes(self, X: ArrayLike) -> Array:
        values = validate_prediction_data(self, X)
        return count_pairwise_votes(apply_layers(self.layers_[:-1], values), len(self.classes_))

    def decision_function(self, X: ArrayLike) -> Array:
        """Return each class's pairwise votes, or for two classes the second's minus the first's."""
        votes = self._count_votes(X)
        return votes[:, 1] - votes[:, 0] if len(self.classes_) == 2 else votes

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the most pairwise votes for each sample."""
        best_index = self._count_votes(X).argmax(axis=1)
        return self.classes_[best_index]
