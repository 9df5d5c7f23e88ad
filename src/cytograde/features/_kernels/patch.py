"""The input of the texture kernels: the nucleus's gray levels, padded with MASKED_VALUE."""

import numpy as np

from cytograde.core.types import Array
from cytograde.runtime.jit import jit_kernel

# Greater than every gray level, so no kernel needs the mask or a bounds check.
MASKED_VALUE = 256
GRAY_LEVEL_COUNT = 256


@jit_kernel
def pad_masked_patch(gray: Array, mask: Array) -> Array:
    height, width = mask.shape
    patch = np.full((height + 2, width + 2), MASKED_VALUE, np.uint16)
    for y in range(height):
        for x in range(width):
            patch[y + 1, x + 1] = gray[y, x] if mask[y, x] else MASKED_VALUE
    return patch


@jit_kernel
def compute_histogram(patch: Array) -> Array:
    histogram = np.zeros(GRAY_LEVEL_COUNT + 1, np.int64)
    for gray in patch.ravel():
        histogram[gray] += 1
    return histogram[:GRAY_LEVEL_COUNT]
