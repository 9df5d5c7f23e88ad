"""Cross-validation in which no fitted step sees the held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.datasets.cohort import Cohort
from cytograde.estimators.folds import assign_folds
from cytograde.estimators.methods import STEPWISE_SVM, Method, fit_method
from cytograde.evaluation.bootstrap import compute_metrics_with_intervals
from cytograde.evaluation.checkpoints import CheckpointStore, NamedArrays, Task
from cytograde.features.catalog import get_log_transform_mask

# The values of the `validation` column, and the name of the row that selects a method per fold.
NESTED_PROTOCOL, PUBLISHED_PROTOCOL, SITE_PROTOCOL = "nested", "as printed", "leave-one-site-out"
CHOSEN_IN_TRAINING = "chosen in training"
METHOD_COLUMNS = ["features", "selector", "classifier", "validation"]


@dataclass(frozen=True)
class Candidate:
    feature_set: str  # the name of `columns`
    columns: pd.DataFrame
    method: Method
    log_transform: bool = True  # of the size features

    @property
    def names(self) -> tuple[str, str, str]:
        return self.feature_set, self.method.selector, self.method.classifier


@dataclass(frozen=True)
class CrossValidationResult:
    """A candidate's out-of-fold prediction for every cell."""

    names: tuple[str, str, str]  # feature set, selector, classifier
    validation: str
    predicted_labels: Array
    probabilities: Array
    folds: Array
    selected_features: pd.DataFrame  # a row per fold and a boolean column per feature
    tuning_scores: Array  # per fold, from its training cells only; NaN for the stepwise SVM
    fold_choices: tuple[tuple[str, str, str], ...] = ()  # set by `select_best_per_fold`

    @property
    def title(self) -> str:
        return CHOSEN_IN_TRAINING if self.fold_choices else ", ".join(self.names)

    @property
    def method_columns(self) -> dict[str, str]:
        return dict(zip(METHOD_COLUMNS, (*self.names, self.validation), strict=True))


def create_splits(cohort: Cohort, folds: Array, groups: Array) -> list[tuple[Array, Array]]:
    """Return each fold's training and held-out indices.

    A group with a held-out cell is excluded from training, even if it spans several folds.
    """
    splits = []
    for fold in range(folds.max() + 1):
        training = np.flatnonzero(~np.isin(groups, groups[folds == fold]))
        if len(np.unique(cohort.labels[training])) < 2:
            raise InputError("There are too few groups: a fold would be trained on one class.")
        splits.append((training, np.flatnonzero(folds == fold)))
    return splits


def _run_fold(
    method: Method,
    values: Array,
    log_mask: Array,
    labels: Array,
    groups: Array,
    training: Array,
    held_out: Array,
) -> NamedArrays:
    fitted = fit_method(method, values[training], log_mask, labels[training], groups[training])
    predicted_labels, probabilities = fitted.predict(values[held_out], labels.max() + 1)
    feature_mask = fitted.feature_mask
    if method.classifier == STEPWISE_SVM:
        indices = [index for pair in fitted.estimator.choices_.values() for index in pair.features]
        feature_mask = np.isin(np.arange(len(feature_mask)), np.flatnonzero(feature_mask)[indices])
    return {
        "predicted_labels": predicted_labels,
        "probabilities": probabilities,
        "feature_mask": feature_mask,
        "tuning_score": np.array([getattr(fitted.estimator, "best_score_", np.nan)]),
    }


def cross_validate(
    candidates: Sequence[Candidate],
    cohort: Cohort,
    checkpoints: CheckpointStore,
    validation: str = NESTED_PROTOCOL,
    folds: Array | None = None,
) -> list[CrossValidationResult]:
    """Validate on `folds`, or on five stratified folds. PUBLISHED_PROTOCOL ignores the groups."""
    labels = cohort.labels
    groups = np.arange(len(labels)) if validation == PUBLISHED_PROTOCOL else cohort.groups
    if folds is None:
        folds = assign_folds(labels, groups, seed=candidates[0].method.seed)
    splits = create_splits(cohort, folds, groups)
    tables = {id(candidate.columns): candidate.columns for candidate in candidates}
    values = {key: table.to_numpy(float) for key, table in tables.items()}
    tasks = []
    for candidate in candidates:
        method, table = candidate.method, candidate.columns
        log_mask = np.logical_and(get_log_transform_mask(table.columns), candidate.log_transform)
        arguments = method, values[id(table)], log_mask, labels, groups
        # A user's class can be edited without changing its pickle, so its results are not stored.
        tasks += [Task(_run_fold, (*arguments, *split), not method.is_external) for split in splits]
    fold_results = iter(checkpoints.run_tasks(f"Validating, {validation}", tasks))
    cell_order, results = np.argsort(np.concatenate([held_out for _, held_out in splits])), []
    for candidate in candidates:
        parts = [next(fold_results) for _ in splits]
        feature_masks = [part["feature_mask"] for part in parts]
        results.append(
            CrossValidationResult(
                candidate.names,
                validation,
                np.concatenate([part["predicted_labels"] for part in parts])[cell_order],
                np.concatenate([part["probabilities"] for part in parts])[cell_order],
                folds,
                pd.DataFrame(feature_masks, columns=candidate.columns.columns),
                np.concatenate([part["tuning_score"] for part in parts]),
            )
        )
    return results


def select_best_per_fold(results: Sequence[CrossValidationResult]) -> CrossValidationResult:
    """Take each fold's predictions from the method with the best tuning score in that fold.

    The best of many held-out scores is optimistic. This choice ignores the held-out cells, so its
    score is an unbiased estimate for the whole procedure of choosing a method.
    """
    scores = np.array([result.tuning_scores for result in results])
    winners = [results[index] for index in np.nan_to_num(scores, nan=-1).argmax(axis=0)]
    folds = results[0].folds
    predicted_labels = np.empty_like(results[0].predicted_labels)
    probabilities = np.empty_like(results[0].probabilities)
    for fold, winner in enumerate(winners):
        predicted_labels[folds == fold] = winner.predicted_labels[folds == fold]
        probabilities[folds == fold] = winner.probabilities[folds == fold]
    feature_masks = [winner.selected_features.iloc[fold] for fold, winner in enumerate(winners)]
    return replace(
        results[0],
        names=(CHOSEN_IN_TRAINING,) * 3,
        predicted_labels=predicted_labels,
        probabilities=probabilities,
        selected_features=pd.DataFrame(feature_masks).eq(True),
        tuning_scores=np.array([winner.tuning_scores[fold] for fold, winner in enumerate(winners)]),
        fold_choices=tuple(winner.names for winner in winners),
    )


def tabulate_results(results: Sequence[CrossValidationResult], cohort: Cohort) -> pd.DataFrame:
    """Return a row of metrics with 95% confidence intervals for each result."""
    return pd.DataFrame(
        {
            **result.method_columns,
            **compute_metrics_with_intervals(
                cohort.labels, result.predicted_labels, cohort.groups, len(cohort.classes)
            ),
            "n_features": result.selected_features.sum(axis=1).mean(),
        }
        for result in results
    )
