"""The method that a nested study recommends, and the `train` command that fits it."""

import os
import shlex
import subprocess
from collections.abc import Sequence

import numpy as np

from cytograde.estimators.methods import STEPWISE_SVM
from cytograde.evaluation.cross_validation import Candidate, CrossValidationResult
from cytograde.features.catalog import FEATURES, ROTATION_INVARIANT_FEATURES
from cytograde.studies.context import StudyContext
from cytograde.studies.embeddings import SHIPPED_NETWORK

_EMBEDDING_SUFFIX = f"+{SHIPPED_NETWORK}"


def rank_by_tuning_score(results: Sequence[CrossValidationResult]) -> list[int]:
    """Return indices, best first. The held-out scores are not used, and NaN ranks last."""
    return np.argsort([-result.tuning_scores.mean() for result in results], kind="stable").tolist()


def is_trainable(candidate: Candidate) -> bool:
    """Return whether `train` can fit the candidate, and `screen` can measure its features."""
    columns = candidate.columns.columns
    if candidate.feature_set.endswith(_EMBEDDING_SUFFIX):
        columns = columns[~columns.str.startswith(f"{SHIPPED_NETWORK}_")]
    return (
        not candidate.method.is_external
        and set(columns) <= set(FEATURES)
        and not set(columns).isdisjoint(ROTATION_INVARIANT_FEATURES)
    )


def format_train_command(context: StudyContext, candidate: Candidate) -> str:
    source, cohort, method = context.source, context.cohort, candidate.method
    options = {
        # `train` requires a pixel size, so a placeholder stands for an unknown one.
        "--mpp": "MICRONS_PER_PIXEL" if np.isnan(cohort.mpps).any() else source.mpp,
        "--group-by": source.group_by,
        "--segmenter": cohort.segmenter if cohort.locations else None,
        "--features": candidate.feature_set.removesuffix(_EMBEDDING_SUFFIX),
        "--selector": method.selector,
        "--classifier": method.classifier,
        "--restarts": method.classifier == STEPWISE_SVM and method.restarts,
        "--seed": method.seed,
    }
    words = ["cytograde", "train", str(source.path), *["--tiers"] * source.tiers]
    words += [str(word) for option in options.items() if option[1] for word in option]
    words += [word for name in context.options.normal for word in ("--normal", name)]
    words += ["--embedding"] * candidate.feature_set.endswith(_EMBEDDING_SUFFIX)
    words += ["-o", "study.model"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
