"""The combinations of feature set, selector and classifier that a nested study validates."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from cytograde.core.errors import InputError
from cytograde.estimators.methods import (
    CLASSIFIERS,
    GRADIENT_BOOSTING,
    NO_SELECTOR,
    SELECTORS,
    STEPWISE_SVM,
    Method,
)
from cytograde.evaluation.cross_validation import CHOSEN_IN_TRAINING, Candidate
from cytograde.evaluation.feature_sets import ALL_MEASUREMENTS, select_feature_set
from cytograde.studies.context import StudyContext, StudyOptions
from cytograde.studies.embeddings import SHIPPED_NETWORK, compute_embeddings, load_usable_cnns

DEFAULT_RESTARTS = 2
_DEFAULT_SELECTORS = (NO_SELECTOR, *SELECTORS)
_DEFAULT_CLASSIFIERS = (STEPWISE_SVM, *CLASSIFIERS)
# These select their own features and are slow, so by default they run once, with no selector.
_SELF_SELECTING_CLASSIFIERS = (STEPWISE_SVM, GRADIENT_BOOSTING)
_RESERVED_NAMES = (*_DEFAULT_SELECTORS, *_DEFAULT_CLASSIFIERS, CHOSEN_IN_TRAINING)
_REQUIRED_METHODS = {"selector": "get_support", "classifier": "predict"}


def name_estimators(parameter: str, value: Any) -> dict[str, Any]:
    """Convert the argument `selector` or `classifier` to a mapping of name to estimator.

    The estimator is None for a built-in name.
    """
    if isinstance(value, Mapping):
        items = [(str(name), estimator) for name, estimator in value.items()]
    else:
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        values = value if is_list and not hasattr(value, "fit") else [value] * (value is not None)
        items = [("", item) for item in values]
    estimators: dict[str, Any] = {}
    for name, item in items:
        if isinstance(item, str):
            estimators[item] = None
            continue
        required = _REQUIRED_METHODS[parameter]
        if isinstance(item, type) or not (hasattr(item, "get_params") and hasattr(item, required)):
            raise InputError(
                f"`{parameter}` takes names, and scikit-learn estimator instances that have "
                f"{required}(), not {item!r}."
            )
        name = name or " ".join(repr(item).split())
        if name in _RESERVED_NAMES or name in estimators:
            raise InputError(f"The `{parameter}` name {name!r} is already in use.")
        estimators[name] = item
    return estimators


def create_methods(options: StudyOptions, has_cnn_features: bool = False) -> list[Method]:
    """Return the methods for one feature set. Whatever `options` names explicitly always runs."""
    selectors = options.selectors or dict.fromkeys(
        [NO_SELECTOR] if has_cnn_features else _DEFAULT_SELECTORS
    )
    classifiers = options.classifiers or dict.fromkeys(
        name
        for name in _DEFAULT_CLASSIFIERS
        if not (has_cnn_features and name in _SELF_SELECTING_CLASSIFIERS)
    )
    return [
        Method(
            selector,
            classifier,
            options.seed,
            options.restarts or DEFAULT_RESTARTS,
            external_selector=external_selector,
            external_classifier=external_classifier,
        )
        for selector, external_selector in selectors.items()
        for classifier, external_classifier in classifiers.items()
        if options.selectors
        or selector == NO_SELECTOR
        or classifier not in _SELF_SELECTING_CLASSIFIERS
    ]


def create_candidates(context: StudyContext) -> list[Candidate]:
    """Return the candidates on measurements, followed by those with CNN features."""
    cohort, options = context.cohort, context.options
    measurement_sets = {
        name: select_feature_set(cohort.features, name)
        for name in options.features or [ALL_MEASUREMENTS]
    }
    default_cnns = [SHIPPED_NETWORK] if cohort.locations and not options.features else []
    cnn_sets: dict[str, pd.DataFrame] = {}
    for cnn in load_usable_cnns(options.cnns or default_cnns, cohort):
        cnn_sets[cnn.name] = embeddings = compute_embeddings(cnn, cohort, context.checkpoints)
        for name, columns in measurement_sets.items():
            cnn_sets[f"{name}+{cnn.name}"] = columns.join(embeddings)
    return [
        Candidate(name, columns, method)
        for name, columns in (measurement_sets | cnn_sets).items()
        for method in create_methods(options, has_cnn_features=name in cnn_sets)
    ]
