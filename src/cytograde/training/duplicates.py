"""Removal of repeated and conflicting labels for one cell."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cytograde.core.errors import InputError
from cytograde.datasets.sample import Sample
from cytograde.io.header import FilePath

_SAME_CELL_DISTANCE_UM = 2.0
_MAX_LISTED = 5
_logger = logging.getLogger(__name__)


def _hash_file(file: FilePath | None) -> str:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest() if file else ""
    except OSError, KeyError:  # The error is reported when the sample's image is read.
        return str(file)


def _iterate_cells(samples: Sequence[Sample]) -> Iterator[list[int]]:
    """Yield the indices of the samples of each cell. Copies of a file count as one image."""
    by_image, hash_file = defaultdict(list), cache(_hash_file)
    for index, sample in enumerate(samples):
        is_slide = sample.scan and sample.scan.is_slide
        image = str(sample.file) if is_slide else hash_file(sample.file)
        by_image[image, None if sample.point else hash_file(sample.nucleus_mask)].append(index)
    for indices in by_image.values():
        points = [np.multiply(samples[i].point or (0, 0), samples[i].mpp or 1) for i in indices]
        tree = KDTree(points)
        pairs = tree.sparse_distance_matrix(tree, _SAME_CELL_DISTANCE_UM, output_type="coo_matrix")
        pairs.data[:] = 1  # a distance of 0 is an edge too
        components = defaultdict(list)
        for index, component in zip(indices, connected_components(pairs)[1], strict=True):
            components[component].append(index)
        yield from components.values()


def _describe_conflict(samples: Sequence[Sample]) -> str:
    position = " at ({:.0f}, {:.0f})".format(*samples[0].point) if samples[0].point else ""
    labels = " and ".join(dict.fromkeys(sample.label for sample in samples))
    return f"{samples[0].name}{position} is labelled {labels}"


def remove_duplicates(
    samples: Sequence[Sample], get_classes: Callable[[str], Set[object]]
) -> list[Sample]:
    """Keep each cell's most specific label, or none if its labels conflict.

    `get_classes` returns the classes that a label allows.
    """
    get_classes, kept, conflicts, repeat_count = cache(get_classes), [], [], 0
    for indices in _iterate_cells(samples):
        best = min(indices, key=lambda index: len(get_classes(samples[index].label)))
        if all(get_classes(samples[best].label) <= get_classes(samples[i].label) for i in indices):
            kept.append(best)
            repeat_count += len(indices) - 1
        else:
            conflicts.append(_describe_conflict([samples[index] for index in indices]))
    if repeat_count:
        _logger.warning(f"Each cell counts once. Repeated labels left out: {repeat_count:,}.")
    if conflicts:
        listed = "; ".join(conflicts[:_MAX_LISTED]) + "; ..." * (len(conflicts) > _MAX_LISTED)
        message = f"Cells left out because their labels conflict: {len(conflicts):,}. {listed}."
        if not kept:
            raise InputError(f"there is no labelled cell to learn from. {message}")
        _logger.warning(message)
    return [samples[index] for index in sorted(kept)]
