import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import cytograde
from cytograde import InputError, load_model
from cytograde.estimators.methods import CLASSIFIERS, STEPWISE_SVM, Method, fit_method
from cytograde.features.catalog import FEATURES
from cytograde.models.feature_classifier import FeatureClassifier
from cytograde.models.model_file import encode_model
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.models.paths import SHIPPED_MODEL_PATHS, WEIGHTS_DIRECTORY

COLUMNS = {"nucleus_area": "µm²", "nc_area": "", "glcm_entropy": "bit"}


def generate_clusters(count=300, seed=0):
    labels = np.arange(count) % 3
    return np.random.default_rng(seed).normal(size=(count, 3)) + 2.5 * np.eye(3)[
        labels
    ] + 10, labels


def fit_bundle(classifier_name):
    values, labels = generate_clusters(90)
    method = Method("none", classifier_name, seed=0)
    fitted = fit_method(method, values, np.array([True, False, False]), labels, np.arange(90) // 5)
    outlier_detector = MahalanobisOutlierDetector.fit(fitted.scaler(values))
    parts = (COLUMNS, 0.25, "given", fitted.to_classifier(), outlier_detector, (1, 1, 4))
    classifier = FeatureClassifier(("a", "b", "c"), ("a",), *parts)
    return replace(load_model(), feature_classifier=classifier, provenance={"by": "é"})


@pytest.fixture(scope="module")
def bundle():
    return fit_bundle("svm")


def write_modified_file(content, path, modify):
    path.write_bytes(content)
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["cytograde"])
        arrays = {key: file.get_tensor(key).copy() for key in file.keys()}  # noqa: SIM118
    modify(header, arrays)
    save_file(arrays, path, {"cytograde": json.dumps(header)})
    return path


