import numpy as np
import pandas as pd
import pytest

import cytograde
from cytograde.inference import scoring
from cytograde.screening.coverage import UNDETERMINED_ADEQUACY

NAMES = ["p1/images/a.bmp", "p1/images/b.bmp", "P2/images/a.bmp"]


@pytest.fixture
def patients(save_image, small_fields, tmp_path):
    for name, pixels in zip(NAMES, small_fields, strict=False):
        save_image(f"in/{name}", pixels)
    return tmp_path / "in"


def test_case_sums_its_images(run_screen, patients, tmp_path, monkeypatch):
    monkeypatch.setitem(scoring.MIN_CELLS_BY_PREPARATION, "conventional", 5)
    out = tmp_path / "out"
    options = "--mpp", 0.25, "--group-by", "folder", "--preparation", "conventional"
    assert "1 case has too few cells" in run_screen(patients, "-o", out, *options).stdout
    cases, images = pd.read_csv(out / "cases.csv"), pd.read_csv(out / "images.csv")
    counts = ["n_cells", "n_NILM", "n_low-grade", "n_high-grade"]
    assert list(cases) == ["case", "n_images", *counts, "score", "adequacy", "message"]
    assert cases["case"].tolist() == ["P2/images", "p1/images"]
    assert cases["n_images"].tolist() == [1, 2]
    assert cases["adequacy"].tolist() == ["too few cells", "adequate"]
    np.testing.assert_array_equal(cases[counts], images.groupby("case")[counts].sum())
    cells = pd.read_csv(out / "cells.csv").query("image.str.startswith('p1')")
    risks = (cells["p_low-grade"] / 2 + cells["p_high-grade"]).to_numpy()
    expected = [images["score"][0], scoring.compute_score(risks, len(risks))]
    assert cases["score"].tolist() == pytest.approx(expected)


def test_pattern_can_match_an_input_directory(screen_small, patients):
    result = screen_small([patients / "p1", patients / "P2"], 0.25, group_by=r"(?i)/(p\d)/")
    assert result.images["case"].tolist() == ["p1", "p1", "P2"]


def test_pattern_must_match_every_image(screen_small, patients):
    with pytest.raises(cytograde.InputError, match="matches nothing"):
        screen_small(patients, 0.25, group_by=r"p1/images")


def test_duplicate_image_counts_once(screen_small, small_fields):
    result = screen_small([small_fields[0]] * 2, 0.25, group_by="array")
    (case,) = result.cases.itertuples()
    assert (case.n_images, case.n_cells, case.score) == (2, 3, result.images["score"][0])
    assert "duplicates" in case.message


def test_case_with_a_failed_image_is_not_judged_too_few_cells(screen_small, patients):
    (patients / NAMES[1]).write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="failed"):
        case = screen_small(patients, 0.25, group_by="folder").cases.iloc[1]
    assert case["adequacy"] == UNDETERMINED_ADEQUACY and "1 of 2 images" in case["message"]
