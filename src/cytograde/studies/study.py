"""The public `study` function and its result."""

import html
import json
import logging
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.log_capture import collect_warnings
from cytograde.datasets.cohort import Cohort
from cytograde.datasets.loading import DatasetSource, load_cohort
from cytograde.estimators.methods import MAX_TRAINING_CELLS
from cytograde.evaluation.checkpoints import CheckpointStore
from cytograde.evaluation.cross_validation import METHOD_COLUMNS, PUBLISHED_PROTOCOL
from cytograde.evaluation.labels import resolve_normal_classes
from cytograde.io.run_directory import RunDirectory
from cytograde.io.tables import write_table
from cytograde.reporting.html_report import HtmlReport
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.studies import jelen, komagata, nested
from cytograde.studies.candidates import create_methods, name_estimators
from cytograde.studies.context import ProtocolOutput, StudyContext, StudyOptions
from cytograde.studies.methods_text import SEGMENTER_DESCRIPTIONS
from cytograde.studies.sites import warn_about_single_site_classes
from cytograde.studies.tables import TABLE_NAMES

_PROTOCOLS = {
    "nested": nested.run_protocol,
    "jelen": jelen.run_protocol,
    "komagata": komagata.run_protocol,
}
_FIGURE_NAMES = ("confusion", "roc", "calibration", "quartiles", "profiles", "selection")
_OUTPUT_NAMES = (
    "report.html",
    "methods.txt",
    *(f"{name}.csv" for name in TABLE_NAMES),
    *(f"figures/{name}.svg" for name in _FIGURE_NAMES),
)
_MAX_SEED = 2**31 - 2
_logger = logging.getLogger(__name__)

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class StudyResult:
    """The tables and texts of a study. A table that does not apply is empty.

    A method is identified by the columns ``features``, ``selector``, ``classifier`` and
    ``validation``. Columns that end in ``_low`` and ``_high`` are 95% confidence bounds.

    Attributes
    ----------
    results : DataFrame
        Each method's overall metrics.
    predictions : DataFrame
        Each method's fold, predicted class and probabilities for every cell.
    classes : DataFrame
        Each method's sensitivity, specificity and AUC for every class.
    abnormal : DataFrame
        The same metrics for the abnormal classes together against the normal ones.
    comparisons : DataFrame
        The paired difference between every two methods.
    selected_features : DataFrame
        The features that each method used in every fold.
    choices : DataFrame
        The method that each fold chose on its training cells.
    summary : str
        The main result, in words.
    methods_text : str
        A methods paragraph for a manuscript, with references.
    train_command : str or None
        The command that fits the best method that `train` supports, for the nested protocol.
    warnings : list of str
        Conditions that may bias the result.
    errors : list of str
        A message for each sample that could not be measured.
    """

    results: pd.DataFrame
    predictions: pd.DataFrame
    classes: pd.DataFrame
    abnormal: pd.DataFrame
    comparisons: pd.DataFrame
    selected_features: pd.DataFrame
    choices: pd.DataFrame
    summary: str
    methods_text: str
    train_command: str | None
    warnings: list[str]
    errors: list[str]

    def _get_lines(self) -> list[str]:
        return [*self.summary.splitlines(), *(f"Warning: {text}" for text in self.warnings)]

    def __repr__(self) -> str:
        """Return the summary and the warnings."""
        return "\n".join(self._get_lines())

    def _repr_html_(self) -> str:
        rows = self.results[self.results["validation"] != PUBLISHED_PROTOCOL]
        table = rows.filter(regex=f"^({'|'.join(METHOD_COLUMNS)}|balanced_accuracy.*|auc)$")
        paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in self._get_lines())
        return paragraphs + table.to_html(index=False, float_format="{:.3f}".format)


def _convert_to_names(value: PathLike | Iterable[PathLike] | None) -> tuple[str, ...]:
    values = [value] if isinstance(value, str | os.PathLike) else () if value is None else value
    return tuple(map(str, values))


