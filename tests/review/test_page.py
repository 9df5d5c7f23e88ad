"""The review page in Chromium: what report.html and the server have in common, then each alone."""

import csv
import json
import os
import re
import shutil
import time
import unicodedata

import cv2
import numpy as np
import openslide
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from cytograde import synthetic
from cytograde.datasets.readers import read_dataset
from cytograde.inference.scoring import CONFIRMED_ADEQUACY
from cytograde.io.review_database import Decision, ReviewDatabase
from cytograde.io.scan import open_scan
from cytograde.screening import report_cells, review_builder
from tests.support.review import (
    export_corrections,
    list_tile_titles,
    open_entry,
    press_keys,
    project_point,
    read_camera,
    serve_review,
    wait_for_viewer,
    write_model_with_grades,
    write_small_slide,
)

expect = pytest.importorskip("playwright.sync_api").expect
CASE, FIELD, GROUP = "Mu\u0308ller", "Mu\u0308ller/1.png", "Mu\u0308ller/group.png"


@pytest.fixture(params=["file", "server"])
def url(request, run):
    if request.param == "file":
        yield run.report_url
    else:
        with serve_review(run.output_directory) as server_url:
            yield server_url


def format_titles(cells):
    return [f"{row.image}, cell {row.cell_id}" for row in cells.itertuples()]


def expect_decision_count(page, count):
    if count:
        expect(page.locator("#save-status")).to_contain_text(re.compile(rf"\b{count} decisions?,"))
    else:
        expect(page.locator("#save-status")).not_to_contain_text("decision")


def expect_selection(page, cell_id):
    expect(page.locator("#cell-title .position")).to_contain_text(f"#{cell_id} ·")


def test_worklist_gallery_and_details_agree_with_tables(open_page, url, run):
    page, cells = open_page(url), run.cells
    cases = pd.read_csv(run.output_directory / "cases.csv").sort_values("score", ascending=False)
    case_entries = page.locator("#worklist > .entry:not(.nested)")
    assert case_entries.locator(".title").all_inner_texts() == ["All 2 cases", *cases["case"]]
    expect(case_entries.nth(1)).to_contain_text(f"score {cases['score'].iloc[0]:.3f}")
    expect(page.locator(".tile").first).to_contain_text("% abnormal")

    for query in ("MÜLLER", unicodedata.normalize("NFD", "müller"), "muller"):
        page.fill("#search", query)
        expect(page.locator(".entry:visible")).to_have_count(3)
    page.fill("#search", "nobody")
    expect(page.locator("#no-match")).to_have_text("No name contains “nobody”.")
    page.fill("#search", "")

    open_entry(page, "Novak/blank.png")
    expect(page.locator("#gallery")).to_contain_text("does not mean that it is normal")
    center_pixel = "map => [...map.getContext('2d').getImageData(map.width / 2, 99, 1, 1).data]"
    assert page.locator("#map").evaluate(center_pixel) == pytest.approx([240] * 3 + [255], abs=3)

    open_entry(page, "All 2 cases")
    page.uncheck("#stack")
    expect(page.locator(".tile")).to_have_count(len(cells))
    page.select_option("#show", "border")
    flagged = cells[cells["flags"].str.contains("border")]
    expect(page.locator("#coverage")).to_have_text(
        f"{len(flagged)} of {len(cells)} cells pass the filter (Show = border)."
    )
    assert sorted(list_tile_titles(page)) == sorted(format_titles(flagged)) != []
    page.select_option("#show", "all cells")
    page.select_option("#grade", "NILM")
    page.select_option("#sort", "nucleus_area")
    page.click("#order")
    normal = cells[cells["grade"] == "NILM"]
    minimum = normal["nucleus_area"].median() + 0.01
    page.fill("#minimum", str(minimum))
    expect(page.locator("#coverage")).to_contain_text("nucleus_area ≥")
    areas = cells.set_index(pd.Index(format_titles(cells)))["nucleus_area"]
    expected = sorted(normal["nucleus_area"][normal["nucleus_area"] >= minimum])
    assert areas[list_tile_titles(page)].tolist() == expected

    page.select_option("#sort", "suspicion")
    page.select_option("#grade", "low-grade")
    open_entry(page, CASE)
    target = cells.set_index(pd.Index(format_titles(cells))).loc[list_tile_titles(page)[0]]
    expect(page.locator(".tile").first).to_contain_text(target["category"])
    ratio = target["nucleus_area"] / normal["nucleus_area"].median()
    expect(page.locator("#detail")).to_contain_text(f"nucleus {ratio:.2g}× a normal one's area")
    page.get_by_text("Chromatin, after Komagata").click()
    chromatin = page.get_by_alt_text("Chromatin image")
    assert chromatin.evaluate("image => image.decode().then(() => image.naturalWidth)") > 30
    page.check("#outlines")
    script = "p => (({x, y, width: w, height: h}) => [x + w / 2, y + h / 2, w])(p.getBBox())"
    nucleus = page.locator(".tile").first.locator("polygon.nucleus").evaluate(script)
    assert nucleus[:2] == pytest.approx([target.x, target.y], abs=4)
    assert target.nucleus_min_diameter - 1 < nucleus[2] / 4 < target.nucleus_max_diameter + 1
    formatted = page.evaluate("import('#format').then(m => [1.234e-3, 2e-7].map(m.formatValue))")
    assert formatted == ["0.00123", "2.00e-7"]


