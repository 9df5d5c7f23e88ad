"""The final cells of an image or a whole slide, in the one form that `evaluate` compares."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cytograde.core.cell import Cell, stack_centers
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.inference.analysis import AnalysisOptions, analyze_image
from cytograde.inference.scoring import compute_region_risks
from cytograde.io.scan import Scan
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import encode_model
from cytograde.screening.batch import run_batch
from cytograde.screening.merging import ImageResult
from cytograde.screening.options import ScreeningOptions


@dataclass(frozen=True)
class GradedImage:
    """The first four arrays have a row per cell."""

    positions: Array  # in file coordinates
    class_indices: Array
    grade_probabilities: Array
    flags: Array
    region_risks: Array
    score: float
    is_refused: bool
    message: str
    area_mm2: float
    center: Array  # of the image, in file coordinates
    cells: Sequence[Cell] = ()  # the outlines, unless the image is a whole slide


def grade_image(image: Image, bundle: ModelBundle, options: AnalysisOptions) -> GradedImage:
    assert image.mpp
    analysis = analyze_image(image, bundle, options)
    predictions, centers = analysis.predictions, stack_centers(analysis.cells)
    pixel_count = image.pixels[..., 0].size if image.valid_mask is None else image.valid_mask.sum()
    return GradedImage(
        image.to_file_coordinates(centers),
        predictions.class_indices,
        predictions.grade_probabilities,
        analysis.flags.astype(int),
        compute_region_risks(predictions.risk_scores, centers * image.mpp),
        analysis.score,
        bool(analysis.quality_problem) and not analysis.cells,
        analysis.quality_problem or "",
        pixel_count * (image.mpp / 1000) ** 2,
        image.to_file_coordinates(np.divide(image.pixels.shape[1::-1], 2)),
        analysis.cells,
    )


def grade_slide(
    scan: Scan, bundle: ModelBundle, options: AnalysisOptions, jobs: int | None
) -> GradedImage:
    """Screen a slide tile by tile. Raise InputError if it could not be read."""
    assert scan.mpp
    results: list[ImageResult] = []
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "evaluated.model")  # Worker processes load it by path.
        model_path.write_bytes(encode_model(bundle, include_all_networks=True))
        screening_options = ScreeningOptions(
            scan.mpp,
            model=model_path,
            operating_point=options.operating_point,
            quality_control=options.quality_control,
            jobs=jobs,
        )
        run_batch([Path(str(scan.file))], None, screening_options, consumers=[results.append])
    if len(results) > 1:
        raise InputError(f"the file holds {len(results)} scenes, but it has one label")
    row, records = results[0].row, results[0].cell_records
    if row["status"] == "failed":
        raise InputError(row["message"])
    return GradedImage(
        records["center"],
        records["class_index"],
        records["probabilities"],
        records["flags"],
        results[0].region_risks,
        np.nan if row["score"] is None else row["score"],
        row["status"] == "unsuitable" and not len(records),
        row["message"],
        math.prod(scan.header.size) * (scan.mpp / 1000) ** 2,
        np.divide(scan.header.size, 2) + scan.header.origin,
    )
