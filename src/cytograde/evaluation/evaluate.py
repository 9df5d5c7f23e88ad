"""`evaluate`: end-to-end scores of one or more models on labelled images."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.log_capture import collect_warnings
from cytograde.evaluation.dataset import (
    EvaluationDataset,
    get_training_image_hashes,
    load_evaluation_dataset,
)
from cytograde.evaluation.labels import resolve_label
from cytograde.evaluation.prediction import Predictions, predict_dataset
from cytograde.evaluation.report import create_report, select_main_metrics, tabulate_metrics
from cytograde.evaluation.scoring import score_predictions
from cytograde.inference.analysis import AnalysisOptions
from cytograde.io.run_directory import RunDirectory, read_run_record
from cytograde.io.tables import write_table
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import load_model
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.screening.options import parse_mpp

SHIPPED = "shipped"
_TABLE_NAMES = ("metrics", "predictions", "images", "cases", "comparison")
_logger = logging.getLogger(__name__)
type ModelSource = str | os.PathLike[str] | ModelBundle


@dataclass(frozen=True, repr=False)
class EvaluationResult:
    """The tables that `evaluate` writes.

    Attributes
    ----------
    metrics : DataFrame
        A row per model, level and metric, with a 95% interval.
    predictions : DataFrame
        A row per model and labelled cell or image.
    images, cases : DataFrame
        A row per model and image, or case. `cases` is empty unless groups have diagnoses.
    comparison : DataFrame
        The paired differences between each further model and the first.
    warnings, errors : list of str
        What limits the scores, and a message for each image that could not be used.
    """

    metrics: pd.DataFrame
    predictions: pd.DataFrame
    images: pd.DataFrame
    cases: pd.DataFrame
    comparison: pd.DataFrame
    warnings: list[str]
    errors: list[str]

    def __repr__(self) -> str:
        table = tabulate_metrics(select_main_metrics(self.metrics))
        return table.to_string(index=False, na_rep="")

    def _repr_html_(self) -> str:
        return tabulate_metrics(select_main_metrics(self.metrics)).to_html(index=False, na_rep="")


def _load_models(sources: Sequence[ModelSource]) -> dict[str, ModelBundle]:
    """Return the models by unique names that hold no directory."""
    models: dict[str, ModelBundle] = {}
    for number, source in enumerate(sources, 1):
        if isinstance(source, ModelBundle):
            name, bundle = "model", source
        else:
            name, bundle = Path(source).name, load_model(None if source == SHIPPED else source)
        models[f"{name} ({number})" if name in models else name] = bundle
    return models


def _exclude_training_images(
    dataset: EvaluationDataset, models: Mapping[str, ModelBundle]
) -> EvaluationDataset:
    """Exclude every model's training images for all the models, which keeps comparisons paired."""
    for name, bundle in models.items():
        held_out = dataset.exclude_images(get_training_image_hashes(bundle))
        if not held_out.images:
            raise InputError(
                f"the model {name!r} was trained on all {len(dataset.images):,} of these images, "
                "so its scores would be too high. Evaluate it on other images"
            )
        if count := len(dataset.images) - len(held_out.images):
            _logger.warning(
                f"{count:,} of {len(dataset.images):,} images are left out, because the model "
                f"{name!r} was trained on them."
            )
        dataset = held_out
    return dataset


def _open_output_directory(path: Path) -> RunDirectory:
    return RunDirectory(path, "evaluate", ["report.html", *(f"{n}.csv" for n in _TABLE_NAMES)])


def summarize_predictions(
    predictions: Predictions,
    dataset: EvaluationDataset,
    out: Path | None = None,
    title: str = "Evaluation",
    warnings: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> EvaluationResult:
    """Score `predictions` and, if `out` is given, write the tables and the report there."""
    with collect_warnings() as new_warnings:
        metrics, comparison = score_predictions(predictions)
    tables = metrics, predictions.items, predictions.images, predictions.cases, comparison
    result = EvaluationResult(*tables, [*warnings, *new_warnings], list(predictions.errors))
    if out:
        directory = _open_output_directory(out)
        for name, table in zip(_TABLE_NAMES, tables, strict=True):
            if len(table):
                write_table(table, directory.stage_file(f"{name}.csv"))
        report = create_report(title, dataset, predictions, metrics, comparison, result.warnings)
        directory.stage_file("report.html").write_text(report.render_html(), "utf-8", "replace")
        for note in directory.publish_files({"settings": settings or {}}):
            _logger.warning(note)
            result.warnings.append(note)
    return result


def evaluate(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    model: ModelSource | Sequence[ModelSource] | None = None,
    level: str | None = None,
    mpp: float | str | None = None,
    group_by: str | None = None,
    operating_point: str = DEFAULT_OPERATING_POINT,
    all_cells_labelled: bool | None = None,
    quality_control: bool = True,
    jobs: int | None = None,
    progress: ProgressFactory = ignore_progress,
) -> EvaluationResult:
    """Score models on labelled images, through the same steps as `screen`.

    Undetected and refused cells count as misses. Images that any of the models was trained on are
    left out.

    Parameters
    ----------
    dataset : str or path
        A labelled data set, a manifest, or a reviewed output directory of `screen`.
    out : str or path, optional
        The directory for metrics.csv, predictions.csv and report.html.
    model : str, path, ModelBundle or a list of them, optional
        Model files, or "shipped", which is the default. Further models are compared with the first.
    level : {"cell", "image"}, optional
        What a label describes. By default the data set's format or the images' size decides.
    mpp : float or "auto", optional
        The pixel size in µm, or "auto" to estimate it. The default is the data set's or file's.
    group_by : str, optional
        "folder" or a regular expression that takes the patient or slide from an image's path.
    operating_point : {"sensitive", "balanced", "specific"}
        The trade-off between misses and false alarms.
    all_cells_labelled : bool, optional
        Whether a detection without a label is an error. By default this holds only for CRIC.
    quality_control : bool
        Whether unsuitable images are refused.
    jobs : int, optional
        The number of cores to use. The default is all.
    progress : callable, optional
        Takes a stage's title, and returns None or a callback for (done, total).

    Returns
    -------
    EvaluationResult

    Raises
    ------
    InputError
        If an argument or a label is not valid, or if all the images are training images.
    """
    AnalysisOptions(operating_point=operating_point)  # validates it before the images are read
    model = model or SHIPPED
    models = _load_models([model] if isinstance(model, str | os.PathLike | ModelBundle) else model)
    path, output_directory = Path(dataset), None if out is None else Path(out)
    mpp = parse_mpp(mpp)
    with collect_warnings() as warnings:
        labelled = load_evaluation_dataset(
            path, mpp, group_by, level, all_cells_labelled, jobs, progress
        )
        labelled = _exclude_training_images(labelled, models)
        for label in {sample.label for image in labelled.images for sample in image.samples}:
            for bundle in models.values():
                resolve_label(label, bundle.schema)  # An unknown label fails before any inference.
        if output_directory:
            _open_output_directory(output_directory)  # So does a directory that cannot be used.
        if read_run_record(path):
            _logger.warning(
                "Reviewed cells are not a random sample: reviewers mostly see the cells that the "
                "model ranks highest. These scores do not hold for all the cells of a slide."
            )
        parts = [
            predict_dataset(
                labelled, bundle, name, None, operating_point, quality_control, jobs, progress
            )
            for name, bundle in models.items()
        ]
        predictions = Predictions.concatenate(parts)
        if predictions.errors:
            _logger.warning(f"Images left out because of errors: {len(predictions.errors):,}.")
    settings = {
        "dataset": path.resolve().name,
        "models": {name: bundle.sha256 for name, bundle in models.items()},
        "level": level,
        "mpp": mpp,
        "group_by": group_by,
        "operating_point": operating_point,
        "all_cells_labelled": labelled.all_cells_labelled,
        "quality_control": quality_control,
    }
    title = f"Evaluation on {settings['dataset']}"
    return summarize_predictions(predictions, labelled, output_directory, title, warnings, settings)
