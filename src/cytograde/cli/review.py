"""The `review` command."""

import contextlib
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cytograde.core.errors import InputError


def run_review_command(
    out: Annotated[Path, Argument(help="The output directory of `cytograde screen`.")],
    reviewer: Annotated[
        str | None,
        Option(metavar="NAME", help="Stored with each decision.", show_default="your login name"),
    ] = None,
    blind: Annotated[
        bool, Option("--blind", help="Hide the model's grades and other reviewers' decisions.")
    ] = False,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port on 127.0.0.1.", show_default="any free one")
    ] = 0,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Print the URL without opening it.")
    ] = False,
) -> None:
    """Review the results in a browser, at full resolution. Decisions are stored in OUT."""
    import webbrowser

    from cytograde.review.server import ReviewServer

    try:
        server = ReviewServer(out, reviewer, port, blind)
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(server.url)  # flushes
    typer.echo(f"Reviewing as {server.reviewer}. Decisions are stored at once. Ctrl+C stops.")
    if not no_browser:  # `open` blocks until a text browser exits
        threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
