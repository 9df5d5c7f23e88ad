"""Conversion of analyzed cells to the records and details that the tile store holds."""

import math

import numpy as np

from cytograde.core.cell import stack_centers
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.contours import trace_cell_contours
from cytograde.inference.analysis import ImageAnalysis
from cytograde.io.scan import Scan
from cytograde.models.predictions import CellPredictions
from cytograde.reporting.thumbnails import (
    ThumbnailOptions,
    encode_thumbnail,
    select_thumbnail_cells,
)
from cytograde.screening.records import (
    CellDetails,
    get_cell_record_dtype,
    pack_contours,
    pack_masks,
)

_SIGNIFICANT_DIGITS = 7  # of a measurement; more would double the size of the output
# The report file has room for about 1,500 thumbnails, and the review server renders its own.
_THUMBNAILS_PER_SLIDE, _MIN_THUMBNAILS_PER_TILE = 750, 20  # of each abnormal grade


def round_measurements(values: Array) -> Array:
    is_scalable = np.isfinite(values) & (values != 0)
    exponents = np.floor(np.log10(np.abs(values), where=is_scalable, out=np.zeros_like(values)))
    # Powers of ten up to 1e22 are exact, so the quotient is the double nearest to a short decimal.
    factors = 10.0 ** np.clip(_SIGNIFICANT_DIGITS - 1 - exponents, 0, 22)
    return np.round(values * factors) / factors


def _limit_thumbnails(is_selected: Array, predictions: CellPredictions, share: float) -> Array:
    """Keep each abnormal grade's most suspicious cells, for a region with `share` of the area."""
    max_count = max(round(share * _THUMBNAILS_PER_SLIDE), _MIN_THUMBNAILS_PER_TILE)
    order = np.argsort(-predictions.risk_scores, kind="stable")
    for grade in np.flatnonzero(~predictions.schema.is_normal_grade):
        is_selected[order[predictions.grade_indices[order] == grade][max_count:]] = False
    return is_selected


def _encode_graphics(
    analysis: ImageAnalysis,
    image: Image,
    offset: tuple[int, int],
    scan: Scan,
    options: ThumbnailOptions,
) -> tuple[list[bytes], list[bytes]]:
    """Return each cell's packed contours and thumbnail, which only an output directory needs."""
    cells, thumbnails = analysis.cells, [b""] * len(analysis.cells)
    if not options.is_enabled:
        return thumbnails, thumbnails
    contours = trace_cell_contours(cells, scan.file_scale, offset)
    packed_contours = [
        pack_contours(*map(scan.header.to_qupath_coordinates, rings)) for rings in contours
    ]
    include_all = options.include_all_cells and not scan.is_tiled
    is_selected = select_thumbnail_cells(analysis, include_all)
    if scan.is_tiled:
        share = math.prod(image.pixels.shape[:2]) / math.prod(scan.size)
        is_selected = _limit_thumbnails(is_selected, analysis.predictions, share)
    for index in np.flatnonzero(is_selected):
        rings = [ring / scan.file_scale - offset for ring in contours[index]]
        thumbnails[index] = encode_thumbnail(image, cells[index], rings, offset, not include_all)
    return packed_contours, thumbnails


def encode_cells(
    analysis: ImageAnalysis,
    image: Image,
    offset: tuple[int, int],
    scan: Scan,
    options: ThumbnailOptions,
) -> tuple[bytes, list[CellDetails]]:
    """Return the cells' records and details. `offset` is `image`'s corner on the scan's grid."""
    cells, predictions, file_scale = analysis.cells, analysis.predictions, scan.file_scale
    packed_contours, thumbnails = _encode_graphics(analysis, image, offset, scan, options)
    measurements = (row.tobytes() for row in round_measurements(analysis.measurements))
    details = list(
        map(
            CellDetails,
            measurements,
            map(pack_masks, cells),
            packed_contours,
            thumbnails,
            strict=True,
        )
    )
    records = np.zeros(len(cells), get_cell_record_dtype(len(predictions.schema.grades)))
    centers = (stack_centers(cells) + offset) * file_scale + scan.header.origin
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in (cell.box for cell in cells)]
    records["center"], records["box"] = (
        centers.round(6),
        np.reshape(boxes, (-1, 4)) + np.tile(offset, 2),
    )
    records["detection"], records["flags"] = analysis.detections, analysis.flags
    records["grade"], records["class_index"] = predictions.grade_indices, predictions.class_indices
    records["probabilities"] = predictions.grade_probabilities
    records["thumbnail_size"] = [len(item.thumbnail) for item in details]
    return records.tobytes(), details
