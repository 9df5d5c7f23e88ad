"""Fine-tuning of a model on corrections, with scores before and after."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cytograde.core.classes import GRADES, NON_CELL_LABEL, ClassSchema, Role
from cytograde.core.errors import InputError
from cytograde.core.provenance import create_provenance
from cytograde.core.types import Array
from cytograde.datasets.cohort import merge_groups, resolve_groups
from cytograde.datasets.loading import DatasetSource
from cytograde.datasets.sample import Sample
from cytograde.estimators.folds import assign_folds, iterate_splits
from cytograde.estimators.layers import DenseLayer
from cytograde.evaluation.dataset import apply_categories, get_training_image_hashes
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import CellClassifier
from cytograde.models.model_file import load_model
from cytograde.runtime.progress import ProgressFactory
from cytograde.training.duplicates import remove_duplicates
from cytograde.training.kernel_adapter import fit_adapter
from cytograde.training.labelled_outputs import (
    LabelledOutputs,
    compute_labelled_outputs,
    get_allowed_classes,
)
from cytograde.training.replay import load_replay_set
from cytograde.training.scores import Score, estimate_scores, select_scored_cells, summarize_scores

# The falls in sensitivity on the held-back replay cells above which there is a warning.
_MAX_SENSITIVITY_LOSSES = {GRADES[1]: 0.03, GRADES[2]: 0.01}
_logger = logging.getLogger(__name__)


def _name_labels(cells: LabelledOutputs, schema: ClassSchema) -> Array:
    """Return each cell's grade, or the widest description of a label that allows several."""
    names = np.full(len(cells), "not abnormal", object)
    names[cells.has_label_within(schema.get_role_mask(Role.ABNORMAL))] = "abnormal"
    names[cells.has_label_within(schema.get_role_mask(Role.NON_EPITHELIAL))] = NON_CELL_LABEL
    for grade, classes in zip(schema.grades, schema.grade_membership.T, strict=True):
        names[cells.has_label_within(classes)] = grade
    return names.astype(str)


def score_classes(
    cells: LabelledOutputs, predicted_classes: Array, groups: Array, schema: ClassSchema
) -> Iterator[Score]:
    is_abnormal = schema.get_role_mask(Role.ABNORMAL)
    is_same_grade = schema.grade_indices[predicted_classes, None] == schema.grade_indices
    return estimate_scores(
        _name_labels(cells, schema),
        (cells.allowed_classes & is_same_grade).any(axis=1),
        groups,
        cells.has_label_within(is_abnormal),
        is_abnormal[predicted_classes],
    )


def _compare_scores(
    name: str, cells: LabelledOutputs, groups: Array, base: CellClassifier, after: Array
) -> pd.DataFrame:
    before = score_classes(cells, cells.predict_classes(base), groups, base.schema)
    table = pd.DataFrame(score_classes(cells, after, groups, base.schema))
    return table.assign(cells=name, before=[score.value for score in before])


def _cross_validate(
    bundle: ModelBundle, cells: LabelledOutputs, anchors: LabelledOutputs, groups: Array, seed: int
) -> list[pd.DataFrame]:
    """Return the table of scores on the user's cells, if there can be one."""
    base = bundle.cell_classifier
    labels = np.unique(cells.allowed_classes, axis=0, return_inverse=True)[1]
    folds = assign_folds(labels, groups, seed=seed)
    is_scored = select_scored_cells(cells.image_hashes, get_training_image_hashes(bundle))
    if not folds.any():
        _logger.warning("Your cells have no held-out scores, because they are too few groups.")
    if not (folds.any() and is_scored.any()):
        return []
    predicted = np.zeros(len(cells), int)
    for training, held_out in iterate_splits(folds):
        if is_scored[held_out].any():
            adapted = fit_adapter(base, cells[training], anchors)
            predicted[held_out] = cells[held_out].predict_classes(adapted)
    rows = np.flatnonzero(is_scored)
    return [_compare_scores("own", cells[rows], groups[rows], base, predicted[rows])]


def _load_base_model(path: Path | None) -> ModelBundle:
    bundle = load_model(path)
    layers = bundle.cell_classifier.layers
    if bundle.feature_classifier or len(layers) != 1 or not isinstance(layers[0], DenseLayer):
        raise InputError(
            f"{path} cannot be fine-tuned, because it is fine-tuned already or classifies by "
            "measurements. Leave out `base`, and train on all the corrections together"
        )
    return bundle


def _warn_of_sensitivity_loss(replay_scores: pd.DataFrame) -> None:
    scores = replay_scores.set_index("metric")
    losses = scores["before"] - scores["value"]
    for grade, max_loss in _MAX_SENSITIVITY_LOSSES.items():
        if (loss := losses.get(f"sensitivity[{grade}]", 0)) > max_loss:
            _logger.warning(
                f"Sensitivity for {grade} reference cells fell by {loss:.3f}. Check the "
                f"corrections, and add confirmed {grade} cells."
            )


def fine_tune_model(
    samples: Sequence[Sample],
    source: DatasetSource,
    base_path: Path | None,
    seed: int,
    jobs: int | None,
    progress: ProgressFactory,
) -> tuple[ModelBundle, pd.DataFrame, list[str]]:
    """Return the model, its scores, and a message per sample that could not be used."""
    bundle = _load_base_model(base_path)
    base, replay = bundle.cell_classifier, load_replay_set(bundle.cell_classifier, base_path)
    samples = remove_duplicates(
        apply_categories(samples),
        lambda label: {*get_allowed_classes(label, base.schema, source.tiers).nonzero()[0]},
    )
    cells, errors = compute_labelled_outputs(
        samples, bundle, source.tiers, jobs, progress("Reading cells")
    )
    table = pd.DataFrame({"image": cells.images, "group": cells.groups, "hash": cells.image_hashes})
    groups = merge_groups(resolve_groups(table, source.group_by), table["image"], table["hash"])

    progress("Fine-tuning")
    adapted, held_back = fit_adapter(base, cells, replay.anchors), replay.held_back
    tables = _cross_validate(bundle, cells, replay.anchors, groups, seed)
    if len(held_back):
        predicted = held_back.predict_classes(adapted)
        # The replay set does not identify its groups, so its scores have no intervals.
        tables.append(
            _compare_scores("replay", held_back, np.zeros(len(held_back)), base, predicted)
        )
        _warn_of_sensitivity_loss(tables[-1])
        if replay.has_training_overlap:
            _logger.info(
                "The network was trained on the reference cells, so only the change in their "
                "scores is meaningful."
            )
    scores = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    names, counts = np.unique(_name_labels(cells, base.schema), return_counts=True)
    provenance = create_provenance(
        "cytograde train",
        mode="fine-tune",
        adapted_from={"sha256": bundle.sha256},
        seed=seed,
        training_cells=dict(zip(names.tolist(), counts.tolist(), strict=True)),
        **summarize_scores(scores),
    )
    hashes = tuple(sorted({*bundle.training_image_hashes, *cells.image_hashes.tolist()}))
    model = replace(
        bundle,
        cell_classifier=adapted,
        training_image_hashes=hashes,
        provenance=provenance,
        sha256="",
    )
    return model, scores, errors
