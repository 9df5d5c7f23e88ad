"""An adapter that lets any scikit-learn classifier take part in a study."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from cytograde.core.activations import softmax
from cytograde.core.types import Array
from cytograde.estimators.conversion import fit_calibration_layer
from cytograde.estimators.tuning import compute_tuning_score, create_tuning_splits

_TUNING_FOLD_COUNT = 3


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every unset `random_state` is `seed`."""
    copy = clone(estimator)
    names = [
        name
        for name, value in copy.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return copy.set_params(**dict.fromkeys(names, seed))


class ExternalClassifier:
    """Adds a tuning score, and calibrated probabilities if `estimator` has no `predict_proba`."""

    def __init__(self, estimator: Any, seed: int) -> None:
        self._estimator, self._seed = estimator, seed

    def _fit_copy(self, values: Array, labels: Array, groups: Array) -> Any:
        copy = clone_with_seed(self._estimator, self._seed)
        options = {"groups": groups} if has_fit_parameter(copy, "groups") else {}
        return copy.fit(values, labels, **options)

    def _compute_decisions(self, fitted: Any, values: Array) -> Array:
        if hasattr(fitted, "decision_function"):
            return fitted.decision_function(values).reshape(len(values), -1)
        return np.eye(len(self.classes_))[fitted.predict(values)]

    def fit(self, values: Array, labels: Array, groups: Array) -> Self:
        self.classes_, labels = np.unique(labels, return_inverse=True)
        self._fitted = self._fit_copy(values, labels, groups)
        splits = create_tuning_splits(labels, groups, _TUNING_FOLD_COUNT, self._seed)
        folds = [
            (self._fit_copy(values[training], labels[training], groups[training]), values[held_out])
            for training, held_out in splits
        ]
        true_labels = np.concatenate([labels[held_out] for _, held_out in splits])
        predicted_labels = np.concatenate([fitted.predict(inputs) for fitted, inputs in folds])
        self.best_score_ = compute_tuning_score(true_labels, predicted_labels)
        if not hasattr(self._fitted, "predict_proba"):
            self._calibration = fit_calibration_layer(
                np.vstack([self._compute_decisions(*fold) for fold in folds]),
                true_labels,
                self._compute_decisions(self._fitted, values),
            )
        return self

    def predict(self, values: Array) -> Array:
        return self.classes_[self._fitted.predict(values)]

    def predict_proba(self, values: Array) -> Array:
        if hasattr(self._fitted, "predict_proba"):
            return self._fitted.predict_proba(values)
        return softmax(self._calibration(self._compute_decisions(self._fitted, values)))
