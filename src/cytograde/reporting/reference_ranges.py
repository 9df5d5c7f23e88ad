"""Percentiles of normal cells' measurements, with which the review page compares a cell.

Stain and fixation vary, so cells of the same image are preferred, then those of the same run.
"""

import json
import math
import warnings
from typing import Any

import numpy as np

from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.models.paths import WEIGHTS_DIRECTORY

SHIPPED_RANGES_PATH = WEIGHTS_DIRECTORY / "reference-ranges.json"
REFERENCE_SAMPLE_SIZE = 400  # enough cells for stable percentiles
_MIN_IMAGE_CELLS, _MIN_RUN_CELLS = 20, 10
Ranges = dict[str, Any]


def round_significant(values: Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def sample_evenly(values: Array, max_count: int = REFERENCE_SAMPLE_SIZE) -> Array:
    return values[:: max(math.ceil(len(values) / max_count), 1)]


def compute_percentiles(values: Array) -> list[list[float]]:
    """Return the 5th, 50th and 95th percentiles of each column."""
    with warnings.catch_warnings(action="ignore"):  # a column may be all NaN
        function = np.nanpercentile if np.isnan(values).any() else np.percentile
        return [round_significant(column) for column in function(values, [5, 50, 95], axis=0).T]


def compute_image_ranges(values: Array) -> Ranges | None:
    """Return the ranges of one image's normal cells, or None if `values` has too few rows."""
    if len(values) < _MIN_IMAGE_CELLS:
        return None
    source = f"{len(values)} cells graded normal in this image"
    return {"source": source, "percentiles": compute_percentiles(values)}


def compute_run_ranges(values: Array) -> Ranges:
    """Return the ranges of a run's normal cells, or the shipped ones if there are too few."""
    if len(values) >= _MIN_RUN_CELLS:
        source = f"{len(values):,} cells graded normal in this run"
        return {"source": source, "percentiles": compute_percentiles(values)}
    shipped = json.loads(SHIPPED_RANGES_PATH.read_bytes())
    return {
        "source": "another lab's normal cells (CRIC), as this run has too few",
        "percentiles": [shipped.get(name, [math.nan] * 3) for name in FEATURES],
    }
