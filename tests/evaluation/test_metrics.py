import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from cytograde.evaluation import bootstrap, metrics
from cytograde.evaluation.bootstrap import GroupBootstrap


def test_metrics_match_scikit_learn():
    labels = np.random.default_rng(0).choice(3, (2, 200), p=[0.6, 0.3, 0.1])
    matrix = metrics.compute_confusion_matrix(*labels, 3)
    assert metrics.compute_overall_metrics(matrix) == pytest.approx(
        {
            "accuracy": sklearn_metrics.accuracy_score(*labels),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(*labels),
            "precision": sklearn_metrics.precision_score(*labels, average="weighted"),
            "recall": sklearn_metrics.recall_score(*labels, average="weighted"),
        }
    )
    specificities = [sklearn_metrics.recall_score(*(labels != index)) for index in range(3)]
    assert metrics.compute_class_metrics(matrix)["specificity"] == pytest.approx(specificities)


def test_interval_width_depends_on_group_count_not_cell_count():
    true_labels, predicted_labels = np.random.default_rng(0).integers(2, size=(2, 100))
    columns = (np.repeat(a, 50) for a in (true_labels, predicted_labels, np.arange(100)))
    draws = metrics.compute_overall_metrics(bootstrap.bootstrap_confusion_matrices(*columns, 2))
    low, high = bootstrap.compute_percentile_interval(draws["accuracy"])
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / np.sqrt(100), rel=0.15)


def test_resampled_auc_matches_weighted_scikit_learn_auc_with_ties(monkeypatch):
    monkeypatch.setattr(bootstrap, "_MAX_CHUNK_VALUES", 5000)
    rng = np.random.default_rng(0)
    is_positive, groups = rng.random(300) < 0.3, rng.integers(20, size=300)
    scores = np.round(is_positive + rng.normal(size=300), 1)
    resamples = GroupBootstrap.from_groups(groups)
    actual = resamples.compute_auc(is_positive, scores)
    assert actual[0] == pytest.approx(sklearn_metrics.roc_auc_score(is_positive, scores))
    for index in (1, 500, 1000):
        weights = resamples.group_counts[index][resamples.group_indices].astype(float)
        expected = sklearn_metrics.roc_auc_score(is_positive, scores, sample_weight=weights)
        assert actual[index] == pytest.approx(expected)


def test_dice_aligns_masks_by_offset():
    square = np.ones((4, 4), bool)
    assert metrics.compute_dice(square, square[:2], (2, -1)) == pytest.approx(2 * 2 / (16 + 8))
    assert metrics.compute_dice(square, square, (9, 0)) == 0
