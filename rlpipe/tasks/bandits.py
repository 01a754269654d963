"""Bandits whose arms pay one of two amounts."""

from typing import ClassVar

import numpy as np
import polars as pl

from rlpipe.config import Count, Number, Probability
from rlpipe.tasks.base import Array, Grid, Task, paid, reversal_factor


class Bandit2Arm(Task):
    """Two arms that win independently of each other, each with a constant probability."""

    name: ClassVar[str] = "bandit2arm"
    p: tuple[Probability, Probability] = (0.7, 0.3)
    """Each arm's probability of a win."""
    payoffs: tuple[Number, Number] = (0, 1)
    """What a loss and a win pay."""

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        wins = (grid.uniform(f"arm {k}") < p for k, p in enumerate(self.probabilities(grid)))
        return {"reward": [paid(won, self.payoffs) for won in wins]}

    def worth(self, grid: Grid) -> list[Array]:
        return [p * (self.payoffs[1] - self.payoffs[0]) for p in self.probabilities(grid)]

    def probabilities(self, grid: Grid) -> list[Array]:
        return [np.full(len(grid.position), p) for p in self.p]


class Reversal(Bandit2Arm):
    """The same, with the probabilities swapped in the second half of each session."""

    name: ClassVar[str] = "reversal"

    def probabilities(self, grid: Grid) -> list[Array]:
        return _swapped(self.p, _after(grid))

    def covariates(self, grid: Grid) -> list[pl.Series]:
        return [reversal_factor(_after(grid))]


class SerialReversal(Bandit2Arm):
    """Wins and losses of one point, with the probabilities swapped again and again."""

    name: ClassVar[str] = "prl"
    n_trials: ClassVar[int] = 160
    p: tuple[Probability, Probability] = (0.8, 0.2)
    payoffs: tuple[Number, Number] = (-1, 1)
    every: Count = 20
    """The number of trials between reversals."""

    def probabilities(self, grid: Grid) -> list[Array]:
        return _swapped(self.p, grid.position // self.every % 2 == 1)


def _swapped(p: tuple[float, float], where: np.ndarray) -> list[Array]:
    return [np.where(where, other, own) for own, other in (p, p[::-1])]


def _after(grid: Grid) -> np.ndarray:
    return grid.position >= grid.length // 2
