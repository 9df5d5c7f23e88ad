import numpy as np
import pytest

from cytograde.evaluation import cross_validation
from tests.support.study_inputs import create_feature_table

SITE_ROWS = "validation == 'leave-one-site-out' and classifier == 'knn'"


def create_site_table():
    """Return 3 sites of 60 cells. Each has its own offset, which hides the class at a new site."""
    table = create_feature_table(180, classes=("x", "y"), signal=5)
    sites = np.arange(180) // 60
    return table.assign(a=table["a"] + 15 * sites, b=table["b"] + 15 * sites, site=sites + 1)


def test_site_shift_lowers_the_leave_one_site_out_score(run_table_study, tmp_path):
    result = run_table_study(create_site_table(), tmp_path / "out", classifier="knn")
    scores = result.results.query("classifier == 'knn'").set_index("validation")
    assert scores["balanced_accuracy"]["nested"] > 0.85
    assert scores["balanced_accuracy"]["leave-one-site-out"] < 0.65
    assert set(scores["n_features"]) == {3}
    rows = result.predictions.query(SITE_ROWS)
    assert rows["fold"].astype(str).tolist() == rows["site"].tolist()
    assert not result.warnings
    for text in (result.summary, (tmp_path / "out/report.html").read_text("utf-8")):
        assert f"accuracy is {scores['balanced_accuracy']['leave-one-site-out']:.3f}" in text


def test_group_that_spans_sites_is_excluded_from_training(run_table_study, monkeypatch):
    table, run_fold, sizes = create_site_table(), cross_validation._run_fold, []
    table.loc[60:65, "group"] = 0

    def record_sizes(*arguments):
        *_, groups, training, held_out = arguments
        assert set(groups[training]).isdisjoint(groups[held_out])
        sizes.append(len(training))
        return run_fold(*arguments)

    monkeypatch.setattr(cross_validation, "_run_fold", record_sizes)
    run_table_study(table)
    assert sizes[-3:] == [114, 114, 120]


def test_class_from_one_site_gives_a_warning(run_table_study):
    table = create_site_table()
    table.loc[:29, "label"] = "z"
    result = run_table_study(table, classifier="knn")
    (warning,) = result.warnings
    assert "'z' comes only from the site '1'" in warning
    assert result.classes.query(f"{SITE_ROWS} and `class` == 'z'")["sensitivity"].item() == 0


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (["north"] * 180, None),
        (["north"] * 90 + ["south"] * 89 + [""], "the site is empty for 1 of the cells"),
        (["north", "south"] * 90, "fewer than two classes remain"),
    ],
)
def test_unusable_sites_leave_the_grouped_score(run_table_study, sites, message):
    result = run_table_study(create_site_table().assign(site=sites))
    assert set(result.results["validation"]) == {"nested"}
    assert message in result.warnings[-1] if message else not result.warnings
