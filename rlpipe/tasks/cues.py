"""Safe and risky options that change by trial."""

from itertools import permutations
from typing import Annotated, ClassVar

import numpy as np
import polars as pl
from pydantic import Field

from rlpipe.config import Number, Probability
from rlpipe.tasks.base import Array, Grid, Task, looked_up


class Cues(Task):
    """Two of several cues on each trial, each of which pays its amount or nothing. Every pairing is equally common."""

    name: ClassVar[str] = "cues"
    n_trials: ClassVar[int] = 360
    block_length: ClassVar[int | None] = 60
    cues: Annotated[dict[str, tuple[Number, Probability]], Field(min_length=2)] = Field(
        default={"A": (20, 1), "B": (40, 0.5), "C": (-20, 1), "D": (-40, 0.5)}
    )
    """Each cue's amount, and the probability that it pays."""

    def roles(self) -> dict[str, str | list[str]]:
        return {"shown": ["left", "right"]}

    def covariates(self, grid: Grid) -> list[pl.Series]:
        pairs = pl.DataFrame(list(permutations(self.cues, 2)), ["left", "right"], orient="row")
        return pairs[grid.shuffled(pairs.height, "pair")].get_columns()

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        slots = enumerate(map(self._offer, grid.columns("shown")))
        return {"reward": [np.where(grid.uniform(f"slot {k}") < chance, amount, 0.0) for k, (amount, chance) in slots]}

    def worth(self, grid: Grid) -> list[Array]:
        return [amount * chance for amount, chance in map(self._offer, grid.columns("shown"))]

    def _offer(self, shown: pl.Series) -> tuple[Array, Array]:
        """The amount and its chance. An empty slot offers nothing."""
        amounts = {cue: amount for cue, (amount, _) in self.cues.items()}
        chances = {cue: chance for cue, (_, chance) in self.cues.items()}
        return np.nan_to_num(looked_up(shown, amounts)), np.nan_to_num(looked_up(shown, chances))
