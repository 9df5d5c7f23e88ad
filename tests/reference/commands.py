"""In-process calls of the command line."""

import gc
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest

from cytograde.__main__ import main

FORMAT1_DIRECTORY = Path(__file__).parent / "format1"


def run_command(*arguments):
    """Run `cytograde ARGUMENTS --jobs 1`, and assert that its exit status is 0."""
    gc_thresholds = gc.get_threshold()
    argv = ["cytograde", *map(str, arguments), "--jobs", "1"]
    try:
        with patch.object(sys, "argv", argv), pytest.raises(SystemExit) as exit_info:
            main()
    finally:  # main() configures the garbage collector for a process that is about to exit.
        gc.set_threshold(*gc_thresholds)
        gc.unfreeze()
    assert exit_info.value.code == 0


def classify_crops(model_path, output_directory):
    """Return the model's grades and probabilities for the committed crops.

    k-means segments them, so the result is independent of the shipped detector and segmenter.
    """
    options = "--single-cell", "--segmenter", "kmeans", "--mpp", 0.5, "--model", model_path
    run_command("screen", FORMAT1_DIRECTORY / "crops", *options, "-o", output_directory)
    cells = pd.read_csv(output_directory / "cells.csv", dtype={"flags": str})
    cells["unfamiliar"] = cells["flags"].str.contains("unfamiliar", na=False)
    return cells.filter(regex="^(image|grade|p_.*|unfamiliar)$")
