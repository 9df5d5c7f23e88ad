import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest

from cytograde import synthetic
from tests.support.review import wait_for_viewer, write_small_slide


@dataclass(frozen=True)
class Run:
    input_directory: Path
    output_directory: Path

    @property
    def cells(self):
        return pd.read_csv(self.output_directory / "cells.csv", keep_default_na=False)

    @property
    def report_url(self):
        return (self.output_directory / "report.html").as_uri()


def draw_cell_group():
    """Return a field with three high-grade cells whose nuclei are 26 µm apart, one at the edge."""
    pixels, (cell,) = synthetic.draw_field(1, ["high-grade"], (300, 300), neutrophils=0)
    crop, field = pixels[cell.box], synthetic.draw_field(2, [], (500, 600), neutrophils=0)[0]
    for top, left in ((200, 0), (200, 104), (304, 104)):
        region = field[top : top + crop.shape[0], left : left + crop.shape[1]]
        region[cell.body] = crop[cell.body]
    return field[:, 20:]


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory, screen_small):
    """Two cases, which no test may modify. One has a tiled TIFF, which is assessed for adequacy."""
    root = tmp_path_factory.mktemp("review")
    images = {
        "Mu\u0308ller/1.png": synthetic.draw_field(21, neutrophils=0)[0],
        "Mu\u0308ller/group.png": draw_cell_group(),
        "Novak/blank.png": np.full((200, 200), 240, np.uint8),
    }
    for name, pixels in images.items():
        (root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).save(root / "in" / name, compress_level=1)
    (root / "in/Novak/empty.png").touch()
    pixels, _ = synthetic.draw_field(22, ["NILM"] * 11 + ["low-grade"], neutrophils=0)
    write_small_slide(root / "in/Novak/slide.tif", pixels)
    with pytest.warns(UserWarning):
        screen_small(root / "in", 0.25, out=root / "out", group_by="folder", jobs=1)
    return Run(root / "in", root / "out")


@pytest.fixture
def run(shared_run, tmp_path):
    """A copy of the results of `shared_run`, with the same inputs."""
    shutil.copytree(shared_run.output_directory, tmp_path / "out")
    return Run(shared_run.input_directory, tmp_path / "out")


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    names = "chromium", "chromium-browser", "google-chrome"
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not installed")
    sync_api.expect.set_options(timeout=30_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable, args=["--disable-quic", "--disable-gpu"]
        )


@pytest.fixture
def open_page(browser):
    """Open URLs as tabs of one profile. Errors, alerts and foreign requests fail the test."""
    contexts, errors = [], []
    allowed_prefixes = "file:", "data:", "blob:", "http://127.0.0.1:"

    def create_context(options):
        context = browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options)
        context.set_default_timeout(30_000)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on(
            "console",
            lambda m: re.match("Failed to load|Canvas2D", m.text) or errors.append(m.text),
        )
        context.on("request", lambda r: r.url.startswith(allowed_prefixes) or errors.append(r.url))
        return context

    def handle_dialog(page, dialog):
        (page.unload_warnings if dialog.type == "beforeunload" else errors).append(dialog.type)
        dialog.accept()

    def open_url(url, **options):
        if options or not contexts:
            contexts.append(create_context(options))
        page = contexts[-1].new_page()
        page.unload_warnings = []
        page.on("dialog", lambda dialog: handle_dialog(page, dialog))
        page.goto(url)
        wait_for_viewer(page)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors
