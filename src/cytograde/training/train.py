"""`train`: a model for `screen`, fine-tuned on corrections or fitted to a user's own classes."""

import html
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cytograde.core.classes import GRADES
from cytograde.core.errors import InputError
from cytograde.core.log_capture import collect_warnings
from cytograde.core.names import normalize_name
from cytograde.datasets.labels import NILM, map_labels_to_grades, parse_label
from cytograde.datasets.loading import DatasetSource, load_cohort, read_cells
from cytograde.datasets.sample import Sample
from cytograde.estimators.methods import NO_SELECTOR, Method
from cytograde.evaluation.dataset import get_slide_hashes
from cytograde.io.atomic import write_atomically
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import encode_model, load_model
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.training.duplicates import remove_duplicates
from cytograde.training.fine_tuning import fine_tune_model
from cytograde.training.own_classes import fit_own_classes
from cytograde.training.scores import SCORE_COLUMNS, format_scores

FINE_TUNE, OWN_CLASSES = MODES = "fine-tune", "own-classes"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """A trained model and its scores.

    Attributes
    ----------
    model : ModelBundle
    mode : {"fine-tune", "own-classes"}
    scores : DataFrame
        A row per set of `cells` ("own" or "replay") and `metric`. `value` is held out, with a 95%
        interval from `low` to `high`, and `before` is the score before fine-tuning.
    warnings, errors : list of str
        What limits the model or its scores, and a message per sample that could not be used.
    """

    model: ModelBundle
    mode: str
    scores: pd.DataFrame
    warnings: list[str]
    errors: list[str]

    def __repr__(self) -> str:
        counts = self.model.provenance["training_cells"]
        action = "Fine-tuned the model" if self.mode == FINE_TUNE else "Fitted a new classifier"
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        lines = [f"{action} on these cells: {listed}.", *format_scores(self.scores)]
        if self.mode == OWN_CLASSES:
            lines.append(f"Normal classes: {', '.join(self.model.schema.normal_grades) or 'none'}.")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _choose_mode(samples: Sequence[Sample], tiers: bool) -> str:
    """Fine-tune unless the labels are classes that the fine-tuned model would not report."""
    diagnoses = {label: parse_label(label) for label in {sample.label for sample in samples}}
    if unknown := sorted(label for label, diagnosis in diagnoses.items() if not diagnosis):
        if any(normalize_name(label) in GRADES[1:] for label in diagnoses):
            _logger.warning(
                f"The label {unknown[0]!r} is no Bethesda category or grade, so a new classifier "
                "is fitted. If the label is a typing error, correct it."
            )
        return OWN_CLASSES
    if tiers or any(sample.point for sample in samples):
        return FINE_TUNE
    # The directories of a set of crops are its classes, which may be finer than the grades.
    grades = [d.grade for d in diagnoses.values() if d and d.category in (None, NILM)]
    return FINE_TUNE if len(set(grades)) == len(diagnoses) else OWN_CLASSES


def _validate_output_path(path: Path) -> None:
    if path.exists():
        try:
            load_model(path)
        except InputError:
            raise InputError(f"{path} exists and is not a model: choose another name") from None


def _remove_own_class_duplicates(samples: Sequence[Sample], tiers: bool) -> list[Sample]:
    def get_classes(label: str) -> set[str]:
        diagnosis = parse_label(label)
        is_merged = tiers and diagnosis and diagnosis.grade in GRADES
        return set(map_labels_to_grades([label]) if is_merged else [label])

    return remove_duplicates(samples, get_classes)