def test_only_deliberate_input_decides(open_page, url, run, tmp_path):
    page, cells = open_page(url), run.cells.query("image == @FIELD")
    open_entry(page, FIELD)
    for selector in ("#comment", "#sort", "#show", "#search"):
        page.focus(selector)
        page.keyboard.type("nucleus_area x1")
    page.fill("#search", "")
    page.select_option("#show", "all cells")
    page.select_option("#sort", "suspicion")
    page.locator(".tile").nth(1).click()
    press_keys(page, "Alt+1", "Control+1", "Meta+c", "Control+x", "?", "x", "1", "Escape")
    expect_decision_count(page, 0)

    page.get_by_role("button", name="Not a cell").dblclick()
    press_keys(page, "Space", "Enter")
    expect_decision_count(page, 1)
    for _ in range(3):  # a held key
        page.keyboard.down("c")
    page.keyboard.up("c")
    expect_decision_count(page, 2)

    # Selecting a neighbor, even in marking mode, keeps its grade and the gallery's position.
    cursor_title = page.locator(".tile.cursor").get_attribute("title")
    page.click("#fit")
    neighbor = cells[cells["grade"] == "NILM"].iloc[-1]
    page.keyboard.press("a")
    page.mouse.click(*project_point(page, neighbor.x + 5, neighbor.y))
    expect(page.locator("#viewer-note")).to_contain_text("already found")
    expect_selection(page, neighbor.cell_id)
    expect_decision_count(page, 2)
    page.keyboard.press("ArrowRight")
    titles = list_tile_titles(page)
    expected_title = titles[titles.index(cursor_title) + 1]
    expect(page.locator(".tile[aria-current]")).to_have_attribute("title", expected_title)

    page.click("#fit")
    page.keyboard.press("a")
    page.mouse.click(*project_point(page, 12, 945))
    expect(page.locator("#gallery h3").first).to_contain_text("Marked as missed")
    table = export_corrections(page, tmp_path / "corrections.csv")
    assert sorted(table["label"]) == ["high-grade", "low-grade", "not a cell"]
    marked = table.query("model_grade == ''")[["x", "y"]].to_numpy()
    assert marked == pytest.approx(np.array([[12, 945]]), abs=3)
    page.keyboard.press("Delete")
    expect(page.locator("#gallery h3").first).to_contain_text("high-grade")
    press_keys(page, "z")
    expect(page.locator("#gallery h3").first).to_contain_text("Marked as missed")

    # The reference is replaced once it is regraded.
    reference_title = page.locator("#reference").get_attribute("title")
    page.locator(f'.tile[title="{reference_title}"]').click()
    page.keyboard.press("5")
    expect(page.locator("#reference")).not_to_have_attribute("title", reference_title)


