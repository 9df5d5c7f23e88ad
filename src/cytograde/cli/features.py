"""The `features` command."""

import typer


def run_features_command() -> None:
    """List the measurements and their named sets."""
    from cytograde.features.listing import format_catalog_text

    typer.echo(format_catalog_text())
