"""A bandit that the config describes."""

from typing import Annotated, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rlpipe.config import Count, Number, Probability, Spread
from rlpipe.config.fields import Text, expecting
from rlpipe.errors import InputError, under
from rlpipe.tasks.base import Array, Grid, Task, paid, reversal_factor

Entries = Annotated[
    Annotated[list[Number | Text], Field(min_length=2, max_length=1000)],
    expecting("a number, a column or a distribution for each of two or more options, as in [0.8, 0.2]"),
]


class Custom(Task):
    """Any number of options, each of which wins with some chance or pays around some mean."""

    name: ClassVar[str] = "custom"
    p: Entries | None = None
    """Each option's chance of a win: a number, a column, or a distribution to draw from in each block or session."""
    payoffs: tuple[Number, Number] = (0, 1)
    means: Entries | None = None
    """In place of `p`, each option's mean payoff."""
    sd: Annotated[Spread | list[Spread], expecting("a number from 0 up, or a list with one for each option")] = 0
    """The noise around the means."""
    round: bool = False
    shuffle: bool = False
    """Whether the options change places at random in each block or session."""
    reversals: list[Count] = Field(default_factory=list)
    """After these trials of a session, each option takes over from the one before it, and the first from the last."""
    every: Count | None = None
    """The number of trials between reversals."""
    sd_walk: Spread = 0
    decay: Probability = 1
    """The share of its distance from the start that a walk keeps on each trial."""
    range: tuple[Number, Number] | None = None
    """Distributions are cut off here, and walks turn back."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.p) == bool(self.means):
            raise ValueError("say what the options pay. Give either `p`, their chances of a win, or `means`.")
        if unused := self.model_fields_set & ({"sd", "round"} if self.p else {"payoffs"}):
            raise ValueError(f"`{min(unused)}` has no meaning beside `{'p' if self.p else 'means'}`. Remove it.")
        if isinstance(self.sd, list) and len(self.sd) != len(self._entries):
            raise ValueError(f"`sd` has {len(self.sd)} numbers for {len(self._entries)} options. Give one, or each.")
        if self.reversals and self.every:
            raise ValueError("`reversals` and `every` both say when to reverse. Keep one.")
        lowest, highest = self._limits
        if lowest >= highest or (self.p and (lowest < 0 or highest > 1)):
            raise ValueError("cannot use this `range`. Write [lowest, highest], within 0 and 1 for chances.")
        return self

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        options = self._options(grid)
        values = self._values(grid, options)
        if self.p:
            rewards = [paid(grid.uniform(f"arm {k}") < chance, self.payoffs) for k, chance in enumerate(values)]
        else:
            sds = np.broadcast_to(self.sd, len(values))[options]
            rewards = [mean + sds[k] * grid.normal(f"arm {k}") for k, mean in enumerate(values)]
            if self.round:
                rewards = [reward.round() + 0 for reward in rewards]  # adding 0 turns -0.0 into 0.0
        return {"reward": rewards, "gain": [x.clip(0) for x in rewards], "loss": [x.clip(None, 0) for x in rewards]}

    def worth(self, grid: Grid) -> list[Array] | None:
        if self.shuffle or self.sd_walk or any(map(_is_distribution, self._entries)):
            return None
        return [value[0] * (self.payoffs[1] - self.payoffs[0]) for value in self._values(grid, self._options(grid))]

    def covariates(self, grid: Grid) -> list[pl.Series]:
        return [reversal_factor(self._n_reversals(grid) > 0)] if self.reversals or self.every else []

    @property
    def _entries(self) -> list[float | str]:
        return self.p or self.means or []

    @property
    def _limits(self) -> tuple[float, float]:
        return self.range or ((0, 1) if self.p else (-np.inf, np.inf))

    def _values(self, grid: Grid, options: NDArray[np.int64]) -> Array:
        """The chances or means [place, replicate or 1, row]."""
        with under("p" if self.p else "means"):
            values = np.stack(np.broadcast_arrays(*(self._value(grid, k) for k in range(len(self._entries)))))
        return np.take_along_axis(values, options, 0)

    def _options(self, grid: Grid) -> NDArray[np.int64]:
        """Which option stands in each place [place, replicate or 1, row]."""
        places = np.arange(len(self._entries))
        options = (places[:, None, None] - self._n_reversals(grid)) % len(places)
        if not self.shuffle:
            return options
        return np.take_along_axis(np.argsort([grid.in_each_block(f"place {k}") for k in places], 0), options, 0)

    def _value(self, grid: Grid, k: int) -> Array:
        entry, (lowest, highest) = self._entries[k], self._limits
        if not isinstance(entry, str):
            value = np.full((1, len(grid.position)), entry)
        elif _is_distribution(entry):
            value = grid.in_each_block(f"start {k}", lambda shares: grid.quantile(entry, shares, lowest, highest))
        else:
            column = grid.columns(entry)[0]
            if not column.dtype.is_numeric():
                raise InputError(f"column '{entry}' does not hold numbers. Name another.")
            value = column.cast(pl.Float64).to_numpy()[None]
        if len(stray := value[(value < lowest) | (value > highest)]):
            raise InputError(f"option {k + 1} has {stray[0]:g}. Keep it between {lowest:g} and {highest:g}.")
        if not self.sd_walk:
            return value
        steps = self.sd_walk * grid.normal(f"walk {k}")
        value = value + grid.walk(np.zeros_like(steps), steps, lambda x, step: self.decay * x + step)
        width = highest - lowest
        # Folding a free walk into the range is the same as reflecting each step at its ends.
        return highest - abs((value - lowest) % (2 * width) - width) if np.isfinite(width) else value

    def _n_reversals(self, grid: Grid) -> np.ndarray:
        if self.every:
            return grid.position // self.every
        return np.searchsorted(np.unique(self.reversals), grid.position, "right")


def _is_distribution(entry: float | str) -> bool:
    return isinstance(entry, str) and entry.endswith(")")