def test_stack_is_decided_together_and_case_report_prints_alone(open_page, url, run, tmp_path):
    page, cells = open_page(url), run.cells
    open_entry(page, GROUP)
    stack = page.locator(".tile.stacked")
    stack.click()
    stack_size = page.locator("#stack-members button").count()
    assert stack_size + page.locator(".tile").count() - 1 == sum(cells["image"] == GROUP) == 3
    press_keys(page, "g", "7")
    expect(stack).to_contain_text("✓ HSIL")
    expect_decision_count(page, stack_size)

    # When zoomed in, a mark stands beside its nucleus, and a click on it selects that cell.
    stack.click()
    wait_for_viewer(page)
    script = "import('#marks').then(m => m.layOutMarks().map(({cell, x, y}) => [cell.id, x, y]))"
    marks = page.evaluate(script)
    assert len(marks) == 3
    for cell_id, x, y in marks:
        page.click("#map", position={"x": x, "y": y})
        expect_selection(page, cell_id)

    open_entry(page, FIELD)
    page.fill("#comment", "=debris")
    press_keys(page, "Enter", "x")
    model_count = sum((cells["grade"] == "high-grade") & cells["image"].str.startswith(CASE))
    page.keyboard.press("p")
    page.get_by_label("Interpretation").select_option("HSIL")
    page.get_by_label("Comment on the case").fill("Refer <b>soon</b>.\n" + "Long text. " * 61)
    page.emulate_media(media="print")
    text = page.evaluate("document.body.innerText")
    for expected in (CASE, "small.model", "Refer <b>soon</b>", "For research use only", "HSIL"):
        assert expected in text
    assert "Novak" not in text and "Print" not in text
    assert f"high-grade\t{model_count}\t{model_count - 1}\t{stack_size}" in text
    assert re.findall("(confirmed|not reviewed), cell", text)[: stack_size + 1] == [
        *["confirmed"] * stack_size,
        "not reviewed",
    ]
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 1
    page.keyboard.press("Escape")
    text = page.evaluate("document.body.innerText")
    assert FIELD in text and "The gallery holds all" in text and "Novak" not in text
    page.emulate_media(media="screen")

    open_entry(page, "Novak")
    open_entry(page, "Novak/slide.tif")
    expect(page.locator("#heading")).to_contain_text("too few cells")
    page.keyboard.press("c")
    expect(page.locator("#heading")).to_contain_text(CONFIRMED_ADEQUACY)
    page.keyboard.press("z")
    expect(page.locator("#heading")).to_contain_text("too few cells")

    expect(page.locator("#save-status")).not_to_contain_text("storing")
    page.reload()
    wait_for_viewer(page)
    page.keyboard.press("p")
    expect(page.get_by_label("Interpretation")).to_have_value("HSIL")
    page.keyboard.press("Escape")
    table = export_corrections(page, tmp_path / "corrections.csv")
    assert sorted(table["category"]) == ["", *["HSIL"] * stack_size]
    assert set(table["comment"]) == {"", "'=debris"} and set(table["group"]) == {CASE}
    samples = read_dataset(tmp_path / "corrections.csv")
    assert {sample.file for sample in samples} == {run.input_directory / n for n in (FIELD, GROUP)}


def test_tablet_keeps_buttons_in_place_and_pinches(open_page, url):
    page = open_page(url, viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True)
    page.tap("#toggle-worklist")
    page.locator("#worklist > .entry:not(.nested)", has_text="Novak").tap()
    wait_for_viewer(page)
    box = page.locator("#confirm").bounding_box()
    assert box["y"] + box["height"] < 1024 and box["height"] >= 38
    page.locator(".tile").nth(-2).tap()
    session, start = page.context.new_cdp_session(page), time.time()
    for step, kind in enumerate(["touchStart", "touchEnd"] * 2):  # a double tap
        points = [{"x": box["x"] + 20, "y": box["y"] + 20}] * (kind == "touchStart")
        event = {"type": kind, "touchPoints": points, "timestamp": start + 0.06 * step}
        session.send("Input.dispatchTouchEvent", event)
    wait_for_viewer(page)
    expect_decision_count(page, 1)
    assert page.locator("#confirm").bounding_box() == box

    before, viewer = read_camera(page), page.locator("#map").bounding_box()
    x, y = viewer["x"] + viewer["width"] / 2, viewer["y"] + viewer["height"] / 2
    for kind, spread in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", 0)):
        points = [{"x": x + sign * spread, "y": y, "id": sign + 1} for sign in (-1, 1) if spread]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    wait_for_viewer(page)
    assert read_camera(page) == pytest.approx(before | {"scale": 2 * before["scale"]}, rel=0.02)


