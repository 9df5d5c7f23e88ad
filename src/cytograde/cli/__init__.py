"""The command line: arguments in, one library call, progress out.

Each command imports the library inside its function, so that `--help` is fast.
"""

from typing import Annotated

import typer

from cytograde import __version__
from cytograde.cli.demo import run_demo_command
from cytograde.cli.evaluate import run_evaluate_command
from cytograde.cli.features import run_features_command
from cytograde.cli.measure import run_measure_command
from cytograde.cli.output import configure_console
from cytograde.cli.review import run_review_command
from cytograde.cli.screen import run_screen_command
from cytograde.cli.study import run_study_command
from cytograde.cli.train import run_train_command

app = typer.Typer(
    help="Outline, measure and grade Pap-stained cervical cells. For research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help shows a flag as if it took a value
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"cytograde {__version__}")
        raise typer.Exit


@app.callback()
def _configure_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    command = context.command.commands[context.invoked_subcommand]  # type: ignore[attr-defined]
    configure_console(command.params)


app.command("demo")(run_demo_command)
app.command("screen")(run_screen_command)
app.command("review")(run_review_command)
app.command("measure")(run_measure_command)
app.command("study")(run_study_command)
app.command("train")(run_train_command)
app.command("evaluate")(run_evaluate_command)
app.command("features")(run_features_command)
