"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cytograde.cli.output import print_batch_summary, report_progress_and_errors


def run_demo_command(
    out: Annotated[Path, Option("--out", "-o", help="Directory for the results.")] = Path(
        "cytograde-demo"
    ),
) -> None:
    """Screen a synthetic field that cytograde draws itself."""
    typer.echo("These cells are synthetic: they show how cytograde runs, not how accurate it is.")
    with report_progress_and_errors() as progress_factory:
        from cytograde.screening.demo import run_demo

        result = run_demo(out, progress_factory)
    print_batch_summary(result, out)
