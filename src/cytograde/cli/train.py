"""The `train` command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cytograde.cli.options import (
    CellsArgument,
    GroupByOption,
    JobsOption,
    MppOption,
    SeedOption,
    SegmenterOption,
    TiersOption,
)
from cytograde.cli.output import print_summary, report_progress_and_errors


def run_train_command(
    cells: CellsArgument,
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.")],
    mode: Annotated[
        Literal["fine-tune", "own-classes"] | None,
        Option(
            help="Adjust the shipped model, or fit a new classifier with your labels as classes.",
            show_default="fine-tune for corrections",
        ),
    ] = None,
    mpp: MppOption = None,
    group_by: GroupByOption = None,
    tiers: TiersOption = False,
    base: Annotated[
        str | None, Option(metavar="FILE", help="The model to fine-tune.", show_default="shipped")
    ] = None,
    segmenter: SegmenterOption = None,
    selector: Annotated[
        str | None, Option(help="A feature selector, as a study names it.", show_default="none")
    ] = None,
    classifier: Annotated[
        str | None,
        Option(
            help="lda, knn, svm, network, gradient-boosting or stepwise-svm.", show_default="svm"
        ),
    ] = None,
    features: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The measurements to use, as in study.", show_default="all but lbp"
        ),
    ] = None,
    embedding: Annotated[
        bool | None,
        Option(
            help="Give the new classifier the network's embedding too.",
            show_default="yes, unless --features is given",
        ),
    ] = None,
    normal: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="A normal class. Repeatable.", show_default="by its name"),
    ] = None,
    restarts: Annotated[int, Option(min=1, help="Restarts of the stepwise SVM.")] = 2,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
) -> None:
    """Fine-tune the model, or fit one with your own classes, for `screen --model`."""
    with report_progress_and_errors() as progress:
        from cytograde.training.train import train

        result = train(
            cells,
            out,
            mode=mode,
            mpp=mpp,
            group_by=group_by,
            tiers=tiers,
            base=base,
            segmenter=segmenter,
            selector=selector,
            classifier=classifier,
            features=features,
            embedding=embedding,
            normal=normal,
            restarts=restarts,
            seed=seed,
            jobs=jobs,
            progress=progress,
        )
    print_summary(f"{result!r}\nWrote {out}.", result.warnings, result.errors)
