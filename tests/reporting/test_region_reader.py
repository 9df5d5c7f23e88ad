import cv2
import numpy as np
import openslide
import pytest

from cytograde.io.scan import open_scan
from cytograde.reporting.region_reader import PADDING_GRAY, RegionReader


@pytest.mark.parametrize("downsample", [1, 2, 4, 8, 16])
def test_slide_region_equals_openslide(slide, downsample):
    left, top, side = 336, 592, 200 * downsample
    region = RegionReader(open_scan(slide)).read_region((left, top, side, side), (200, 200))
    pixels = np.asarray(openslide.OpenSlide(slide).read_region((left, top), 0, (side, side)))
    expected = cv2.resize(pixels[..., :3], (200, 200), interpolation=cv2.INTER_AREA)
    error = np.abs(region.astype(int) - expected).mean()
    assert error < (0.5 if downsample == 1 else 5)  # each level has its own JPEG noise
    assert error < np.abs(np.roll(region, 1, axis=1).astype(int) - expected).mean()


def test_region_is_padded_outside_image(field):
    reader = RegionReader(open_scan(field[0]))
    region = reader.read_region((-10, 940, 40, 40), (40, 40))
    assert np.array_equal(region[:20, 10:], field[0][940:, :30])
    assert (region[20:] == PADDING_GRAY).all() and (region[:, :10] == PADDING_GRAY).all()
    assert (reader.read_region((5000, 5000, 40, 40), (8, 8)) == PADDING_GRAY).all()
