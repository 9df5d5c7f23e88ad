"""Segmentation and measurement of a data set's cells."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.datasets.readers import read_dataset
from cytograde.datasets.sample import Sample
from cytograde.features.catalog import FEATURES
from cytograde.features.measure import measure_cell
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.region import clean_cell_masks
from cytograde.inference.quality_control import NO_PIXEL_SIZE_MESSAGE, check_image_size
from cytograde.inference.single_cell import segment_single_cell
from cytograde.io.scan import release_scan_cache
from cytograde.io.tables import (
    PROVENANCE_COLUMNS,
    read_column_names,
    validate_table_suffix,
    write_table_keeping_edits,
)
from cytograde.models import kmeans
from cytograde.models.model_file import load_model
from cytograde.runtime.progress import ProgressCallback
from cytograde.runtime.threads import map_in_threads

SEGMENTERS = ("given", "net", "kmeans")
_METADATA_COLUMNS = ["image", "label", "group", "mpp", "x", "y", *PROVENANCE_COLUMNS]
_MAX_CROP_SIZE_UM = 150  # of the shorter side. The largest squamous cells are half as wide.
_ASSUMED_MPP = 0.2  # only to tell a crop from a field, if the pixel size is unknown
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CellLocation:
    """The position of a cell in its image."""

    box: tuple[slice, slice]
    center: tuple[float, float]


@dataclass(frozen=True)
class SampleLocation(CellLocation):
    """The position of a measured cell, with the sample from which to read its image."""

    sample: Sample


@dataclass(frozen=True)
class MeasurementResult:
    table: pd.DataFrame
    locations: list[SampleLocation]  # one per row
    errors: list[str]  # one per sample that has no row


def get_default_segmenter(samples: Sequence[Sample]) -> str:
    # SIPaKMeD's fields have outlines for one class only, whose source would reveal the label.
    has_boxes_without_masks = any(sample.box and not sample.has_masks for sample in samples)
    return "given" if any(s.has_masks for s in samples) and not has_boxes_without_masks else "net"


def group_samples_by_image(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Group consecutive samples for which `read_image` returns the same image."""
    runs = groupby(samples, lambda s: (s.name, s.mpp, s.has_masks, s.is_slide_region and s.point))
    return [list(run) for _, run in runs]


@dataclass
class SampleSegmenter:
    """Segments the cells of the samples that share one image."""

    image: Image
    segmenter: str  # a member of SEGMENTERS

    @property
    def _mpp(self) -> float:
        if self.image.mpp is None:
            raise InputError(f"segmentation needs a pixel size, but it has {NO_PIXEL_SIZE_MESSAGE}")
        return self.image.mpp

    @cached_property
    def normalized_image(self) -> NormalizedImage:
        if message := check_image_size(self.image.pixels.shape, self._mpp):
            raise InputError(message)
        return NormalizedImage.from_image(self.image)

    @cached_property
    def image_hash(self) -> str:
        return self.image.compute_hash()

    def get_method(self, sample: Sample) -> str:
        """Return `segmenter`, or "net" for a QuPath point among cells that have outlines."""
        is_point = self.segmenter == "given" and sample.is_from_qupath and not sample.has_masks
        return "net" if is_point else self.segmenter

    def get_point(self, sample: Sample) -> tuple[float, float] | None:
        """Return the sample's point in the coordinates of `image`."""
        if sample.point is None:
            return None
        x, y = self.image.from_file_coordinates(sample.point).tolist()
        (height, width), valid_mask = self.image.pixels.shape[:2], self.image.valid_mask
        is_inside = 0 <= x < width and 0 <= y < height
        if not is_inside or (valid_mask is not None and not valid_mask[int(y), int(x)]):
            raise InputError(f"{sample.point} lies outside the image, or in an unreadable area")
        return x, y

    def _check_is_crop(self, sample: Sample) -> None:
        size_um = min(self.image.pixels.shape[:2]) * (self.image.mpp or _ASSUMED_MPP)
        if sample.level == "image" or (sample.level is None and size_um > _MAX_CROP_SIZE_UM):
            raise InputError(
                "the image is a whole field, not a crop of one cell: give each cell's x and y in a "
                "manifest, supply masks, or screen the field"
            )

    def __call__(self, sample: Sample) -> list[Cell]:
        point, pixels, method = self.get_point(sample), self.image.pixels, self.get_method(sample)
        if method != "given" and point is None:
            self._check_is_crop(sample)
        if method == "given":
            cells = list(map(clean_cell_masks, sample.read_annotated_cells(self.image)))
        elif method == "net":
            cells = [segment_single_cell(load_model(), self.normalized_image, point)]
        elif point:
            cells = [kmeans.segment_cell_at(pixels, point, self._mpp)]
        else:
            cells = [kmeans.segment_single_cell(pixels)]
        if not any(cells):
            raise InputError("no nucleus was found")
        return list(filter(None, cells))


