"""A review server in a thread, and helpers that drive the review page."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd
import tifffile

from cytograde.core.classes import GRADES, ClassSchema
from cytograde.models.model_file import encode_model, load_model
from cytograde.review.server import ReviewServer


@contextmanager
def serve_review(results_directory, reviewer="Ana", is_blind=False):
    """Yield the URL of a running server."""
    server = ReviewServer(results_directory, reviewer, is_blind=is_blind)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server.url
    finally:
        server.stop()
        thread.join()


def wait_for_viewer(page):
    page.wait_for_selector("#gallery :is(.tile, .empty):not(:text('Loading'))")
    page.wait_for_selector("#map[aria-busy=false]")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def open_entry(page, name):
    page.locator(".entry:visible", has=page.get_by_text(name, exact=True)).last.click()
    wait_for_viewer(page)


def list_tile_titles(page):
    return page.locator(".tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


def read_camera(page):
    return page.evaluate("import('#camera').then(({camera: {x, y, scale}}) => ({x, y, scale}))")


def project_point(page, x, y):
    """Return the page coordinates of a point of the image in the viewer."""
    script = "point => import('#camera').then(module => module.createProjection()(point))"
    point, box = page.evaluate(script, {"x": x, "y": y}), page.locator("#map").bounding_box()
    return box["x"] + point["x"], box["y"] + point["y"]


def export_corrections(page, path):
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(path)
    return pd.read_csv(path, keep_default_na=False)


def write_small_slide(path, pixels):
    """Write a tiled TIFF of 0.25 µm per pixel, which counts as a slide and so has an adequacy."""
    resolution = {"resolution": (40_000, 40_000), "resolutionunit": "centimeter"}
    tifffile.imwrite(path, pixels, tile=(256, 256), photometric="rgb", **resolution)
    return path


def write_model_with_grades(model_path, grades, output_path):
    """Write a copy of a model whose three grades have other names."""
    bundle, new_names = load_model(model_path), dict(zip(GRADES, grades, strict=True))
    classes = tuple(
        replace(item, name=new_names[item.grade], grade=new_names[item.grade], aliases=())
        if item.grade
        else item
        for item in bundle.schema.classes
    )
    classifier = replace(bundle.cell_classifier, schema=ClassSchema(classes))
    output_path.write_bytes(encode_model(replace(bundle, cell_classifier=classifier)))
    return output_path
