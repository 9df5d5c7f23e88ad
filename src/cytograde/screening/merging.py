"""Merging of one input's stored tiles into its final cells and its row of images.csv."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.classes import ClassSchema
from cytograde.core.types import Array
from cytograde.inference.flags import compute_overlap_flags
from cytograde.inference.postprocessing import filter_detections
from cytograde.inference.scoring import compute_region_risks, compute_score
from cytograde.io.scan import Scan
from cytograde.reporting.thumbnails import decode_image, encode_overview, get_overview_block_size
from cytograde.screening.coverage import Coverage, assess_cellularity, determine_status
from cytograde.screening.options import ScreeningOptions
from cytograde.screening.planning import InputPlan
from cytograde.screening.records import get_cell_record_dtype, unpack_masks
from cytograde.screening.tile_store import TileStore

_MISSING_TILE_GRAY = 225


def scale_cell_to_file(cell: Cell, scan: Scan) -> Cell:
    """Convert from the scan's grid to full-resolution pixels, relative to the slide's bounds."""
    if scan.file_scale == (1, 1):
        return cell
    rows, columns = cell.box
    corner = np.round(np.multiply((columns.start, rows.start), scan.file_scale)).astype(int)
    size = np.maximum(np.round(np.multiply((columns.stop, rows.stop), scan.file_scale)) - corner, 1)
    nucleus, body = (
        cv2.resize(mask * np.uint8(255), size.astype(int).tolist()) > 127
        for mask in (cell.nucleus, cell.full_mask)
    )
    return Cell(nucleus, body, *corner.tolist())


@dataclass(frozen=True)
class ImageResult:
    input: InputPlan
    row: dict[str, Any]  # of images.csv
    cell_records: Array  # in cell_id order
    store_ids: Array
    region_risks: Array
    coverage: Coverage
    fingerprint: str
    store: TileStore

    @property
    def unreadable_blocks(self) -> Array:
        return self.coverage.unreadable_blocks

    def read_details(self, index: int, *fields: str) -> tuple[bytes, ...]:
        return self.store.read_details(int(self.store_ids[index]), *fields)

    def read_cell(self, index: int) -> Cell:
        """Return the cell's masks on the scan's grid."""
        return unpack_masks(self.read_details(index, "masks")[0], self.cell_records["box"][index])

    def render_overview(self, max_pixels: int) -> bytes:
        """Return the whole image as a JPEG, or empty bytes if none of it was read."""
        scan, overviews = self.input.scan, dict(self.store.read_overviews(self.input.key))
        if not scan or not overviews:
            return b""
        if not self.input.tiles:
            return overviews[0]
        side = get_overview_block_size(scan.grid_size, max_pixels)
        shape = *np.multiply(scan.grid_size[::-1], side), 3
        mosaic = np.full(shape, _MISSING_TILE_GRAY, np.uint8)
        for index, jpeg in overviews.items():
            left, top, width, height = (side * blocks for blocks in self.input.tiles[index])
            mosaic[top : top + height, left : left + width] = cv2.resize(
                decode_image(jpeg), (width, height), interpolation=cv2.INTER_AREA
            )
        width, height = (max(round(n * side / scan.block_size), 1) for n in scan.size)
        return encode_overview(mosaic[:height, :width], max_pixels)


def merge_tiles(
    plan: InputPlan,
    store: TileStore,
    schema: ClassSchema,
    options: ScreeningOptions,
    has_confirmed_abnormal: bool,
) -> ImageResult:
    tiles, record_bytes, store_ids = (
        ({0: plan.rejection}, b"", np.arange(0)) if plan.rejection else store.read_tiles(plan.key)
    )
    records = np.frombuffer(record_bytes, get_cell_record_dtype(len(schema.grades)))
    scan, region_risks, score = plan.scan, np.empty(0), None
    if len(records) and scan and scan.header.pixel_size:
        centers_um = records["center"] * scan.header.pixel_size
        kept = filter_detections(centers_um, records["detection"])
        records, store_ids = records[kept], store_ids[kept]
        records["flags"] |= compute_overlap_flags(
            centers_um[kept], records["detection"]["radius_um"]
        )
        if schema.normal_grades:
            risk_scores = schema.compute_risk_scores(records["probabilities"])
            region_risks = compute_region_risks(risk_scores, centers_um[kept])
            score = compute_score(region_risks, len(records))
    coverage, cell_count, adequacy = Coverage.from_tiles(plan, tiles), len(records), ""
    status, message = determine_status(plan, tiles, coverage, cell_count, options.quality_control)
    if scan and (scan.is_slide or scan.is_tiled) and (cell_count or coverage.is_complete):
        adequacy = assess_cellularity(
            cell_count, options.preparation, has_confirmed_abnormal, coverage.is_complete
        )
    grade_counts = np.bincount(records["grade"], minlength=len(schema.grades)).tolist()
    row = {
        "image": plan.name,
        "status": status,
        "message": message,
        "mpp": scan and scan.mpp,
        "mpp_source": scan.header.pixel_size_source if scan else "",
        "n_cells": cell_count,
        **{f"n_{grade}": n for grade, n in zip(schema.grades, grade_counts, strict=True)},
        "score": score,
        "adequacy": adequacy,
        "case": plan.case,
        "n_non_epithelial": sum(tile.non_epithelial_count for tile in tiles.values()),
        "unreadable_fraction": coverage.unreadable_fraction,
    }
    fingerprint = next(iter(tiles.values())).fingerprint
    return ImageResult(plan, row, records, store_ids, region_risks, coverage, fingerprint, store)
