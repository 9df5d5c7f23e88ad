"""A labelled data set as `evaluate` reads it: by image, with groups and pixel hashes."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.names import unify_spellings
from cytograde.datasets import cric
from cytograde.datasets.cohort import parse_groups_from_paths
from cytograde.datasets.labels import parse_label
from cytograde.datasets.readers import complete_samples, read_dataset
from cytograde.datasets.sample import Sample
from cytograde.inference.quality_control import NO_PIXEL_SIZE_MESSAGE
from cytograde.io.scan import Scan, open_scan, release_scan_cache
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import load_model
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.runtime.threads import map_in_threads
from cytograde.screening.options import parse_mpp
from cytograde.screening.pixel_sizes import clear_pixel_size, estimate_pooled_size

LEVELS = ("cell", "image")
_MAX_CROP_SIZE_UM = 120  # Images that are typically longer than this show more than one cell.
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledImage:
    """One image, or one region of a slide, with all its samples."""

    samples: tuple[Sample, ...]
    pixel_hash: str  # For a slide or a region of one, it is the slide's fingerprint.
    size_um: float  # of the longer side
    slide: Scan | None = None  # set if the label describes a whole slide
    level: str = ""
    group: str = ""
    case: str = ""  # the group, if that has one diagnosis as a patient or a slide does

    @property
    def name(self) -> str:
        return self.samples[0].name


@dataclass(frozen=True)
class EvaluationDataset:
    images: tuple[LabelledImage, ...]
    all_cells_labelled: bool  # whether a detection that matches no label is a false positive
    errors: tuple[str, ...] = ()  # one per image that could not be read

    def exclude_images(self, hashes: Collection[str]) -> EvaluationDataset:
        excluded = frozenset(hashes)
        return replace(self, images=tuple(i for i in self.images if i.pixel_hash not in excluded))


def get_training_image_hashes(bundle: ModelBundle) -> frozenset[str]:
    """Return the bundle's own hashes, and the shipped model's if it shares a trained network."""
    shipped = load_model()
    uses_shipped_network = any(
        getattr(bundle, part).network == getattr(shipped, part).network
        for part in ("detector", "cell_classifier", "segmenter")
    )
    inherited = shipped.training_image_hashes if uses_shipped_network else ()
    return frozenset((*bundle.training_image_hashes, *inherited))


@lru_cache(maxsize=16)
def _get_fingerprint(scan: Scan) -> str:
    return scan.compute_fingerprint()


def get_slide_hashes(samples: Iterable[Sample]) -> set[str]:
    """Return the hashes under which `evaluate` knows the slides that `samples` lie in."""
    scans = {sample.scan for sample in samples if sample.scan and sample.is_slide_region}
    return set(map(_get_fingerprint, scans))


def _inspect_image(samples: tuple[Sample, ...]) -> LabelledImage | str:
    """Return the image's hash and size, or else an error message."""
    first = samples[0]
    try:
        scan = first.scan or open_scan(first.file, first.mpp)
        if scan.mpp is None:
            raise InputError(NO_PIXEL_SIZE_MESSAGE)
        size_um = max(scan.header.size) * scan.mpp
        if first.is_slide_region or (scan.is_tiled and not first.has_masks):
            slide = None if first.point else scan
            return LabelledImage(samples, _get_fingerprint(scan), size_um, slide)
        return LabelledImage(samples, first.read_image().compute_hash(), size_um)
    except (InputError, OSError) as error:
        return f"{first.name}: {error}"


def _estimate_pixel_sizes(samples: Sequence[Sample], path: Path) -> list[Sample]:
    """Estimate one size for the images that share their dimensions and camera, as `screen` does."""
    scans, pools, estimated = {}, defaultdict(list), []
    for sample in samples:
        try:
            if sample.name not in scans:
                scans[sample.name] = clear_pixel_size(open_scan(sample.file))
        except InputError, OSError:  # The error is reported when the image is read.
            estimated.append(sample)
            continue
        header = scans[sample.name].header
        pools[*sorted(header.size), header.camera].append(sample)
    for pool in pools.values():
        names = dict.fromkeys(sample.name for sample in pool)
        if not (estimate := estimate_pooled_size([scans[name] for name in names], load_model())):
            raise InputError(
                f"{pool[0].name} and the images of its size have too few normal cells to "
                "estimate the pixel size: set `mpp` to a number"
            )
        _logger.warning(
            f"The pixel size of {len(names):,} images is estimated at {estimate.mpp:g} µm (95% "
            f"interval {estimate.low:g} to {estimate.high:g})."
        )
        estimated += complete_samples(pool, path, estimate.mpp)
    return estimated


