"""The table of a population's estimates, and what to say of a spread that may be zero."""

from collections.abc import Iterator

import polars as pl

from rlpipe.formula import INTERCEPT, Component
from rlpipe.reporting.render.blocks import Note
from rlpipe.reporting.view import View
from rlpipe.wording import Row, interval, number, quantity

SCALES = (
    "Estimates are on the link scale; sd() is a spread, between subjects unless it names a group or smooth. "
    "On the natural scale, an intercept is the value for the median subject, with every other term at zero."
)


def table_rows(row: Row, *more: str) -> Iterator[tuple[str, ...]]:
    """A quantity's name, estimate, error and interval, then any `more` cells."""
    name = f"{quantity(row)} *" if _is_collapsed(row) else quantity(row)
    # A spread of 1e-9 is zero to anyone who knows its standard error.
    estimate = number(row["estimate"], row["se"] and max(abs(row["estimate"]), row["se"]))
    yield name, estimate, number(row["se"]), interval(row["lower"], row["upper"]), *more
    if row["natural"] is not None:
        ends = interval(row["natural_lower"], row["natural_upper"])
        yield "  on the natural scale", number(row["natural"]), "", ends, *[""] * len(more)


def collapsed_spreads(view: View) -> list[Row]:
    return [row for row in view["estimates"].iter_rows(named=True) if _is_collapsed(row)]


def spread_remarks(view: View) -> Iterator[Note]:
    for row in collapsed_spreads(view):
        name, term = row["parameter"], row["term"]
        effect = name if term == INTERCEPT else f"the effect of {term} on {name}"
        meaning = (
            f"subjects differ in this. Their estimates of {effect} are pulled together, and say little about any one "
            "of them"
        )
        if (component := Component.of(term)).is_smooth:
            meaning = "the curve departs from a straight line"
        elif component.group:
            meaning = f"the levels of {component.group} differ in this"
        yield Note(f"* The interval of {quantity(row)} includes zero: the data do not show that {meaning}.", "caution")


def open_remark(view: View) -> Iterator[Note]:
    if view["estimates"].select(pl.any_horizontal(pl.col("lower", "upper").is_infinite()).any()).item():
        yield Note("Where an interval ends in -inf or inf, the data set no limit on that side.", "caution")


def _is_collapsed(row: Row) -> bool:
    """An interval made on the log scale never holds zero, but comes as close as makes no difference."""
    return row["kind"] == "sd" and row["lower"] is not None and row["lower"] <= 1e-6 * row["estimate"]
