"""Loading of a data set or a feature table as a cohort for cross-validation."""

import logging
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import pandas as pd

from cytograde.core.classes import GRADES
from cytograde.core.errors import InputError
from cytograde.core.image import validate_mpp
from cytograde.core.log_capture import collect_warnings
from cytograde.core.names import normalize_name, unify_spellings
from cytograde.core.types import Array
from cytograde.datasets.cohort import Cohort, hash_duplicate_rows, merge_groups, resolve_groups
from cytograde.datasets.columns import select_feature_columns
from cytograde.datasets.labels import map_labels_to_grades
from cytograde.datasets.manifest import parse_manifest, read_manifest_table
from cytograde.datasets.measurement import (
    MeasurementResult,
    get_default_segmenter,
    group_samples_by_image,
    log_sample_errors,
    measure_samples,
)
from cytograde.datasets.readers import complete_samples, is_table, read_dataset
from cytograde.datasets.sample import Sample
from cytograde.datasets.units import MIXED_UNITS_MESSAGE, unify_length_units
from cytograde.features.catalog import FEATURES
from cytograde.inference.quality_control import NO_PIXEL_SIZE_MESSAGE
from cytograde.io.tables import RESERVED_COLUMNS
from cytograde.models.model_file import load_model
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.runtime.threads import map_in_threads