def apply_categories(samples: Iterable[Sample]) -> list[Sample]:
    """Where a reviewer gave a category within the grade, make that the label."""

    def is_refinement(category: str, label: str) -> bool:
        finer, coarser = parse_label(category), parse_label(label)
        return bool(finer and coarser and finer.grade == coarser.grade)

    return [
        replace(s, label=s.category) if s.category and is_refinement(s.category, s.label) else s
        for s in samples
    ]


def collect_samples_by_image(samples: Iterable[Sample]) -> list[tuple[Sample, ...]]:
    by_image = defaultdict(list)
    for sample in samples:
        by_image[sample.name, sample.is_slide_region and sample.point].append(sample)
    return list(map(tuple, by_image.values()))


def _assign_levels(images: list[LabelledImage], level: str | None) -> list[LabelledImage]:
    def get_stated_level(image: LabelledImage) -> str | None:
        sample = image.samples[0]
        if image.slide:
            return "image"
        if sample.level is not None:
            return "cell" if sample.level == "cell" else "image"
        return "cell" if sample.point or sample.has_masks else None

    if level == "cell" and any(i.slide or i.samples[0].level == "image" for i in images):
        raise InputError("`level` cannot be 'cell': this data set labels images, and no cells")
    if level == "image" and any(image.samples[0].is_slide_region for image in images):
        raise InputError("`level` cannot be 'image': this data set labels cells in whole slides")
    default = level or "cell"
    if not level and (sizes := [i.size_um for i in images if not get_stated_level(i)]):
        default = "cell" if np.median(sizes) <= _MAX_CROP_SIZE_UM else "image"
        _logger.warning(
            f"The images are about {np.median(sizes):.0f} µm long, so each label is taken to "
            f"describe one {default}. Set `level` to choose otherwise."
        )
    return [replace(i, level=level or get_stated_level(i) or default) for i in images]


def _assign_groups(images: list[LabelledImage], group_by: str | None) -> list[LabelledImage]:
    groups = unify_spellings(
        parse_groups_from_paths(pd.Series([image.name for image in images]), group_by)
        if group_by
        else [image.samples[0].group or "" for image in images]
    )
    if not any(groups):
        _logger.warning(
            "The images have no groups, so the intervals treat them as independent and may be too "
            "narrow. Add a group column, or set `group_by`."
        )
    labels = {(g, s.label) for g, image in zip(groups, images, strict=True) for s in image.samples}
    are_cases = bool(group_by) or len(labels) == len(set(groups))
    return [
        replace(image, group=group, case=group if are_cases and image.level == "image" else "")
        for image, group in zip(images, groups, strict=True)
    ]


def load_evaluation_dataset(
    path: Path,
    mpp: float | str | None = None,
    group_by: str | None = None,
    level: str | None = None,
    all_cells_labelled: bool | None = None,
    jobs: int | None = None,
    progress: ProgressFactory = ignore_progress,
) -> EvaluationDataset:
    """Read the labels and hash the images. The parameters are those of `evaluate`."""
    if level not in (*LEVELS, None):
        raise InputError(f"`level` must be 'cell' or 'image', not {level!r}")
    size = parse_mpp(mpp)
    samples = apply_categories(read_dataset(path, None if size == "auto" else size))
    if size == "auto":
        samples = _estimate_pixel_sizes(samples, path)
    by_image = collect_samples_by_image(samples)
    results = list(map_in_threads(_inspect_image, by_image, jobs, progress("Reading")))
    release_scan_cache()
    errors = tuple(result for result in results if isinstance(result, str))
    images = [result for result in results if isinstance(result, LabelledImage)]
    if not images:
        raise InputError(f"no image could be read. {errors[0]}")
    if all_cells_labelled is None:
        all_cells_labelled = path.name == cric.TABLE_NAME or (path / cric.TABLE_NAME).exists()
    images = _assign_groups(_assign_levels(images, level), group_by)
    return EvaluationDataset(tuple(images), all_cells_labelled, errors)