def test_report_keeps_format_1_labels_and_reports_conflicts(open_page, run, screen_small, tmp_path):
    source = shutil.copy(run.input_directory / FIELD, tmp_path / "b.png")
    first, second, third = run.cells.query("image == @FIELD")[["x", "y"]].to_numpy().tolist()[:3]
    (tmp_path / "c.csv").write_text(
        f"image,label,x,y\nb.png,hsil,{first[0]},{first[1]}\nb.png,not a cell,12,945\n"
    )
    screen_small(source, 0.25, out=tmp_path / "b", corrections=tmp_path / "c.csv")
    page = open_page((tmp_path / "b/report.html").as_uri())
    # Format 1 kept the second of two identical files under its name. The first is now removed.
    key = f"cytograde:{open_scan(source).compute_fingerprint()}:b.png"
    marks = [[*first, "NILM"], [*second, "low-grade"], [*third, ""], [600, 5, "other class"]]
    entry = json.dumps({"version": 1, "marks": marks, "isExported": False})
    page.evaluate("([key, entry]) => localStorage.setItem(key, entry)", [key, entry])
    page.reload()
    wait_for_viewer(page)
    expect(page.locator("#notice-conflicts")).to_contain_text("for 1 cell")
    expect(page.locator("#notice-unused")).to_contain_text("not counted here: 1")
    expect(page.locator("#gallery h3").last).to_contain_text("Rejected, no longer detected")
    page.locator(".tile").last.click()
    page.keyboard.press("x")
    table = export_corrections(page, tmp_path / "export.csv")
    assert sorted(table["label"]) == ["high-grade", "low-grade", "not a cell"]

    # Only the reviewer knows whether the download was saved.
    expect(page.locator("#save-status")).to_have_text("3 decisions, not yet exported")
    page.get_by_role("button", name="It is saved").click()
    expect(page.locator("#save-status")).to_have_text("3 decisions, exported")
    other_tab = open_page(page.url)
    page.get_by_role("button", name="Use this browser's labels").click()
    expect(other_tab.locator("#save-status")).to_have_text("3 decisions, not yet exported")
    page.reload()
    assert page.unload_warnings == ["beforeunload"]
    wait_for_viewer(page)
    assert "NILM" in set(export_corrections(page, tmp_path / "export.csv")["label"])
    assert page.evaluate("key => localStorage.getItem(key)", key) == entry


def test_special_characters_stay_text_and_label_sets_stay_apart(
    open_page, screen_small, small_model, save_image, tmp_path
):
    names = ["=1+1.png", "a,'b';c.png", "é 细胞 &amp;.png", "x" * 90 + "-end.png"]
    names += ['<img src=x onerror=alert(1)>".png', "<!--<script>.png"] * (os.name == "posix")
    grades = "=normal", "</script><b>bold", '"a",b'
    pixels, _ = synthetic.draw_field(1, ["high-grade"], (300, 300), neutrophils=0)
    files = [save_image(f"in/{name}", pixels - index) for index, name in enumerate(names)]
    model = write_model_with_grades(small_model, grades, tmp_path / "lab.model")
    screen_small(tmp_path / "in", 0.25, out=tmp_path / "usual")
    screen_small(tmp_path / "in", 0.25, out=tmp_path / "lab", model=model)
    usual = open_page((tmp_path / "usual/report.html").as_uri())
    usual.keyboard.press("x")
    page = open_page((tmp_path / "lab/report.html").as_uri())
    assert set(page.locator(".entry .title").all_text_contents()[1:]) == set(names)
    assert set(page.locator("#grade option").all_text_contents()) == {"all", *grades}
    is_end_visible = """name => {
        const range = new Range(), text = name.firstChild.firstChild;
        range.setStart(text, text.length - 7), range.setEnd(text, text.length);
        const [end, box] = [range, name].map((item) => item.getBoundingClientRect());
        return end.left >= box.left && end.right <= box.right + 1;
    }"""
    assert page.locator(".tile .name", has_text="-end.png").evaluate(is_end_visible)
    expect_decision_count(page, 0)
    press_keys(page, *(str(index % 3 + 1) for index in range(len(names))))
    export_corrections(page, tmp_path / "c.csv")
    samples = read_dataset(tmp_path / "c.csv")
    assert {sample.file for sample in samples} == set(files)
    assert ({s.label for s in samples}, {s.group for s in samples}) == (set(grades), set(names))
    with (tmp_path / "c.csv").open(encoding="utf-8", newline="") as stream:
        assert not [value for row in csv.reader(stream) for value in row if value.startswith("=")]
    assert export_corrections(usual, tmp_path / "u.csv")["label"].tolist() == ["not a cell"]
    with serve_review(tmp_path / "lab") as server_url:
        assert sorted(list_tile_titles(open_page(server_url))) == sorted(list_tile_titles(page))


