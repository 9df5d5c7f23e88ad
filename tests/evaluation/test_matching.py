import numpy as np

from cytograde.core.cell import Cell
from cytograde.evaluation.matching import CellAnnotation, match_detections


def match_points(points, centers, mpp=1.0):
    annotations = [CellAnnotation(point) for point in points]
    return match_detections(annotations, np.reshape(centers, (-1, 2)), mpp).tolist()


def test_points_match_within_five_micrometers():
    assert match_points([(0, 0)], [(19, 0)], 0.25) == [0]
    assert match_points([(0, 0)], [(21, 0)], 0.25) == [-1]
    assert match_points([(0, 0)], []) == [-1]


def test_detection_matches_only_one_label():
    assert match_points([(0, 0), (3, 0)], [(2, 0)]) == [-1, 0]


def test_matching_maximizes_pair_count_before_distance():
    assert match_points([(0, 0), (5, 0)], [(1, 0), (-4, 0)]) == [1, 0]


def test_boxes_and_outlines_match_by_containment():
    triangle = np.tri(40, dtype=bool)
    box = CellAnnotation((20, 20), box=np.array([[0, 0], [40, 40]]))
    outline = CellAnnotation((120, 20), Cell(triangle, triangle, 100, 0))
    centers = np.array([(45, 20), (38, 38), (135, 5), (102, 38)])
    assert match_detections([box, outline], centers, 1.0).tolist() == [1, 3]
