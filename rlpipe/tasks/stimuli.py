"""Tasks whose payoffs depend on what is shown."""

from typing import ClassVar

import polars as pl
from pydantic import Field, field_validator

from rlpipe.config import Count, Number, Positive, Probability
from rlpipe.tasks.base import Array, Grid, Task, looked_up, paid


class GoNoGo(Task):
    """Go to win, no-go to win, go to avoid a loss and no-go to avoid one. Option 1 is no-go and option 2 is go."""

    name: ClassVar[str] = "gonogo"
    n_trials: ClassVar[int] = 240
    n_stimuli: Count = 4
    """They take the four conditions in turn."""
    p: Probability = 0.8
    """The chance that the correct action gets the better outcome, and that the other gets the worse."""
    amount: Positive = 1

    def covariates(self, grid: Grid) -> list[pl.Series]:
        cue = grid.shuffled(self.n_stimuli, "cue")
        valence, correct = pl.Series("valence", ["win", "avoid"]), pl.Series("correct", ["go", "nogo"])
        return [pl.Series("cue", cue + 1), valence.gather(cue // 2 % 2), correct.gather(cue % 2)]

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        worse = looked_up(grid.columns("valence")[0], {"win": 0, "avoid": -1})
        no_go, go = self.worth(grid)
        better = grid.uniform("no-go") < no_go, grid.uniform("go") < go
        return {"reward": [self.amount * (worse + gained) for gained in better]}

    def worth(self, grid: Grid) -> list[Array]:
        go = looked_up(grid.columns("correct")[0], {"go": self.p, "nogo": 1 - self.p})
        return [1 - go, go]


class Selection(Task):
    """Fixed pairs of stimuli, interleaved, and shown on either side."""

    name: ClassVar[str] = "pst"
    n_trials: ClassVar[int] = 240
    p: dict[str, Probability] = Field(default={"1": 0.8, "2": 0.2, "3": 0.7, "4": 0.3, "5": 0.6, "6": 0.4})
    """Each stimulus's chance of a win, pair by pair."""
    payoffs: tuple[Number, Number] = (0, 1)

    @field_validator("p")
    @classmethod
    def _in_pairs(cls, p: dict[str, float]) -> dict[str, float]:
        if not p or len(p) % 2:
            raise ValueError("stimuli come in pairs. List an even number, as in {A: 0.8, B: 0.2}.")
        return p

    def roles(self) -> dict[str, str | list[str]]:
        return {"shown": ["left", "right"]}

    def covariates(self, grid: Grid) -> list[pl.Series]:
        left = grid.shuffled(len(self.p), "pair")
        return [pl.Series(name, list(self.p)).gather(index) for name, index in (("left", left), ("right", left ^ 1))]

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        wins = (grid.uniform(f"slot {k}") < looked_up(shown, self.p) for k, shown in enumerate(grid.columns("shown")))
        return {"reward": [paid(won, self.payoffs) for won in wins]}

    def worth(self, grid: Grid) -> list[Array]:
        return [looked_up(shown, self.p) * (self.payoffs[1] - self.payoffs[0]) for shown in grid.columns("shown")]
