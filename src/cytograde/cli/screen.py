"""The `screen` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cytograde.cli.options import (
    JobsOption,
    MppOrAutoOption,
    OperatingPointName,
    OperatingPointOption,
)
from cytograde.cli.output import print_batch_summary, report_progress_and_errors


class ScreenSegmenter(StrEnum):
    net = "net"
    kmeans = "kmeans"
    given = "given"


class Preparation(StrEnum):
    liquid_based = "liquid-based"
    conventional = "conventional"


def run_screen_command(
    inputs: Annotated[list[Path], Argument(help="Images, slides, or directories of them.")],
    out: Annotated[Path, Option("--out", "-o", help="Directory for the results.")],
    mpp: MppOrAutoOption = None,
    single_cell: Annotated[
        bool, Option("--single-cell", help="Each image shows one cell, and gets one row.")
    ] = False,
    segmenter: Annotated[
        ScreenSegmenter | None,
        Option(
            help="The networks, Jeleń's k-means, or NAME_nucleus and NAME_cell masks.",
            show_default="net, unless the model is for kmeans",
        ),
    ] = None,
    model: Annotated[Path | None, Option(help="A model file.", show_default="shipped")] = None,
    operating_point: OperatingPointOption = OperatingPointName.balanced,
    quality_control: Annotated[
        bool, Option(help="Refuse unsuitable images, and pixel sizes that the cells contradict.")
    ] = True,
    group_by: Annotated[
        str | None,
        Option(metavar="folder|REGEX", help="Group the images into cases, and write cases.csv."),
    ] = None,
    jobs: JobsOption = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, to use its workers.")
    ] = None,
    preparation: Annotated[
        Preparation | None, Option(help="Sets how many cells make a slide or a case adequate.")
    ] = None,
    corrections: Annotated[
        Path | None, Option(help="Exported corrections, to show in the report again.")
    ] = None,
    labels: Annotated[bool, Option("--labels", help="Also write label images.")] = False,
    tile_size: Annotated[
        int | None,
        Option(help="In pixels. Smaller tiles need less memory.", show_default="up to 4096"),
    ] = None,
) -> None:
    """Detect, segment, measure and grade every cell. Run it again to resume."""
    with report_progress_and_errors() as progress_factory:
        from cytograde.screening.batch import run_batch
        from cytograde.screening.options import ScreeningOptions, parse_mpp

        options = ScreeningOptions(
            mpp=parse_mpp(mpp),
            single_cell=single_cell,
            segmenter=segmenter,
            model=model,
            operating_point=operating_point,
            quality_control=quality_control,
            group_by=group_by,
            jobs=jobs,
            scheduler=scheduler,
            preparation=preparation,
            corrections=corrections,
            labels=labels,
            tile_size=tile_size,
        )
        result = run_batch(inputs, out, options, progress_factory)
    print_batch_summary(result, out)
