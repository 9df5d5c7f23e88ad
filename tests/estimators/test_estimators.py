import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import cytograde
from cytograde import StepwiseFSelector, StepwiseSVM, TunedClassifier
from cytograde.core.activations import softmax
from cytograde.estimators import conversion
from cytograde.estimators.folds import assign_folds, iterate_splits, subsample_indices
from cytograde.estimators.layers import apply_layers
from cytograde.estimators.oversampling import oversample_classes
from cytograde.estimators.pair_search import PairConfiguration, PairSearch, compute_rbf_gamma
from cytograde.estimators.selectors import PartialFTests
from cytograde.estimators.stepwise import compute_held_out_decisions
from cytograde.estimators.trees import convert_gradient_boosting
from tests.support.measure import single_threaded_libraries as single_threaded_libraries

pytestmark = pytest.mark.usefixtures("single_threaded_libraries")

SELECTORS = [getattr(cytograde, name)() for name in cytograde.__all__ if name.endswith("Selector")]
SELECTORS.append(StepwiseFSelector("backward"))


def generate_samples(classes=3, count=150, width=8, seed=0):
    """Return values and labels. Only the first three features are informative."""
    rng = np.random.default_rng(seed)
    labels, values = np.arange(count) % classes, rng.normal(size=(count, width))
    values[:, :3] += 2 * np.vstack([[-0.5] * 3, np.eye(3)[: classes - 1] + 0.2])[labels]
    return values, labels


def split_by_class(values, labels):
    return [values[labels == label] for label in np.unique(labels)]


