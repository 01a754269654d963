"""Where no column is named for the trial, do the rows agree with one that numbers them?"""

import polars as pl

from rlpipe.data.cells import as_numbers
from rlpipe.data.checks.reading import Reading
from rlpipe.data.messages import places
from rlpipe.data.usual_names import candidates
from rlpipe.errors import InputError

# Interleaved counters, one for each stimulus, can go a short way without a repeat. So a stretch that counts has:
SHORTEST = 8  # trials
MOST = 0.75  # of the learner's numbers


def check_trial_order(reading: Reading) -> None:
    if reading.is_settled("trial"):
        return
    table, found = reading.trials.table, []
    for name in candidates("trial", reading.spare):
        # Contexts share no state, so their order among each other is of no account.
        learner = [reading.trials.coded["sequence"], *(table[context] for context in reading.names("context"))]
        blocks = [table[block] for role in ("session", "block") for block in candidates(role, table.columns)]
        numbers = as_numbers(table[name])
        if (
            (numbers.forward_fill().diff() > 0) | (learner[0].diff() != 0) | numbers.is_null()
        ).all() and 2 * numbers.count() > len(numbers):
            return  # this one vouches for the order, and any others may number the stimuli
        back = _steps_back(numbers, learner)
        if blocks and not back.any():
            back = _steps_back(numbers, learner + blocks)
        if back.any():
            found.append((name, back))
    for name, back in found[:1]:
        raise InputError(
            f"{places(table, back)}: '{name}' steps back, but without `columns.trial` the rows are learned from in "
            f"the order of the file. Write `trial: {name}` under `columns`, or `trial: null` if the file is in order.",
            ("data", "columns"),
        )


def _steps_back(numbers: pl.Series, groups: list[pl.Series]) -> pl.Series:
    """The rows that follow a higher number, in a stretch where none repeats. A return to the lowest starts anew."""
    frame = pl.DataFrame({str(k): group for k, group in enumerate(groups)})
    frame = frame.select(group=pl.struct(pl.all()).rank("dense"), number=numbers)
    number = pl.col("number")
    frame = frame.with_columns(
        stretch=(number == number.min()).fill_null(False).cum_sum().over("group").clip(1),
        shortest=(MOST * number.n_unique().over("group")).clip(SHORTEST),
    )
    back = (number.diff() < 0) & (number.n_unique() == pl.len()) & (pl.len() >= pl.col("shortest"))
    return frame.select(back.over("group", "stretch").fill_null(False)).to_series()
