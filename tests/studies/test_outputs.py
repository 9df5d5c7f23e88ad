"""A study's tables, methods paragraph and report."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from cytograde.datasets.loading import DatasetSource, load_cohort
from cytograde.studies import error_gallery
from cytograde.studies.study import study
from cytograde.studies.tables import TABLE_NAMES
from tests.support.study_inputs import create_feature_table

CLASSES = ("HSIL", "LSIL", "NILM")
PROBABILITY_COLUMNS = [f"p_{name}" for name in CLASSES]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    table = create_feature_table(150, ("nc_area", "lbp_0", "glcm_energy"), 0.8, CLASSES)
    table.assign(image=[f"{n}.png" for n in range(150)]).to_csv(directory / "t.csv", index=False)
    options = {"selector": "welch", "classifier": ["lda", "knn"], "jobs": 1}
    study(str(directory / "t.csv"), str(directory / "out"), seed=np.int64(0), **options)
    return directory / "out"


@pytest.fixture(scope="module")
def tables(output_directory):
    return {name: pd.read_csv(output_directory / f"{name}.csv") for name in TABLE_NAMES}


def compute_sensitivity_specificity_auc(is_positive, is_predicted, scores):
    specificity, sensitivity = metrics.recall_score(is_positive, is_predicted, average=None)
    return [sensitivity, specificity, metrics.roc_auc_score(is_positive, scores)]


@pytest.mark.parametrize("classifier", ["lda", "knn", "chosen in training"])
def test_metrics_match_scikit_learn_on_predictions(tables, classifier):
    rows, results, classes, abnormal = (
        tables[name][tables[name]["classifier"] == classifier]
        for name in ("predictions", "results", "classes", "abnormal")
    )
    assert rows["image"].tolist() == [f"{n}.png" for n in range(150)]
    assert (rows.groupby("group")["fold"].nunique() == 1).all()
    labels, predicted = rows["label"], rows["predicted_label"]
    assert results[["balanced_accuracy", "auc"]].iloc[0].tolist() == pytest.approx(
        [
            metrics.balanced_accuracy_score(labels, predicted),
            metrics.roc_auc_score(labels, rows[PROBABILITY_COLUMNS], multi_class="ovr"),
        ],
        abs=1e-3,
    )
    names = ["sensitivity", "specificity", "auc"]
    for name, actual in classes.set_index("class")[names].iterrows():
        arguments = labels == name, predicted == name, rows[f"p_{name}"]
        assert actual.tolist() == pytest.approx(
            compute_sensitivity_specificity_auc(*arguments), abs=1e-3
        )
    arguments = labels != "NILM", predicted != "NILM", rows["p_HSIL"] + rows["p_LSIL"]
    assert abnormal[names].iloc[0].tolist() == pytest.approx(
        compute_sensitivity_specificity_auc(*arguments), abs=2e-3
    )
    assert (classes["auc_low"] < classes["auc"]).all() and (
        classes["auc"] < classes["auc_high"]
    ).all()


def test_paired_comparison_matches_independent_group_bootstrap(tables):
    rows = tables["predictions"].assign(is_correct=lambda t: t["label"] == t["predicted_label"])
    by_group = rows.pivot_table("is_correct", "group", "classifier")  # the groups have equal sizes
    differences = (by_group["knn"] - by_group["lda"]).to_numpy()
    draws = np.random.default_rng(1).choice(differences, (20_000, len(differences))).mean(axis=1)
    comparisons = tables["comparisons"].query("metric == 'accuracy'")
    assert len(comparisons) == 3
    actual = comparisons.query("classifier == 'knn' and baseline_classifier == 'lda'").iloc[0]
    assert actual["difference"] == pytest.approx(differences.mean())
    assert [actual["difference_low"], actual["difference_high"]] == pytest.approx(
        np.percentile(draws, [2.5, 97.5]), abs=0.012
    )
    p_value = 2 * min(np.mean(draws < 1e-9), np.mean(draws > -1e-9))
    assert actual["p_value"] == pytest.approx(min(p_value, 1), abs=0.06)


def test_selected_features_list_the_informative_column_in_every_fold(tables):
    counts = tables["selected_features"].query("classifier == 'lda'")["feature"].value_counts()
    assert counts["nc_area"] == 5 > counts.get("lbp_0", 0)
    assert counts.sum() / 5 == tables["results"]["n_features"][0]


def test_methods_text_describes_and_cites_only_what_ran(output_directory):
    paragraph, references = (output_directory / "methods.txt").read_text("utf-8").split("\n\n")
    for phrase in ("150 cells (HSIL: 50", "25 groups", "Welch", "k-nearest", "5-fold"):
        assert phrase in paragraph
    assert not re.search("Friedman|boosting|ADASYN|site|@", paragraph + references)
    numbers = re.findall(r"\[(\d+)\]", paragraph)
    assert list(dict.fromkeys(numbers)) == re.findall(r"^\[(\d+)\]", references, re.M)
    assert re.findall(r"\] (\w+)", references) == ["Jeleń", "Komagata", "Ojala", "Pedregosa"]
    settings = json.loads((output_directory / "run.json").read_bytes())["settings"]
    assert settings["classifiers"] == ["lda", "knn"]


def test_report_states_how_many_errors_it_shows(output_directory, tables):
    rows = tables["predictions"].query("classifier == 'chosen in training'")
    errors = rows[rows["label"] != rows["predicted_label"]]
    page = (output_directory / "report.html").read_text("utf-8")
    assert f"shows {error_gallery.MAX_SHOWN_ERRORS} of the {len(errors)} errors" in page
    worst = min(errors.to_dict("records"), key=lambda row: row[f"p_{row['label']}"])
    assert f"{worst['label']} ({worst[f'p_{worst["label"]}']:.0%})" in page


def test_printed_report_shows_collapsed_tables(output_directory):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((output_directory / "report.html").as_uri())
        script = "[...document.querySelectorAll('details table')].map(t => t.checkVisibility())"
        assert page.evaluate(script) == [False] * 3
        page.emulate_media(media="print")
        assert page.evaluate(script) == [True] * 3


def test_error_thumbnails_share_one_physical_scale(save_image, tmp_path):
    rows = []
    for index, (side, mpp) in enumerate([(40, 0.5), (80, 0.25), (80, 0.5), (20, 0.5)]):
        image = save_image(f"{index}.png", np.full((side, side, 3), index, np.uint8))
        mask = save_image(f"mask{index}.png", np.pad(np.full((side - 4,) * 2, 255, np.uint8), 2))
        rows.append((image.name, mask.name, "ab"[index % 2], mpp))
    manifest = pd.DataFrame(rows, columns=["image", "nucleus_mask", "label", "mpp"])
    manifest.to_csv(tmp_path / "cells.csv", index=False)
    cohort = load_cohort(DatasetSource(tmp_path / "cells.csv"), "nested", 1)
    thumbnails, width_um = error_gallery.create_thumbnails(cohort.locations)
    assert width_um == 40
    fractions = [np.mean(pixels[len(pixels) // 2, :, 0] < 100) for pixels in thumbnails]
    assert fractions == pytest.approx([0.5, 0.5, 1, 0.25], abs=0.01)


def test_different_study_in_same_directory_archives_earlier_results(run_table_study, tmp_path):
    table, out = create_feature_table(30), tmp_path / "out"
    run_table_study(table, out)
    first_results = (out / "results.csv").read_bytes()
    assert not run_table_study(table, out).warnings
    assert "earlier-runs" in run_table_study(table, out, classifier="knn").warnings[0]
    assert (out / "earlier-runs/1/results.csv").read_bytes() == first_results
    run_table_study(table.assign(b=-table["b"]), out, classifier="knn")
    assert sorted(path.name for path in (out / "earlier-runs").iterdir()) == ["1", "2"]


def test_result_shows_escaped_html_in_a_notebook(run_table_study, tmp_path):
    table = create_feature_table(columns=("<b>", "c"), classes=("x", "y"))
    result = run_table_study(table, features="<b>")
    assert result.abnormal.empty
    assert "expected balanced accuracy" in result._repr_html_()
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
