"""Reader of CRIC: a table of nucleus points, and a directory of fields."""

from pathlib import Path

import pandas as pd

from cytograde.core.errors import InputError
from cytograde.datasets.groups import format_run_of_numbers
from cytograde.datasets.sample import Sample
from cytograde.io.images import read_header

TABLE_NAME = "classifications.csv"
_FIELD_WIDTH_UM = 1280 * 0.247  # Copies differ in resolution, but not in field of view.
_IMAGES_PER_GROUP = 10
_COLUMN_TYPES = {
    "image_id": int,
    "image_filename": str,
    "bethesda_system": str,
    "nucleus_x": float,
    "nucleus_y": float,
}


def read_samples(directory: Path) -> list[Sample]:
    table_file = directory / TABLE_NAME
    try:
        table = pd.read_csv(table_file, usecols=list(_COLUMN_TYPES), dtype=_COLUMN_TYPES)
    except ValueError as error:
        raise InputError(f"{table_file} is not CRIC's table: {error}") from None
    if (is_incomplete := table.isna().any(axis=1)).any():
        raise InputError(f"{table_file}: line {is_incomplete.argmax() + 2} has an empty field")
    file_names = set(table["image_filename"])
    files = {file.name: file for file in directory.rglob("*") if file.name in file_names}
    if not files:
        raise InputError(f"none of the images that {TABLE_NAME} lists is in {directory}")
    mpp = round(_FIELD_WIDTH_UM / read_header(min(files.values())).size[0], 4)
    files = {name: files.get(name, directory / name) for name in file_names}
    paths = {name: file.relative_to(directory).as_posix() for name, file in files.items()}
    return [
        Sample(
            paths[name],
            files[name],
            label,
            group=format_run_of_numbers(image_id, _IMAGES_PER_GROUP),
            mpp=mpp,
            point=(x - 0.5, y - 0.5),  # CRIC numbers its pixels from 1.
            level="cell",
        )
        for image_id, name, label, x, y in table[list(_COLUMN_TYPES)].itertuples(index=False)
    ]
