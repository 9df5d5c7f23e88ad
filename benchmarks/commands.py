"""Wall time and peak memory of whole commands and Python calls, start-up included.

Arguments choose rows by words in their titles.
"""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image

from benchmarks.data import get_data_directory
from benchmarks.processes import measure_command


def write_large_table(file: Path, cells: int = 50_000) -> Path:
    rng = np.random.default_rng(0)
    labels, values = rng.choice(3, cells, p=[0.8, 0.15, 0.05]), rng.normal(size=(cells, 68))
    values[:, :5] += labels[:, None]
    table = pd.DataFrame(values).add_prefix("m").assign(label=labels, group=np.arange(cells) // 100)
    table.to_parquet(file)
    return file


def write_small_images(directory: Path, fields: list[Path], count: int = 5000) -> Path:
    """Write different crops of 256 pixels."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for field, numbers in zip(fields, np.array_split(np.arange(count), len(fields)), strict=True):
        with PIL.Image.open(field) as image:
            for number in numbers:
                left, top = rng.integers(np.subtract(image.size, 256)).tolist()
                image.crop((left, top, left + 256, top + 256)).save(
                    directory / f"{number}.jpg", quality=92
                )
    return directory


def write_labelled_images(directory: Path, fields: list[Path]) -> Path:
    """`evaluate` refuses training images, so these are new crops. The labels are arbitrary."""
    directory.mkdir()
    for label, own_fields in (("NILM", fields[:25]), ("HSIL", fields[25:50])):
        write_small_images(directory / label, own_fields, 250)
    return directory


def write_corrections(file: Path, data: Path) -> Path:
    """Write a manifest of liquid-based crops in the form of exported corrections."""
    crops = [(crop, crop.parent.name, crop.name, 0.5) for crop in sorted(data.glob("lbc/*SIL/*"))]
    table = pd.DataFrame(crops, columns=["image", "label", "group", "mpp"])
    table.replace({"LSIL": "low-grade", "HSIL": "high-grade"}).to_csv(file, index=False)
    return file


def list_runs(scratch: Path) -> dict[str, tuple[object, ...]]:
    """Return Python's arguments for each row."""
    data = get_data_directory().resolve()
    fields, herlev = sorted((data / "cric/images").iterdir()), data / "herlev.zip"
    zipfile.ZipFile(herlev).extractall(scratch)
    crops = "screen", scratch / "herlev", "--single-cell", "--mpp", 0.201
    screen = "screen", "--mpp", 0.247
    commands = {
        "`demo`": ("demo",),
        "`screen`, one CRIC field": (*screen, fields[0]),
        "`screen`, an 11.5 Mpx field": ("screen", data / "lbc-field.jpg", "--mpp", 0.2),
        "`screen`, 10 CRIC fields": (*screen, *fields[:10]),
        "`screen`, those with `--mpp auto`": ("screen", "--mpp", "auto", *fields[:10]),
        "`screen`, 323 CRIC fields": (*screen, fields[0].parent),
        "`screen`, the same with `--jobs 1`": (*screen, fields[0].parent, "--jobs", 1),
        "`screen`, 5,000 images of 256 px": (
            *screen,
            write_small_images(scratch / "small", fields),
        ),
        "`screen`, 723 Herlev crops": crops,
        "`screen`, the same by k-means": (*crops, "--segmenter", "kmeans"),
        "`evaluate`, 500 labelled images of 256 px": (
            "evaluate",
            write_labelled_images(scratch / "labelled", fields),
            *("--mpp", 0.247, "--level", "image"),
        ),
        "`measure`, Herlev": ("measure", herlev),
        "`train`, fine-tuning on 138 cells": ("train", write_corrections(scratch / "c.csv", data)),
        "`train`, Herlev": ("train", herlev),
        "`study`, Herlev": ("study", herlev),
        "`study`, a table of 50,000 cells": ("study", write_large_table(scratch / "t.parquet")),
    }
    square = "numpy.eye(60) + 99"
    calls = {
        "`import cytograde`": "",
        "`cytograde.measure`, the first call": f"import numpy; cytograde.measure(*[{square}] * 2)",
        "`cytograde.screen`, the first field": f"cytograde.screen({str(fields[0])!r}, 0.247)",
        "`cytograde.screen`, 323 fields": f"cytograde.screen({str(fields[0].parent)!r}, 0.247)",
    }
    return {
        **{f"`{word}`": ("-m", "cytograde", word) for word in ("--help", "features")},
        **{
            title: ("-m", "cytograde", *arguments, "-o", scratch / f"out{number}.csv")
            for number, (title, arguments) in enumerate(commands.items())
        },
        **{title: ("-c", f"import cytograde; {code}") for title, code in calls.items()},
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NUMBA_CACHE_DIR"] = scratch
        first = "-m", "cytograde", "demo", "-o", Path(scratch, "first")
        print(f"| `demo`, compiling | {measure_command(*first).seconds:.1f} | |")
        for title, arguments in list_runs(Path(scratch)).items():
            if any(word in title for word in sys.argv[1:] or [""]):
                cost = measure_command(*arguments)
                print(f"| {title} | {cost.seconds:.1f} | {cost.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
