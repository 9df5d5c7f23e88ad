"""Loading of an output directory of `screen`."""

import os
from pathlib import Path

import pandas as pd

from cytograde.core.errors import InputError
from cytograde.core.palette import get_class_colors
from cytograde.io.corrections import add_reviewed_columns
from cytograde.io.csv_encoding import FORMULA_PATTERN
from cytograde.io.run_directory import FORMAT_VERSION
from cytograde.io.run_images import RunImage, parse_run_images, read_screen_record
from cytograde.screening.image_data import StoredImageData
from cytograde.screening.output_names import (
    CASES_NAME,
    CELLS_NAME,
    IMAGES_NAME,
    format_default_outline_name,
)
from cytograde.screening.result import Result

_TEXT_COLUMNS = (
    *("image", "grade", "category", "flags"),
    *("status", "message", "mpp_source", "adequacy", "case"),
)


def _read_table(file: Path, required_columns: list[str]) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            file,
            dtype=dict.fromkeys(_TEXT_COLUMNS, "str"),
            keep_default_na=False,  # an image or a case can be named "NA"
            na_values=[""],
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if missing := [name for name in required_columns if name not in table]:
        raise InputError(f"{file} has no {missing[0]} column: it was edited, so run `screen` again")
    for name in table.columns.intersection(list(_TEXT_COLUMNS)):
        table[name] = (
            table[name].fillna("").str.replace(f"^'({FORMULA_PATTERN})", r"\1", regex=True)
        )
    return table


def load_result(output_directory: str | os.PathLike[str]) -> Result:
    """Load the results that `screen` wrote, with any decisions made in review.

    Parameters
    ----------
    output_directory : str or path
        The `out` directory of `screen`, from this or any earlier version.

    Returns
    -------
    Result
        Its `cells` table also has the columns `reviewed_label`, `reviewed_category` and
        `reviewer`. The masks in `outlines` are rasterized from the GeoJSON files. Only `labels`,
        `overlay` and `crop` need the image files.

    Raises
    ------
    InputError
        If the directory does not hold a complete run.
    """
    directory = Path(output_directory).absolute()
    record = read_screen_record(directory)
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{directory} was written by a newer cytograde: upgrade to read it")
    cells = _read_table(directory / CELLS_NAME, ["image", "cell_id", "x", "y", "grade"])
    images = _read_table(directory / IMAGES_NAME, ["image", "n_cells"])
    has_cases = CASES_NAME in record["files"]
    cases = _read_table(directory / CASES_NAME, ["case"]) if has_cases else pd.DataFrame()
    run_images = {image.name: image for image in parse_run_images(record)}
    image_data = {
        name: StoredImageData(
            directory,
            run_images.get(name) or RunImage(name),
            record.get("outline_files", {}).get(name, format_default_outline_name(name)),
            record.get("outline_orientations", {}).get(name, 1),
        )
        for name in images["image"]
    }
    count_columns = images.columns.drop(["n_cells", "n_non_epithelial"], errors="ignore")
    grades = [name.removeprefix("n_") for name in count_columns if name.startswith("n_")]
    cells = add_reviewed_columns(cells, directory)
    return Result(cells, images, cases, image_data, get_class_colors(grades))
