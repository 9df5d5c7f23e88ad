import numpy as np
import pytest

import cytograde
from cytograde import synthetic
from cytograde.core.image import Image
from cytograde.evaluation.metrics import compute_dice
from cytograde.imaging.normalization import NormalizedImage
from cytograde.models import detector, kmeans
from tests.support.results import find_nearest_rows


def test_detector_tiling_does_not_change_detections(field, monkeypatch):
    network, image = (
        cytograde.load_model().detector,
        NormalizedImage.from_image(Image(field[0], 0.25)),
    )
    untiled = network.detect_nuclei(image)
    monkeypatch.setattr(detector, "_MAX_TILE_SIZE", 128)
    for tiled, expected in zip(network.detect_nuclei(image), untiled, strict=True):
        np.testing.assert_allclose(tiled, expected, atol=1e-3)


def test_known_nucleus_is_outlined_even_where_the_segmenter_sees_none():
    image = NormalizedImage.from_image(Image(np.full((200, 200, 3), 240, np.uint8), 0.5))
    (cell,) = cytograde.load_model().segmenter.segment_cells(image, np.array([[100.0, 100.0]]))
    assert cell.nucleus.any()


def test_kmeans_is_seeded_and_finds_three_colors(crop):
    noisy = np.random.default_rng(0).integers(0, 256, (60, 60, 3), np.uint8)
    assert np.array_equal(kmeans.compute_masks(noisy), kmeans.compute_masks(noisy))
    nucleus, body = kmeans.compute_masks(crop[0])
    assert min(compute_dice(nucleus, crop[1]), compute_dice(body, crop[2])) > 0.95


def test_kmeans_splits_a_field_among_its_nuclei():
    pixels, expected = synthetic.draw_field(2, ["high-grade"] * 4, (600, 800), neutrophils=0)
    cells = cytograde.screen(pixels, 0.25, segmenter="kmeans").cells
    rows = find_nearest_rows(cells, [cell.centre for cell in expected], within=2)
    assert len(cells) == 4
    assert rows["cell_area"].tolist() == pytest.approx(
        [c.body.sum() / 16 for c in expected], rel=0.2
    )
