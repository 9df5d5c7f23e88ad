"""Response times and memory of `cytograde review` in headless Chromium.

Without an argument, it assembles a 5-gigapixel slide with 300,000 cells. Screening that would take
far longer than the benchmark, so a few real fields are screened and their results are repeated.
An argument is an output directory of `screen` to measure. Its decisions are added to a copy.
"""

import csv
import hashlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import orjson
import psutil
from playwright.sync_api import Page, sync_playwright

import cytograde
from benchmarks.assemble import SLOT, write_slide
from benchmarks.data import CRIC_MPP, get_data_directory
from cytograde.io.images import read_image
from cytograde.io.run_images import RunImage
from cytograde.io.scan import open_scan
from cytograde.reporting.cell_index import get_overview_path
from cytograde.reporting.region_reader import RegionReader
from cytograde.reporting.run_tables import RunTables
from cytograde.reporting.thumbnails import ThumbnailOptions, encode_overview

GIGAPIXELS, CELL_COUNT, FIELD_COUNT = 5, 300_000, 6
START_COUNT, ACTION_COUNT = 3, 15
_ARE_PICTURES_SHOWN = """() => {
    const pictures = [...document.querySelectorAll(".tile img")];
    const isVisible = (picture) => picture.getBoundingClientRect().top < innerHeight;
    return pictures.length && pictures.filter(isVisible).every((picture) => picture.naturalWidth);
}"""
# Runs an action, and resolves when a DOM change makes the condition true.
_TIME_ACTION = """() => new Promise((resolve) => {
    const start = performance.now();
    %s;
    const observer = new MutationObserver(() => {
        if (!(%s)) return;
        observer.disconnect();
        resolve(performance.now() - start);
    });
    observer.observe(document.body, { subtree: true, attributes: true, childList: true });
})"""


