"""Selectors and classifiers by name, and the fitting of one combination."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cytograde.core.activations import softmax
from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.estimators import selectors
from cytograde.estimators.classifiers import TunedClassifier
from cytograde.estimators.external import ExternalClassifier, clone_with_seed
from cytograde.estimators.folds import subsample_indices
from cytograde.estimators.layers import FeatureScaler, LayeredClassifier, apply_layers
from cytograde.estimators.stepwise import StepwiseSVM
from cytograde.estimators.validation import draw_seed

SELECTORS: dict[str, Callable[[], Any]] = {
    "kruskal-wallis": selectors.KruskalWallisSelector,
    "kolmogorov-smirnov": selectors.KolmogorovSmirnovSelector,
    "friedman": selectors.FriedmanSelector,
    "stepwise-forward": selectors.StepwiseFSelector,
    "stepwise-backward": partial(selectors.StepwiseFSelector, "backward"),
    "welch": selectors.WelchSelector,
}
NO_SELECTOR = "none"
GRADIENT_BOOSTING = "gradient-boosting"
CLASSIFIERS = ("lda", "knn", "svm", "network", GRADIENT_BOOSTING)
STEPWISE_SVM = "stepwise-svm"
OVERSAMPLED_SIZE = 200
MAX_TRAINING_CELLS = 3000  # per fit of a study, because SVM training time is quadratic
_FIXED_KNN = re.compile(r"knn-([1-9]\d*)")


def _validate_name(parameter: str, name: str, valid_names: tuple[str, ...]) -> None:
    if name not in valid_names:
        raise InputError(f"{parameter} {name!r} is none of {', '.join(valid_names)}.")


@dataclass(frozen=True)
class Method:
    selector: str
    classifier: str  # one of CLASSIFIERS, STEPWISE_SVM, or knn-K for a fixed K
    seed: int
    restarts: int = 1
    max_cells: int = MAX_TRAINING_CELLS
    # Unfitted scikit-learn estimators. `selector` and `classifier` are then their display names.
    external_selector: Any = None
    external_classifier: Any = None

    def __post_init__(self) -> None:
        if self.external_selector is None:
            _validate_name("selector", self.selector, (NO_SELECTOR, *SELECTORS))
        if self.external_classifier is None and not _FIXED_KNN.fullmatch(self.classifier):
            _validate_name("classifier", self.classifier, (*CLASSIFIERS, STEPWISE_SVM))

    @property
    def is_external(self) -> bool:
        return self.external_selector is not None or self.external_classifier is not None


@dataclass(frozen=True)
class FittedMethod:
    feature_mask: Array  # the selected columns
    scaler: FeatureScaler  # of the selected columns
    estimator: Any

    def to_classifier(self) -> LayeredClassifier:
        return LayeredClassifier(self.scaler, tuple(self.estimator.layers_))

    def predict(self, values: Array, class_count: int) -> tuple[Array, Array]:
        """Return labels and probabilities. A class absent from training has probability 0."""
        scaled = self.scaler(values[:, self.feature_mask])
        probabilities = np.zeros((len(values), class_count))
        probabilities[:, self.estimator.classes_] = (
            softmax(apply_layers(self.estimator.layers_, scaled))
            if hasattr(self.estimator, "layers_")
            else self.estimator.predict_proba(scaled)
        )
        return self.estimator.predict(scaled), probabilities


def select_features(method: Method, scaled: Array, labels: Array) -> Array:
    """Return the mask of the columns that the method's selector keeps."""
    if method.external_selector is not None:
        selector = clone_with_seed(method.external_selector, method.seed)
    elif method.selector == NO_SELECTOR:
        return np.ones(scaled.shape[1], bool)
    else:
        selector = SELECTORS[method.selector]()
    feature_mask = selector.fit(scaled, labels).get_support()
    if not feature_mask.any():
        raise InputError(f"The selector {method.selector!r} kept no feature.")
    return feature_mask


def _create_classifier(method: Method, labels: Array) -> Any:
    if method.external_classifier is not None:
        return ExternalClassifier(method.external_classifier, draw_seed(method.seed))
    if method.classifier == STEPWISE_SVM:
        size = min(OVERSAMPLED_SIZE, int(np.bincount(labels).max()))
        return StepwiseSVM(restarts=method.restarts, random_state=method.seed, oversample_to=size)
    if match := _FIXED_KNN.fullmatch(method.classifier):
        return TunedClassifier("knn", [int(match[1])], random_state=method.seed)
    return TunedClassifier(method.classifier, random_state=method.seed)


def fit_method(
    method: Method, values: Array, log_mask: Array, labels: Array, groups: Array
) -> FittedMethod:
    """Fit imputation, scaling, selection, oversampling and tuning on these samples only."""
    rows = subsample_indices(labels, method.max_cells, method.seed, evenly=False)
    values, labels, groups = values[rows], labels[rows], groups[rows]
    feature_mask = select_features(method, FeatureScaler.fit(values, log_mask)(values), labels)
    scaler = FeatureScaler.fit(values[:, feature_mask], log_mask[feature_mask])
    classifier = _create_classifier(method, labels)
    classifier.fit(scaler(values[:, feature_mask]), labels, groups)
    return FittedMethod(feature_mask, scaler, classifier)
