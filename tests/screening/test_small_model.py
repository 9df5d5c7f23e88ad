import pytest

from cytograde import synthetic
from tests.support.results import find_nearest_rows


@pytest.mark.parametrize("seed", [0, 5])
def test_small_model_finds_and_grades_every_synthetic_cell(screen_small, seed):
    pixels, cells = synthetic.draw_field(seed)
    table = screen_small(pixels, synthetic.MPP).cells
    rows = find_nearest_rows(table, [cell.centre for cell in cells], 2)
    assert len(table) == len(cells)
    assert tuple(rows["grade"]) == synthetic.FIELD_GRADES
