"""Reviewed labels as `screen`, `load_result` and the data set reader see them."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cytograde
from cytograde import synthetic
from cytograde.datasets.readers import read_dataset
from cytograde.inference.scoring import CONFIRMED_ADEQUACY
from cytograde.io.consensus import MATCH_DISTANCE_UM, find_consensus, match_points
from cytograde.io.review_database import Decision, ReviewDatabase
from cytograde.io.scan import open_scan
from tests.support.review import write_small_slide


@pytest.fixture
def source(tmp_path):
    (tmp_path / "project/in/p1").mkdir(parents=True)
    pixels, _ = synthetic.draw_field(4, ["high-grade", "NILM"], (520, 600), neutrophils=0)
    return write_small_slide(tmp_path / "project/in/p1/a.tif", pixels)


def test_decisions_survive_rerun_duplicate_removal_and_move(source, screen_small, tmp_path, caplog):
    project = tmp_path / "project"
    shutil.copy(source, source.with_name("b.tif"))
    cells = screen_small(project / "in", out=project / "out").cells.query("image == 'p1/a.tif'")
    first, second = (
        Decision(
            open_scan(source).compute_fingerprint(), cell.x, cell.y, "low-grade", "LSIL", "Ana"
        )
        for cell in cells.itertuples()
    )
    disputed = replace(second, x=second.x + 3, reviewer="Bo", label="NILM", category="")
    other_classes = replace(first, label="NILM", label_set='["NILM","other"]')
    ReviewDatabase(project / "out").write_decisions([first, second, disputed, other_classes])
    assert len(read_dataset(project / "out")) == 1
    assert "disagree on 1 of" in caplog.text and "1 of 4 decisions" in caplog.text

    source.unlink()
    images = screen_small(project / "in", 0.253, out=project / "out").images
    assert images["adequacy"].tolist() == [CONFIRMED_ADEQUACY]
    assert b'"category":"LSIL","reviewer":"Ana"' in (project / "out/report.html").read_bytes()
    project = project.rename(tmp_path / "moved")
    (sample,) = read_dataset(project / "out")
    assert (sample.file, sample.point) == (project / "in/p1/b.tif", (first.x, first.y))
    reviewed = cytograde.load_result(project / "out").cells
    assert reviewed["reviewed_label"].tolist() == ["low-grade", ""]
    assert reviewed["grade"].tolist() == cells["grade"].tolist()


def test_corrections_file_is_matched_after_rename_and_counted(
    source, screen_small, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "cytograde")
    rows = [
        ("/old/name/p1/a.tif", "HSIL", 50, 50),
        ("/old/name/p2/a.tif", "NILM", 60, 60),  # another patient's file of the same name
        ("/old/name/p1/a.tif", "NILM", 50, 9000),
        ("/old/name/p1/a.tif", "unknown", 70, 70),
    ]
    table, file = pd.DataFrame(rows, columns=["image", "label", "x", "y"]), tmp_path / "c.csv"
    table.to_csv(file, index=False)
    result = screen_small(tmp_path / "project/in", corrections=file)
    assert result.images["adequacy"].item() == CONFIRMED_ADEQUACY
    assert "1 of 4 rows matched" in caplog.text
    for index, cause in ((1, "not an input"), (2, "no position inside"), (3, "unknown label")):
        table.iloc[[index]].to_csv(file, index=False)
        with pytest.raises(cytograde.InputError, match=f"0 of 1 rows matched.*{cause}"):
            screen_small(tmp_path / "project/in", corrections=file)


def test_export_resolves_against_run_from_any_directory(source, screen_small, tmp_path, caplog):
    source.with_name("broken link.png").symlink_to(tmp_path / "missing.png")
    with pytest.warns(UserWarning):
        screen_small(tmp_path / "project/in", out=tmp_path / "project/out")
    assert tmp_path.name.encode() not in (tmp_path / "project/out/report.html").read_bytes()
    file = tmp_path / "elsewhere/downloads/corrections.csv"
    file.parent.mkdir(parents=True)
    fingerprint = open_scan(source).compute_fingerprint()
    file.write_text(
        f"image,label,x,y,fingerprint\np1/a.tif,NILM,5,5,{fingerprint}\nx.tif,NILM,5,5,0abc-1\n"
    )
    assert [sample.file for sample in read_dataset(file)] == [source]
    assert "1 of 2 rows matched" in caplog.text
    project = (tmp_path / "project").rename(tmp_path / "moved")
    with pytest.raises(cytograde.InputError, match="0 of 2 rows matched"):
        read_dataset(file)
    assert read_dataset(shutil.copy(file, project / "out/c.csv"))[0].file == project / "in/p1/a.tif"


@pytest.mark.parametrize("seed", range(5))
def test_match_points_equals_greedy_reference(seed):
    points, targets = np.random.default_rng(seed).uniform(0, 80, (2, 40, 2))
    distances = np.linalg.norm((points[:, None] - targets) * (0.25, 0.5), axis=2)
    expected = {}
    while distances.min() <= MATCH_DISTANCE_UM:
        row, column = np.unravel_index(distances.argmin(), distances.shape)
        expected[row] = column
        distances[row] = distances[:, column] = np.inf
    assert match_points(points, targets, (0.25, 0.5)) == expected != {}


def test_consensus_keeps_only_what_reviewers_share():
    hsil = Decision("f", 0, 0, "high-grade", "HSIL", "Ana")
    plain, scc = replace(hsil, category="", reviewer="Bo"), replace(hsil, category="SCC")
    normal = replace(plain, label="NILM")
    assert find_consensus([hsil, plain]).category == "HSIL"
    assert (find_consensus([hsil, scc]).label, find_consensus([hsil, scc]).category) == (
        "high-grade",
        "",
    )
    assert find_consensus([hsil, normal]) is None
    assert find_consensus([replace(normal, is_final=True), hsil, plain]).label == "NILM"
