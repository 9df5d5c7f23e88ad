"""Galloway's run-length features, averaged over 4 directions × 256, 16, 4 and 2 levels."""

import numpy as np

from cytograde.core.types import Array
from cytograde.features._kernels.patch import GRAY_LEVEL_COUNT, MASKED_VALUE
from cytograde.runtime.jit import jit_kernel

_DROPPED_BITS = (0, 4, 6, 7)


@jit_kernel
def _find_breaks(flat: Array, stride: int, line: Array, breaks: Array) -> int:
    """Concatenate one direction's lines into `line`, and list the indices where it changes."""
    size = 0
    for start in range(stride):
        for index in range(start, len(flat), stride):
            line[np.uint64(size)] = flat[np.uint64(index)]
            size += 1
    break_count = 0
    for index in range(1, size):
        breaks[np.uint64(break_count)] = index
        break_count += line[np.uint64(index)] != line[np.uint64(index - 1)]
    return break_count


@jit_kernel
def _count_runs(
    line: Array,
    breaks: Array,
    break_count: int,
    bits: int,
    level_histogram: Array,
    length_histogram: Array,
) -> int:
    """Count runs with `bits` low bits dropped, keeping only the `breaks` that remain."""
    kept_count = 0
    for index in breaks[:break_count]:
        breaks[np.uint64(kept_count)] = index
        kept_count += (line[index] ^ line[np.uint64(index - 1)]) >> bits != 0
    level_histogram[:] = 0
    length_histogram[:] = 0
    for run in range(kept_count - 1):
        gray = line[breaks[run]]
        if gray != MASKED_VALUE:
            level_histogram[np.uint64(gray >> bits)] += 1
            length_histogram[np.uint64(breaks[run + 1] - breaks[run])] += 1
    return kept_count


@jit_kernel
def compute_run_length_features(patch: Array, histogram: Array) -> Array:
    width, flat = patch.shape[1], patch.ravel()
    line, breaks = np.empty_like(flat), np.empty(len(flat), np.uint32)
    level_histogram, length_histogram = (
        np.empty(GRAY_LEVEL_COUNT, np.int64),
        np.empty(max(patch.shape), np.int64),
    )
    area, sums = histogram.sum(), np.zeros(5)
    # The masked border ends every run, so each direction is a stride through the flat array.
    for stride in (1, width - 1, width, width + 1):
        break_count = _find_breaks(flat, stride, line, breaks)
        for bits in _DROPPED_BITS:
            break_count = _count_runs(
                line, breaks, break_count, bits, level_histogram, length_histogram
            )
            level_squares = length_squares = short_emphasis = long_emphasis = 0.0
            for n in level_histogram:
                level_squares += n * n
            for length in range(1, len(length_histogram)):
                n = length_histogram[length]
                length_squares += n * n
                short_emphasis += n / length**2
                long_emphasis += n * length**2
            run_count = level_histogram.sum()
            sums[0] += level_squares / run_count
            sums[1] += run_count / area
            sums[2] += short_emphasis / run_count
            sums[3] += long_emphasis / run_count
            sums[4] += length_squares / run_count
    return sums / (4 * len(_DROPPED_BITS))