def repeat_cells(template: Path, results: Path, layout: np.ndarray) -> dict[str, int]:
    """Write the template's cells into each slot of `layout`. Return the count per grade."""
    with (template / "cells.csv").open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    features = orjson.loads((template / "outlines/slide.svs.geojson").read_bytes())["features"]
    rings = [
        [np.array(feature[key]["coordinates"][0]) for key in ("geometry", "nucleusGeometry")]
        for feature in features
    ]
    by_field = [
        [index for index, row in enumerate(rows) if float(row[2]) // SLOT[1] == field]
        for field in range(FIELD_COUNT)
    ]
    tails, counts = [",".join(row[4:]) for row in rows], {}
    (results / "outlines").mkdir(parents=True)
    with (
        (results / "cells.csv").open("w", encoding="utf-8") as table,
        (results / "outlines/slide.svs.geojson").open("wb") as outlines,
    ):
        table.write(",".join(header) + "\n")
        outlines.write(b'{"type":"FeatureCollection","features":[')
        for slot, cell_ids in enumerate(np.array_split(np.arange(CELL_COUNT) + 1, layout.size)):
            slot_row, slot_column = divmod(slot, layout.shape[1])
            field = layout[slot_row, slot_column]
            for position, cell_id in enumerate(cell_ids.tolist()):
                # A field has too few cells for its slot, so further copies are shifted.
                copy, member = divmod(position, len(by_field[field]))
                index = by_field[field][member]
                offset = (slot_column - field) * SLOT[1], slot_row * SLOT[0] + 20 * copy
                x, y = np.add([float(value) for value in rows[index][2:4]], offset)
                table.write(f"slide.svs,{cell_id},{x:.2f},{y:.2f},{tails[index]}\n")
                counts[rows[index][4]] = counts.get(rows[index][4], 0) + 1
                body, nucleus = ({"coordinates": [ring + offset]} for ring in rings[index])
                feature = {"type": "Feature", "geometry": body, "nucleusGeometry": nucleus}
                line = orjson.dumps(feature, option=orjson.OPT_SERIALIZE_NUMPY)
                outlines.write(b"," * (cell_id > 1) + b"\n" + line)
        outlines.write(b"]}\n")
    return counts


def assemble_results(directory: Path) -> Path:
    paths = sorted((get_data_directory() / "cric/images").iterdir())[::50][:FIELD_COUNT]
    fields = [read_image(path).pixels for path in paths]
    slide, template, results = directory / "slide.svs", directory / "template", directory / "out"
    write_slide(slide, fields, np.arange(FIELD_COUNT)[None], CRIC_MPP)
    cytograde.screen(slide, out=template, jobs=1)
    side = math.sqrt(GIGAPIXELS * 1e9)
    shape = math.ceil(side / SLOT[0]), math.ceil(side / SLOT[1])
    layout = np.random.default_rng(0).integers(FIELD_COUNT, size=shape)
    write_slide(slide, fields, layout, CRIC_MPP)
    counts = repeat_cells(template, results, layout)

    tables, scan = RunTables.from_directory(template), open_scan(slide)
    row = tables.image_rows[0] | {f"n_{grade}": count for grade, count in counts.items()}
    with (results / "images.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(
            [row, (row | {"n_cells": CELL_COUNT, "adequacy": "adequate"}).values()]
        )
    image = RunImage.from_scan(slide.name, scan, scan.compute_fingerprint())
    record = tables.record
    record["review"]["images"] = [{k: v for k, v in asdict(image).items() if k != "path"}]
    for name in ("cells.csv", "images.csv"):
        with (results / name).open("rb") as stream:
            record["files"][name] = hashlib.file_digest(stream, "sha256").hexdigest()
    (results / "run.json").write_bytes(orjson.dumps(record))

    # `screen` ends with these two steps too.
    start = time.process_time()
    RunTables.from_directory(results).open_cell_index()
    print(f"Indexing takes {time.process_time() - start:.1f} s of CPU time at the end of `screen`.")
    max_pixels = ThumbnailOptions.from_image_count(1, True).overview_pixels
    overview = encode_overview(RegionReader(scan).read_overview(max_pixels), max_pixels)
    get_overview_path(results, image.fingerprint).write_bytes(overview)
    return results


def measure_cpu_seconds() -> float:
    """Return the CPU time so far of the server, the browser and its driver."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


@contextmanager
def start_server(results: Path) -> Iterator[tuple[psutil.Process, str]]:
    command = [sys.executable, "-m", "cytograde", "review", str(results), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield psutil.Process(process.pid), process.stdout.readline().strip()
        finally:
            process.kill()


def print_row(title: str, milliseconds: list[float], cpu_seconds: float) -> None:
    values = statistics.median(milliseconds), max(milliseconds), 1000 * cpu_seconds
    print(f"| {title} | {' | '.join(f'{value:,.0f}' for value in values)} |", flush=True)


def time_actions(page: Page, title: str, actions: list[str], condition: str) -> None:
    times, cpu_start = [], measure_cpu_seconds()
    for action in actions:
        times.append(page.evaluate(_TIME_ACTION % (action, condition)))
        page.wait_for_timeout(500)  # a reviewer looks at the cell
    print_row(title, times, (measure_cpu_seconds() - cpu_start) / len(actions))


def measure_interaction(page: Page, server: psutil.Process) -> None:
    # Every second tile, because the viewer prefetches the next cell's surroundings.
    clicks = [
        f'document.querySelectorAll(".tile")[{2 * n + 2}].click()' for n in range(ACTION_COUNT)
    ]
    time_actions(page, "Click to sharp surroundings", clicks, 'map.ariaBusy === "false"')
    keys = ['document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "c", bubbles: true}))']
    is_stored = 'document.getElementById("save-status").textContent.endsWith("stored")'
    time_actions(page, "Key to stored decision", keys * ACTION_COUNT, is_stored)
    sorts = [
        f'sort.value = "{name}"; sort.dispatchEvent(new Event("input", {{bubbles: true}}))'
        for name in ("nucleus_area", "nc_area", "suspicion")
    ]
    time_actions(page, "Sort all cells", sorts, "true")
    children = psutil.Process().children(recursive=True)
    browser_bytes = sum(p.memory_full_info().uss for p in children if "chrom" in p.name())
    server_bytes = server.memory_info().rss
    print(f"\nServer: {server_bytes / 1e6:.0f} MB. Chromium: {browser_bytes / 1e6:.0f} MB.")


def measure_review(results: Path) -> None:
    print("\n| Action | Median, ms | Slowest, ms | CPU time, ms |\n| --- | --- | --- | --- |")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic", "--disable-gpu"]
        )
        times, cpu_times = [], []
        for remaining in reversed(range(START_COUNT)):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.wait_for_timeout(1000)
            start, cpu_start = time.perf_counter(), measure_cpu_seconds()
            with start_server(results) as (server, url):
                page.goto(url, wait_until="commit")
                page.wait_for_function(_ARE_PICTURES_SHOWN, polling=20, timeout=120_000)
                times.append(1000 * (time.perf_counter() - start))
                cpu_times.append(measure_cpu_seconds() - cpu_start)
                if not remaining:
                    print_row(
                        "Command to gallery with pictures", times, statistics.median(cpu_times)
                    )
                    page.wait_for_selector("#map[aria-busy=false]")
                    measure_interaction(page, server)
                page.close()


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode
    with tempfile.TemporaryDirectory() as name:
        if len(sys.argv) > 1:
            measure_review(shutil.copytree(Path(sys.argv[1]), Path(name, "out")))
        else:
            measure_review(assemble_results(Path(name)))


if __name__ == "__main__":
    main()