def _validate_options(options: StudyOptions) -> None:
    if options.protocol not in _PROTOCOLS:
        names = ", ".join(_PROTOCOLS)
        raise InputError(f"`protocol` must be one of {names}, not {options.protocol!r}.")
    for parameter, value, protocols in (
        ("reactive", options.reactive, ["komagata"]),
        ("neoplastic", options.neoplastic, ["komagata"]),
        ("cnn", options.cnns, ["nested", "jelen"]),
        ("features", options.features, ["nested"]),
        ("selector", options.selectors, ["nested"]),
        ("classifier", options.classifiers, ["nested"]),
    ):
        if value and options.protocol not in protocols:
            raise InputError(f"`{parameter}` requires `protocol` {' or '.join(protocols)}.")
    if options.restarts is not None and options.restarts < 1:
        raise InputError(f"`restarts` must be 1 or more, not {options.restarts}.")
    if not 0 <= options.seed <= _MAX_SEED:
        raise InputError(f"`seed` must be from 0 to {_MAX_SEED}, not {options.seed}.")
    create_methods(options)  # rejects an unknown name before any cell is measured


def _create_report(source: DatasetSource, options: StudyOptions, cohort: Cohort) -> HtmlReport:
    summary = (
        f"{len(cohort.labels):,} cells in {len(cohort.classes)} classes and "
        f"{len(np.unique(cohort.groups)):,} groups, with {cohort.features.shape[1]} features. "
        f"Seed {options.seed}."
    )
    if cohort.segmenter in SEGMENTER_DESCRIPTIONS:
        summary += f" Outlines are from {SEGMENTER_DESCRIPTIONS[cohort.segmenter]}."
    if cohort.locations:
        summary += f" Lengths are in {'pixels' if np.isnan(cohort.mpps).any() else 'µm'}."
    return HtmlReport(f"{source.path.resolve().name}: {options.protocol} study", summary, [])


def _write_outputs(directory: RunDirectory, context: StudyContext, output: ProtocolOutput) -> None:
    report, source, options = context.report, context.source, context.options
    for name, svg in report.figures.items():
        directory.stage_file(f"figures/{name}.svg").write_bytes(svg)
    for name, text in (("report.html", report.render_html()), ("methods.txt", output.methods_text)):
        directory.stage_file(name).write_bytes(text.encode(errors="replace"))
    for name, table in output.tables.items():
        if len(table):
            write_table(table, directory.stage_file(f"{name}.csv"))
    names = {"selectors": list(options.selectors), "classifiers": list(options.classifiers)}
    settings = asdict(source) | {"path": source.path.name} | vars(options) | names
    cohort = context.cohort
    cells = cohort.features.to_numpy(), cohort.classes, cohort.labels, cohort.groups
    record = json.loads(json.dumps({"settings": settings, "cells_hash": joblib.hash(cells)}))
    previous, archive_directory = directory.read_previous_record(), None
    if previous and any(previous.get(key) != value for key, value in record.items()):
        archive_directory = directory.get_next_archive_directory()
    directory.publish_files(record, archive_directory)
    if archive_directory:
        _logger.warning(f"The results of a different study were moved to {archive_directory}.")


