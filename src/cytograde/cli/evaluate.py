"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cytograde.cli.options import (
    DATASET_HELP,
    GroupByOption,
    JobsOption,
    MppOrAutoOption,
    OperatingPointName,
    OperatingPointOption,
)
from cytograde.cli.output import print_summary, report_progress_and_errors


def run_evaluate_command(
    dataset: Annotated[Path, Argument(help=f"{DATASET_HELP}; or reviewed results of screen.")],
    out: Annotated[Path, Option("--out", "-o", help="The output directory.")],
    model: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="A model file, or 'shipped'. Repeat it to compare models.",
            show_default="shipped",
        ),
    ] = None,
    level: Annotated[
        Literal["cell", "image"] | None,
        Option(help="What a label describes.", show_default="by the data set"),
    ] = None,
    mpp: MppOrAutoOption = None,
    group_by: GroupByOption = None,
    operating_point: OperatingPointOption = OperatingPointName.balanced,
    all_cells_labelled: Annotated[
        bool | None,
        Option(help="Count a detection without a label as an error.", show_default="only for CRIC"),
    ] = None,
    quality_control: Annotated[bool, Option(help="Refuse unsuitable images.")] = True,
    jobs: JobsOption = None,
) -> None:
    """Score models on labelled images, from detection to grade."""
    with report_progress_and_errors() as progress:
        from cytograde.evaluation.evaluate import evaluate

        result = evaluate(
            dataset,
            out,
            model=model,
            level=level,
            mpp=mpp,
            group_by=group_by,
            operating_point=str(operating_point),
            all_cells_labelled=all_cells_labelled,
            quality_control=quality_control,
            jobs=jobs,
            progress=progress,
        )
    summary = f"{result!r}\nThe report is {out / 'report.html'}."
    print_summary(summary, result.warnings, result.errors)
