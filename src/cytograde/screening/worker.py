"""The function that workers run, on one tile of a slide or on one untiled image."""

from dataclasses import dataclass, replace

import numpy as np

from cytograde import synthetic
from cytograde.core.image import Image
from cytograde.core.types import Array, XYPair
from cytograde.imaging.background import downsample_region
from cytograde.imaging.grid import BLOCK_SIZE_UM, BlockRegion
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.resampling import resize_approximately
from cytograde.inference.analysis import ImageAnalysis, analyze_tile, analyze_whole_image
from cytograde.io.scan import Scan
from cytograde.io.slide_sampling import read_coarse_region
from cytograde.reporting.thumbnails import (
    ThumbnailOptions,
    encode_jpeg,
    encode_overview,
    get_overview_block_size,
)
from cytograde.screening.cell_encoding import encode_cells
from cytograde.screening.given_masks import GivenMasks
from cytograde.screening.records import TileResult, TileSummary
from cytograde.screening.regions import add_margin, find_material_blocks, find_material_regions
from cytograde.screening.settings import InferenceSettings


@dataclass(frozen=True)
class TileTask:
    key: str
    tile_index: int
    scan: Scan
    settings: InferenceSettings
    thumbnail_options: ThumbnailOptions
    blocks: BlockRegion | None = None  # without the margin; None for an untiled image
    background_color: tuple[float, ...] | None = None
    masks: GivenMasks | None = None


def screen_tile(task: TileTask) -> TileResult:
    try:
        result = _screen_blocks(task, task.blocks) if task.blocks else _screen_whole_image(task)
        task.scan.check_unchanged()
    except Exception as error:  # one tile's failure, even from a bug, must not stop the batch
        return TileResult(TileSummary.from_error(error))
    return result


def warm_up_worker(settings: InferenceSettings) -> None:
    """Load the networks and kernels before a new process gets its first tile."""
    pixels, _ = synthetic.draw_field(0, ["high-grade"], (160, 160), neutrophils=0)
    options = replace(settings.analysis_options, quality_control=False)
    analyze_whole_image(Image(pixels, synthetic.MPP), settings.load_verified_bundle(), options)


def _add_analysis(
    result: TileResult,
    task: TileTask,
    analysis: ImageAnalysis,
    image: Image,
    first_block: tuple[int, int],
) -> TileResult:
    """Add the cells and counts of `image`, whose corner is at the block `first_block`."""
    offset = first_block[0] * task.scan.block_size, first_block[1] * task.scan.block_size
    records, details = encode_cells(analysis, image, offset, task.scan, task.thumbnail_options)
    summary, readability = result.summary, analysis.readability
    unreadable_blocks = (readability.unreadable_blocks + first_block).tolist()
    summary = replace(
        summary,
        non_epithelial_count=summary.non_epithelial_count + int(analysis.non_epithelial_count),
        material_block_count=summary.material_block_count + int(readability.material_count),
        unreadable_blocks=summary.unreadable_blocks + unreadable_blocks,
    )
    return TileResult(
        summary, result.overview, result.cell_records + records, result.details + details
    )


def _screen_whole_image(task: TileTask) -> TileResult:
    image, damaged_blocks = task.scan.read_image()
    overview, fingerprint = b"", task.scan.compute_fingerprint()
    if task.thumbnail_options.is_enabled:
        overview = encode_overview(image.pixels, task.thumbnail_options.overview_pixels)
    bundle, options = task.settings.load_verified_bundle(), task.settings.analysis_options
    cells = task.masks.read_cells(task.scan) if task.masks else None
    analysis = analyze_whole_image(image, bundle, options, cells)
    problem = analysis.quality_problem
    if problem and options.quality_control:
        summary = TileSummary("unsuitable", problem, fingerprint, damaged_blocks=damaged_blocks)
        return TileResult(summary, overview)
    notes = filter(None, [problem and f"quality control would refuse it ({problem})", image.note])
    summary = TileSummary("ok", "; ".join(notes), fingerprint, damaged_blocks=damaged_blocks)
    return _add_analysis(TileResult(summary, overview), task, analysis, image, (0, 0))


def _crop_blocks(array: Array, array_region: BlockRegion, region: BlockRegion) -> Array:
    """Return a view of `region` in `array`, which covers `array_region` at any resolution."""
    side = len(array) // array_region[3]
    left, top = (side * (region[axis] - array_region[axis]) for axis in (0, 1))
    return array[top : top + side * region[3], left : left + side * region[2]]


def _crop_image(image: Image, image_region: BlockRegion, region: BlockRegion) -> Image:
    pixels, valid_mask = (
        array if array is None else np.ascontiguousarray(_crop_blocks(array, image_region, region))
        for array in (image.pixels, image.valid_mask)
    )
    assert pixels is not None
    return replace(image, pixels=pixels, valid_mask=valid_mask)


def _analyze_region(task: TileTask, image: Image) -> ImageAnalysis:
    image, block_size = replace(image, background_color=task.background_color), task.scan.block_size
    # Each block becomes a whole number of normalized pixels, within 0.4% of its true scale.
    normalized = NormalizedImage.from_image(replace(image, mpp=BLOCK_SIZE_UM / block_size))
    bundle, options = task.settings.load_verified_bundle(), task.settings.analysis_options
    return analyze_tile(image, normalized, bundle, options, block_size)


def _screen_blocks(task: TileTask, tile: BlockRegion) -> TileResult:
    scan, padded_tile = task.scan, add_margin(tile)
    tile_image, damaged_blocks = None, list[XYPair]()
    if (coarse := read_coarse_region(scan, padded_tile)) is None:
        tile_image, damaged_blocks = scan.read_region(padded_tile)
        coarse = downsample_region(tile_image.pixels, padded_tile)
    side = get_overview_block_size(scan.grid_size, task.thumbnail_options.overview_pixels)
    overview_size = tile[2] * side, tile[3] * side
    overview = resize_approximately(_crop_blocks(coarse, padded_tile, tile), overview_size).copy()
    result = TileResult(TileSummary())
    assert task.background_color
    for region in find_material_regions(find_material_blocks(coarse, task.background_color), tile):
        padded = add_margin(region)
        if tile_image:
            image = _crop_image(tile_image, padded_tile, padded)
        else:
            image, newly_damaged = scan.read_region(padded)
            damaged_blocks += newly_damaged
        if side > len(coarse) // padded_tile[3]:  # a small slide's overview has a higher resolution
            _crop_blocks(overview, tile, region)[:] = resize_approximately(
                _crop_blocks(image.pixels, padded, region), (region[2] * side, region[3] * side)
            )
        result = _add_analysis(result, task, _analyze_region(task, image), image, padded[:2])
    summary = replace(result.summary, damaged_blocks=damaged_blocks)
    return replace(result, summary=summary, overview=encode_jpeg(overview, overview_size))
