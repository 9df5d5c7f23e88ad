"""Input validation that the scikit-learn estimator contract requires."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cytograde.core.types import Array


def validate_training_data(
    estimator: Any, values: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None
) -> tuple[Array, Array, Array | None]:
    """Return validated values, label indices and group indices. Set `estimator.classes_`."""
    validated_values, class_labels = validate_data(estimator, values, labels, dtype=np.float64)
    check_classification_targets(class_labels)
    check_consistent_length(class_labels, groups)
    estimator.classes_, label_indices = np.unique(class_labels, return_inverse=True)
    if len(estimator.classes_) < 2:
        raise ValueError("fitting needs two classes or more, and got one class")
    if groups is None:
        return validated_values, label_indices, None
    return validated_values, label_indices, np.unique(np.asarray(groups), return_inverse=True)[1]


def validate_prediction_data(estimator: Any, values: ArrayLike) -> Array:
    check_is_fitted(estimator)
    return validate_data(estimator, values, dtype=np.float64, reset=False)


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