def train(
    cells: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    mode: str | None = None,
    mpp: float | None = None,
    group_by: str | None = None,
    tiers: bool = False,
    base: str | os.PathLike[str] | None = None,
    segmenter: str | None = None,
    selector: str | None = None,
    classifier: str | None = None,
    features: str | None = None,
    embedding: bool | None = None,
    normal: str | Sequence[str] | None = None,
    restarts: int = 2,
    seed: int = 0,
    jobs: int | None = None,
    progress: ProgressFactory = ignore_progress,
) -> TrainingResult:
    """Make a model for `screen` from labelled cells, and score it on held-out groups.

    Parameters
    ----------
    cells : str or path
        Corrections, a reviewed output directory of `screen`, a data set or a table of features.
    out : str or path, optional
        The model file to write.
    mode : {"fine-tune", "own-classes"}, optional
        Whether to adjust the shipped model's grades, or to fit a new classifier with the labels as
        its classes. By default, marked cells with Bethesda labels, and crops that are sorted by
        grade, fine-tune. The parameters from `selector` to `normal` imply "own-classes".
    mpp : float, optional
        The pixel size in µm. The default is the data set's or the file's own.
    group_by : str, optional
        "folder" or a regular expression that takes the patient from an image's path.
    tiers : bool
        Merge Bethesda categories or Herlev's classes into the three grades.
    base : str or path, optional
        The model to fine-tune. The default is "shipped".
    segmenter : {"given", "net", "kmeans"}, optional
        The source of the outlines that are measured. "kmeans" implies "own-classes".
    selector, classifier : str, optional
        Methods as a study names them. The defaults are "none" and "svm".
    features : str, optional
        The measurements to use, as in `study`. The default is all but "lbp". Those that
        depend on rotation are never used.
    embedding : bool, optional
        Whether the classifier also uses the network's embedding. By default it does if there are
        images and `features` is not given.
    normal : str or list of str, optional
        The normal classes. By default their names decide.
    restarts : int
        The number of restarts of the stepwise SVM.
    seed : int
        The seed of the folds and searches.
    jobs : int, optional
        The number of cores to use. The default is all.
    progress : callable, optional
        Takes a stage's title, and returns None or a callback for (done, total).

    Returns
    -------
    TrainingResult

    Raises
    ------
    InputError
        If the cells cannot be used, or if the parameters contradict each other.
    """
    if mode not in (*MODES, None):
        raise InputError(f"`mode` must be {' or '.join(MODES)}, not {mode!r}")
    method = Method(selector or NO_SELECTOR, classifier or "svm", int(seed), int(restarts))
    normal = [normal] if isinstance(normal, str) else normal or []
    if out is not None:
        _validate_output_path(Path(out))
    source = DatasetSource(Path(cells), mpp and float(mpp), group_by, segmenter, tiers)
    with collect_warnings() as warnings:
        samples = read_cells(source)
        has_own_options = any((selector, classifier, features, normal, embedding is not None))
        if isinstance(samples, pd.DataFrame) or has_own_options or segmenter == "kmeans":
            if mode == FINE_TUNE or base:
                raise InputError(
                    "fine-tuning needs images, and takes none of `selector`, `classifier`, "
                    "`features`, `embedding`, `normal` and k-means outlines"
                )
            mode = OWN_CLASSES
        elif base and mode == OWN_CLASSES:
            raise InputError(f"`base` is a model to fine-tune, so `mode` cannot be {OWN_CLASSES}")
        else:
            mode = mode or (FINE_TUNE if base else _choose_mode(samples, tiers))
        if mode == FINE_TUNE:
            assert isinstance(samples, list)
            base_path = None if base in (None, "shipped") else Path(str(base))
            model, scores, errors = fine_tune_model(
                samples, source, base_path, seed, jobs, progress
            )
        else:
            if isinstance(samples, list):
                samples = _remove_own_class_duplicates(samples, tiers)
            cohort = load_cohort(source, "train", jobs, progress, samples)
            model, scores = fit_own_classes(
                cohort, method, normal, features, embedding, jobs, progress
            )
            errors = cohort.errors
    if isinstance(samples, list):
        hashes = sorted({*model.training_image_hashes, *get_slide_hashes(samples)})
        model = replace(model, training_image_hashes=tuple(hashes))
    if out is not None:
        has_own_segmenter = model.segmenter.network != load_model().segmenter.network
        with write_atomically(Path(out)) as temporary_path:
            temporary_path.write_bytes(encode_model(model, include_all_networks=has_own_segmenter))
        model = load_model(out)
    return TrainingResult(model, mode, scores.reindex(columns=SCORE_COLUMNS), warnings, errors)
