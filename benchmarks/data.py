"""Location and pixel size of the public data that the benchmarks read."""

import os
from pathlib import Path

CRIC_MPP = 0.247


def get_data_directory() -> Path:
    return Path(os.environ.get("CYTOGRADE_DATA", "../shared/data"))
