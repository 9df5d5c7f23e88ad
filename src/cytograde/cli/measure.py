"""The `measure` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cytograde.cli.options import DATASET_HELP, JobsOption, MppOption, SegmenterOption
from cytograde.cli.output import print_summary, report_progress_and_errors


def run_measure_command(
    dataset: Annotated[Path, Argument(help=f"{DATASET_HELP}.")],
    out: Annotated[Path, Option("--out", "-o", help="The table to write: .csv or .parquet.")],
    mpp: MppOption = None,
    segmenter: SegmenterOption = None,
    jobs: JobsOption = None,
) -> None:
    """Measure every cell of a labelled data set."""
    with report_progress_and_errors() as stage:
        from cytograde.datasets.measurement import measure_dataset

        table = measure_dataset(
            dataset, mpp, out=out, segmenter=segmenter, jobs=jobs, progress=stage("Measuring")
        )
    units = " and ".join(table["length_unit"].unique())
    summary = f"Measured {len(table)} cells into {out}. Lengths are in {units}."
    print_summary(summary if len(table) else "No cell was measured.", [], table.attrs["errors"])
