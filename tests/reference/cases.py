"""The reference cases. Each runs commands in an empty directory and returns tables by name."""

import json
from unittest.mock import patch

import pandas as pd
import shapely.geometry
from sklearn.neural_network import MLPClassifier

from cytograde.synthetic import draw_field
from tests.reference.commands import classify_crops, run_command
from tests.reference.inputs import (
    GRADES,
    MPP,
    draw_sparse_field,
    write_image,
    write_masked_dataset,
    write_tiled_slide,
)

# Few features keep the stepwise searches short. intensity_mean carries no class signal.
STUDY_FEATURES = ["nucleus_area", "cell_area", "intensity_mean"]


def read_outlines(directory):
    """Return each GeoJSON feature's class, with the bounds and areas of its polygons."""
    rows = []
    for path in sorted(directory.glob("*.geojson")):
        for feature in json.loads(path.read_bytes())["features"]:
            row = {"file": path.name, "class": feature["properties"]["classification"]["name"]}
            for part, key in (("cell", "geometry"), ("nucleus", "nucleusGeometry")):
                polygon = shapely.geometry.shape(feature[key])
                names = (f"{part}_{name}" for name in ("left", "top", "right", "bottom", "area"))
                row.update(zip(names, (*polygon.bounds, polygon.area), strict=True))
            rows.append(row)
    return pd.DataFrame(rows)


def run_screen(input_path, output_directory, *options):
    run_command("screen", input_path, *options, "-o", output_directory)
    return {
        "cells": pd.read_csv(output_directory / "cells.csv"),
        "images": pd.read_csv(output_directory / "images.csv").drop(columns="message"),
        "outlines": read_outlines(output_directory / "outlines"),
    }


def screen_field(directory):
    field = write_image(directory / "field.png", draw_sparse_field(seed=2)[0])
    return run_screen(field, directory / "out", "--mpp", MPP)


def screen_crops(directory):
    for grade in GRADES:
        pixels, (cell,) = draw_field(1, [grade], (340, 340), neutrophils=0)
        write_image(directory / "crops" / f"{grade}.png", pixels[cell.box])
    return run_screen(directory / "crops", directory / "out", "--mpp", MPP, "--single-cell")


def screen_slide(directory):
    slide = write_tiled_slide(directory / "slide.svs")
    return run_screen(slide, directory / "out", "--preparation", "liquid-based")


def measure_cells(directory):
    dataset, tables = write_masked_dataset(directory / "cells", group_count=1), {}
    for segmenter in ("given", "kmeans"):
        path = directory / f"{segmenter}.csv"
        run_command("measure", dataset, "--mpp", MPP, "--segmenter", segmenter, "-o", path)
        tables[segmenter] = pd.read_csv(path)
    return tables


def limit_mlp_iterations(max_iter):
    """Return a patch that shortens MLP fits. A study has 392, which take most of its time."""
    original_fit = MLPClassifier.fit

    def fit(self, *arguments, **options):
        return original_fit(self.set_params(max_iter=max_iter), *arguments, **options)

    return patch.object(MLPClassifier, "fit", fit)


def study_table(directory):
    # Two groups give two folds instead of five, which shortens the run.
    dataset = write_masked_dataset(directory / "cells", group_count=2, cells_per_class=6)
    table = directory / "features.csv"
    run_command("measure", dataset, "--mpp", MPP, "-o", table)
    pd.read_csv(table)[["image", "label", *STUDY_FEATURES]].to_csv(table, index=False)
    options = "--group-by", "folder", "--restarts", 1
    with limit_mlp_iterations(10):
        run_command("study", table, *options, "-o", directory / "out")
    return {"results": pd.read_csv(directory / "out/results.csv")}


def run_train(dataset, directory, *options):
    model_path, output_directory = directory / "lab.model", directory / "out"
    run_command("train", dataset, *options, "-o", model_path)
    predictions = classify_crops(model_path, output_directory)
    provenance = json.loads((output_directory / "run.json").read_bytes())["model"]
    return {"predictions": predictions, "scores": pd.DataFrame([provenance["held_out_scores"]])}


def train_classifier(directory):
    dataset = write_masked_dataset(directory / "cells", group_count=5)
    options = "--mpp", MPP, "--group-by", "folder", "--selector", "stepwise-forward"
    return run_train(dataset, directory, *options, "--classifier", "svm", "--no-embedding")


def train_corrections(directory):
    rows = []
    for seed in (2, 3):
        pixels, cells = draw_sparse_field(seed)
        name = write_image(directory / f"{seed}.png", pixels).name
        # Relabelling low-grade cells as NILM makes the result differ from the shipped model's.
        labels = ("NILM", "NILM", "high-grade") * 2
        for cell, label in zip(cells, labels, strict=True):
            rows.append((name, label, name, MPP, *cell.centre))
    corrections = pd.DataFrame(rows, columns=["image", "label", "group", "mpp", "x", "y"])
    corrections.to_csv(directory / "corrections.csv", index=False)
    return run_train(directory / "corrections.csv", directory)


CASES = {
    case.__name__: case
    for case in (
        screen_field,
        screen_crops,
        screen_slide,
        measure_cells,
        study_table,
        train_classifier,
        train_corrections,
    )
}
