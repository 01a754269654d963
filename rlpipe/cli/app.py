"""The application, and how its commands report errors."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from rlpipe.errors import InputError
from rlpipe.reporting.terminal import escape_what_cannot_be_printed
from rlpipe.wording import printable


class Commands(TyperGroup):
    def main(self, *args: Any, **keywords: Any) -> Any:
        escape_what_cannot_be_printed()
        # On Windows, Typer would expand even a glob in quotes, which `init` is to write down as it stands.
        keywords["windows_expand_args"] = False
        return super().main(*args, **keywords)


app = typer.Typer(
    cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        # A message may quote the data, whose control codes would drive the terminal.
        typer.echo(
            "\n".join(line if line[:1] == " " else f"Error: {line}" for line in printable(str(error)).split("\n")),
            err=True,
        )
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rlpipe {version('rlpipe')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Fit reinforcement-learning models to trial-by-trial choices.

    Try: rlpipe recover --family bandit2arm_delta --n-rep 50
    """
    atexit.register(gc.freeze)  # spares a last search for garbage among all the libraries' objects
