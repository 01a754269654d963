"""The commands that run no stage."""

import json
from typing import Annotated

import typer
from typer import Argument

from rlpipe.cli.app import app, plain_errors
from rlpipe.config import json_schema


@app.command()
def families(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="One family, in full.")] = None,
) -> None:
    """List the built-in models."""
    from rlpipe.reporting.catalogue import show_catalogue

    with plain_errors():
        show_catalogue(name)


@app.command()
def schema() -> None:
    """Print the config's JSON Schema."""
    typer.echo(json.dumps(json_schema(), indent=2))