@pytest.mark.parametrize(
    "estimator",
    [
        *SELECTORS,
        TunedClassifier("lda"),
        TunedClassifier("knn", grid=[5, 1]),
        TunedClassifier("svm", grid=[(1, 1), (10, 0.25)]),
        TunedClassifier("gradient-boosting", grid=[(3, 5)], cv=2),
        TunedClassifier("network", grid=[((10,), 0.1)], cv=2),
        StepwiseSVM(restarts=2),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_contract(estimator):
    assert {check["status"] for check in check_estimator(estimator)} <= {"passed", "skipped"}


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
def test_selector_keeps_informative_features_in_pipeline(selector):
    values, labels = generate_samples(width=20)
    values[:, -1], values[:, -2] = 5, values[:, 4]
    pipeline = make_pipeline(StandardScaler(), selector, TunedClassifier("lda")).fit(values, labels)
    support = selector.get_support()
    assert support[:3].all() and support.sum() <= 7 and not support[-1]
    assert pipeline.score(*generate_samples(width=20, seed=1)) > 0.8


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
@pytest.mark.parametrize("classes", [2, 4])
def test_selector_false_positive_rate_on_noise(selector, classes):
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, 900, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    assert selector.fit(rng.normal(size=(900, 150)), labels).get_support().mean() < 0.16


def test_pvalues_agree_with_scipy():
    values, labels = generate_samples()
    values = values.round(1)  # with ties
    a, b, c = (part[:, 2] for part in split_by_class(values, labels))
    pairs = ((a, b), (a, c), (b, c))
    expected = {
        cytograde.KruskalWallisSelector: stats.kruskal(a, b, c).pvalue,
        cytograde.KolmogorovSmirnovSelector: 3 * min(stats.ks_2samp(*p).pvalue for p in pairs),
        cytograde.WelchSelector: 3
        * min(sm.stats.ttest_ind(*p, usevar="unequal")[1] for p in pairs),
    }
    for selector_type, pvalue in expected.items():
        assert selector_type().fit(values, labels).pvalues_[2] == pytest.approx(
            pvalue, rel=1e-9, abs=0
        )


def test_friedman_agrees_with_scipy_on_the_same_blocks():
    # Two classes are constant, so every way of forming the blocks gives the same ranks.
    a, b, c = np.zeros(30), np.ones(30), np.random.default_rng(0).integers(-1, 3, 30)
    actual = cytograde.FriedmanSelector().fit(np.r_[a, b, c][:, None], np.repeat([0, 1, 2], 30))
    expected = stats.friedmanchisquare(a, b, c).pvalue
    assert actual.pvalues_[0] == pytest.approx(expected, rel=1e-9, abs=0)


def test_partial_f_tests_agree_with_statsmodels():
    values, labels = generate_samples()
    values[:, 3] += values[:, 0]
    tests = PartialFTests(values, labels)
    for feature in (0, 5, 3, 1, 5):  # 5 enters and leaves again
        tests.toggle_feature(feature)
    for feature, (ratio, pvalue) in enumerate(zip(*tests.compute_statistics(), strict=True)):
        others = sm.add_constant(values[:, [f for f in (0, 1, 3) if f != feature]])
        with_classes = sm.OLS(values[:, feature], np.c_[others, labels == 1, labels == 2]).fit()
        expected = with_classes.compare_f_test(sm.OLS(values[:, feature], others).fit())
        assert (ratio, pvalue) == pytest.approx(expected[:2], rel=1e-6, abs=0)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_stepwise_selection_keeps_one_of_two_copies(direction):
    values, labels = generate_samples()
    support = (
        StepwiseFSelector(direction).fit(np.c_[values, 2 * values[:, 0]], labels).get_support()
    )
    assert support[[0, -1]].sum() == 1


@pytest.mark.parametrize("classes", [2, 4])
def test_converted_layers_match_scikit_learn(classes):
    (values, labels), (test_values, _) = (
        generate_samples(classes),
        generate_samples(classes, seed=1),
    )
    svm = SVC(gamma=0.2, decision_function_shape="ovo").fit(values, labels)
    decisions = apply_layers(conversion.convert_svm(svm), test_values)
    sign = -1 if classes == 2 else 1
    np.testing.assert_allclose(
        sign * decisions.squeeze(), svm.decision_function(test_values), atol=1e-9
    )
    svm.set_params(decision_function_shape="ovr", break_ties=True)
    assert np.array_equal(
        conversion.count_pairwise_votes(decisions, classes).argmax(axis=1), svm.predict(test_values)
    )

    lda = LinearDiscriminantAnalysis("lsqr", 0.1).fit(values, labels)
    classifier = TunedClassifier("lda", [0.1]).fit(values, labels)
    np.testing.assert_allclose(
        classifier.predict_proba(test_values), lda.predict_proba(test_values), atol=1e-9
    )

    vote_fractions = KNeighborsClassifier(7).fit(values, labels).predict_proba(test_values)
    classifier = TunedClassifier("knn", [7]).fit(values, labels)
    np.testing.assert_allclose(
        classifier.predict_proba(test_values), (7 * vote_fractions + 0.5 / classes) / 7.5
    )

    network = MLPClassifier((9, 5), tol=0.1, random_state=0).fit(values, labels)
    classifier.layers_ = conversion.convert_mlp(network)
    np.testing.assert_allclose(
        classifier.predict_proba(test_values), network.predict_proba(test_values), atol=1e-9
    )


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (2, 6), (4, 3)])
def test_converted_trees_match_scikit_learn(classes, depth):
    values, labels = generate_samples(classes)
    values = values.round()
    booster = HistGradientBoostingClassifier(max_iter=8, max_depth=depth).fit(values, labels)
    # Half-integers lie exactly on the split thresholds.
    test_values = (2 * generate_samples(classes, seed=1)[0]).round() / 2
    logits = apply_layers(convert_gradient_boosting(booster), test_values)
    np.testing.assert_allclose(softmax(logits), booster.predict_proba(test_values), atol=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_svm_is_calibrated_on_held_out_samples(classes):
    values, labels = generate_samples(classes, 4000, seed=1)
    probabilities = TunedClassifier().fit(*generate_samples(classes, 600)).predict_proba(values)
    accuracy = np.mean(probabilities.argmax(axis=1) == labels)
    assert accuracy > 0.8
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("cost", [0.1, 1.0, 10.0, 100.0])
@pytest.mark.parametrize("seed", range(3))
def test_smo_solver_is_within_one_error_of_libsvm(kernel, cost, seed):
    values, labels = make_classification(160, 10, weights=[0.4], flip_y=0.1, random_state=seed)
    values, folds = MinMaxScaler().fit_transform(values), assign_folds(labels, None, 10, seed)

    def predict_with_libsvm(features):
        selected = values[:, features]
        svm = SVC(kernel=kernel, C=cost, gamma=compute_rbf_gamma(selected), tol=1e-8)
        return cross_val_predict(svm, selected, labels, cv=PredefinedSplit(folds))

    actual = PairSearch(values, 1 - 2 * labels, folds).run_search(np.arange(10), [(kernel, cost)])
    assert abs(actual.errors - np.sum(predict_with_libsvm(actual.features) != labels)) <= 1
    all_features = PairConfiguration(tuple(range(10)), kernel, cost, 0)
    decisions = compute_held_out_decisions(values, labels, [all_features], [folds, folds]).squeeze()
    assert np.sum((decisions <= 0) != predict_with_libsvm(all_features.features), axis=1).max() <= 1


def test_features_and_kernel_are_selected_per_pair():
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 1, (900, 6))
    names = np.where(values[:, 0] > 0.4, "far", np.where(abs(values[:, 1]) < 0.5, "core", "rim"))
    model = StepwiseSVM(restarts=3).fit(values[:450] * 1000, names[:450])
    assert 0 in model.choices_["core", "far"].features
    inner = model.choices_["core", "rim"]
    assert (inner.features, inner.kernel) == ((1,), "rbf")
    assert model.score(values[450:] * 1000, names[450:]) > 0.95


