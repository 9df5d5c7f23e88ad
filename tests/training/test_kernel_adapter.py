from dataclasses import replace

import numpy as np
import pytest

from cytograde.models.model_file import load_model
from cytograde.training.kernel_adapter import AdapterSettings, fit_adapter
from cytograde.training.labelled_outputs import LabelledOutputs

NILM, LSIL, HSIL = range(3)


def create_cluster(position, predicted_class, allowed_classes, seed, count=50):
    """Return cells of the small model whose embeddings lie around `position`."""
    rng, empty = np.random.default_rng(seed), np.full(count, "")
    logits = np.tile(3 * np.eye(4)[predicted_class], (count, 1))
    outputs = np.hstack([logits, position + 0.3 * rng.normal(size=(count, 3))])
    allowed = np.tile(np.isin(range(4), allowed_classes), (count, 1))
    return LabelledOutputs(outputs, np.ones(count), allowed, empty, empty, empty)


@pytest.fixture
def classifier(small_model):
    return load_model(small_model).cell_classifier


@pytest.fixture
def anchors():
    clusters = [create_cluster(2 * np.eye(3)[index], index, [index], index) for index in range(3)]
    return LabelledOutputs.concatenate(clusters)


def test_cells_far_from_all_labels_are_unchanged(classifier, anchors):
    cells, far = create_cluster(-1, HSIL, [NILM], 3), create_cluster(20, HSIL, [HSIL], 4)
    adapted = fit_adapter(classifier, cells, anchors)
    assert (cells.predict_classes(adapted) == NILM).all()
    before, after = (
        model.compute_probabilities(far.outputs, far.detection_scores)
        for model in (classifier, adapted)
    )
    np.testing.assert_allclose(after, before, atol=1e-9)


def test_anchors_protect_neighboring_high_grade_cells(classifier, anchors):
    false_alarms = create_cluster((0, -1.2, 2), HSIL, [NILM], 3)
    high_grade = create_cluster((0, 0, 2), HSIL, [HSIL], 4)
    without_anchors = replace(AdapterSettings(), anchor_weights=(0, 0, 0))
    unprotected = fit_adapter(classifier, false_alarms, anchors, without_anchors)
    assert np.mean(high_grade.predict_classes(unprotected) == HSIL) < 0.5
    adapted = fit_adapter(classifier, false_alarms, anchors)
    assert np.mean(high_grade.predict_classes(adapted) == HSIL) >= 0.9
    assert np.mean(false_alarms.predict_classes(adapted) == NILM) > 0.6


def test_partial_label_keeps_the_order_of_its_classes(classifier, anchors):
    missed = create_cluster(-1, NILM, [LSIL, HSIL], 3)
    missed.outputs[:, HSIL] += 1
    assert (missed.predict_classes(fit_adapter(classifier, missed, anchors)) == HSIL).all()