@pytest.mark.parametrize("classifier_name", [*CLASSIFIERS, STEPWISE_SVM])
def test_saved_feature_classifier_gives_same_probabilities(classifier_name, tmp_path):
    bundle = fit_bundle(classifier_name)
    (tmp_path / "m").write_bytes(encode_model(bundle))
    loaded, values = load_model(str(tmp_path / "m")), generate_clusters(seed=2)[0]
    values[0, 1] = np.nan
    expected, actual = (
        item.feature_classifier.classifier.predict_probabilities(values)
        for item in (bundle, loaded)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert np.isfinite(expected).all()
    assert (loaded.feature_classifier.features, loaded.provenance) == (COLUMNS, {"by": "é"})
    assert loaded.detector is load_model().detector


@pytest.mark.parametrize("single_cell", [False, True])
@pytest.mark.parametrize("include_all_networks", [False, True])
def test_copy_of_shipped_model_gives_same_cells(field, tmp_path, single_cell, include_all_networks):
    (tmp_path / "copy.model").write_bytes(encode_model(load_model(), include_all_networks))
    expected, actual = (
        cytograde.screen(field[0][:500, :600], 0.25, model=model, single_cell=single_cell).cells
        for model in (None, tmp_path / "copy.model")
    )
    assert len(expected) and actual.equals(expected)


def test_miss_costs_weight_the_decision(bundle):
    classifier = bundle.feature_classifier
    probabilities = np.array([[0.7, 0.05, 0.25], [0.7, 0.28, 0.02], [0.3, 0.6, 0.1]])
    assert classifier.assign_classes(probabilities).tolist() == [2, 0, 1]
    assert classifier.assign_classes(probabilities, "sensitive").tolist() == [2, 1, 1]
    assert classifier.assign_classes(probabilities, "specific").tolist() == [0, 0, 1]
    unweighted = replace(classifier, miss_costs=(1, 1, 1))
    assert unweighted.assign_classes(probabilities).tolist() == [0, 0, 1]


def test_model_may_have_several_normal_classes_or_none(bundle):
    probabilities = np.array([[0.3, 0.35, 0.35], [0.2, 0.2, 0.6]])
    two, none = (
        replace(bundle.feature_classifier, normal_classes=names, miss_costs=(1, 1, 1))
        for names in (("a", "b"), ())
    )
    assert two.assign_classes(probabilities).tolist() == [1, 2]
    assert two.schema.compute_abnormal_probability(probabilities).tolist() == [0.35, 0.6]
    assert none.assign_classes(probabilities[1:]).tolist() == [2]
    assert np.isnan(none.schema.compute_abnormal_probability(probabilities)).all()


def test_screen_does_not_import_scikit_learn():
    code = "import sys, cytograde; cytograde.screen; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_distant_cells_are_outliers(bundle):
    classifier, values = bundle.feature_classifier, generate_clusters(seed=3)[0]
    assert (
        classifier.outlier_detector.is_outlier(classifier.classifier.scaler(values)).mean() < 0.06
    )
    assert classifier.outlier_detector.is_outlier(classifier.classifier.scaler(values + 8)).all()


@pytest.mark.parametrize(
    ("modify", "cause"),
    [
        (lambda header, _: header.update(format_version=3), "format version 3"),
        (lambda header, _: header["features"][0].update(name="girth"), "'girth'"),
        (lambda header, _: header["features"][0].update(unit="px²"), "nucleus_area in 'px²'"),
        (lambda header, _: header["features"].pop(), "3 inputs, but the header lists 2 features"),
        (lambda header, _: header["classes"].pop(), "3 outputs, but the header lists 2 classes"),
        (lambda header, _: header.update(mpp=0), "pixel size|mpp"),
        (lambda header, _: header.pop("mpp"), "mpp"),
        (lambda _, arrays: arrays.pop("layer1.weights"), "weights"),
        (lambda _, arrays: arrays.update({"layer2.bias": np.ones(9)}), "not a usable"),
        (lambda _, arrays: arrays["layer2.bias"].fill(np.nan), "not numbers"),
        (lambda _, arrays: arrays["detector.network"].fill(1), "network is damaged"),
        (lambda header, _: header["cell_classifier"]["classes"].pop(), "not a usable"),
        (
            lambda header, _: header["cell_classifier"]["patch"].update(radius_um=1e6),
            "out of range",
        ),
        (lambda header, _: header["cell_classifier"]["operating_points"].clear(), "sensitive"),
    ],
)
def test_inconsistent_file_is_refused_by_name(bundle, tmp_path, modify, cause):
    path = write_modified_file(encode_model(bundle, True), tmp_path / "odd.model", modify)
    with pytest.raises(InputError, match=rf"odd\.model.*({cause})"):
        load_model(path)


@pytest.mark.parametrize("length", [0, 5, 200, -10])
def test_truncated_file_is_refused_by_name(bundle, tmp_path, length):
    (tmp_path / "cut.model").write_bytes(encode_model(bundle)[:length])
    with pytest.raises(InputError, match=r"cut\.model is not a usable"):
        load_model(tmp_path / "cut.model")


def test_format_1_provenance_loses_its_paths(bundle, tmp_path):
    base = {"file": "patient-7.model", "sha256": "0"}
    provenance = {"seed": 1, "warnings": ["patient-7/a.png was left out"], "adapted_from": base}
    path = write_modified_file(
        encode_model(bundle),
        tmp_path / "old.model",
        lambda header, _: header.update(format_version=1, provenance=provenance),
    )
    assert load_model(path).provenance == {"seed": 1, "adapted_from": {"sha256": "0"}}


def test_kmeans_model_uses_only_rotation_invariant_features():
    features = load_model(SHIPPED_MODEL_PATHS["kmeans"]).feature_classifier.features
    assert features and not any(FEATURES[name].is_rotation_dependent for name in features)


def test_weights_are_within_size_limit():
    assert sum(file.stat().st_size for file in WEIGHTS_DIRECTORY.iterdir()) < 60_000_000