def map_samples[T](
    function: Callable[[Sample, SampleSegmenter], list[T]],
    samples: Sequence[Sample],
    segmenter: str,
    jobs: int | None,
    progress: ProgressCallback | None,
) -> tuple[list[T], list[str]]:
    """Apply `function` to each sample, decoding each image once.

    Return the concatenated results, and an error message per failed sample.
    """

    def process_image(image_samples: list[Sample]) -> tuple[list[T], list[str]]:
        results: list[T] = []
        errors: list[str] = []
        try:
            sample_segmenter = SampleSegmenter(image_samples[0].read_image(), segmenter)
        except (InputError, OSError) as error:
            return results, [f"{image_samples[0].name}: {error}"]
        for sample in image_samples:
            try:
                results += function(sample, sample_segmenter)
            except InputError as error:
                errors.append(f"{sample.name}: {error}")
        return results, list(dict.fromkeys(errors))

    outputs = list(map_in_threads(process_image, group_samples_by_image(samples), jobs, progress))
    release_scan_cache()
    return (
        [result for results, _ in outputs for result in results],
        [error for _, errors in outputs for error in errors],
    )


def _measure_sample(
    sample: Sample, segmenter: SampleSegmenter, mpp: float | None
) -> list[tuple[list[Any], SampleLocation]]:
    image, rows = segmenter.image, []
    identity = sample.name, sample.label, sample.group, mpp or image.mpp
    provenance = "µm" if image.mpp else "px", segmenter.get_method(sample), segmenter.image_hash
    for cell in segmenter(sample):
        point = sample.point or image.to_file_coordinates(cell.centre)
        row = [*identity, *point, *provenance, *measure_cell(image, cell, mpp=mpp).values()]
        rows.append((row, SampleLocation(cell.box, cell.centre, sample)))
    return rows


def measure_samples(
    samples: Sequence[Sample],
    segmenter: str,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
    mpp: float | None = None,
) -> MeasurementResult:
    """Measure the samples that are not rejected, after resampling to `mpp` if that is given."""
    if segmenter not in SEGMENTERS:
        raise InputError(f"`segmenter` must be one of {', '.join(SEGMENTERS)}, not {segmenter!r}")
    cells = [sample for sample in samples if not sample.is_rejected]
    rows, errors = map_samples(partial(_measure_sample, mpp=mpp), cells, segmenter, jobs, progress)
    table = pd.DataFrame([values for values, _ in rows], columns=[*_METADATA_COLUMNS, *FEATURES])
    locations = [location for _, location in rows]
    if any(sites := [location.sample.site or "" for location in locations]):
        table.insert(len(_METADATA_COLUMNS), "site", sites)
    return MeasurementResult(table.astype({"mpp": float}), locations, errors)


def _validate_output_file(file: Path) -> None:
    validate_table_suffix(file)
    if file.exists() and read_column_names(file)[: len(_METADATA_COLUMNS)] != _METADATA_COLUMNS:
        raise InputError(f"{file} exists and is not a table of measurements: choose another `out`")


def measure_dataset(
    dataset: str | os.PathLike[str],
    mpp: float | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    segmenter: str | None = None,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> pd.DataFrame:
    """Measure every cell of a labelled data set.

    Parameters
    ----------
    dataset : str or path
        A directory or zip file with a subdirectory per class, a manifest, QuPath's GeoJSON, a
        reviewed results directory, or a supported public data set.
    mpp : float, optional
        The pixel size in µm. It overrides that of the data set and of its files. Without any
        pixel size, lengths are in pixels.
    out : str or path, optional
        A `.csv` or `.parquet` file to write. If an earlier table there has been edited, it is
        kept as `NAME.edited-HASH.EXT`. If no cell can be measured, it is left unchanged.
    segmenter : {"given", "net", "kmeans"}, optional
        The source of the outlines. The default is "given" if the data set has masks, and
        otherwise "net".
    jobs : int, optional
        The number of threads. The default is one per core.
    progress : callable, optional
        Called with the number of images done and their total.

    Returns
    -------
    pandas.DataFrame
        A row per cell, with the columns `image`, `label`, `group`, `mpp`, `x`, `y`,
        `length_unit`, `outlined_by` and `image_hash`, then `site` if the data set has sites, and
        then the measurements. ``attrs["errors"]`` lists the samples that could not be measured,
        each with the cause. A warning is logged if there are any.

    Raises
    ------
    InputError
        If the data set cannot be read, an option is invalid, or `out` is some other file.
    """
    output_file = None if out is None else Path(out)
    if output_file:
        _validate_output_file(output_file)
    samples = read_dataset(Path(dataset), None if mpp is None else float(mpp))
    result = measure_samples(samples, segmenter or get_default_segmenter(samples), jobs, progress)
    if output_file and result.table.empty and output_file.exists():
        _logger.warning("No cell was measured, so %s is unchanged.", output_file.name)
    elif output_file:
        write_table_keeping_edits(result.table, output_file)
    log_sample_errors(result.errors)
    result.table.attrs["errors"] = result.errors
    return result.table


def log_sample_errors(errors: list[str]) -> None:
    if errors:
        _logger.warning("Samples that could not be measured: %d. First: %s", len(errors), errors[0])
