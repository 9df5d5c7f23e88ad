"""The pixel size of each input: stated by its file, given by the user, or estimated."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.inference.pixel_size import PixelSizeEstimate, estimate_pixel_size
from cytograde.inference.quality_control import check_image_size
from cytograde.io.scan import Scan
from cytograde.io.slide_sampling import sample_fields
from cytograde.models.bundle import ModelBundle
from cytograde.runtime.progress import ProgressFactory
from cytograde.runtime.threads import map_in_threads
from cytograde.screening.inputs import Input
from cytograde.screening.options import PixelSizeOption, ScreeningOptions
from cytograde.screening.records import TileSummary
from cytograde.screening.settings import InferenceSettings
from cytograde.screening.tile_store import TileStore

_MAX_SAMPLED_IMAGES, _MAX_SAMPLED_SIDE = 10, 4096  # the side, in pixels, bounds the memory
_NOMINAL_MPP = 0.25  # sets the size of the fields sampled from a slide without a pixel size
_SUFFICIENT_MPP = 0.3  # leaves detail to spare if the stated size is too small
_MIN_REPORTED_DIFFERENCE = 1e-3  # relative
_DECLINED_NOTE = "the images have too few normal cells to estimate the pixel size"
_logger = logging.getLogger(__name__)


def set_pixel_size(scan: Scan, mpp: float, source: str) -> Scan:
    """If `mpp` repeats the file's own size, the aspect ratio of its pixels is kept."""
    is_same = scan.mpp and math.isclose(mpp, scan.mpp)
    pixel_size = scan.header.pixel_size if is_same else (mpp, mpp)
    header = replace(scan.header, pixel_size=pixel_size, pixel_size_source=source)
    return replace(scan, header=header)


def clear_pixel_size(scan: Scan) -> Scan:
    return replace(scan, header=replace(scan.header, pixel_size=None, pixel_size_source=""))


def _override_pixel_size(item: Input, mpp: float, source: str, note: str = "") -> Input:
    assert item.scan
    notes = [note]
    if (own := item.scan.mpp) and abs(mpp / own - 1) > _MIN_REPORTED_DIFFERENCE:
        notes.append(
            f"the {source} pixel size, {mpp:.4g} µm, overrides the file's own, {own:.4g} µm"
        )
    scan = set_pixel_size(item.scan, mpp, source)
    return replace(item, scan=scan, notes=(*item.notes, *filter(None, notes)))


def apply_given_sizes(inputs: Sequence[Input], mpp: PixelSizeOption) -> list[Input]:
    """Apply each input's own `mpp`, or else the run's.

    If only some files state a pixel size, the run's `mpp` applies to the others alone.
    """
    is_mixed = len({bool(item.scan.mpp) for item in inputs if item.scan}) > 1
    updated = []
    for item in inputs:
        if item.scan and mpp and not item.mpp:
            if not (own := item.scan.mpp) or not is_mixed:
                item = replace(item, mpp=mpp)
            elif mpp != "auto" and abs(mpp / own - 1) > _MIN_REPORTED_DIFFERENCE:
                note = "the file's own pixel size is used, and the given one only for files without"
                item = replace(item, notes=(*item.notes, note))
        is_given = item.scan and isinstance(item.mpp, float)
        updated.append(
            _override_pixel_size(item, float(item.mpp or 0), "given") if is_given else item
        )
    return updated


def _ensure_size(scan: Scan) -> Scan:
    return scan if scan.mpp else set_pixel_size(scan, _NOMINAL_MPP, "")


