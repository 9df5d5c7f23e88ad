"""The inputs and the output of a protocol."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cytograde.datasets.cohort import Cohort
from cytograde.datasets.loading import DatasetSource
from cytograde.evaluation.checkpoints import CheckpointStore
from cytograde.reporting.html_report import HtmlReport


@dataclass(frozen=True)
class StudyOptions:
    protocol: str
    restarts: int | None
    seed: int
    cnns: tuple[str, ...]
    reactive: tuple[str, ...]
    neoplastic: tuple[str, ...]
    normal: tuple[str, ...]
    features: tuple[str, ...]
    # Name → the user's estimator, or None for a built-in one. Empty means the defaults.
    selectors: dict[str, Any]
    classifiers: dict[str, Any]


@dataclass(frozen=True)
class StudyContext:
    source: DatasetSource
    cohort: Cohort
    normal_classes: tuple[str, ...]
    options: StudyOptions
    checkpoints: CheckpointStore
    report: HtmlReport


@dataclass(frozen=True)
class ProtocolOutput:
    tables: dict[str, pd.DataFrame]  # by file stem
    summary: str
    methods_text: str
    train_command: str | None = None
