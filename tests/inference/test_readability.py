import cv2
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cytograde import load_model, synthetic
from cytograde.core.image import Image
from cytograde.inference.analysis import analyze_image


@pytest.fixture(scope="module")
def pixels():
    """A field of 6 × 4 blocks."""
    return synthetic.draw_field(4, ["NILM"] * 18 + ["high-grade"] * 4, (1024, 1536))[0]


def test_sharp_field_has_no_unreadable_block(pixels):
    readability = analyze_image(Image(pixels, 0.25), load_model()).readability
    assert readability.material_count > 18 and not len(readability.unreadable_blocks)


def test_blurred_blocks_are_located(pixels):
    blurred = pixels.copy()
    blurred[:, 1024:] = cv2.GaussianBlur(pixels, (0, 0), 12)[:, 1024:]
    columns = analyze_image(Image(blurred, 0.25), load_model()).readability.unreadable_blocks[:, 0]
    assert len(columns) >= 5 and columns.min() >= 4


def test_black_stitching_gaps_are_background(pixels):
    stitched = pixels.copy()
    stitched[500:540] = stitched[:, 700:900] = 0
    analysis, reference = (analyze_image(Image(x, 0.25), load_model()) for x in (stitched, pixels))
    assert analysis.quality_problem is None and not len(analysis.readability.unreadable_blocks)
    distances = cdist(reference.predictions.centers, analysis.predictions.centers)
    x, y = reference.predictions.centers.T
    is_clear_of_gaps = (np.abs(y - 520) > 100) & (np.abs(x - 800) > 180)
    assert is_clear_of_gaps.sum() > 8 and distances[is_clear_of_gaps].min(axis=1).max() < 2
    assert distances.min(axis=0).max() < 20  # no new detections
