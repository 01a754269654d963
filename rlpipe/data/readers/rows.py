"""Rows of a text file that split without error, but not as they were meant to."""

import numpy as np
import polars as pl

from rlpipe.data.messages import some
from rlpipe.errors import InputError


def check_rows(body: str, grid: pl.DataFrame, lines: pl.Series, separator: str, file: str, allow_short: bool) -> None:
    """`grid` holds the cells of `body`, header first, and `lines` the line of the file on which each row starts."""
    has_breaks = lines[-1] - lines[0] >= grid.height or "\n" in "".join(filter(None, grid.row(-1)))
    if not has_breaks and (grid[:, -1].fill_null("") != "").all():
        return
    text = pl.Series([body.removesuffix("\n")]).str.split("\n")[0]
    marks = text.str.count_matches(separator, literal=True).to_numpy().astype(int)
    starts = (lines - lines[0]).to_numpy()
    n_lines = np.add.reduceat((text != "").to_numpy().astype(int), starts)
    n_whole = np.add.reduceat((marks == grid.width - 1).astype(int), starts)
    for row in np.flatnonzero((n_whole > 1) & (2 * n_whole > n_lines))[:1].tolist():
        raise InputError(
            f"{file}, line {lines[row]}: a stray quote opens a cell that swallows the next {n_lines[row] - 1:,} "
            'row(s). Remove it and its partner, or write each as """".'
        )
    n_cells = pl.Series(np.add.reduceat(marks, starts) + 1)
    if '"' in body:
        n_cells -= grid.select(pl.sum_horizontal(pl.all().str.count_matches(separator, literal=True))).to_series()
    _refuse_long(grid, n_cells, lines, file)
    if not allow_short:
        _refuse_short(grid, n_cells, text.str.ends_with(separator).any(), lines, file)


def _refuse_long(grid: pl.DataFrame, n_cells: pl.Series, lines: pl.Series, file: str) -> None:
    """A blank cell too many is harmless, unless it was the last column's, pushed out by a cell further left."""
    filled, regular = grid[:, -1].fill_null("") != "", (n_cells == grid.width).scatter(0, False)
    if 2 * (filled & regular).sum() < regular.sum() and (long := filled & (n_cells > grid.width)).any():
        raise InputError(
            f"{file}, line(s) {some(lines.filter(long))}: {n_cells.filter(long)[0]} cells under a header of "
            f"{grid.width}. Quote cells that hold the separator (such as decimal commas)."
        )


def _refuse_short(grid: pl.DataFrame, n_cells: pl.Series, writes_blanks: bool, lines: pl.Series, file: str) -> None:
    """The cell that a row lacks may be any, and those after it then stand in the wrong columns."""
    needed = [k for k, name in enumerate(grid.row(0), 1) if name]
    if not writes_blanks:  # some programs leave out the blank cells at the end of a row, such as a rare comment
        needed = [k for k in needed if 2 * (n_cells >= k).sum() > grid.height + 1]
    width = max(needed, default=0)
    # A row with half of its cells is a footer, or a trial that ended early.
    if (short := (n_cells < width) & (2 * n_cells > width)).any():
        raise InputError(
            f"{file}, line(s) {some(lines.filter(short))}: {n_cells.filter(short)[0]} cells under a header of "
            f"{grid.width}, so some may stand in the wrong column. Add the missing cells. If they are the last "
            "of their rows, write `confirmed: [short_rows]` under `data`."
        )