def test_slide_report_states_omissions_and_server_shows_full_resolution(
    open_page, slide, screen_small, tmp_path, monkeypatch
):
    monkeypatch.setattr(review_builder, "MAX_PAGE_BYTES", 1_000_000)
    monkeypatch.setattr(review_builder, "MIN_INDEXED_CELLS", 1)
    monkeypatch.setattr(report_cells, "MAX_RECORDS", 300)
    monkeypatch.setattr(report_cells, "MAX_MEASURED_CELLS", 10)
    source = shutil.copy(slide, tmp_path / "slide.svs")
    cells = screen_small(source, out=tmp_path / "out", jobs=1, quality_control=False).cells
    assert len(cells) > 300 and list((tmp_path / "out/.cytograde/review").glob("index-*"))
    page = open_page((tmp_path / "out/report.html").as_uri())
    expect(page.locator("#coverage")).to_contain_text(f"holds 300 of {len(cells)} cells")
    page.select_option("#sort", "nucleus_area")
    page.fill("#minimum", "0")
    expect(page.locator("#coverage")).to_contain_text("could not be tested")
    page.emulate_media(media="print")
    pattern = r"(\d+) of \d+ cells pass.* (\d+) could not be tested"
    counts = list(map(int, re.search(pattern, page.inner_text("#coverage")).groups()))
    assert sum(counts) == len(cells) and 10 < counts[0] < 300
    page.close()

    (tmp_path / "moved").mkdir()
    source = source.rename(tmp_path / "moved/renamed.svs")
    with serve_review(tmp_path / "out") as server_url:
        page = open_page(server_url)
        expect(page.locator("#relink")).to_contain_text("slide.svs has moved")
        page.fill("#location", str(tmp_path / "moved"))
        page.keyboard.press("Enter")
        expect(page.locator("#relink")).to_be_hidden()
        expect(page.locator("#coverage")).to_have_text(f"The gallery holds all {len(cells)} cells.")
        page.uncheck("#marks")
        before = read_camera(page)
        page.keyboard.press("Shift+ArrowLeft")
        box = page.locator("#map").bounding_box()
        page.mouse.move(box["x"] + 300, box["y"] + 300)
        page.mouse.down()
        page.mouse.move(box["x"] + 300, box["y"] + 320)
        page.mouse.up()
        wait_for_viewer(page)
        after = read_camera(page)
        assert (after["x"], after["y"]) != (before["x"], before["y"])

        # At 4 CSS pixels per µm, the canvas shows the slide's own pixels.
        page.locator(".tile").nth(3).click()
        wait_for_viewer(page)
        camera = read_camera(page)
        left, top = round(camera["x"]) - 30, round(camera["y"]) - 30
        x, y = np.subtract(project_point(page, left, top), (box["x"], box["y"])).round().tolist()
        script = "(map, [x, y]) => [...map.getContext('2d').getImageData(x, y, 60, 60).data]"
        shown = np.reshape(page.locator("#map").evaluate(script, [x, y]), (60, 60, 4))[..., :3]
        expected = np.asarray(openslide.OpenSlide(source).read_region((left, top), 0, (60, 60)))
        assert np.abs(shown - expected[..., :3]).mean() < 3
        page.mouse.move(box["x"] + 300, box["y"] + 300)
        page.mouse.wheel(0, 300)
        press_keys(page, "-")
        expected_scale = camera["scale"] * np.exp(-0.75) / 1.6
        page.wait_for_timeout(50)
        wait_for_viewer(page)
        assert read_camera(page)["scale"] == pytest.approx(expected_scale, rel=0.01)


