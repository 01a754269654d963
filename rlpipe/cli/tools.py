"""The commands that run no stage."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from rlpipe.cli.app import app, plain_errors
from rlpipe.config import json_schema
from rlpipe.wording import printable


@app.command()
def init(
    data: Annotated[list[str], Argument(metavar="DATA...", help="Files, or a glob in quotes.", show_default=False)],
    out: Annotated[Path, Option(help="The config to write. It must not exist.")] = Path("study.yaml"),
    family: Annotated[str | None, Option(help="Default: one that suits the columns.")] = None,
    overrides: Annotated[list[str], Option("--set", metavar="data.KEY=VALUE", help="Say what it cannot tell.")] = [],  # noqa: B006
) -> None:
    """Write a first config for your data.

    Try: rlpipe init trials.csv --set data.choices=[left,right]
    """
    from rlpipe.pipeline import starter

    with plain_errors():
        made = starter.init(data, out, family, overrides)
    typer.echo(f"{printable(made.text)}\nWrote {made.path}.")
    for doubt in made.doubts:
        typer.echo(f"Check: {printable(doubt)}.")
    typer.echo(f"Next: rlpipe run {shlex.quote(str(made.path))}")


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A results folder.", show_default=False)],
    tables: Annotated[
        list[str] | None, Argument(metavar="[TABLE]...", help="Default: all but simulations and regressors.")
    ] = None,
    format: Annotated[Literal["csv", "xlsx"], Option(help="Text, or Excel.")] = "csv",
    out: Annotated[Path | None, Option(help="The folder to write to. Default: FOLDER/export.")] = None,
) -> None:
    """Write result tables as CSV or Excel.

    The table `regressors` sets each trial's values beside its row of the data.

    Try: rlpipe export results/study estimates regressors --format xlsx
    """
    from rlpipe.pipeline.exports import export

    with plain_errors():
        typer.echo("\n".join(map(str, export(folder, tables or (), format, out))))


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
