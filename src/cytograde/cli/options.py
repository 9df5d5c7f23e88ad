"""Arguments and options shared by several commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class OperatingPointName(StrEnum):
    sensitive = "sensitive"
    balanced = "balanced"
    specific = "specific"


class MeasureSegmenter(StrEnum):
    given = "given"
    net = "net"
    kmeans = "kmeans"


DATASET_HELP = "A directory per class, a CSV manifest, QuPath's GeoJSON, Herlev, CRIC or SIPaKMeD"
CellsArgument = Annotated[Path, Argument(help=f"{DATASET_HELP}; or a table of features.")]
GroupByOption = Annotated[
    str | None, Option(help="Take each cell's patient from its path: 'folder', or a regex.")
]
TiersOption = Annotated[
    bool, Option("--tiers", help="Merge Herlev's or the Bethesda classes into the three grades.")
]
SegmenterOption = Annotated[
    MeasureSegmenter | None,
    Option(help="The source of the outlines.", show_default="given if there are masks, else net"),
]
SeedOption = Annotated[
    int, Option(min=0, max=2**31 - 2, help="The random seed for folds and searches.")
]
MppOption = Annotated[float | None, Option(help="Pixel size in µm.", show_default="the file's own")]
MppOrAutoOption = Annotated[
    str | None,
    Option(
        metavar="FLOAT|auto",
        help="Pixel size in µm, or auto to estimate it from the cells.",
        show_default="the file's own",
    ),
]
OperatingPointOption = Annotated[
    OperatingPointName, Option(help="The trade-off between missed cells and false positives.")
]
JobsOption = Annotated[int | None, Option(min=1, help="Cores to use.", show_default="all cores")]
