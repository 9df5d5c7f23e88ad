"""A 0.5 Gpx slide on two Dask workers on this computer, beside two local jobs."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.loopback import start_loopback_cluster
from benchmarks.processes import measure_command
from benchmarks.slides import write_sparse_slide

REPEAT_COUNT = 3


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, start_loopback_cluster() as cluster:
        slide = write_sparse_slide(Path(directory, "slide.svs"), 0.5)
        modes = {"--jobs": 2, "--scheduler": cluster.scheduler_address}
        seconds: dict[str, list[float]] = {option: [] for option in modes}
        for _ in range(REPEAT_COUNT):
            for option, value in modes.items():
                out = tempfile.mkdtemp(dir=directory)
                cost = measure_command("-m", "cytograde", "screen", slide, "-o", out, option, value)
                seconds[option].append(cost.seconds)
    for option, times in seconds.items():
        print(f"{option}: {median(times):.1f} s, from {min(times):.1f} to {max(times):.1f}")


if __name__ == "__main__":
    main()
