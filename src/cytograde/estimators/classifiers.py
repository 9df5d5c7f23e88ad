"""Classifiers that are tuned over a parameter grid within their training set."""

import warnings
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from cytograde.core.activations import softmax
from cytograde.core.types import Array
from cytograde.estimators.conversion import (
    convert_mlp,
    convert_svm,
    count_pairwise_votes,
    create_output_layer,
    fit_calibration_layer,
)
from cytograde.estimators.layers import Layer, NearestNeighborsLayer, apply_layers
from cytograde.estimators.pair_search import compute_rbf_gamma
from cytograde.estimators.trees import fit_gradient_boosting
from cytograde.estimators.tuning import compute_tuning_score, create_tuning_splits
from cytograde.estimators.validation import (
    draw_seed,
    validate_prediction_data,
    validate_training_data,
)

PARAMETER_GRIDS: dict[str, list[Any]] = {
    "lda": [1e-4, 0.1, 0.5],  # shrinkage; the first only keeps the covariance invertible
    "knn": list(range(10, 0, -1)),
    "svm": list(product([10.0**power for power in range(-3, 4)], [0.25, 1])),  # cost, gamma factor
    "network": list(product([(10,), (100,), (50, 50)], [0.001, 0.01, 0.1])),
    "gradient-boosting": [(2, 60), (4, 40)],  # tree depth, iteration count
}


def _fit_layers(
    method: str, parameters: Any, values: Array, labels: Array, seed: int
) -> list[Layer]:
    if method == "knn":
        count = np.array([min(parameters, len(labels))])
        return [NearestNeighborsLayer(values, np.eye(labels.max() + 1)[labels], count)]
    if method == "gradient-boosting":
        depth, iteration_count = parameters
        return fit_gradient_boosting(values, labels, depth, iteration_count, seed)
    if method == "svm":
        return convert_svm(
            SVC(C=parameters[0], gamma=parameters[1] * compute_rbf_gamma(values)).fit(
                values, labels
            )
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the paper stops at 200 iterations
        warnings.filterwarnings("ignore", "Only one sample available")
        if method == "lda":
            if len(labels) == labels.max() + 1:  # scikit-learn rejects one sample per class
                values, labels = np.vstack([values] * 2), np.tile(labels, 2)
            lda = LinearDiscriminantAnalysis("lsqr", parameters).fit(values, labels)
            return [create_output_layer(lda.coef_.T, lda.intercept_)]
        network = MLPClassifier(
            parameters[0],
            learning_rate_init=parameters[1],
            batch_size=min(len(labels), 1000),
            max_iter=200,
            random_state=seed,
        )
        return convert_mlp(network.fit(values.astype(np.float32), labels))


class TunedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose hyperparameters are tuned by cross-validation during `fit`.

    The grid entry with the best balanced accuracy is refitted on all samples. Standardize the
    features first.

    Parameters
    ----------
    method : {"lda", "knn", "svm", "network", "gradient-boosting"}, default "svm"
        The kind of classifier.
    grid : list, optional
        Hyperparameters that replace the default grid. An entry is the shrinkage for "lda", the
        neighbor count for "knn", ``(cost, gamma_factor)`` for "svm",
        ``(hidden_layer_sizes, learning_rate)`` for "network", and
        ``(tree_depth, iteration_count)`` for "gradient-boosting".
    cv : int, default 3
        The number of tuning folds.
    random_state : int, RandomState or None, default 0
        The seed for the folds and the classifier.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    best_setting_ : object
        The selected grid entry.
    best_score_ : float
        Its cross-validated balanced accuracy, which is optimistic because it was selected.
    layers_ : list
        The fitted model, as layers that map features to class logits.
    """

    def __init__(
        self, method: str = "svm", grid: Any = None, cv: int = 3, random_state: Any = 0
    ) -> None:
        self.method = method
        self.grid = grid
        self.cv = cv
        self.random_state = random_state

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
        values, labels, groups = validate_training_data(self, X, y, groups)
        if self.method not in PARAMETER_GRIDS:
            raise ValueError(
                f"method must be one of {', '.join(PARAMETER_GRIDS)}, not {self.method!r}"
            )
        seed, class_count = draw_seed(self.random_state), len(self.classes_)
        splits = create_tuning_splits(labels, groups, self.cv, seed)
        true_labels = np.concatenate([labels[held_out] for _, held_out in splits])

        def compute_held_out_outputs(parameters: Any) -> Array:
            parts = []
            for training, held_out in splits:
                layers = _fit_layers(
                    self.method, parameters, values[training], labels[training], seed
                )
                parts.append(apply_layers(layers, values[held_out]))
            return np.vstack(parts)

        grid = PARAMETER_GRIDS[self.method] if self.grid is None else self.grid
        outputs = [compute_held_out_outputs(parameters) for parameters in grid]
        class_scores = [
            count_pairwise_votes(output, class_count) if self.method == "svm" else output
            for output in outputs
        ]
        scores = [compute_tuning_score(true_labels, s.argmax(axis=1)) for s in class_scores]
        best_index = int(np.argmax(scores))
        self.best_setting_, self.best_score_ = grid[best_index], scores[best_index]
        self.layers_ = _fit_layers(self.method, grid[best_index], values, labels, seed)
        if self.method == "svm":
            training_outputs = apply_layers(self.layers_, values)
            self.layers_.append(
                fit_calibration_layer(outputs[best_index], true_labels, training_outputs)
            )
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return class probabilities of shape (n_samples, n_classes), ordered as `classes_`."""
        values = validate_prediction_data(self, X)
        return softmax(apply_layers(self.layers_, values))

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable class of each sample."""
        best_index = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best_index]
