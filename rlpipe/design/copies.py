"""Copies of subjects, for a study of another size."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data import Trials
from rlpipe.data.messages import PROVENANCE
from rlpipe.errors import InputError

MAX_TRIALS = 20_000_000  # a whole run takes about half a gigabyte for each million


def subject_traits(trials: Trials) -> pl.DataFrame:
    """A row for each subject who has a scored trial, with the columns that never change within one."""
    subject = str(trials.columns["subject"])
    by_subject = trials.table.filter(trials.coded["scored"]).group_by(subject, maintain_order=True)
    varies = by_subject.n_unique().drop(subject).max()
    return by_subject.first().select(subject, *(column.name for column in varies if column[0] == 1))


def representatives(traits: pl.DataFrame, count: int) -> NDArray[np.int64]:
    """Every subject as often as fits, and then some spread evenly over the traits.

    Files often list one group after another, so the first few subjects would not be a fair sample.
    """
    rounds, extra = divmod(count, traits.height)
    keys = sorted(
        (c for c in traits[:, 1:] if c.name not in PROVENANCE and not c.dtype.is_nested()), key=pl.Series.n_unique
    )
    ranks = [key.rank("dense").fill_null(0).to_numpy() for key in reversed(keys)]
    order = np.lexsort([np.arange(traits.height), *ranks])
    spread = order[(2 * np.arange(extra) + 1) * traits.height // (2 * extra or 1)]
    return np.concatenate([np.tile(np.arange(traits.height), rounds), np.sort(spread)])


def copies(trials: Trials, subjects: NDArray[np.int64]) -> Trials:
    """`subjects` count among those who have a scored trial."""
    coded = trials.coded.with_row_index("_place")
    units = coded.filter("scored")["unit"].unique().sort()
    check_size(coded.height * len(subjects) // len(units))
    turns = pl.DataFrame({"unit": units.gather(subjects), "_new": np.arange(len(subjects))})
    coded = turns.join(coded, "unit").sort("_new", "_place")
    renumbered = coded.with_columns(
        unit="_new",
        original="unit",
        subject=(pl.col("_new") + 1).cast(pl.String),
        sequence=pl.struct("_new", "sequence").rle_id().cast(pl.Int64),
    )
    return replace(trials, table=trials.table[coded["_place"]], coded=renumbered.drop("_new", "_place"))


def count_subjects(trials: Trials) -> int:
    return trials.coded["unit"].filter(trials.coded["scored"]).n_unique()


def check_size(n_trials: int, limit: int = MAX_TRIALS) -> None:
    if n_trials > limit:
        raise InputError(f"that comes to {n_trials:,} simulated trials, and the limit is {limit:,}. Ask for fewer.")
