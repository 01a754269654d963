"""Rows of a text file that split without error, but not as they were meant to."""

import polars as pl

from rlpipe.data.messages import some
from rlpipe.errors import InputError


def check_rows(body: str, grid: pl.DataFrame, lines: pl.Series, separator: str, file: str, allow_short: bool) -> None:
    """`grid` holds the cells of `body`, header first, and `lines` the line of the file on which each row starts."""
    last = grid[:, -1].fill_null("")
    has_breaks = lines[-1] - lines[0] >= grid.height or "\n" in "".join(filter(None, grid.row(-1)))
    if not has_breaks and (last != "").all():
        return
    text = pl.Series([body.removesuffix("\n")]).str.split("\n")[0]
    starts = pl.int_range(len(text), eager=True).is_in((lines - lines[0]).implode())
    physical = pl.DataFrame({"row": starts.cum_sum(), "text": text})
    marks = pl.col("text").str.count_matches(separator, literal=True)
    rows = physical.group_by("row", maintain_order=True).agg(
        n_lines=(pl.col("text") != "").sum(),
        n_whole=(marks == grid.width - 1).sum(),
        n_marks=marks.sum(),
        ends_blank=pl.col("text").last().str.ends_with(separator),
    )[: grid.height]
    if (swallowed := (rows["n_whole"] > 1) & (2 * rows["n_whole"] > rows["n_lines"])).any():
        first = swallowed.arg_true()[0]
        raise InputError(
            f"{file}, line {lines[first]}: a stray quote opens a cell that swallows the next "
            f'{rows["n_lines"][first] - 1:,} row(s). Remove it and its partner, or write each as """".'
        )
    if not allow_short:
        quoted = grid.select(pl.sum_horizontal(pl.all().str.count_matches(separator, literal=True))).to_series()
        _refuse_short(grid, rows["n_marks"] - quoted + 1, rows["ends_blank"].any(), lines, file)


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
