from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cytograde import load_model
from cytograde.core.image import Image
from cytograde.inference import postprocessing
from cytograde.inference.analysis import analyze_image
from cytograde.inference.flags import compute_overlap_flags


@pytest.mark.parametrize("seed", range(20))
def test_suppression_matches_greedy_reference(seed):
    rng = np.random.default_rng(seed)
    centers, detections = rng.uniform(0, 15, (80, 2)), np.zeros(80, postprocessing.DETECTION_DTYPE)
    detections["priority"], detections["radius_um"] = rng.permutation(80), rng.uniform(2, 8, 80)
    expected = []
    for index in np.argsort(-detections["priority"]):
        distances = np.hypot(*(centers[expected] - centers[index]).T)
        if (distances > max(0.25 * detections["radius_um"][index], 1.2)).all():
            expected.append(index)
    assert set(postprocessing.filter_detections(centers, detections)) == set(expected)


def test_normal_duplicate_never_suppresses_abnormal_cell(field):
    analysis = analyze_image(Image(field[0], 0.25), load_model())
    grades = analysis.predictions.grade_indices
    pair = analysis.predictions[[grades.argmin(), grades.argmax()]]
    pair = replace(pair, detection_scores=np.array([1.0, 0.05]))
    detections = postprocessing.describe_detections(analysis.cells[:1] * 2, pair, 0.25, False)
    assert postprocessing.filter_detections(np.zeros((2, 2)), detections).tolist() == [1]


def test_given_outlines_are_never_suppressed():
    detections = np.array([(1, 5, True), (2, 5, True)], postprocessing.DETECTION_DTYPE)
    assert len(postprocessing.filter_detections(np.zeros((2, 2)), detections)) == 2


@pytest.mark.parametrize("seed", range(5))
def test_overlap_flags_match_all_pairwise_distances(seed):
    rng = np.random.default_rng(seed)
    centers, radii = rng.uniform(0, 200, (80, 2)), rng.uniform(2, 8, 80)
    expected = np.sort(cdist(centers, centers))[:, 1] < 3 * radii
    assert (compute_overlap_flags(centers, radii) > 0).tolist() == expected.tolist()
