"""The functions `screen` and `estimate_mpp`."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cytograde.core.classes import ClassSchema
from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.inference.flags import format_flags
from cytograde.inference.pixel_size import PixelSizeEstimate
from cytograde.io.scan import release_scan_cache
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import encode_model, load_model
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT
from cytograde.runtime.threads import limit_library_threads
from cytograde.screening import arguments
from cytograde.screening.arguments import ImageSource, PathLike
from cytograde.screening.batch import run_batch
from cytograde.screening.coverage import MIN_REPORTED_UNREADABLE_FRACTION
from cytograde.screening.image_data import InMemoryImageData
from cytograde.screening.inputs import list_inputs, open_inputs
from cytograde.screening.merging import ImageResult
from cytograde.screening.options import GIVEN_SEGMENTER, ScreeningOptions, parse_integer, parse_mpp
from cytograde.screening.pixel_sizes import clear_pixel_size, estimate_pooled_size
from cytograde.screening.result import OVERVIEW_PIXELS, Result
from cytograde.screening.writers import get_cell_columns, get_probability_values

PixelSize = float | str | None


class _CellCollector:
    def __init__(self) -> None:
        self.image_data: dict[str, InMemoryImageData] = {}
        self._records: list[Array] = []
        self._measurements = bytearray()

    def add_image(self, image: ImageResult) -> None:
        plan, packed_masks = image.input, []
        for index in range(len(image.store_ids)):
            masks, measurements = image.read_details(index, "masks", "measurements")
            packed_masks.append(masks)
            self._measurements += measurements
        overview = image.render_overview(OVERVIEW_PIXELS) if plan.tiles else b""
        self._records.append(image.cell_records)
        self.image_data[plan.name] = InMemoryImageData(
            plan.name, plan.scan, image.cell_records["box"].copy(), packed_masks, overview
        )

    def create_table(self, schema: ClassSchema) -> pd.DataFrame:
        counts, records = list(map(len, self._records)), np.concatenate(self._records)
        columns = [
            np.repeat(np.array(list(self.image_data), object), counts).tolist(),
            np.concatenate([np.arange(count) + 1 for count in counts]),
            *records["center"].T,
            [schema.grades[index] for index in records["grade"]],
            [schema.categories[index] for index in records["class_index"]],
            *get_probability_values(schema, records["probabilities"]).T,
            list(map(format_flags, records["flags"].tolist())),
            *np.frombuffer(self._measurements).reshape(-1, len(FEATURES)).T,
        ]
        return pd.DataFrame(dict(zip(get_cell_columns(schema), columns, strict=True)))


def _create_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([{k: np.nan if v is None else v for k, v in row.items()} for row in rows])


def _report_ungraded_images(rows: Sequence[Mapping[str, Any]]) -> None:
    """Warn or raise, so that a table without rows is never read as a sample without lesions."""
    ungraded = [
        row
        for row in rows
        if row["status"] != "ok" or row["unreadable_fraction"] >= MIN_REPORTED_UNREADABLE_FRACTION
    ]
    if ungraded:
        cause = "{image} ({status}): {message}".format(**ungraded[0])
        if all(row["status"] == "failed" and not row["n_cells"] for row in rows):
            raise InputError(cause)
        warnings.warn(f"{len(ungraded)} of {len(rows)} not graded in full. {cause}", stacklevel=3)


@contextmanager
def _open_model_path(model: PathLike | ModelBundle | None) -> Iterator[Path | None]:
    """Workers load the model from a file, so a bundle is written to a temporary one."""
    if not isinstance(model, ModelBundle):
        yield None if model is None else Path(model)
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "in-memory.model")
        path.write_bytes(encode_model(model, include_all_networks=True))
        yield path


def screen(
    source: ImageSource | Iterable[ImageSource],
    mpp: PixelSize | Sequence[PixelSize] | Mapping[str, PixelSize] = None,
    *,
    out: PathLike | None = None,
    single_cell: bool = False,
    segmenter: str | None = None,
    nucleus_masks: Array | Sequence[Array] | None = None,
    cell_masks: Array | Sequence[Array] | None = None,
    model: PathLike | ModelBundle | None = None,
    operating_point: str = DEFAULT_OPERATING_POINT,
    quality_control: bool = True,
    group_by: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    preparation: str | None = None,
    corrections: PathLike | None = None,
    labels: bool = False,
    tile_size: int | None = None,
) -> Result:
    """Detect, segment, measure and grade the cells of images and slides.

    Parameters
    ----------
    source : array, str, path, or a list of those
        Images, slides or directories. An array has shape (height, width) or (height, width,
        channels), with integers of up to 16 bits or floats from 0 to 1.
    mpp : float, "auto", list or dict, optional
        The pixel size in µm, or "auto" to estimate it. The default is each file's own. If only
        some files state a size, a single value applies to the others. A list has a value per item
        of `source`, and a dict a value per image name or path.
    out : str or path, optional
        A directory in which to write the results too, and from which an interrupted run resumes.
    single_cell : bool, default False
        Whether each image is a crop of one cell, which gets one row.
    segmenter : {"net", "kmeans", "given"}, optional
        The source of the outlines. "given" reads NAME_nucleus and NAME_cell masks beside each
        image. The default is "net", unless `model` was trained on k-means masks.
    nucleus_masks, cell_masks : array of shape (height, width), or a list with one per image
        Label images from another tool, whose cells are graded. `cell_masks` is optional.
    model : str, path or ModelBundle, optional
        A model from `train`. The default is the shipped model.
    operating_point : {"sensitive", "balanced", "specific"}, default "balanced"
        The trade-off between missed abnormal cells and false positives.
    quality_control : bool, default True
        Whether to refuse unsuitable images, and pixel sizes that the cells contradict.
    group_by : str, optional
        How to group images into cases: "folder", or a regular expression for their names.
    jobs : int, optional
        The number of cores to use. The default is all of them, as far as memory allows.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers are used instead.
    preparation : {"liquid-based", "conventional"}, optional
        Sets the number of cells that makes a slide or a case adequate.
    corrections : str or path, optional
        A file of corrections that the review page exported.
    labels : bool, default False
        Whether to write label images to `out`.
    tile_size : int, optional
        The side of a slide's tiles in pixels, from 256 to 8192. It does not affect the cells.

    Returns
    -------
    Result
        The tables of cells, images and cases, and the cells' masks.

    Raises
    ------
    InputError
        If an argument is invalid, or every image failed without any cell.

    Warns
    -----
    UserWarning
        If any image is unsuitable, failed or partly unreadable.
    """
    sources, is_per_image = arguments.parse_sources(source), arguments.is_per_image(mpp)
    has_masks = nucleus_masks is not None or cell_masks is not None
    if has_masks and segmenter not in (None, GIVEN_SEGMENTER):
        raise InputError(f"`nucleus_masks` cannot be combined with `segmenter` {segmenter!r}")
    options = ScreeningOptions(
        mpp=None if is_per_image else parse_mpp(mpp),
        single_cell=bool(single_cell),
        segmenter=GIVEN_SEGMENTER if has_masks else segmenter,
        operating_point=operating_point,
        quality_control=bool(quality_control),
        group_by=group_by,
        jobs=parse_integer("jobs", jobs),
        scheduler=scheduler,
        preparation=preparation,
        corrections=None if corrections is None else Path(corrections),
        labels=bool(labels),
        tile_size=parse_integer("tile_size", tile_size),
    )
    listing, collector = list_inputs(sources), _CellCollector()
    if is_per_image:
        listing.inputs = arguments.assign_pixel_sizes(listing.inputs, mpp, len(sources))
    if has_masks:
        listing.inputs = arguments.assign_masks(listing.inputs, nucleus_masks, cell_masks)
    directory = None if out is None else Path(out)
    with _open_model_path(model) as model_path:
        options = replace(options, model=model_path)
        batch = run_batch(listing, directory, options, consumers=[collector.add_image])
    _report_ungraded_images(batch.images)
    cells, images = collector.create_table(batch.schema), _create_table(batch.images)
    cases = _create_table(batch.cases)
    return Result(cells, images, cases, collector.image_data, batch.schema.grade_colors)


def estimate_mpp(
    images: ImageSource | Iterable[ImageSource], *, model: PathLike | ModelBundle | None = None
) -> PixelSizeEstimate | None:
    """Estimate the pixel size from the size of the cells.

    Parameters
    ----------
    images : array, str, path, or a list of those
        Images, slides or directories from one camera at one magnification. Up to 10 images, or
        fields of a slide, are measured. A pixel size in the files is ignored.
    model : str, path or ModelBundle, optional
        The model whose scale network is used. The default is the shipped model.

    Returns
    -------
    PixelSizeEstimate or None
        The estimate `mpp` in µm, and its 95% interval from `low` to `high`. It is None if the
        images have too few normal cells.

    Raises
    ------
    InputError
        If none of the images can be opened.
    """
    inputs = open_inputs(list_inputs(arguments.parse_sources(images)).inputs)
    scans = [clear_pixel_size(item.scan) for item in inputs if item.scan]
    if not scans:
        raise InputError(inputs[0].error)
    bundle = model if isinstance(model, ModelBundle) else load_model(model)
    try:
        with limit_library_threads():
            return estimate_pooled_size(scans, bundle)
    finally:
        release_scan_cache()