def study(
    cells: PathLike,
    out: PathLike | None = None,
    *,
    protocol: str = "nested",
    mpp: float | None = None,
    group_by: str | None = None,
    tiers: bool = False,
    segmenter: str | None = None,
    features: str | Iterable[str] | None = None,
    selector: Any = None,
    classifier: Any = None,
    cnn: PathLike | Iterable[PathLike] | None = None,
    normal: str | Iterable[str] | None = None,
    reactive: str | Iterable[str] | None = None,
    neoplastic: str | Iterable[str] | None = None,
    restarts: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    progress: ProgressFactory = ignore_progress,
) -> StudyResult:
    """Compare feature sets, selectors and classifiers by grouped, nested cross-validation.

    Parameters
    ----------
    cells : str or path
        A labelled data set, or a table of features. A ``site`` column adds leave-one-site-out
        validation.
    out : str or path, optional
        The directory for the report, the tables and the checkpoints from which an interrupted
        study resumes. Without it, nothing is written.
    protocol : {"nested", "jelen", "komagata"}, default "nested"
        cytograde's own protocol, or that of one of the two papers.
    mpp : float, optional
        The pixel size in µm. The default is each file's own.
    group_by : str, optional
        "folder" or a regular expression, to take each cell's patient or slide from its path.
    tiers : bool, default False
        Whether to merge the classes into the three grades.
    segmenter : {"given", "net", "kmeans"}, optional
        The source of the outlines. The default is the data set's masks if it has any.
    features : str or list of str, optional
        The feature sets to compare. Each is the name of a set, a family or a column, or several
        joined by "+", as in "jelen+lbp". The default is "measurements", which is all columns.
    selector, classifier : str, estimator, list or dict, optional
        Built-in names, scikit-learn estimators, or a dict from display names to estimators. A
        selector needs ``get_support``. Estimators are cloned for each fold, and receive imputed,
        standardized features. The default is every built-in one.
    cnn : str, path or list, optional
        "shipped", "vgg16", "vgg19" or an ONNX file, whose embeddings are further feature sets.
        The VGG weights are downloaded on first use.
    normal : str or list of str, optional
        The normal classes. By default they are recognized by name.
    reactive, neoplastic : str or list of str, optional
        The classes that the t-test of the "komagata" protocol compares.
    restarts : int, optional
        The restarts of the stepwise SVM. The default is 2, or 40 for "komagata".
    seed : int, default 0
        The random seed for folds and searches.
    jobs : int, optional
        The number of cores. The default is all. Results do not depend on it.
    progress : callable, optional
        Called with the title of each stage. It may return a callback for ``(done, total)``.

    Returns
    -------
    StudyResult
        The tables, the summary and the methods paragraph.

    Raises
    ------
    InputError
        If an argument is invalid, or the cells cannot be cross-validated.
    """
    mpp, restarts = None if mpp is None else float(mpp), None if restarts is None else int(restarts)
    source = DatasetSource(Path(cells), mpp, group_by, segmenter, bool(tiers))
    options = StudyOptions(
        protocol=protocol,
        restarts=restarts,
        seed=int(seed),
        cnns=_convert_to_names(cnn),
        reactive=_convert_to_names(reactive),
        neoplastic=_convert_to_names(neoplastic),
        normal=_convert_to_names(normal),
        features=_convert_to_names(features),
        selectors=name_estimators("selector", selector),
        classifiers=name_estimators("classifier", classifier),
    )
    _validate_options(options)
    with collect_warnings() as warnings:
        cohort = load_cohort(source, protocol, jobs, progress)
        normal_classes = resolve_normal_classes(cohort, options.normal)
        warn_about_single_site_classes(cohort)
        if 0.8 * len(cohort.labels) > MAX_TRAINING_CELLS:
            _logger.warning(f"Each fit uses {MAX_TRAINING_CELLS:,} cells. All cells are scored.")
        directory = None if out is None else RunDirectory(Path(out), "study", _OUTPUT_NAMES)
        checkpoint_directory = directory.work_directory / "checkpoints" if directory else None
        checkpoints = CheckpointStore(checkpoint_directory, jobs, progress)
        report = _create_report(source, options, cohort)
        context = StudyContext(source, cohort, normal_classes, options, checkpoints, report)
        output = _PROTOCOLS[protocol](context)
        report.warnings.extend(warnings)
        if directory:
            _write_outputs(directory, context, output)
    return StudyResult(
        **output.tables,
        summary=output.summary,
        methods_text=output.methods_text,
        train_command=output.train_command,
        warnings=warnings,
        errors=cohort.errors,
    )
