"""The plan for one input: its cache key and tiles, or the reason to reject it unread."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from cytograde.core.provenance import get_library_versions
from cytograde.imaging.grid import BlockRegion
from cytograde.inference.quality_control import NO_PIXEL_SIZE_MESSAGE, check_image_size
from cytograde.io.scan import Scan
from cytograde.reporting.thumbnails import ThumbnailOptions
from cytograde.screening.given_masks import GivenMasks
from cytograde.screening.inputs import Input
from cytograde.screening.records import TileSummary
from cytograde.screening.settings import InferenceSettings

# A worker's memory grows with both the pixels and the cells of a tile, so both are limited.
_DEFAULT_TILE_PIXELS, _DEFAULT_TILE_BLOCKS = 4096, 16
_TARGET_MPP = 0.3  # finer pyramid levels add little to the measurements of a nucleus


@dataclass(frozen=True)
class InputPlan:
    name: str
    scan: Scan | None  # None if the header is unreadable
    case: str = ""
    notes: Sequence[str] = ()  # for its message
    masks: GivenMasks | None = None
    key: str = ""  # a hash of everything that its results depend on
    rejection: TileSummary | None = None
    tiles: Sequence[BlockRegion] = ()  # empty if it is read whole


def _split_into_tiles(scan: Scan, max_blocks: int) -> list[BlockRegion]:
    """Return tiles of nearly equal size. A narrow remainder would be mostly margin."""
    columns, rows = (
        list(pairwise(np.linspace(0, n, -(-n // max_blocks) + 1).round().astype(int).tolist()))
        for n in scan.grid_size
    )
    return [
        (left, top, right - left, bottom - top) for top, bottom in rows for left, right in columns
    ]


def _find_rejection(scan: Scan, item: Input, settings: InferenceSettings) -> TileSummary | None:
    if scan.grid_mpp is None:
        return TileSummary("failed", NO_PIXEL_SIZE_MESSAGE)
    if problem := check_image_size(scan.size, max(*scan.header.pixel_size or (), scan.grid_mpp)):
        return TileSummary("unsuitable", problem)
    if item.scale_problem:
        return TileSummary("unsuitable", item.scale_problem)
    if scan.is_tiled and settings.analysis_options.single_cell:
        return TileSummary("failed", "it is too large to show one cell: do not set `single_cell`")
    if scan.is_tiled and settings.segmenter != "net":
        message = f"`segmenter` {settings.segmenter} takes crops and fields, not slides: use net"
        return TileSummary("failed", message)
    if settings.uses_given_masks and not item.masks:
        message = "it has no nucleus mask: save one beside it as NAME_nucleus.png or .tif"
        return TileSummary("failed", message)
    return None


def plan_input(
    item: Input,
    settings: InferenceSettings,
    thumbnail_options: ThumbnailOptions,
    tile_size: int | None,
) -> InputPlan:
    if item.scan is None:
        return InputPlan(item.name, None, item.case, rejection=TileSummary("failed", item.error))
    masks = item.masks if settings.uses_given_masks else None
    max_mpp = 0 if masks else min(_TARGET_MPP, 1.05 * settings.bundle.required_mpp)
    scan = item.scan.select_level(max_mpp)
    plan = InputPlan(item.name, scan, item.case, item.notes, masks)
    if rejection := _find_rejection(scan, item, settings):
        return replace(plan, rejection=rejection, notes=(item.scale_problem, *item.notes))
    tile_blocks = 0
    if scan.is_tiled:
        tile_blocks = max(round((tile_size or _DEFAULT_TILE_PIXELS) / scan.block_size), 1)
        tile_blocks = tile_blocks if tile_size else min(tile_blocks, _DEFAULT_TILE_BLOCKS)
    dependencies = [
        scan.file or scan.compute_fingerprint(),
        scan.file_signature,
        scan.header,
        masks and masks.compute_signature(),
        replace(settings, model=None),
        # Other inputs change the size of overviews, which is no reason to screen a slide again.
        tile_blocks or thumbnail_options,
        get_library_versions(),
    ]
    key = hashlib.sha256(repr(dependencies).encode()).hexdigest()
    return replace(plan, key=key, tiles=_split_into_tiles(scan, tile_blocks) if tile_blocks else ())


def estimate_cpu_seconds(scan: Scan, blocks: BlockRegion | None) -> float:
    pixel_count = blocks[2] * blocks[3] * scan.block_size**2 if blocks else math.prod(scan.size)
    return 0.008 + 6e-8 * pixel_count
