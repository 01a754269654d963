"""The groups of trials that `simulate.by` asks to see apart."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data import Trials
from rlpipe.errors import InputError

KEY = ("simulate", "by")
MAX_VALUES = 12  # a column of numbers with more is cut into thirds
MAX_SPLITS = 1000


def split_trials(trials: Trials, by: Sequence[str]) -> tuple[list[str], NDArray[np.int64]]:
    """The name of each combination of the columns' values, and each row's place among them (0 if it is unscored)."""
    scored, places = trials.coded["scored"], np.zeros(trials.coded.height, np.int64)
    if not by:
        return [], places
    ranks, names = zip(*(_levels(trials, name) for name in by), strict=True)
    _, firsts, places[scored.to_numpy()] = np.unique(np.stack(ranks, 1), return_index=True, return_inverse=True, axis=0)
    if len(firsts) > MAX_SPLITS:
        raise InputError(
            f"that makes {len(firsts):,} groups, and the limit is {MAX_SPLITS:,}. Name fewer columns.", KEY
        )
    return [", ".join(parts) for parts in zip(*(name[firsts] for name in names), strict=True)], places


def _levels(trials: Trials, name: str) -> tuple[np.ndarray, pl.Series]:
    """The rank and the name of each scored row's level."""
    values = trials.column(name, KEY, rows=trials.coded["scored"]).filter(trials.coded["scored"])
    if trials.is_behaviour(values.name):
        raise InputError(
            f"column '{values.name}' holds what the real subject did or received, so it would select trials "
            "in the data but not in a simulation. Split by a part of the design.",
            KEY,
        )
    is_label = values.name in (trials.columns.get(role) for role in ("subject", "session", "block"))
    if is_label or not values.dtype.is_numeric() or values.n_unique() <= MAX_VALUES:
        return values.rank("dense").to_numpy(), f"{values.name} = " + values.cast(pl.String)
    numbers = values.to_numpy()
    third = np.unique(np.searchsorted(np.quantile(numbers, [1 / 3, 2 / 3]), numbers), return_inverse=True)[1]
    parts = (numbers[third == k] for k in range(third.max() + 1))
    return third, pl.Series([f"{values.name} {part.min():.4g} to {part.max():.4g}" for part in parts]).gather(third)
