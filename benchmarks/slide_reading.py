"""CPU time to read all of an Aperio slide, with OpenSlide and with the tile reader."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.assemble import write_slide
from benchmarks.data import CRIC_MPP, get_data_directory
from benchmarks.slides import time_openslide_read
from benchmarks.timing import measure_cpu_milliseconds
from cytograde.io.images import read_image
from cytograde.io.scan import Scan, open_scan, release_scan_cache

REGION_BLOCKS = 16


def read_all_regions(scan: Scan) -> None:
    for column, row in product(*(range(0, count, REGION_BLOCKS) for count in scan.grid_size)):
        column_count, row_count = np.subtract(scan.grid_size, (column, row)).clip(0, REGION_BLOCKS)
        scan.read_region((column, row, int(column_count), int(row_count)))
    release_scan_cache()


def print_timings(file: Path) -> None:
    scan = open_scan(file)
    openslide_scan = replace(scan, header=replace(scan.header, uses_tile_reader=False))
    timings = measure_cpu_milliseconds(
        {
            "OpenSlide.read_region": partial(time_openslide_read, file),
            "Scan.read_region with OpenSlide": partial(read_all_regions, openslide_scan),
            "Scan.read_region with the tile reader": partial(read_all_regions, scan),
        },
        rounds=3,
    )
    for name, duration in timings.items():
        print(f"{file.name}, {name}: {duration / np.prod(scan.size) * 1e6:.1f} ms per megapixel")


def main() -> None:
    """The arguments are slides. The default is one assembled from CRIC's fields."""
    with tempfile.TemporaryDirectory() as directory:
        files = list(map(Path, sys.argv[1:]))
        if not files:
            paths = sorted((get_data_directory() / "cric/images").iterdir())[:20]
            fields, layout = (
                [read_image(path).pixels for path in paths],
                np.arange(20).reshape(5, 4),
            )
            files = [write_slide(Path(directory, "cric.svs"), fields, layout, CRIC_MPP)]
        for file in files:
            print_timings(file)


if __name__ == "__main__":
    main()
