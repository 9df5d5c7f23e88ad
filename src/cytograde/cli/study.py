"""The `study` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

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


class Protocol(StrEnum):
    nested = "nested"
    jelen = "jelen"
    komagata = "komagata"


def _create_repeatable_option(metavar: str, text: str, default: str | bool = False) -> Any:
    return Option(metavar=metavar, help=f"{text} Repeatable.", show_default=default)


def run_study_command(
    cells: CellsArgument,
    out: Annotated[Path, Option("--out", "-o", help="The output directory.")],
    protocol: Annotated[
        Protocol, Option(help="cytograde's own protocol, or that of a paper.")
    ] = Protocol.nested,
    mpp: MppOption = None,
    group_by: GroupByOption = None,
    tiers: TiersOption = False,
    segmenter: SegmenterOption = None,
    features: Annotated[
        list[str] | None,
        _create_repeatable_option("SET", "A feature set, such as jelen+lbp.", "all columns"),
    ] = None,
    selector: Annotated[
        list[str] | None,
        _create_repeatable_option(
            "NAME",
            "none, kruskal-wallis, kolmogorov-smirnov, friedman, stepwise-forward, "
            "stepwise-backward or welch.",
            "all",
        ),
    ] = None,
    classifier: Annotated[
        list[str] | None,
        _create_repeatable_option(
            "NAME", "lda, knn, svm, network, gradient-boosting or stepwise-svm.", "all"
        ),
    ] = None,
    cnn: Annotated[
        list[str] | None,
        _create_repeatable_option(
            "NAME", "vgg16 or vgg19 (downloaded once), shipped, or an ONNX file."
        ),
    ] = None,
    normal: Annotated[
        list[str] | None, _create_repeatable_option("CLASS", "A normal class.", "by its name")
    ] = None,
    reactive: Annotated[
        list[str] | None,
        _create_repeatable_option("CLASS", "A reactive class, for komagata's t-test."),
    ] = None,
    neoplastic: Annotated[
        list[str] | None,
        _create_repeatable_option("CLASS", "A neoplastic class, for komagata's t-test."),
    ] = None,
    restarts: Annotated[
        int | None,
        Option(min=1, help="Restarts of the stepwise SVM.", show_default="2, or 40 for komagata"),
    ] = None,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
) -> None:
    """Compare features, selectors and classifiers. Run it again to resume."""
    with report_progress_and_errors() as progress:
        from cytograde.studies.study import study

        result = study(
            cells,
            out,
            protocol=protocol,
            mpp=mpp,
            group_by=group_by,
            tiers=tiers,
            segmenter=segmenter,
            features=features,
            selector=selector,
            classifier=classifier,
            cnn=cnn,
            normal=normal,
            reactive=reactive,
            neoplastic=neoplastic,
            restarts=restarts,
            seed=seed,
            jobs=jobs,
            progress=progress,
        )
    lines = [result.summary, result.train_command, f"The report is {out / 'report.html'}."]
    print_summary("\n".join(filter(None, lines)), result.warnings, result.errors)
