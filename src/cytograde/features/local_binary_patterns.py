"""Rotation-invariant uniform local binary patterns (Ojala et al., 2002): 8 points at radius 2."""

import numpy as np

from cytograde.core.types import Array
from cytograde.features._kernels.patch import MASKED_VALUE
from cytograde.runtime.jit import jit_kernel

_NONUNIFORM_BIN = 9
_INVALID_BIT = MASKED_VALUE  # set in the code of a pixel whose neighborhood leaves the nucleus
# A diagonal point lies √2 - 1 beyond the adjacent diagonal pixel on both axes. scikit-image rounds
# that to 0.41421. Integer weights make the interpolation exact, so a tie is always a tie.
_INNER_WEIGHT, _SIDE_WEIGHT, _CORNER_WEIGHT = 58579.0**2, 58579.0 * 41421, 41421.0**2
_TOTAL_WEIGHT = 1e10
# A code is uniform if it has at most two transitions around the circle. Its bin is its bit count.
_CODE_BINS = np.array(
    [
        code.bit_count()
        if (code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2
        else _NONUNIFORM_BIN
        for code in range(256)
    ]
)


@jit_kernel
def _compare_diagonal(center: int, inner: int, side: int, other_side: int, corner: int) -> int:
    """Return 1 if the interpolated point is at least `center`, and otherwise 0."""
    value = _INNER_WEIGHT * inner + _SIDE_WEIGHT * (side + other_side) + _CORNER_WEIGHT * corner
    return int(value >= _TOTAL_WEIGHT * center)


@jit_kernel
def compute_lbp_features(patch: Array) -> Array:
    """Return the fraction of pixels in each of the 10 bins, or NaN if no pixel is valid."""
    height, width = patch.shape
    code_counts, codes = np.zeros(2 * _INVALID_BIT, np.int64), np.empty(width, np.uint16)
    for y in range(height - 4):
        a, b, c, d, e = patch[y], patch[y + 1], patch[y + 2], patch[y + 3], patch[y + 4]
        for x in range(width - 4):
            center = c[x + 2]
            # The mask has no holes, so the 5 × 5 square is inside it if the square's border is.
            border = a[x] | a[x + 1] | a[x + 2] | a[x + 3] | a[x + 4] | b[x] | b[x + 4] | c[x]
            border |= e[x] | e[x + 1] | e[x + 2] | e[x + 3] | e[x + 4] | d[x] | d[x + 4] | c[x + 4]
            codes[x] = (
                (border & _INVALID_BIT)
                | int(c[x + 4] >= center)
                | _compare_diagonal(center, b[x + 3], a[x + 3], b[x + 4], a[x + 4]) << 1
                | int(a[x + 2] >= center) << 2
                | _compare_diagonal(center, b[x + 1], a[x + 1], b[x], a[x]) << 3
                | int(c[x] >= center) << 4
                | _compare_diagonal(center, d[x + 1], e[x + 1], d[x], e[x]) << 5
                | int(e[x + 2] >= center) << 6
                | _compare_diagonal(center, d[x + 3], e[x + 3], d[x + 4], e[x + 4]) << 7
            )
        for x in range(width - 4):
            code_counts[codes[x]] += 1
    histogram = np.zeros(_NONUNIFORM_BIN + 1)
    for code in range(_INVALID_BIT):
        histogram[_CODE_BINS[code]] += code_counts[code]
    return histogram / histogram.sum()
