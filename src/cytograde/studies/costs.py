"""CPU time and memory of each feature extractor, measured in a new process."""

import time
from collections.abc import Callable, Sequence

import cv2
import pandas as pd
import psutil
from joblib.externals.loky import ProcessPoolExecutor

from cytograde.core.image import Image
from cytograde.datasets.measurement import CellLocation, SampleLocation
from cytograde.features.measure import measure_cell
from cytograde.models import kmeans
from cytograde.studies.embeddings import CnnEncoder, load_cnn

_MAX_TIMED_CELLS = 10


def _create_extractor(cnn_source: str | None) -> Callable[[Image, CellLocation], object]:
    if cnn_source:
        embed = load_cnn(cnn_source, download=False).embed
        return lambda image, location: embed(image, [location])

    def segment_and_measure(image: Image, location: CellLocation) -> object:
        crop = Image(image.pixels[location.box].copy(), image.mpp)
        cell = kmeans.segment_single_cell(crop.pixels)
        return cell and measure_cell(crop, cell, "jelen")

    return segment_and_measure


def _measure_cost(
    cnn_source: str | None, cells: Sequence[tuple[Image, CellLocation]]
) -> tuple[float, float]:
    cv2.setNumThreads(1)
    initial_memory = psutil.Process().memory_info().rss
    extract_features = _create_extractor(cnn_source)
    extract_features(*cells[0])
    start = time.process_time()
    for cell in cells:
        extract_features(*cell)
    seconds = (time.process_time() - start) / len(cells)
    return seconds, psutil.Process().memory_info().rss - initial_memory


def measure_feature_costs(
    cnns: Sequence[CnnEncoder], locations: Sequence[SampleLocation]
) -> pd.DataFrame:
    # Images are read here, because a sample in an open archive cannot be pickled.
    subset = locations[:: len(locations) // _MAX_TIMED_CELLS + 1]
    cells = [
        (location.sample.read_image(), CellLocation(location.box, location.center))
        for location in subset
    ]
    rows = []
    for cnn in (None, *cnns):
        with ProcessPoolExecutor(1) as pool:
            seconds, memory = pool.submit(
                _measure_cost, cnn.source if cnn else None, cells
            ).result()
        name = cnn.name if cnn else "k-means and 27 measurements"
        rows.append((name, f"{seconds * 1e3:.1f}", f"{memory / 1e6:.0f}"))
    return pd.DataFrame(rows, columns=["Features", "CPU time per cell, ms", "Memory, MB"])
