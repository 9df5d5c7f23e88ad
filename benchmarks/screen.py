"""`cytograde.screen` on CRIC fields saved as PNG, beside one pass of VGG16's convolutions."""

from benchmarks.timing import measure_cpu_milliseconds  # isort: skip (limits threads before NumPy loads)

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image

import cytograde
from benchmarks.data import CRIC_MPP, get_data_directory
from cytograde.io.images import read_image
from cytograde.models import vgg
from cytograde.runtime.onnx_session import create_session


def main() -> None:
    network = create_session(
        vgg.build_onnx_graph("vgg16", vgg.read_weights(vgg.get_weights_path("vgg16", True)))
    )
    run_vgg = partial(network.run, None, {"x0": np.ones((1, 3, 224, 224), np.float32)})
    mark_counts = pd.read_csv(get_data_directory() / "cric/classifications.csv")[
        "image_filename"
    ].value_counts()
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "field.png")
        for name in sorted(mark_counts.index[mark_counts.between(22, 28)])[:12]:
            PIL.Image.open(get_data_directory() / "cric/images" / name).save(file)
            screen = partial(cytograde.screen, file, CRIC_MPP)
            times = measure_cpu_milliseconds(
                {"screen": screen, "read": partial(read_image, file), "vgg": run_vgg}, 3
            )
            rows.append({**times, "cells": len(screen().cells)})
    medians = {name: statistics.median(row[name] for row in rows) for name in rows[0]}
    print(f"Medians over {len(rows)} fields, with {medians['cells']:.0f} cells found")
    print(
        f"screen: {medians['screen']:.0f} ms, of which reading the PNG is {medians['read']:.0f} ms"
    )
    cells_per_pass = medians["cells"] * medians["vgg"] / medians["screen"]
    print(f"VGG16: {medians['vgg']:.0f} ms, in which screen grades {cells_per_pass:.0f} cells")


if __name__ == "__main__":
    main()
