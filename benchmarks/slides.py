"""CPU time, memory and disk space of `cytograde screen` on assembled slides.

    python -m benchmarks.slides [--baseline CHECKOUT] [--scale FACTOR] [PART ...]

The parts are `sparse`, `dense`, `memory` and `writing`. CHECKOUT is the root of another version of
cytograde, against which the dense slide is timed. FACTOR multiplies each slide's area.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import openslide
import pandas as pd

from benchmarks.assemble import SLOT, create_random_layout, write_slide
from benchmarks.data import CRIC_MPP, get_data_directory
from benchmarks.processes import Cost, measure_command
from cytograde.core.classes import GRADES
from cytograde.core.types import Array
from cytograde.io.images import read_image
from cytograde.screening import scheduler, writers
from cytograde.screening.batch import run_batch
from cytograde.screening.options import ScreeningOptions
from cytograde.screening.records import TileResult, get_cell_record_dtype
from cytograde.screening.worker import TileTask, screen_tile

SPARSE_CELLS_PER_MM2 = 160
MENDELEY_MPP = 0.44
DENSE_FIELD_COUNT = 8  # CRIC's most crowded fields have about 1,000 cells/mm²
TILE_SLOTS = 5, 4  # the rows and columns of slots in a tile of 5,120 pixels


@cache
def count_cric_cells(label_prefix: str = "") -> pd.Series:
    """Return the number of labelled cells in each field, in descending order."""
    table = pd.read_csv(get_data_directory() / "cric/classifications.csv")
    is_counted = table["bethesda_system"].str.startswith(label_prefix)
    return table["image_filename"][is_counted].value_counts()


def read_cric_fields(names: Sequence[str]) -> list[Array]:
    return [read_image(get_data_directory() / "cric/images" / name).pixels for name in names]


def fill_slots(fields: Sequence[Array], count: int) -> list[Array]:
    """Return `count` mosaics of randomly chosen small fields, each the size of a slot."""
    shape = count, *(-(-np.array(SLOT) // fields[0].shape[:2]))
    layouts = np.random.default_rng(0).integers(len(fields), size=shape)
    mosaics = (np.vstack([np.hstack([fields[i] for i in row]) for row in x]) for x in layouts)
    return [mosaic[: SLOT[0], : SLOT[1]] for mosaic in mosaics]


def write_filled_slide(file: Path, fields: Sequence[Array], slot_count: int, mpp: float) -> Path:
    layout = create_random_layout(np.arange(slot_count) % len(fields), slot_count)
    return write_slide(file, fields, layout, mpp)


def write_sparse_slide(file: Path, gigapixels: float) -> Path:
    """CRIC fields create_random_layout on background, at SPARSE_CELLS_PER_MM2."""
    slot_count = round(gigapixels * 1e9 / math.prod(SLOT))
    area_mm2 = slot_count * math.prod(SLOT) * (CRIC_MPP / 1000) ** 2
    field_count = round(SPARSE_CELLS_PER_MM2 * area_mm2 / count_cric_cells().mean())
    names = np.random.default_rng(0).permutation(count_cric_cells().index)[:field_count]
    layout = create_random_layout(np.arange(field_count) % len(names), slot_count)
    return write_slide(file, read_cric_fields(names.tolist()), layout, CRIC_MPP)


def write_liquid_based_slide(file: Path, slot_count: int) -> Path:
    """Normal Mendeley fields side by side, with their neutrophils and debris."""
    paths = sorted((get_data_directory() / "mendeley/NILM").glob("*/*.jpg"))
    slots = fill_slots([read_image(path).pixels for path in paths[::3]], min(slot_count, 30))
    return write_filled_slide(file, slots, slot_count, MENDELEY_MPP)


def read_dense_fields(label_prefix: str = "Negative") -> list[Array]:
    """By default, those with the most normal cells, which are the bulk of any real slide."""
    return read_cric_fields(count_cric_cells(label_prefix).index[:DENSE_FIELD_COUNT].tolist())


def time_openslide_read(file: Path, tile_size: int = 2048) -> float:
    start = time.process_time()
    with openslide.OpenSlide(file) as slide:
        width, height = slide.dimensions
        for top in range(0, height, tile_size):
            for left in range(0, width, tile_size):
                size = min(tile_size, width - left), min(tile_size, height - top)
                slide.read_region((left, top), 0, size)
    return time.process_time() - start


def run_command(checkout: Path | None, *arguments: object) -> Cost:
    with mock.patch.dict(os.environ, {"PYTHONPATH": str(checkout / "src")} if checkout else {}):
        return measure_command("-m", "cytograde", *arguments)


def screen_slide(slide: Path, checkout: Path | None = None) -> tuple[Cost, int]:
    """Return the cost of the whole command with one job, and the number of cells."""
    out = Path(tempfile.mkdtemp(dir=slide.parent))
    cost = run_command(checkout, "screen", slide, "-o", out, "--jobs", 1)
    (image,) = pd.read_csv(out / "images.csv").itertuples()
    if image.status != "ok":
        raise SystemExit(f"{slide.name} was not graded: {image.message}")
    return cost, image.n_cells


def describe_run(slide: Path, cost: Cost, cell_count: int) -> str:
    with openslide.OpenSlide(slide) as opened:
        pixel_count, mpp = math.prod(opened.dimensions), float(opened.properties["aperio.MPP"])
    return (
        f"{slide.stem}, {pixel_count / 1e9:.2f} Gpx at {mpp} µm: {cell_count:,} cells "
        f"({cell_count / pixel_count / (mpp / 1000) ** 2:,.0f}/mm²), {cost.cpu_seconds:.1f} s of "
        f"CPU ({1000 * cost.cpu_seconds / cell_count:.1f} ms per cell), {cost.largest_mb:.0f} MB"
    )


def benchmark_sparse_slides(directory: Path, scale: float) -> None:
    for slide in (
        write_sparse_slide(directory / "conventional.svs", 0.25 * scale),
        write_liquid_based_slide(directory / "liquid-based.svs", round(30 * scale)),
    ):
        read_seconds, (cost, cell_count) = time_openslide_read(slide), screen_slide(slide)
        print(describe_run(slide, cost, cell_count))
        print(f"  {cost.cpu_seconds / read_seconds:.1f} × OpenSlide's read of {read_seconds:.1f} s")


def benchmark_dense_slide(directory: Path, scale: float, baseline: Path | None) -> None:
    slide = directory / "dense.svs"
    write_filled_slide(slide, read_dense_fields(), round(42 * scale), CRIC_MPP)
    cost, cell_count = screen_slide(slide)
    print(describe_run(slide, cost, cell_count))
    if baseline:
        run_command(baseline, "demo", "-o", directory / "baseline-demo")  # compiles the kernels
        baseline_cost, baseline_count = screen_slide(slide, baseline)
        ratio = cost.cpu_seconds / baseline_cost.cpu_seconds
        print(f"  baseline: {describe_run(slide, baseline_cost, baseline_count)}")
        per_cell = ratio * baseline_count / cell_count
        print(f"  {ratio:.2f} × the baseline's CPU time, and {per_cell:.2f} × per cell")


def benchmark_memory(directory: Path) -> None:
    """Crowded abnormal fields with coarse pixels put the most cells in a tile."""
    fields = [
        cv2.resize(f, (640, 470), interpolation=cv2.INTER_AREA) for f in read_dense_fields("")
    ]
    slide = write_filled_slide(directory / "coarse.svs", fill_slots(fields, 8), 25, 2 * CRIC_MPP)
    print(describe_run(slide, *screen_slide(slide)))


def time_writing(slide: Path, template: list[tuple[TileTask, TileResult]]) -> tuple[float, Path]:
    """Return the CPU time after the last tile, and the output directory.

    Only the first call's first tile is screened. Every other tile is a translated copy of it.
    """

    def copy_tile(task: TileTask) -> TileResult:
        assert task.blocks
        if not template:  # the last tile has the longest coordinates
            corner = np.subtract(task.scan.grid_size, task.blocks[2:]).tolist()
            last = replace(task, blocks=(*corner, *task.blocks[2:]))
            template.append((last, screen_tile(last)))
        source, result = template[0]
        records = np.frombuffer(result.cell_records, get_cell_record_dtype(len(GRADES))).copy()
        offset = np.subtract(task.blocks[:2], source.blocks[:2]) * task.scan.block_size
        records["center"] += offset
        records["box"] += np.tile(offset, 2)
        return replace(result, cell_records=records.tobytes())

    out, start_times = Path(tempfile.mkdtemp(dir=slide.parent)), {}
    options = ScreeningOptions(jobs=1, tile_size=TILE_SLOTS[0] * SLOT[0], quality_control=False)
    with (
        mock.patch.object(scheduler, "screen_tile", copy_tile),
        mock.patch.object(writers, "MAX_FULL_GEOJSON_CELLS", 0),  # as for 300,000 cells
    ):
        run_batch([slide], out, options, lambda x: start_times.update({x: time.process_time()}))
    return time.process_time() - start_times["Writing"], out


def benchmark_writing(directory: Path, scale: float) -> None:
    fields, template, seconds = read_dense_fields(), [], []
    tile = np.resize(np.arange(len(fields)), TILE_SLOTS)
    for tile_counts in ((5, round(4 * scale)), (1, round(2 * scale))):
        layout = np.tile(tile, tile_counts)
        slide = write_slide(directory / "copies.svs", fields, layout, 0.25, [16])
        duration, out = time_writing(slide, template)
        cell_count = pd.read_csv(out / "images.csv")["n_cells"].item()
        sizes = {f.name: f.stat().st_size / 1e6 for f in out.rglob("*") if f.is_file()}
        page_size = sizes.pop("report.html")  # it has a fixed limit
        print(f"{cell_count:,} cells: {duration:.1f} s of CPU to merge and write")
        if not seconds:
            total = page_size + sum(sizes.values()) * 300_000 / cell_count
            largest = ", ".join(f"{n} {size:.0f} MB" for n, size in sizes.items() if size > 5)
            print(f"  {largest}; extrapolated to 300,000 cells: {total / 1000:.2f} GB in all")
        seconds.append(duration)
    print(f"  ten times the cells take {seconds[0] / seconds[1]:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["sparse", "dense", "memory", "writing"])
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_command(None, "demo", "-o", directory / "demo")  # compiles the kernels
        if "sparse" in arguments.parts:
            benchmark_sparse_slides(directory, arguments.scale)
        if "dense" in arguments.parts:
            benchmark_dense_slide(directory, arguments.scale, arguments.baseline)
        if "memory" in arguments.parts:
            benchmark_memory(directory)
        if "writing" in arguments.parts:
            benchmark_writing(directory, arguments.scale)


if __name__ == "__main__":
    main()
