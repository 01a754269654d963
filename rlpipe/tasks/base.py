"""A task says what is shown on each trial, and what each option would pay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.config import Section
from rlpipe.errors import InputError, listing

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Grid:
    """The trials to fill in, a session's rows together and in order."""

    position: NDArray[np.int64]
    """Within the session, from 0."""
    length: NDArray[np.int64]
    """Of the row's session."""
    opens_block: NDArray[np.bool_]
    """Whether the row is the first of a block or session."""
    quantile: Callable[[str, Array, float, float], Array]
    """Of a distribution as a config writes it, cut off at a lowest and a highest value."""
    uniform: Callable[[str], Array]
    """Draws [replicate, row] for the purpose named."""
    columns: Callable[[str], list[pl.Series]]
    """For a schedule: the columns that play a role, or the one so named. They are the task's own or the data's."""

    def normal(self, purpose: str) -> Array:
        from scipy.special import ndtri

        return ndtri(self.uniform(purpose))

    def in_each_block(self, purpose: str, transform: Callable[[Array], Array] = np.asarray) -> Array:
        """A function of one uniform draw for each block, on all its rows."""
        return transform(self.uniform(purpose)[:, self.opens_block])[:, self.opens_block.cumsum() - 1]

    def walk(self, first: Array, steps: Array, settle: Callable[[Array, Array], Array]) -> Array:
        """`first` on each session's first row, and then `settle(the value before, this row's step)`."""
        values, rows = first.copy(), np.flatnonzero(self.position == 0)
        while len(rows := rows[self.position[rows] + 1 < self.length[rows]] + 1):
            values[:, rows] = settle(values[:, rows - 1], steps[:, rows])
        return values

    def shuffled(self, count: int, purpose: str) -> NDArray[np.int64]:
        """For a covariate: the numbers below `count`, in a new order for each run of that many trials."""
        run = np.cumsum(self.position % count == 0)
        return (self.position % count)[np.lexsort((self.uniform(purpose)[0], run))]


class Task(Section):
    """A subclass's fields are its options in the config."""

    name: ClassVar[str]
    n_subjects: ClassVar[int] = 40
    n_trials: ClassVar[int] = 100
    block_length: ClassVar[int | None] = None
    _session_column: str | None = None

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        """For each payoff role, each option's payoffs [replicate, row]."""
        raise NotImplementedError

    def worth(self, grid: Grid) -> list[Array] | None:
        """What ranks the options on each row as their expected payoffs do, if that is the same in every replicate."""
        return None

    def covariates(self, grid: Grid) -> list[pl.Series]:
        """Columns that are the same in every replicate, such as the stimuli."""
        return []

    def roles(self) -> dict[str, str | list[str]]:
        """The covariates that play a role, such as `shown` or `context`."""
        return {}


def paid(won: NDArray[np.bool_], payoffs: tuple[float, float]) -> Array:
    loss, win = payoffs
    return np.where(won, float(win), float(loss))


def looked_up(column: pl.Series, meanings: Mapping[str, float]) -> Array:
    """What each row's label means. A blank gives NaN."""
    labels = column.cast(pl.String).str.strip_suffix(".0")
    if unknown := sorted(set(labels.drop_nulls().unique()) - meanings.keys()):
        raise InputError(
            f"column '{column.name}' holds '{unknown[0]}', but this task knows only {listing(list(meanings))}. "
            "Recode it in `data.derive`, or change the task's options."
        )
    return labels.replace_strict({key: float(value) for key, value in meanings.items()}, default=None).to_numpy()


def reversal_factor(after: NDArray[np.bool_]) -> pl.Series:
    levels = ["before", "after"]
    return pl.Series("after_reversal", levels, pl.Enum(levels)).gather(after.astype(int))
