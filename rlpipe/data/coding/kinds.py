"""Code the kind of each trial: missed, skipped or forced, and with or without feedback."""

from collections.abc import Mapping

import polars as pl

from rlpipe.data import sql
from rlpipe.data.cells import as_numbers, as_text
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import holding, places
from rlpipe.errors import InputError, under


def is_forced(frame: pl.DataFrame, kinds: Mapping[str, Role]) -> pl.Series:
    if "forced" not in kinds:
        return pl.repeat(False, frame.height, eager=True)
    return _truth(frame[kinds["forced"].name]).fill_null(False)


def code_kinds(frame: pl.DataFrame, kinds: Mapping[str, Role], skip: str | None, missed: pl.Series) -> pl.DataFrame:
    """The flags that `Trials.coded` describes."""
    played = ~missed & ~_skipped(frame, skip, missed)
    for name in ("forced", "feedback"):
        if name in kinds and (unclear := _truth(frame[kinds[name].name]).is_null() & played).any():
            raise InputError(
                f"{holding(frame, kinds[name].name, unclear)}, but `{name}` must be true or false, or 1 or 0. Make "
                f"such a column in `data.derive`, as in {{is_{name}: \"phase = 'learn'\"}}.",
                kinds[name].key,
            )
    with_feedback = pl.repeat(True, frame.height, eager=True)
    if "feedback" in kinds:  # a family that sees missed trials has its own rule for those
        with_feedback = _truth(frame[kinds["feedback"].name]).fill_null(True) | missed
    scored = played & ~is_forced(frame, kinds)
    return pl.DataFrame({"missed": missed, "played": played, "scored": scored, "with_feedback": with_feedback})


def _truth(cells: pl.Series) -> pl.Series:
    """Null for anything but true, false, 1 and 0."""
    if cells.dtype.is_nested():
        return as_numbers(cells).cast(pl.Boolean)
    meanings = {"true": True, "1": True, "false": False, "0": False}
    return as_text(cells).str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def _skipped(frame: pl.DataFrame, expression: str | None, missed: pl.Series) -> pl.Series:
    if not expression:
        return missed
    with under("data", "skip"):
        skip = sql.condition(frame, expression)
    if (undecided := skip.is_null() & ~missed).any():
        raise InputError(
            f"{places(frame, undecided)}: a blank leaves it open whether to skip. Decide, as in "
            f"COALESCE({expression}, false).",
            ("data", "skip"),
        )
    return skip.fill_null(False)
