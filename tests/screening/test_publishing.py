import json
import shutil
from pathlib import Path

import pytest

import cytograde
from tests.support.results import read_result_files

FORMAT_1_RESULTS = Path(__file__).parents[1] / "reference/format1/results"


@pytest.fixture
def files(save_image, small_fields):
    return [save_image(f"in/{name}.bmp", small_fields[i]) for i, name in enumerate("ab")]


@pytest.mark.parametrize("change", ["other input", "no mpp", "wrong mpp", "replaced file"])
def test_results_that_a_rerun_does_not_grade_are_archived(run_screen, files, tmp_path, change):
    out = tmp_path / "out"
    run_screen(files[0], "-o", out, "--mpp", 0.25)
    first = read_result_files(out)
    if change == "replaced file":
        shutil.copy(files[1], files[0])
    mpp = {"no mpp": [], "wrong mpp": ["--mpp", 2.5]}.get(change, ["--mpp", 0.25])
    result = run_screen(files[change == "other input"], "-o", out, *mpp)
    assert f"kept in {out / 'earlier-runs/1'}" in result.stderr
    assert read_result_files(out / "earlier-runs/1") == first
    assert len(cytograde.load_result(out / "earlier-runs/1").cells) == 3


def test_rerun_that_grades_the_same_images_archives_nothing(screen_small, files, tmp_path):
    out = tmp_path / "out"
    screen_small(files[0], 0.25, out=out)
    (out / "outlines/mine.geojson").write_text("mine")
    screen_small(files[0].parent.rename(tmp_path / "moved"), 0.26, out=out)
    assert not (out / "earlier-runs").exists()
    assert (out / "outlines/mine.geojson").read_text() == "mine"


def test_format_1_results_are_archived(screen_small, files, tmp_path):
    out = shutil.copytree(FORMAT_1_RESULTS, tmp_path / "out")
    screen_small(files[0], 0.25, out=out)
    assert read_result_files(out / "earlier-runs/1") == read_result_files(FORMAT_1_RESULTS)


def test_edited_result_is_kept(run_screen, files, tmp_path):
    arguments = files[0], "-o", tmp_path / "out", "--mpp", 0.25
    run_screen(*arguments)
    (tmp_path / "out/outlines/a.bmp.geojson").write_text("the user's work")
    assert run_screen(*arguments).stderr.count("had been edited") == 1
    (kept,) = (tmp_path / "out/outlines").glob("*edited*")
    assert kept.read_text() == "the user's work"


@pytest.mark.parametrize("name", ["cells.csv", "images.csv", "run.json", "outlines/a.bmp.geojson"])
def test_screen_does_not_overwrite_unmanaged_files(run_screen, files, tmp_path, name):
    (tmp_path / "outlines").mkdir()
    (tmp_path / name).write_text("{}")
    result = run_screen(files[0], "-o", tmp_path, "--mpp", 0.25)
    assert (result.exit_code, (tmp_path / name).read_text()) == (2, "{}")


def test_long_and_case_variant_names_get_distinct_files(
    screen_small, save_image, small_fields, tmp_path
):
    names = ["1/" + "é" * 123 + "1.bmp", "1/" + "é" * 123 + "2.bmp", "2/a.bmp", "3/A.bmp"]
    files = [save_image(name, pixels) for name, pixels in zip(names, small_fields, strict=True)]
    result = screen_small(files, 0.25, out=tmp_path / "out", labels=True)
    written = json.loads((tmp_path / "out/run.json").read_text())["files"]
    assert len({name.casefold() for name in written}) == 3 + 3 * len(names)
    for name, cells in cytograde.load_result(tmp_path / "out").outlines.items():
        assert cells[0].centre == pytest.approx(result.outlines[name][0].centre)
