"""Say where in the files a problem lies, and report several problems together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from rlpipe.errors import InputError

PROVENANCE = ("_file", "_row", "_line")


def some(items: Sequence[Any] | pl.Series, limit: int = 5) -> str:
    """The first few items, with text in quotes."""
    first = ", ".join(repr(item[:60]) if isinstance(item, str) else str(item) for item in items[:limit])
    return f"{first} and {len(items) - limit:,} more" if len(items) > limit else first


def places(frame: pl.DataFrame, rows: pl.Series) -> str:
    """Name the rows that a mask picks, as in `a.csv, lines 3, 8`."""
    if "_line" not in frame.columns:
        return _numbered("row", rows.arg_true() + 1)
    files = frame.select(PROVENANCE).filter(rows).partition_by("_file")
    named = []
    for file in files[:2]:
        word = "row" if file["_line"].has_nulls() else "line"
        numbers = _numbered(word, file[f"_{word}"].sort())
        named.append(f"{file['_file'][0]}, {numbers}" if file["_file"][0] else numbers)
    return "; ".join(named) + (f"; and {len(files) - 2:,} more file(s)" if len(files) > 2 else "")


def _numbered(word: str, numbers: pl.Series) -> str:
    return f"{word}{'s' if len(numbers) > 1 else ''} {some(numbers, 10)}"


def holding(frame: pl.DataFrame, name: str, rows: pl.Series) -> str:
    """The start of a complaint about some cells of a column."""
    cells = frame[name].filter(rows)
    values = cells.drop_nulls().unique(maintain_order=True)
    what = f"holds {some(values)}{' or is blank' if cells.has_nulls() else ''}" if len(values) else "is blank"
    return f"{places(frame, rows)}: column '{name}' {what}"


def reason(error: BaseException) -> str:
    """The gist of a library's error."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")


class Problems:
    """Errors from checks that do not depend on each other, so that one run shows them all."""

    def __init__(self) -> None:
        self.errors: list[InputError] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.append(error)

    def raise_any(self) -> None:
        if len(self.errors) == 1:
            raise self.errors[0]
        if self.errors:
            lines = "".join(f"\n  {error}" for error in self.errors)
            raise InputError(f"{len(self.errors)} problems:{lines}", ("data",))
