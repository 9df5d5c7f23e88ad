import numpy as np

import cytograde
from tests.support.measure import draw_disc


def test_the_largest_piece_is_that_with_most_pixels_not_the_widest():
    grey = np.zeros((101, 101), np.uint8)
    assert (
        cytograde.measure(grey, draw_disc(20) | draw_disc(40) & ~draw_disc(38))["nucleus_area"]
        == draw_disc(20).sum()
    )