TRAINING_OVERLAP_MESSAGE = (
    "the shipped networks have learned from some of these images, which inflates scores"
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetSource:
    """A data set's path, with the options of `study` and `train` that apply to it."""

    path: Path
    mpp: float | None = None
    group_by: str | None = None
    segmenter: str | None = None
    tiers: bool = False  # whether to merge the labels into the three grades


def _has_training_overlap(samples: list[Sample], jobs: int | None) -> bool:
    """Return whether the shipped networks were trained on any of the samples' images."""
    training_hashes = frozenset(load_model().training_image_hashes)

    def is_training_image(image_samples: list[Sample]) -> bool:
        try:
            return image_samples[0].read_image().compute_hash() in training_hashes
        except InputError:  # reported when the sample is measured
            return False

    return any(list(map_in_threads(is_training_image, group_samples_by_image(samples), jobs)))


def _select_segmenter(
    source: DatasetSource, samples: list[Sample], purpose: str, jobs: int | None
) -> str:
    segmenter = source.segmenter or get_default_segmenter(samples)
    if segmenter != "net" or purpose == "train":
        return segmenter
    if purpose != "nested":
        reason = "the published protocols use given or k-means masks"
    elif samples[0].mpp is None:
        reason = "the networks need a pixel size"
    elif _has_training_overlap(samples, jobs):
        reason = TRAINING_OVERLAP_MESSAGE
    else:
        return "net"
    _logger.warning("Cells are outlined by k-means, because %s.", reason)
    return "kmeans"


def _measure_at_common_pixel_size(
    samples: list[Sample],
    source: DatasetSource,
    purpose: str,
    jobs: int | None,
    stages: ProgressFactory,
) -> MeasurementResult:
    if rejected_count := sum(sample.is_rejected for sample in samples):
        _logger.warning("Left out because they are labelled as not cells: %d.", rejected_count)
    # A sample with an unreadable header is reported when it is measured.
    mpps = {sample.mpp for sample in samples if sample.mpp or sample.scan}
    if None in mpps and len(mpps) > 1:
        raise InputError(MIXED_UNITS_MESSAGE)
    if None in mpps and purpose == "train":
        raise InputError(NO_PIXEL_SIZE_MESSAGE)
    segmenter = _select_segmenter(source, samples, purpose, jobs)
    coarsest_mpp = max(filter(None, mpps)) if len(mpps) > 1 else None
    if coarsest_mpp:
        _logger.warning("Pixel sizes differ, so all cells were resampled to %g µm.", coarsest_mpp)
    result = measure_samples(samples, segmenter, jobs, stages("Measuring"), coarsest_mpp)
    if not result.locations:
        raise InputError(f"no cell could be measured. {''.join(result.errors[:1])}")
    log_sample_errors(result.errors)
    return result


def read_cells(source: DatasetSource) -> list[Sample] | pd.DataFrame:
    """Return the table if `source` is a feature table, and otherwise the data set's samples."""
    validate_mpp(source.mpp)
    if not is_table(source.path):
        return read_dataset(source.path, source.mpp)
    table = read_manifest_table(source.path, FEATURES)
    numbers = table.drop(columns=list(RESERVED_COLUMNS), errors="ignore").select_dtypes("number")
    if len(table) and (
        select_feature_columns(table)[0].size or ("image" not in table and numbers.size)
    ):
        return table
    return complete_samples(parse_manifest(table, source.path), source.path, source.mpp)


def _merge_related_rows(table: pd.DataFrame, features: pd.DataFrame) -> Array:
    """Return group identifiers that also unite the cells of one image, and duplicate rows."""
    # One image name on all rows of several groups is a placeholder.
    is_placeholder = table["image"].nunique() == 1 < table["group"].nunique()
    images = pd.Series("", table.index) if is_placeholder else table["image"]
    return merge_groups(table["group"], images, table["image_hash"], hash_duplicate_rows(features))


def _get_testable_mask(labels: pd.Series, groups: Array, purpose: str) -> Array:
    """Return the mask of the cells whose class is in enough groups for training and testing."""
    group_counts = pd.Series(groups).groupby(labels).nunique()
    if len(group_counts) < 2:
        raise InputError(
            f"every cell is {group_counts.index[0]!r}: at least two classes are needed"
        )
    untestable = ", ".join(map(repr, group_counts.index[group_counts < 2]))
    if (group_counts >= 2).sum() < 2 or (untestable and purpose == "train"):
        raise InputError(
            f"all cells of {untestable} are in one group or image: validation needs two or more"
        )
    if untestable:
        _logger.warning("Left out because all their cells are in one group: %s.", untestable)
    if rare := ", ".join(map(repr, group_counts.index[group_counts.between(2, 4)])):
        _logger.warning("Scores are imprecise for classes in fewer groups than folds: %s.", rare)
    return labels.map(group_counts).to_numpy() >= 2


def _create_cohort(measured: MeasurementResult, source: DatasetSource, purpose: str) -> Cohort:
    text_columns = ["image", "group", "site", "outlined_by", "image_hash"]
    table = measured.table.reset_index(drop=True)
    table[text_columns] = table.reindex(columns=text_columns).astype(object).fillna("")
    table["label"] = (map_labels_to_grades if source.tiers else unify_spellings)(table["label"])
    table["group"] = resolve_groups(table, source.group_by)
    table["site"] = unify_spellings(table["site"])
    features, excluded_names = select_feature_columns(table)
    for reason, names in excluded_names.items():
        _logger.warning("Columns left out as %s: %s.", reason, ", ".join(names))
    groups = _merge_related_rows(table, features)
    is_testable = _get_testable_mask(table["label"], groups, purpose)
    if not features.size:
        raise InputError("no column is a feature that varies from cell to cell")
    table = table[is_testable].reset_index(drop=True)
    classes = sorted(set(table["label"]), key=GRADES.index if source.tiers else normalize_name)
    has_overlap = not set(load_model().training_image_hashes).isdisjoint(table["image_hash"])
    if has_overlap and (table["outlined_by"] == "net").any():
        _logger.warning("The networks drew these outlines, but %s.", TRAINING_OVERLAP_MESSAGE)
    return Cohort(
        features[is_testable].reset_index(drop=True),
        table["image"].tolist(),
        tuple(classes),
        table["label"].map({name: index for index, name in enumerate(classes)}).to_numpy(int),
        groups[is_testable],
        table["mpp"].to_numpy(float),
        table["image_hash"].tolist(),
        table["outlined_by"].iloc[0],
        list(compress(measured.locations, is_testable)),
        has_overlap,
        metadata=table.reindex(columns=["image", "x", "y", "group", "site"]),
        errors=measured.errors,
    )


def load_cohort(
    source: DatasetSource,
    purpose: str,
    jobs: int | None = None,
    stages: ProgressFactory = ignore_progress,
    cells: list[Sample] | pd.DataFrame | None = None,
) -> Cohort:
    """Read, measure and group the cells. Warnings are logged, and also listed in the result.

    `purpose` is "train" or the name of a protocol. `cells` is the result of `read_cells`, if the
    caller already has it.
    """
    with collect_warnings() as warnings:
        cells = read_cells(source) if cells is None else cells
        if isinstance(cells, pd.DataFrame):
            measured = MeasurementResult(unify_length_units(cells, source.mpp), [], [])
        else:
            measured = _measure_at_common_pixel_size(cells, source, purpose, jobs, stages)
        return replace(_create_cohort(measured, source, purpose), warnings=warnings)
