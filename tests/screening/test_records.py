import numpy as np
import pytest

from cytograde.core.cell import Cell
from cytograde.screening.records import pack_contours, pack_masks, unpack_contours, unpack_masks


@pytest.mark.parametrize("seed", range(10))
def test_masks_and_contours_round_trip(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 20, 2)
    masks = rng.random((2, height, width)) < 0.5
    cell = unpack_masks(pack_masks(Cell(*masks)), np.array([3, 5, 3 + width, 5 + height]))
    np.testing.assert_array_equal([cell.nucleus, cell.body], masks)
    rings = [rng.uniform(0, 1e6, (count, 2)).round(2) for count in (height, width)]
    for actual, expected in zip(unpack_contours(pack_contours(*rings)), rings, strict=True):
        np.testing.assert_array_equal(actual, expected)
