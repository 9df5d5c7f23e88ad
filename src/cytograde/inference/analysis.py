"""The one path from pixels to graded cells, for crops, fields and the tiles of a slide."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from cytograde.core.cell import Cell, stack_centers
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.features.measure import measure_cell
from cytograde.imaging.normalization import NormalizedImage
from cytograde.inference.flags import compute_cell_flags, compute_overlap_flags, get_flag_bit
from cytograde.inference.pixel_size import check_pixel_size
from cytograde.inference.postprocessing import (
    DETECTION_DTYPE,
    describe_detections,
    filter_detections,
)
from cytograde.inference.quality_control import (
    NO_PIXEL_SIZE_MESSAGE,
    check_image_quality,
    check_image_size,
)
from cytograde.inference.readability import Readability, assess_readability
from cytograde.inference.scoring import compute_region_risks, compute_score
from cytograde.inference.single_cell import add_center_candidate, refine_outline, select_main_cell
from cytograde.models import kmeans
from cytograde.models.bundle import ModelBundle
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT, OPERATING_POINTS
from cytograde.models.predictions import CellPredictions

SEGMENTERS = ("net", "kmeans")


@dataclass(frozen=True)
class AnalysisOptions:
    single_cell: bool = False
    segmenter: str = "net"
    operating_point: str = DEFAULT_OPERATING_POINT
    quality_control: bool = True

    def __post_init__(self) -> None:
        for name, choices in (("segmenter", SEGMENTERS), ("operating_point", OPERATING_POINTS)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class ImageAnalysis:
    """The arrays and `predictions` have one row per item of `cells`."""

    cells: list[Cell]
    predictions: CellPredictions
    detections: Array  # of DETECTION_DTYPE
    measurements: Array  # a column per feature of the catalog
    flags: Array  # bit masks
    non_epithelial_count: int = 0
    readability: Readability = field(default_factory=Readability)
    # Why the image is unsuitable. It then has no cells, unless quality control is off.
    quality_problem: str | None = None
    score: float = np.nan  # set by `analyze_image` if there are cells and normal classes

    def select_cells(self, indices: Array) -> ImageAnalysis:
        return replace(
            self,
            cells=[self.cells[index] for index in indices],
            predictions=self.predictions[indices],
            detections=self.detections[indices],
            measurements=self.measurements[indices],
            flags=self.flags[indices],
        )


def _detect_cells(
    image: NormalizedImage, bundle: ModelBundle, options: AnalysisOptions, margin: int
) -> tuple[list[Cell], CellPredictions, int]:
    """Detect, classify and segment. Also return the number of non-epithelial detections."""
    centers, scores = bundle.detector.detect_nuclei(image)
    if options.single_cell:
        centers, scores = add_center_candidate(image, centers, scores)
    is_inside = (centers >= margin) & (centers < np.subtract(image.image_shape[::-1], margin))
    indices = np.flatnonzero(is_inside.all(axis=1))
    classifier = bundle.cell_classifier
    needs_embedding = bundle.feature_classifier and bundle.feature_classifier.uses_embedding
    outputs = classifier.compute_outputs_in_context(
        image, centers, scores, indices, use_prefilter=not needs_embedding
    )
    centers, scores = centers[indices], scores[indices]
    candidates = classifier.classify_outputs(outputs, centers, scores, options.operating_point)
    is_epithelial = candidates.grade_indices >= 0
    if options.single_cell:
        if not (main := select_main_cell(bundle.segmenter, image, candidates)):
            return [], candidates[[]], 0
        index, cell = main
        selected = candidates[[index]]
        if not is_epithelial[index]:  # the caller says that there is a cell
            selected = classifier.classify_outputs(
                outputs[[index]], centers[[index]], None, options.operating_point
            )
            selected = replace(selected, is_outlier=np.ones(1, bool))
        return [refine_outline(bundle.segmenter, image, cell)], selected, 0
    epithelial = candidates[is_epithelial]
    cells = bundle.segmenter.segment_cells(image, epithelial.centers)
    outlined = epithelial[np.flatnonzero([cell is not None for cell in cells])]
    return list(filter(None, cells)), outlined, int((~is_epithelial).sum())


def _segment_with_kmeans(image: Image, mpp: float, single_cell: bool) -> list[Cell]:
    if single_cell:
        return list(filter(None, [kmeans.segment_single_cell(image.pixels)]))
    return kmeans.segment_field(image.pixels, mpp)


def analyze_tile(
    image: Image,
    normalized: NormalizedImage,
    bundle: ModelBundle,
    options: AnalysisOptions,
    margin: int = 0,
    cells: Sequence[Cell] | None = None,
) -> ImageAnalysis:
    """Do the steps of `analyze_image` that need no other tile.

    Nuclei within `margin` pixels of the edge are left to a neighboring tile. The result may hold
    duplicates, and has no `overlapping` flags.
    """
    assert image.mpp
    if cells is None and options.segmenter == "kmeans":
        cells = _segment_with_kmeans(image, image.mpp, options.single_cell)
    is_detected, non_epithelial_count = cells is None, 0
    if cells is None:
        cells, predictions, non_epithelial_count = _detect_cells(
            normalized, bundle, options, margin
        )
    else:
        classifier, centers = bundle.cell_classifier, stack_centers(cells)
        outputs = classifier.compute_outputs_in_context(
            normalized, centers, np.ones(len(cells)), np.arange(len(cells))
        )
        predictions = classifier.classify_outputs(outputs, centers, None, options.operating_point)
    rows = [measure_cell(image, cell) for cell in cells]
    if head := bundle.feature_classifier:
        inputs = head.build_inputs(image, normalized, cells, rows, predictions.embeddings)
        predictions = head.classify_inputs(inputs, predictions, options.operating_point)
        if not options.single_cell:
            is_kept = ~head.predict_rejections(inputs)
            cells, rows = list(compress(cells, is_kept)), list(compress(rows, is_kept))
            predictions = predictions[is_kept]
            non_epithelial_count += int((~is_kept).sum())
    flags = compute_cell_flags(normalized, cells, predictions.is_outlier, options.single_cell)
    readability = Readability()
    if is_detected and not options.single_cell:
        sharp_centers = predictions.centers[flags & get_flag_bit("out_of_focus") == 0]
        readability = assess_readability(
            normalized, bundle.quality_network, sharp_centers, margin > 0
        )
    return ImageAnalysis(
        list(cells),
        predictions,
        describe_detections(cells, predictions, image.mpp, is_given=not is_detected),
        np.reshape([list(row.values()) for row in rows], (-1, len(FEATURES))),
        flags,
        non_epithelial_count,
        readability,
    )


def _create_refused_analysis(bundle: ModelBundle, problem: str) -> ImageAnalysis:
    predictions = CellPredictions.create_empty(bundle.schema, bundle.cell_classifier.embedding_size)
    detections, measurements = np.empty(0, DETECTION_DTYPE), np.empty((0, len(FEATURES)))
    return ImageAnalysis(
        [], predictions, detections, measurements, np.empty(0, int), quality_problem=problem
    )


def analyze_whole_image(
    image: Image, bundle: ModelBundle, options: AnalysisOptions, cells: Sequence[Cell] | None = None
) -> ImageAnalysis:
    """Apply quality control, and then `analyze_tile` to the whole image."""
    if image.mpp is None:
        raise InputError(NO_PIXEL_SIZE_MESSAGE)
    # An image of an unsupported size is refused unread, whatever the options.
    if problem := check_image_size(image.pixels.shape, image.mpp):
        return _create_refused_analysis(bundle, problem)
    normalized = NormalizedImage.from_image(image)
    problem = None if options.single_cell else check_pixel_size(image, normalized, bundle)
    problem = problem or check_image_quality(normalized, bundle.quality_network)
    if problem and options.quality_control:
        return _create_refused_analysis(bundle, problem)
    analysis = analyze_tile(image, normalized, bundle, options, cells=cells)
    return replace(analysis, quality_problem=problem)


def analyze_image(
    image: Image,
    bundle: ModelBundle,
    options: AnalysisOptions | None = None,
    cells: Sequence[Cell] | None = None,
) -> ImageAnalysis:
    """Take an image to its final cells and score, as `screen` reports them.

    If `cells` is given, those outlines are graded and nothing is detected.
    """
    analysis = analyze_whole_image(image, bundle, options or AnalysisOptions(), cells)
    if not analysis.cells:
        return analysis
    centers_um = stack_centers(analysis.cells) * image.mpp
    indices = filter_detections(centers_um, analysis.detections)
    analysis, score = analysis.select_cells(indices), np.nan
    centers_um, radii_um = centers_um[indices], analysis.detections["radius_um"]
    flags = analysis.flags | compute_overlap_flags(centers_um, radii_um)
    if bundle.schema.normal_grades:
        region_risks = compute_region_risks(analysis.predictions.risk_scores, centers_um)
        score = compute_score(region_risks, len(indices))
    return replace(analysis, flags=flags, score=score)