def _crop_center(image: Image) -> Image:
    top, left = (max(side - _MAX_SAMPLED_SIDE, 0) // 2 for side in image.pixels.shape[:2])
    box = np.s_[top : top + _MAX_SAMPLED_SIDE, left : left + _MAX_SAMPLED_SIDE]
    valid_mask = None if image.valid_mask is None else image.valid_mask[box].copy()
    return replace(image, pixels=image.pixels[box].copy(), valid_mask=valid_mask)


def _sample_images(scan: Scan, count: int) -> Iterator[Image]:
    """Yield up to `count` images, whose `mpp` is the scan's if it has one."""
    sized = _ensure_size(scan)
    with suppress(InputError, OSError):  # the image's own row reports it
        if sized.is_tiled:
            images = sample_fields(sized)[:count]
        else:
            images = [_crop_center((sized if scan.is_slide else scan).read_image()[0])]
        yield from (image if scan.mpp else replace(image, mpp=None) for image in images)


def estimate_pooled_size(scans: Sequence[Scan], bundle: ModelBundle) -> PixelSizeEstimate | None:
    """Estimate one pixel size from a sample of `scans`, which share their stated size."""
    if scans[0].mpp and check_image_size(scans[0].header.size, scans[0].mpp):
        scans = list(map(clear_pixel_size, scans))  # an unsupported size is no starting point
    scans = [scan.select_level(_SUFFICIENT_MPP) for scan in scans]
    indices = np.linspace(0, len(scans) - 1, min(len(scans), _MAX_SAMPLED_IMAGES)).round()
    count = math.ceil(_MAX_SAMPLED_IMAGES / len(indices))
    images = [image for index in indices for image in _sample_images(scans[int(index)], count)]
    if not images or not (estimate := estimate_pixel_size(images, bundle)):
        return None
    factor = math.prod(scans[0].file_scale) ** -0.5  # of a pyramid level, or of non-square pixels
    mpp, low, high = (
        float(f"{factor * v:.3g}") for v in (estimate.mpp, estimate.low, estimate.high)
    )
    return replace(estimate, mpp=mpp, low=low, high=high)


def _apply_estimate(item: Input, estimate: PixelSizeEstimate | None) -> Input:
    assert item.scan
    if not estimate:
        return replace(item, notes=(*item.notes, _DECLINED_NOTE)) if item.mpp == "auto" else item
    if item.mpp == "auto":
        return _override_pixel_size(item, estimate.mpp, "estimated", f"estimated at {estimate}")
    if not item.scan.mpp:
        note = f"the size of the cells indicates {estimate}: to use that, set `mpp` to auto"
        return replace(item, notes=(*item.notes, note))
    if estimate.contradicts(item.scan.mpp):
        return replace(item, scale_problem=estimate.describe_contradiction(item.scan.mpp))
    return item


def _compute_cache_key(scans: Iterable[Scan], settings: InferenceSettings) -> str:
    files = [(s.file or s.compute_fingerprint(), s.file_signature, s.header) for s in scans]
    dependencies = repr([files, settings.model_hash, settings.code_hash])
    return hashlib.sha256(dependencies.encode()).hexdigest()


def _estimate_or_log(bundle: ModelBundle, scans: Sequence[Scan]) -> PixelSizeEstimate | None:
    try:
        return estimate_pooled_size(scans, bundle)
    except Exception as error:  # one image's failure, even from a bug, must not stop the batch
        name, cause = scans[0].file or "an array", TileSummary.from_error(error).message
        _logger.warning(f"The pixel size of {name} could not be estimated: {cause}.")
        return None


def _estimate_pools(
    pools: Mapping[str, Sequence[Scan]], bundle: ModelBundle, jobs: int | None
) -> Iterator[tuple[str, PixelSizeEstimate | None]]:
    """Yield each key of `pools` with its estimate."""
    # The readers keep one tiled file open, so threads that read several would evict each other's.
    for is_tiled, job_count in ((False, jobs), (True, 1)):
        keys = [key for key, scans in pools.items() if _ensure_size(scans[0]).is_tiled == is_tiled]
        scans = [pools[key] for key in keys]
        estimates = map_in_threads(partial(_estimate_or_log, bundle), scans, job_count)
        yield from zip(keys, estimates, strict=True)


def _is_checked_by_analysis(pool: Mapping[int, Scan], inputs: Sequence[Input]) -> bool:
    """Analysis checks each field's own size, so a pool of one field adds nothing to that."""
    (index, scan), *others = pool.items()
    if others or not scan.mpp or inputs[index].mpp == "auto":
        return False
    return not (scan.is_slide or scan.is_tiled or check_image_size(scan.header.size, scan.mpp))


def _pool_inputs(inputs: Sequence[Input], options: ScreeningOptions) -> list[dict[int, Scan]]:
    """Return the scans that need an estimate, by input index, in pools that share a camera."""
    is_checked = options.quality_control and not options.single_cell
    pools: dict[object, dict[int, Scan]] = defaultdict(dict)
    for index, item in enumerate(inputs):
        if (scan := item.scan) and (is_checked or item.mpp == "auto" or not scan.mpp):
            header = scan.header
            pools[*sorted(header.size), header.camera, header.pixel_size][index] = scan
    return [pool for pool in pools.values() if not _is_checked_by_analysis(pool, inputs)]


def resolve_pixel_sizes(
    inputs: Sequence[Input],
    options: ScreeningOptions,
    settings: InferenceSettings,
    store: TileStore,
    progress_factory: ProgressFactory,
) -> list[Input]:
    """Set each input's pixel size, and check stated sizes against the cells."""
    inputs, cached = apply_given_sizes(inputs, options.mpp), store.read_cached_values()
    pools = {_compute_cache_key(p.values(), settings): p for p in _pool_inputs(inputs, options)}
    pending = {
        key: list(pool.values())
        for key, pool in pools.items()
        # An image that fails for lack of an estimate is retried, like a failed tile.
        if key not in cached or (not cached[key] and any(inputs[i].mpp == "auto" for i in pool))
    }
    progress = progress_factory("Checking the pixel size") if pending else None
    estimates = _estimate_pools(pending, settings.bundle, options.jobs)
    for completed_count, (key, estimate) in enumerate(estimates, 1):
        cached[key] = estimate and asdict(estimate)
        store.add_cached_value(key, cached[key])
        if progress:
            progress(completed_count, len(pending))
    for key, pool in pools.items():
        estimate = cached[key] and PixelSizeEstimate(**cached[key])
        for index in pool:
            inputs[index] = _apply_estimate(inputs[index], estimate)
    return inputs
