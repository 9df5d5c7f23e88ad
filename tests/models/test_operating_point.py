import numpy as np
import pytest

from cytograde import load_model
from cytograde.core.classes import GRADE_BY_CATEGORY, Role


@pytest.fixture(scope="module")
def classifier():
    return load_model().cell_classifier


@pytest.fixture(scope="module")
def probabilities(classifier):
    return np.random.default_rng(0).dirichlet([0.15] * len(classifier.schema.classes), 5000)


def find_abnormal(classifier, probabilities, name, **options):
    point, schema = classifier.operating_points[name], classifier.schema
    return schema.get_role_mask(Role.ABNORMAL)[
        point.assign_classes(schema, probabilities, **options)
    ]


def test_operating_points_are_nested(classifier, probabilities):
    sensitive, balanced, specific = (
        find_abnormal(classifier, probabilities, name)
        for name in ("sensitive", "balanced", "specific")
    )
    assert (sensitive >= balanced).all() and (balanced >= specific).all()
    assert sensitive.sum() > balanced.sum() > specific.sum()


def test_known_cell_is_never_non_epithelial_and_keeps_its_side(classifier, probabilities):
    point, schema = classifier.operating_points["balanced"], classifier.schema
    assert (schema.grade_indices[point.assign_classes(schema, probabilities)] < 0).any()
    assert (schema.grade_indices[point.assign_classes(schema, probabilities, True)] >= 0).all()
    assert np.array_equal(
        find_abnormal(classifier, probabilities, "balanced"),
        find_abnormal(classifier, probabilities, "balanced", is_known_cell=True),
    )


def test_certain_class_is_assigned_at_every_operating_point(classifier):
    one_hot = np.eye(len(classifier.schema.classes))
    for point in classifier.operating_points.values():
        assert point.assign_classes(classifier.schema, one_hot).tolist() == [*range(len(one_hot))]


def test_each_category_lies_within_its_grade(classifier):
    epithelial = [item for item in classifier.schema.classes if item.role != Role.NON_EPITHELIAL]
    assert all(GRADE_BY_CATEGORY[item.name] == item.grade for item in epithelial)


@pytest.mark.parametrize(("lower", "higher"), [(0, 1), (1, 2), (0, 2)])
def test_risk_rises_when_probability_moves_to_higher_grade(
    classifier, probabilities, lower, higher
):
    before = classifier.schema.compute_grade_probabilities(probabilities)
    np.testing.assert_allclose(before.sum(axis=1), 1)
    before = before[before[:, lower] > 1e-6]
    after = before + np.outer(before[:, lower] / 2, np.eye(3)[higher] - np.eye(3)[lower])
    compute_risk_scores = classifier.schema.compute_risk_scores
    assert (compute_risk_scores(after) > compute_risk_scores(before)).all()
