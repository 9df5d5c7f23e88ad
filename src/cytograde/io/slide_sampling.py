"""Sampling of a slide's fields, and estimation of its background color."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.background import downsample_region, estimate_background_color, is_background
from cytograde.imaging.grid import BlockRegion
from cytograde.io.scan import Scan

_MAX_COARSE_LEVEL_MPP = 4.2  # The smallest high-grade cell is still two pixels wide.
_FIELD_SIZE_BLOCKS = 4
_MAX_CANDIDATE_FIELDS, _MAX_SAMPLED_FIELDS = 400, 16
_CONTEXT_BLOCKS = 1  # on each side of a cell's block


def read_coarse_region(scan: Scan, blocks: BlockRegion) -> Array | None:
    """Return the region at COARSE_MPP, or None if no smaller level is available and intact."""
    pixels = scan.read_low_resolution_region(blocks, _MAX_COARSE_LEVEL_MPP)
    return None if pixels is None else downsample_region(pixels, blocks)


def _iterate_candidate_fields(scan: Scan) -> Iterator[BlockRegion]:
    size = _FIELD_SIZE_BLOCKS
    column_count, row_count = (-(-count // size) for count in scan.grid_size)
    indices = np.random.default_rng(0).permutation(column_count * row_count)
    for index in indices[:_MAX_CANDIDATE_FIELDS].tolist():
        yield index % column_count * size, index // column_count * size, size, size


def sample_fields(scan: Scan) -> list[Image]:
    """Return non-empty fields, from positions that depend only on the slide's size."""

    def read_unless_background(blocks: BlockRegion) -> Image | None:
        if (pixels := read_coarse_region(scan, blocks)) is not None and is_background(pixels):
            return None
        image, _ = scan.read_region(blocks)
        return None if is_background(downsample_region(image.pixels, blocks)) else image

    fields = filter(None, map(read_unless_background, _iterate_candidate_fields(scan)))
    return list(islice(fields, _MAX_SAMPLED_FIELDS))


def estimate_slide_background_color(scan: Scan, fields: list[Image]) -> tuple[float, ...]:
    """Return one color for the whole slide, so that normalization does not depend on the tile."""
    fallback_regions = islice(_iterate_candidate_fields(scan), _MAX_SAMPLED_FIELDS)
    colors = [
        estimate_background_color(field.pixels, field.valid_mask)
        for field in fields or [scan.read_region(blocks)[0] for blocks in fallback_regions]
        if field.valid_mask is None or field.valid_mask.any()
    ]
    # A field inside a thick sheet of cells has no background, so a high percentile is used.
    return tuple(np.percentile(colors or [(255.0,) * 3], 70, axis=0).tolist())


@lru_cache(maxsize=64)
def _get_background_color(scan: Scan) -> tuple[float, ...]:
    return estimate_slide_background_color(scan, sample_fields(scan))


def read_region_around(scan: Scan, point: tuple[float, float]) -> Image:
    """Return the region that the networks need for the cell at `point`, in file coordinates."""
    block = np.subtract(point, scan.header.origin) / scan.file_scale // scan.block_size
    column, row = (block - _CONTEXT_BLOCKS).astype(int).tolist()
    size = 2 * _CONTEXT_BLOCKS + 1
    image, _ = scan.read_region((column, row, size, size))
    return replace(image, background_color=_get_background_color(scan))
