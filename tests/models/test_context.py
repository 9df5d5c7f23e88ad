from dataclasses import replace

import numpy as np
import pytest

from cytograde.core.image import Image
from cytograde.imaging.normalization import NormalizedImage
from cytograde.models.context import CONTEXT_RADIUS_UM, compute_context
from tests.support.small_model import build_small_model


def compute_reference_context(centers, probabilities):
    shares = []
    for center in centers:
        counts = np.zeros(3)
        for other, probability in zip(centers, probabilities, strict=True):
            if 3.5 < (distance := np.hypot(*(center - other))) < CONTEXT_RADIUS_UM:
                counts += min((CONTEXT_RADIUS_UM - distance) / 8, 1) * probability
        shares.append(counts / (counts.sum() + 1))
    return np.array(shares)


@pytest.mark.parametrize("seed", range(3))
def test_context_matches_a_loop_over_all_pairs(seed):
    rng = np.random.default_rng(seed)
    centers, probabilities = rng.uniform(0, 120, (60, 2)), rng.dirichlet([1] * 4, 60)[:, :3]
    indices = rng.permutation(60)[:25]
    expected = compute_reference_context(centers, probabilities)[indices]
    np.testing.assert_allclose(compute_context(centers, probabilities, indices), expected)


def test_isolated_or_repeated_detection_has_no_context():
    centers = np.array([[0.0, 0], [2, 0], [100, 0]])
    assert not compute_context(centers, np.eye(3), np.arange(3)).any()


def test_outputs_do_not_depend_on_which_other_objects_are_selected(field):
    classifier = build_small_model().cell_classifier
    thresholds = replace(classifier.thresholds, context_weights=(1.0, 2.0, 3.0))
    classifier = replace(classifier, thresholds=thresholds)
    image = NormalizedImage.from_image(Image(field[0], 0.25))
    centers = np.array([cell.centre for cell in field[1]])
    centers = np.vstack([centers, centers + 30])
    scores, indices = np.ones(len(centers)), np.arange(len(centers))
    outputs = classifier.compute_outputs_in_context(image, centers, scores, indices)
    assert (outputs > classifier.compute_outputs(image, centers) + 0.1).any()
    for subset in (indices[:0], indices[::-3]):
        actual = classifier.compute_outputs_in_context(image, centers, scores, subset)
        np.testing.assert_allclose(actual, outputs[subset], atol=1e-5)
