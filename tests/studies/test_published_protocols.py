import shutil

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from cytograde.features.catalog import FEATURE_SETS
from cytograde.studies import feature_statistics, jelen, komagata
from cytograde.studies.study import study
from tests.support.study_inputs import create_feature_table, write_test_encoder


def test_jelen_protocol_on_an_archive(class_directories, tmp_path, monkeypatch):
    monkeypatch.setattr(jelen, "CLASSIFIERS", ("knn-1", "lda"))
    archive = shutil.make_archive(tmp_path / "cells", "zip", class_directories)
    options = {"protocol": "jelen", "group_by": "folder", "jobs": 1}
    encoder = write_test_encoder(tmp_path / "e.onnx")
    results = study(archive, tmp_path / "out", cnn=encoder, **options).results
    published = results[results["validation"] == "as printed"]
    assert len(published) == 8 * 2
    assert published["nested_accuracy"].tolist() == results["accuracy"][:16].tolist()
    assert set(published.query("features == 'jelen' and selector == 'none'")["n_features"]) == {27}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for phrase in ("Table 2", "Table 3", "Table 4", "CPU time per cell", "minus that of e.onnx"):
        assert phrase in page


def test_komagata_protocol_overestimates_on_noise(run_table_study, tmp_path, monkeypatch):
    monkeypatch.setattr(komagata, "REPEATS", 5)
    columns = FEATURE_SETS["komagata"][:6] + FEATURE_SETS["komagata"][-7:]
    table = create_feature_table(60, columns, 0, ("a", "a", "a", "a", "B"))
    options = {"protocol": "komagata", "restarts": 2, "reactive": "A", "neoplastic": ["b"]}
    results = run_table_study(table, tmp_path / "out", **options).results
    by_validation = results.groupby("validation")
    assert by_validation.size().tolist() == [8, 8]
    published, nested = by_validation["balanced_accuracy"].mean()
    assert published > 0.9 and nested < 0.65
    assert results["dunnett_p_Cf"].count() == results["dunnett_p_Pf.A"].count() == 7
    assert "restarts: 2" in (tmp_path / "out/report.html").read_text("utf-8")
    assert len(list((tmp_path / "out/figures").iterdir())) == 6


def test_class_tests_match_statsmodels():
    table = create_feature_table(columns=FEATURE_SETS["komagata"][:3], signal=0.3)
    values, labels = table.iloc[:, :3].copy(), np.arange(90) % 3
    actual = feature_statistics.compute_class_tests(values, labels, labels == 0, labels > 0).iloc[0]
    first = values.iloc[:, 0]
    anova = sm.stats.anova_oneway(first, labels, use_var="equal")
    assert actual["ANOVA p"] == pytest.approx(anova.pvalue)
    welch = sm.stats.ttest_ind(first[labels > 0], first[labels == 0], usevar="unequal")
    assert actual.iloc[2:].tolist() == pytest.approx(welch[:2])
    values.iloc[:, 1] = -first
    assert feature_statistics.tabulate_correlations(values).iloc[:, 1].tolist() == ["f2", "f1"]


def test_dunnett_test_with_one_treatment_matches_t_test():
    control, treatment = np.random.default_rng(0).normal([[0], [0.4]], size=(2, 50))
    actual = komagata.compute_dunnett_p_values({"Cf": control, "Pf.A": treatment}, "Cf")
    assert actual == pytest.approx({"Pf.A": stats.ttest_ind(control, treatment).pvalue}, abs=2e-3)
