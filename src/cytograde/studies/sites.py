"""Leave-one-site-out validation, and the check for classes that are confounded with a site."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.datasets.cohort import Cohort
from cytograde.evaluation.cross_validation import (
    SITE_PROTOCOL,
    Candidate,
    CrossValidationResult,
    create_splits,
    cross_validate,
    select_best_per_fold,
)
from cytograde.evaluation.metrics import compute_balanced_accuracy
from cytograde.studies.context import StudyContext

_logger = logging.getLogger(__name__)


def warn_about_single_site_classes(cohort: Cohort) -> None:
    sites = cohort.metadata["site"].replace("", None)
    if sites.nunique() < 2:
        return
    for index, name in enumerate(cohort.classes):
        if len(class_sites := sites[cohort.labels == index].dropna().unique()) == 1:
            _logger.warning(
                f"The class {name!r} comes only from the site {class_sites[0]!r}. A classifier can "
                "recognize the site instead of the class, so the grouped scores may be too high."
            )


def cross_validate_by_site(
    context: StudyContext, candidates: Sequence[Candidate]
) -> list[CrossValidationResult]:
    """Return each candidate's result followed by the per-fold choice, or none without sites."""
    cohort, sites = context.cohort, context.cohort.metadata["site"]
    if sites.nunique() < 2:
        return []
    skipped = "Leave-one-site-out validation is left out, because"
    if missing_count := (sites == "").sum():
        _logger.warning(f"{skipped} the site is empty for {missing_count:,} of the cells.")
        return []
    folds = pd.factorize(sites, sort=True)[0]
    try:
        create_splits(cohort, folds, cohort.groups)
    except InputError:
        _logger.warning(f"{skipped} without one of the sites, fewer than two classes remain.")
        return []
    results = cross_validate(candidates, cohort, context.checkpoints, SITE_PROTOCOL, folds)
    return [*results, select_best_per_fold(results)]


def tabulate_sites(result: CrossValidationResult, cohort: Cohort) -> pd.DataFrame:
    """Return a row per held-out site, for the result of `select_best_per_fold`."""
    rows = []
    for fold, names in enumerate(result.fold_choices):
        is_held_out = result.folds == fold
        labels, predicted = cohort.labels[is_held_out], result.predicted_labels[is_held_out]
        rows.append(
            {
                "Held-out site": cohort.metadata["site"][is_held_out].iloc[0],
                "Cells": len(labels),
                "Classes": len(np.unique(labels)),
                "Method chosen on the other sites": ", ".join(names),
                "Balanced accuracy": f"{compute_balanced_accuracy(labels, predicted):.3f}",
            }
        )
    return pd.DataFrame(rows)