def test_partly_unreadable_slide_is_listed_first_and_shaded(
    open_page, screen_small, field, tmp_path
):
    pixels = np.tile(field[0], (2, 2, 1))
    pixels[:768, :1024] = cv2.GaussianBlur(pixels[:768, :1024], (0, 0), 12)
    (tmp_path / "in").mkdir()
    write_small_slide(tmp_path / "in/blurred.tif", pixels)
    dense, _ = synthetic.draw_field(3, ["high-grade"] * 14, neutrophils=0)
    write_small_slide(tmp_path / "in/abnormal.tif", dense)
    images = screen_small(tmp_path / "in", out=tmp_path / "out").images.set_index("image")
    assert images.loc["blurred.tif", "score"] < images.loc["abnormal.tif", "score"]
    page = open_page((tmp_path / "out/report.html").as_uri())
    expect(page.locator(".entry").nth(1)).to_contain_text(re.compile("blurred.tif.*% unreadable"))
    open_entry(page, "blurred.tif")
    page.click("#fit")
    wait_for_viewer(page)
    box = page.locator("#map").bounding_box()
    script = "(map, [x, y]) => [...map.getContext('2d').getImageData(x, y, 1, 1).data]"

    def is_shaded(x, y):
        position = np.subtract(project_point(page, x, y), (box["x"], box["y"])).tolist()
        _, green, blue, _ = page.locator("#map").evaluate(script, position)
        return blue - green > 70

    assert any(is_shaded(x, y) for x in (128, 384, 640) for y in (128, 384))
    assert not any(is_shaded(x, 1700) for x in (128, 1400, 2200))


def test_blind_second_review_is_compared_and_settled(open_page, run):
    cells = run.cells.query("image == @FIELD").head(4)
    fingerprint = open_scan(run.input_directory / FIELD).compute_fingerprint()
    first_labels, keys = ["NILM", "NILM", "high-grade", "low-grade"], "1332"
    database = ReviewDatabase(run.output_directory)
    database.write_decisions(
        Decision(fingerprint, cell.x + 2, cell.y, label, reviewer="Ana", comment="private")
        for cell, label in zip(cells.itertuples(), first_labels, strict=True)
    )
    with serve_review(run.output_directory, "Bo", is_blind=True) as url:
        page = open_page(url)
        assert list_tile_titles(page) == format_titles(cells)
        assert not re.search("score|abnormal|private|Model", page.inner_text("body"))
        press_keys(page, "c", *keys)
        expect(page.locator("#save-status")).to_have_text("Bo (blind) · 4 decisions, stored")
        page.close()
    second_labels = [d.label for d in database.read_decisions() if d.reviewer == "Bo"]
    assert second_labels == ["NILM", "high-grade", "high-grade", "low-grade"]
    with serve_review(run.output_directory, "ana") as url:
        page = open_page(url)
        page.click("#open-agreement")
        kappa = cohen_kappa_score(first_labels, second_labels)
        expect(page.locator("dialog tr").nth(1)).to_have_text(f"Ana and Bo3 of 4{kappa:.2f}––4")
        page.get_by_role("button", name="Settle 1 cell").click()
        expect_selection(page, cells["cell_id"].iloc[1])
        page.get_by_role("button", name="Settle as high-grade").click()
        expect(page.locator("#decisions")).to_contain_text("Settled by Ana: high-grade")
        expect(page.locator("#save-status")).to_contain_text("stored")
    labels = sorted(sample.label for sample in read_dataset(run.output_directory))
    assert labels == sorted(second_labels)

    # With the server gone, a decision is reverted, and the page says so.
    page.get_by_role("button", name="Clear the settlement").click()
    expect(page.locator("#notice-write")).to_contain_text("was not stored")
    expect(page.locator("#decisions")).to_contain_text("Settled by Ana: high-grade")