def test_restarts_are_deterministic_and_never_increase_errors():
    values, labels = generate_samples(2, width=25)
    one, many, repeated = (StepwiseSVM(restarts=n).fit(values, labels).choices_ for n in (1, 8, 8))
    assert many == repeated
    assert many[0, 1].errors <= one[0, 1].errors


def test_stepwise_search_does_not_split_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(400) // 10
    values = rng.normal(size=(40, 3))[groups] + 0.01 * rng.normal(size=(400, 3))
    model = StepwiseSVM(restarts=1)
    assert model.fit(values, groups % 2).choices_[0, 1].errors < 40
    assert model.fit(values, groups % 2, groups).choices_[0, 1].errors > 80


@pytest.mark.parametrize("minority_size", [1, 2, 3, 7, 59])
@pytest.mark.parametrize("offset", [0, 1000])
def test_tiny_or_separated_class_is_oversampled(minority_size, offset):
    values, _ = generate_samples(count=60 + minority_size)
    labels = (np.arange(60 + minority_size) >= 60).astype(int)
    values[labels == 1] += offset
    resampled, resampled_labels = oversample_classes(values, labels, 60, seed=0)
    assert np.array_equal(resampled[: len(values)], values)
    assert np.bincount(resampled_labels) == pytest.approx([60, 60], abs=8)
    assert np.ptp(resampled[resampled_labels == 1], axis=0) == pytest.approx(
        np.ptp(values[60:], axis=0)
    )
    model = StepwiseSVM(restarts=1, oversample_to=60).fit(values, labels)
    assert not offset or model.score(values, labels) == 1


@pytest.mark.parametrize("group_count", [2, 4, 40, 300])
def test_folds_do_not_split_groups(group_count):
    groups = np.random.default_rng(0).permutation(300) % group_count
    folds = list(iterate_splits(assign_folds(np.arange(300) % 3, groups)))
    assert len(folds) == min(5, group_count)
    assert all(
        len(held_out) and not set(groups[training]) & set(groups[held_out])
        for training, held_out in folds
    )


def test_subsampling_keeps_rare_classes():
    labels = np.repeat([0, 1, 2], [9000, 1000, 4])
    assert np.bincount(labels[subsample_indices(labels, 404, 0)]).tolist() == [200, 200, 4]
    assert np.bincount(labels[subsample_indices(labels, 1000, 0, False)]) == pytest.approx(
        [892, 104, 4], abs=2
    )
