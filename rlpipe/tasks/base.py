"""A task says what each option would pay on each trial."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.config import Section

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Grid:
    """The trials to fill in, a session's rows together and in order."""

    position: NDArray[np.int64]
    """Within the session, from 0."""
    length: NDArray[np.int64]
    """Of the row's session."""
    uniform: Callable[[str], Array]
    """Draws [replicate, row] for the purpose named."""


class Task(Section):
    """A subclass's fields are its options in the config."""

    name: ClassVar[str]
    n_subjects: ClassVar[int] = 40
    n_trials: ClassVar[int] = 100

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        """For each payoff role, each option's payoffs [replicate, row]."""
        raise NotImplementedError

    def covariates(self, grid: Grid) -> list[pl.Series]:
        return []
