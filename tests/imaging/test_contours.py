import numpy as np
import pytest
import shapely

from cytograde.imaging.contours import trace_cell_contours, trace_contour
from cytograde.imaging.region import Region


@pytest.mark.parametrize("seed", range(100))
def test_any_outline_is_a_valid_polygon_around_exactly_its_pixels(seed):
    rng = np.random.default_rng(seed)
    region = Region.from_mask(rng.random((12, 12)) < rng.uniform(0.1, 0.7))
    outline = shapely.Polygon(trace_contour(region.mask, 100, 7))
    rows, columns = np.indices(region.mask.shape)
    assert outline.is_valid
    assert np.array_equal(shapely.contains_xy(outline, columns + 100.5, rows + 7.5), region.mask)
    assert outline.bounds[:2] == (100, 7)


def test_batched_contours_equal_those_of_single_cells(field):
    cells, scale, offset = field[1], (1.5, 2.0), (1000, 50)
    for cell, rings in zip(cells, trace_cell_contours(cells, scale, offset), strict=True):
        for ring, expected in zip(rings, trace_cell_contours([cell])[0], strict=True):
            np.testing.assert_array_equal(ring, (expected + offset) * scale)
