"""The nested protocol: leakage, options, checkpoints and the choice of a method."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import cytograde
from cytograde import InputError
from cytograde.estimators import classifiers
from cytograde.evaluation import checkpoints
from cytograde.features.catalog import FEATURE_SETS
from cytograde.models.encoder import OnnxEncoder
from cytograde.studies import nested
from cytograde.studies.study import study
from tests.support.study_inputs import create_feature_table, write_test_encoder

UNSAFE_NAME = '=<script>$a_b$ "é"</script>'
FULL_SVM_GRID = classifiers.PARAMETER_GRIDS["svm"]


def test_noise_with_imbalanced_labels_scores_chance(run_table_study, monkeypatch):
    monkeypatch.setitem(classifiers.PARAMETER_GRIDS, "svm", FULL_SVM_GRID)  # exposes a tuning leak
    table = create_feature_table(200, [f"f{n}" for n in range(80)], 0, ("common",) * 4 + ("rare",))
    result = run_table_study(
        table.drop(columns="group"),
        selector=["none", "welch", "stepwise-forward"],
        classifier=["lda", "svm", "stepwise-svm"],
        restarts=1,
    )
    scores = result.results["balanced_accuracy"]
    assert scores.mean() == pytest.approx(0.5, abs=0.04)
    assert scores.max() < 0.62


def test_labels_that_depend_only_on_the_group_score_chance(run_table_study):
    rng, groups = np.random.default_rng(0), np.arange(600) // 3
    table = pd.DataFrame(rng.normal(size=(200, 8))[groups] + 0.02 * rng.normal(size=(600, 8)))
    table = table.add_prefix("f").assign(label=groups % 2, group=groups)
    scores = run_table_study(table, classifier=["knn", "svm"]).results["balanced_accuracy"]
    assert scores.between(0.35, 0.6).all()
    ungrouped = run_table_study(table.drop(columns="group"), classifier="knn")
    assert ungrouped.results["balanced_accuracy"].min() > 0.85
    assert "no groups" in ungrouped.warnings[0]
    assert "No patient or slide identifiers" in ungrouped.methods_text


def test_command_runs_all_methods_and_escapes_names(run_cli, save_table, tmp_path):
    table = create_feature_table(columns=("a", "<b>", "c"), classes=("x", "_y", UNSAFE_NAME))
    table = table.assign(empty=np.nan, same=1.5, c=table["c"].where(table.index % 7 > 0))
    assert run_cli("study", save_table(table), "-o", tmp_path / "out", "--jobs", 1).exit_code == 0
    results = pd.read_csv(tmp_path / "out/results.csv")
    assert len(results) == 7 * 4 + 2 + 1
    assert results["classifier"].value_counts()["gradient-boosting"] == 1
    assert (results["balanced_accuracy"] > 0.7).all()
    assert results["accuracy"].between(results["accuracy_low"], results["accuracy_high"]).all()
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "empty or constant: empty, same" in page
    assert "&lt;script&gt;" in page and not re.search("<script|<b>|https?:", page)
    assert re.search('<tr class="highlighted"><td[^>]*>chosen in training<', page)
    for name in ("confusion", "roc", "calibration"):
        svg = (tmp_path / f"out/figures/{name}.svg").read_text("utf-8")
        assert "$a_b$" in svg and "_y" in svg and "<script" not in svg
    for path in (tmp_path / "out").glob("*.csv"):
        assert not re.search('(^|,)"?=', path.read_text("utf-8"), re.M), path.name


def test_interrupted_study_resumes_and_changed_cells_are_recomputed(
    run_table_study, monkeypatch, tmp_path
):
    table, run_task, calls = create_feature_table(40, classes=("x", "y")), checkpoints._run_task, []

    def count_and_interrupt(task):
        calls.append(task)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return run_task(task)

    monkeypatch.setattr(checkpoints, "_run_task", count_and_interrupt)
    options = {"out": tmp_path / "out", "classifier": ["lda", "knn"]}
    with pytest.raises(KeyboardInterrupt):
        run_table_study(table, **options)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".cytograde"]
    calls[:] = [None] * 7
    resumed = run_table_study(table, **options)
    assert len(calls) == 7 + 4
    uninterrupted = run_table_study(table, **options | {"out": None})
    pd.testing.assert_frame_equal(resumed.predictions, uninterrupted.predictions)
    run_table_study(table.assign(b=table["b"] + 1), **options)
    assert len(calls) == 7 + 4 + 10 + 10


def test_small_classes_give_a_result_and_logged_warnings(run_table_study, caplog):
    table = create_feature_table(60, classes=("x", "y"))
    table.loc[[0, 1], "label"], table.loc[[10, 20], "label"] = "lone", "rare"
    result = run_table_study(table, classifier=None)
    assert result.results["accuracy"].between(0.5, 1).all()
    assert re.search("'lone'.*fewer groups.*'rare'", " ".join(result.warnings))
    assert result.warnings == caplog.messages
    assert all(warning in repr(result) for warning in result.warnings)


def test_four_cells_suffice(run_table_study):
    table = create_feature_table(4, classes=("x", "y")).drop(columns="group")
    results = run_table_study(table, selector=None, classifier=None).results
    assert results[["accuracy", "auc"]].notna().all(axis=None)


def test_options_select_feature_sets_and_methods(run_cli, save_table, tmp_path):
    table = save_table(create_feature_table(columns=("own", *FEATURE_SETS["lbp"], "nc_area")))
    options = "--features lbp --features lbp+own --selector none --classifier lda --classifier knn"
    assert run_cli("study", table, "-o", tmp_path / "out", *options.split()).exit_code == 0
    results = pd.read_csv(tmp_path / "out/results.csv")[:-1]
    assert results[["features", "classifier", "n_features"]].to_numpy().tolist() == [
        ["lbp", "lda", 10], ["lbp", "knn", 10], ["lbp+own", "lda", 11], ["lbp+own", "knn", 11],
    ]  # fmt: skip
    assert results["accuracy"][:2].max() < 0.5 < results["accuracy"][2:].min()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classifier": "forest"}, "'forest' is none of .*gradient-boosting"),
        ({"selector": ["none", "best"]}, "'best' is none of .*welch"),
        ({"classifier": LogisticRegression}, "estimator instances"),
        ({"selector": StandardScaler()}, "get_support"),
        ({"classifier": {"svm": LinearSVC()}}, "'svm' is already in use"),
        ({"features": "a+z"}, "`features` 'z'"),
        ({"features": "lbp"}, "No column is in the feature set 'lbp'"),
        ({"normal": "w"}, "'w' is none of the classes"),
        ({"protocol": "other"}, "`protocol` must be"),
        ({"protocol": "jelen", "classifier": "svm"}, "`classifier` requires `protocol` nested"),
        ({"reactive": "x"}, "`reactive` requires `protocol` komagata"),
        ({"restarts": 0}, "`restarts`"),
        ({"seed": -1}, "`seed`"),
    ],
)
def test_invalid_options_raise_input_error(run_table_study, options, message):
    with pytest.raises(InputError, match=message):
        run_table_study(create_feature_table(), **options)


def test_external_estimators_match_scikit_learn_on_the_same_folds(run_table_study):
    table = create_feature_table(signal=1)
    table.loc[::9, "a"] = np.nan
    selector, classifier = SelectKBest(k=2), make_pipeline(LogisticRegression())
    result = run_table_study(table, selector=selector, classifier={"logistic": classifier})
    rows = result.predictions.query("classifier == 'logistic' and selector == 'SelectKBest(k=2)'")
    pipeline = make_pipeline(
        SimpleImputer(strategy="median"), StandardScaler(), selector, classifier
    )
    split = PredefinedSplit(rows["fold"])
    expected = cross_val_predict(
        pipeline, table[["a", "b", "c"]], table["label"], cv=split, method="predict_proba"
    )
    np.testing.assert_allclose(rows[["p_x", "p_y", "p_z"]], expected, atol=1e-6)
    assert result.train_command is None


def test_external_classifiers_are_seeded_and_get_probabilities(run_table_study):
    table = create_feature_table(classes=("x", "y"), signal=2)
    estimators = [LinearSVC(), RandomForestClassifier(3)]
    first, second = (run_table_study(table, classifier=estimators) for _ in range(2))
    pd.testing.assert_frame_equal(first.predictions, second.predictions)
    assert first.results["auc"][0] > 0.85
    assert first.choices["tuning_score"].between(0.7, 1).all()


def test_edited_external_classifier_is_not_loaded_from_checkpoints(run_table_study, tmp_path):
    class Constant(ClassifierMixin, BaseEstimator):
        label = 0

        def fit(self, X, y):
            return self

        def predict(self, X):
            return np.full(len(X), self.label)

    for Constant.label, name in enumerate("xy"):
        result = run_table_study(create_feature_table(), tmp_path / "out", classifier=Constant())
        assert set(result.predictions["predicted_label"]) == {name}


def test_each_fold_takes_the_predictions_of_its_named_choice(run_table_study):
    result = run_table_study(create_feature_table(signal=1), classifier=["knn", "svm"])
    predictions = (
        result.predictions.set_index(["classifier", "fold"]).sort_index().filter(like="p_")
    )
    assert result.choices["fold"].tolist() == [1, 2, 3, 4, 5]
    assert result.choices["classifier"].nunique() > 1
    for classifier, fold in result.choices[["classifier", "fold"]].to_numpy():
        np.testing.assert_array_equal(
            predictions.loc["chosen in training", fold], predictions.loc[classifier, fold]
        )


def test_printed_train_command_fits_the_recommended_method(
    run_cli, save_table, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table = create_feature_table(columns=("nc_area", "glcm_entropy"), classes=("x y", "z"))
    # Only a nonlinear classifier can separate these classes.
    table["nc_area"] += np.where(table.index % 4 == 3, -9, 0)
    path = save_table(table.assign(length_unit="µm"), "my cells.csv")
    options = "--selector none --classifier lda --classifier gradient-boosting --seed 3 --jobs 1"
    output = run_cli("study", path, "-o", "out", "--mpp", 0.25, "--normal", "x y", *options.split())
    (command,) = re.findall("^cytograde (train .*)", output.stdout, re.M)
    score = re.search(r"method is gradient-boosting .* scores (\S+)", output.stdout)[1]
    assert run_cli(*shlex.split(command), "--jobs", 1).exit_code == 0
    provenance = cytograde.load_model("study.model").provenance
    assert "--embedding" not in command and provenance["classifier"] == "gradient-boosting"
    assert f"{provenance['held_out_scores']['balanced_accuracy']:.3f}" == score


def test_train_command_requests_the_embedding_only_if_the_method_uses_it(
    class_directories, monkeypatch
):
    options = {"mpp": 0.25, "features": "shape", "cnn": "shipped", "jobs": 1}
    # The candidates are shape, shipped and shape+shipped. train cannot fit the second.
    monkeypatch.setattr(nested, "rank_by_tuning_score", lambda _: [1, 2, 0])
    result = study(class_directories, selector="none", classifier="knn", **options)
    assert "The best that it can fit is knn on shape+shipped" in result.summary
    assert "--features shape --selector none --classifier knn --embedding" in result.train_command


def test_cnn_features_are_scored_alone_and_joined_and_are_cached(
    class_directories, tmp_path, monkeypatch
):
    encoders = [write_test_encoder(tmp_path / name / "model.onnx") for name in "ab"]
    options = {"mpp": 0.25, "group_by": "folder", "selector": "none", "classifier": "knn"}
    options |= {"out": tmp_path / "out", "cnn": ["shipped", *encoders], "jobs": 1}
    results = study(class_directories, **options).results.set_index("features")
    embedding_size = cytograde.load_model().cell_classifier.embedding_size
    names = ["shipped", *map(str, encoders)]
    assert results["n_features"][names].tolist() == [embedding_size, 3, 3]
    assert results["accuracy"][[f"measurements+{name}" for name in names]].min() > 0.9
    monkeypatch.setattr(OnnxEncoder, "__call__", lambda *_: pytest.fail("not cached"))
    study(class_directories, **options)


def test_shipped_networks_are_excluded_on_their_training_images(herlev_cells, save_image, tmp_path):
    for index, (_, pixels, _) in enumerate(herlev_cells[::40]):
        save_image(f"set/{index % 2}/renamed{index}.png", pixels)
    result = study(tmp_path / "set", mpp=0.201, selector="none", classifier="lda", jobs=1)
    assert not result.results["features"].str.contains("shipped").any()
    assert any("(shipped) are left out" in warning for warning in result.warnings)
    assert "Outlines came from k-means" in result.methods_text
    assert "--segmenter kmeans" in result.train_command
