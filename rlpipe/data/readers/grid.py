"""Find the table in a grid of text, which may have a title, empty rows and stray spaces."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from rlpipe.data.cells import tidied
from rlpipe.data.names import Expected, squash
from rlpipe.errors import InputError

HEADER_WITHIN = 200  # lines


def header_score(cells: Iterable[str | None], expected: Expected) -> tuple[int, int]:
    """How many of the config's columns a row holds, and how many words."""
    words = {squash(cell.strip()) for cell in cells if cell and any(map(str.isalpha, cell))}
    n_expected = len(words & expected.names)
    # Of two rows that hold the columns, the first must win, or the trials between them would be lost.
    return n_expected, min(len(words), 2) if n_expected else len(words)


def headed(grid: pl.DataFrame, lines: pl.Series, file: str, expected: Expected) -> pl.DataFrame:
    """The rows under a grid's first, named by it, with each row's line as `_line`."""
    names = [" ".join((cell or "").split()) or f"column_{n}" for n, cell in enumerate(grid.row(0), 1)]
    counts = Counter(names)
    for name, count in counts.items():
        if count > 1 and squash(name) in expected.names:
            raise InputError(f"{file}, line {lines[0]}: {count} columns are named '{name}'. Rename one.")
    # No copy keeps the bare name, so that a formula cannot pick one of them by accident.
    grid.columns = [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]
    grid = tidied(grid)
    empty = pl.all_horizontal(pl.all().is_null())
    header = pl.all_horizontal(pl.all().eq_missing(pl.all().first()))  # repeats in files pasted together
    keep = grid.select(~(empty | header)).to_series()
    return grid.with_columns(_line=lines.cast(pl.Int64)).filter(keep)
