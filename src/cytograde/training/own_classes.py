"""A new classifier for a user's own classes, on measurements and the network's embedding."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.provenance import create_provenance
from cytograde.core.types import Array
from cytograde.datasets.cohort import Cohort
from cytograde.datasets.measurement import SampleLocation
from cytograde.estimators.layers import DenseLayer, FeatureScaler, LayeredClassifier
from cytograde.estimators.methods import MAX_TRAINING_CELLS, Method, fit_method
from cytograde.evaluation.checkpoints import CheckpointStore
from cytograde.evaluation.cross_validation import Candidate, cross_validate
from cytograde.evaluation.feature_sets import select_feature_set
from cytograde.evaluation.labels import resolve_normal_classes
from cytograde.features.catalog import (
    FEATURE_SETS,
    FEATURES,
    RESOLUTION_INVARIANT_FEATURES,
    ROTATION_INVARIANT_FEATURES,
    get_log_transform_mask,
)
from cytograde.imaging.normalization import NormalizedImage
from cytograde.inference.quality_control import MAX_MPP, NO_PIXEL_SIZE_MESSAGE
from cytograde.io.scan import release_scan_cache
from cytograde.models.bundle import ModelBundle
from cytograde.models.feature_classifier import FeatureClassifier
from cytograde.models.model_file import load_model
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.runtime.progress import ProgressCallback, ProgressFactory
from cytograde.runtime.threads import map_in_threads
from cytograde.training.scores import estimate_scores, select_scored_cells, summarize_scores

_MAX_MPP_RATIO = 1.05  # Pixel sizes within this factor count as one.
_logger = logging.getLogger(__name__)


def _validate_class_names(cohort: Cohort, normal_classes: Sequence[str]) -> None:
    if not normal_classes:
        _logger.warning("No class is known to be normal, so p_abnormal is empty. Set `normal`.")
    abnormal_count = len(cohort.classes) - len(normal_classes) if normal_classes else 0
    if "cells" in cohort.classes or ("abnormal" in cohort.classes and abnormal_count != 1):
        raise InputError("a class named 'cells' or 'abnormal' would share a column: rename it")


def _select_measurements(cohort: Cohort, feature_set: str | None) -> pd.DataFrame:
    """Return the columns that `screen` can measure, and that rotating the image does not change."""
    if np.isnan(cohort.mpps).any():
        raise InputError(NO_PIXEL_SIZE_MESSAGE)
    if feature_set:
        columns = select_feature_set(cohort.features, feature_set)
    else:  # Local binary patterns change when an image is resampled, so they are opt-in.
        columns = cohort.features.drop(columns=list(FEATURE_SETS["lbp"]), errors="ignore")
    names = [name for name in columns.columns if name in ROTATION_INVARIANT_FEATURES]
    if cohort.mpps.max() > _MAX_MPP_RATIO * cohort.mpps.min():
        names = [name for name in names if name in RESOLUTION_INVARIANT_FEATURES]
        _logger.warning("Pixel sizes differ, so the model uses no column that depends on them.")
    if not names:
        raise InputError(
            "screen can measure none of these columns: `cytograde features` lists its own"
        )
    if unknown := [name for name in columns.columns if name not in FEATURES]:
        _logger.warning(f"Columns left out, as screen cannot measure them: {', '.join(unknown)}.")
    return columns[names]


def _get_embedding_problem(cohort: Cohort) -> str | None:
    if not cohort.locations:
        return "a table of features holds no images"
    if cohort.segmenter == "kmeans":
        return "a model for k-means outlines uses no network"
    if cohort.mpps.max() > MAX_MPP:
        return f"the network needs a pixel size of {MAX_MPP} µm or finer"
    return None


def _compute_embeddings(
    cohort: Cohort, jobs: int | None, progress: ProgressCallback | None
) -> pd.DataFrame:
    classifier = load_model().cell_classifier

    def embed_cells(locations: list[SampleLocation]) -> Array:
        image = NormalizedImage.from_image(locations[0].sample.read_image())
        outputs = classifier.compute_outputs(image, np.array([cell.center for cell in locations]))
        return outputs[:, -classifier.embedding_size :]

    cells = zip(cohort.image_hashes, cohort.locations, strict=True)
    runs = groupby(cells, lambda cell: (cell[0], cell[1].sample.mpp))
    by_image = [[location for _, location in run] for _, run in runs]
    embeddings = np.vstack(list(map_in_threads(embed_cells, by_image, jobs, progress)))
    release_scan_cache()
    return pd.DataFrame(embeddings).add_prefix("embedding_")


def fit_feature_classifier(
    cohort: Cohort, inputs: pd.DataFrame, method: Method, normal_classes: tuple[str, ...]
) -> FeatureClassifier:
    """Fit on all cells. `inputs` holds measurements, optionally followed by the embedding."""
    values, log_mask = inputs.to_numpy(float), np.array(get_log_transform_mask(inputs.columns))
    fitted = fit_method(method, values, log_mask, cohort.labels, cohort.groups)
    classifier = fitted.to_classifier()
    outlier_detector = MahalanobisOutlierDetector.fit(fitted.scaler(values[:, fitted.feature_mask]))
    is_measurement = inputs.columns.isin(FEATURES)
    is_input = fitted.feature_mask | (~is_measurement & fitted.feature_mask[~is_measurement].any())
    if not np.array_equal(is_input, fitted.feature_mask):
        # The model receives the whole embedding, so a first layer picks the selected part.
        selection = np.eye(is_input.sum())[:, fitted.feature_mask[is_input]]
        scaler = FeatureScaler(
            log_mask[is_input],
            selection @ fitted.scaler.fill_values,
            selection @ fitted.scaler.mean,
            1 + selection @ (fitted.scaler.scale - 1),
        )
        layer = DenseLayer(selection, np.zeros(selection.shape[1]))
        classifier = LayeredClassifier(scaler, (layer, *classifier.layers))
        outlier_detector = replace(
            outlier_detector, whitening=selection @ outlier_detector.whitening
        )
    return FeatureClassifier(
        classes=cohort.classes,
        normal_classes=normal_classes,
        features={
            name: FEATURES[name].get_unit() for name in inputs.columns[is_input & is_measurement]
        },
        mpp=float(np.median(cohort.mpps)),
        segmenter=cohort.segmenter,
        classifier=classifier,
        outlier_detector=outlier_detector,
        miss_costs=(1.0,) * len(cohort.classes),
    )


def _score_predictions(
    cohort: Cohort, model: FeatureClassifier, probabilities: Array, is_scored: Array
) -> pd.DataFrame:
    if not is_scored.any():
        return pd.DataFrame()
    labels, predicted = cohort.labels[is_scored], model.assign_classes(probabilities[is_scored])
    is_abnormal = ~model.schema.is_normal_grade
    sides = (is_abnormal[labels], is_abnormal[predicted]) if model.normal_classes else ()
    names = np.array(cohort.classes)[labels]
    scores = estimate_scores(names, labels == predicted, cohort.groups[is_scored], *sides)
    return pd.DataFrame(scores).assign(cells="own")


def fit_own_classes(
    cohort: Cohort,
    method: Method,
    normal: Sequence[str],
    feature_set: str | None,
    embedding: bool | None,
    jobs: int | None,
    progress: ProgressFactory,
) -> tuple[ModelBundle, pd.DataFrame]:
    """Return the model and its nested cross-validation scores. The options are those of `train`."""
    inputs, normal_classes = (
        _select_measurements(cohort, feature_set),
        resolve_normal_classes(cohort, normal),
    )
    _validate_class_names(cohort, normal_classes)
    shipped, is_scored = load_model(), np.ones(len(inputs), bool)
    if (problem := _get_embedding_problem(cohort)) and embedding:
        raise InputError(f"`embedding` cannot be used: {problem}")
    if not problem and (feature_set is None if embedding is None else embedding):
        inputs = inputs.join(_compute_embeddings(cohort, jobs, progress("Running the network")))
        is_scored = select_scored_cells(cohort.image_hashes, shipped.training_image_hashes)
    method = replace(method, max_cells=2 * MAX_TRAINING_CELLS)
    if len(inputs) > method.max_cells:
        _logger.warning(f"The model learns from {method.max_cells:,} of the cells.")
    checkpoints = CheckpointStore(None, jobs, progress)
    (validation,) = cross_validate([Candidate("", inputs, method)], cohort, checkpoints)
    progress("Fitting on all cells")
    model = fit_feature_classifier(cohort, inputs, method, normal_classes)
    scores = _score_predictions(cohort, model, validation.probabilities, is_scored)
    provenance = create_provenance(
        "cytograde train",
        mode="own-classes",
        selector=method.selector,
        classifier=method.classifier,
        seed=method.seed,
        training_cells=dict(zip(cohort.classes, np.bincount(cohort.labels).tolist(), strict=True)),
        **summarize_scores(scores),
    )
    # With the embedding, the file holds today's shipped network, and so must list its images.
    inherited = shipped.training_image_hashes if model.uses_embedding else ()
    hashes = tuple(sorted({*cohort.image_hashes, *inherited} - {""}))
    bundle = replace(
        shipped,
        feature_classifier=model,
        training_image_hashes=hashes,
        provenance=provenance,
        sha256="",
    )
    return bundle, scores
