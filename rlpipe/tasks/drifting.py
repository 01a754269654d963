"""Options whose payoffs follow random walks."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from rlpipe.config import Number, Positive, Probability, Spread
from rlpipe.tasks.base import Array, Grid, Task, paid

Arms = Annotated[int, Field(ge=2, le=32, strict=True)]


class Restless(Task):
    """Arms that pay points around means which drift, and are drawn back to a centre."""

    name: ClassVar[str] = "bandit4arm_restless"
    n_trials: ClassVar[int] = 150
    n_arms: Arms = 4
    decay: Probability = 0.9836
    center: Number = 50
    start_range: Spread = 20
    """The means start anywhere within this of the centre."""
    sd_walk: Spread = 2.8
    sd_obs: Spread = 4

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        def arm(k: int) -> Array:
            first = self.start_range * (2 * grid.uniform(f"start {k}") - 1)
            means = grid.walk(first, self.sd_walk * grid.normal(f"walk {k}"), lambda x, step: self.decay * x + step)
            return self.center + means + self.sd_obs * grid.normal(f"arm {k}")

        return {"reward": [arm(k) for k in range(self.n_arms)]}


class TwoStep(Task):
    """Four second-stage options whose chances of a win drift. The family draws the transitions."""

    name: ClassVar[str] = "twostep"
    n_trials: ClassVar[int] = 200
    p_reward: tuple[Probability, Probability, Probability, Probability] = (0.6, 0.4, 0.4, 0.6)
    """The chances on the first trial."""
    sd_walk: Spread = 0.025
    payoffs: tuple[Number, Number] = (0, 1)

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        wins = (_events(grid, f"arm {k}", p, self.sd_walk, (0.25, 0.75)) for k, p in enumerate(self.p_reward))
        return {"reward": [paid(won, self.payoffs) for won in wins]}


class GainLoss(Task):
    """Arms that may pay and punish on one trial, with chances that drift independently."""

    name: ClassVar[str] = "banditNarm"
    n_trials: ClassVar[int] = 200
    n_arms: Arms = 4
    p_max: Probability = 0.7
    """The chances start anywhere between 0 and this, and stay there."""
    sd_walk: Spread = 0.05
    gain: Positive = 1
    loss: Positive = 1

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        def amounts(purpose: str, size: float) -> Array:
            first = self.p_max * grid.uniform(f"start {purpose}")
            return paid(_events(grid, purpose, first, self.sd_walk, (0, self.p_max)), (0, size))

        gains = [amounts(f"gain {k}", self.gain) for k in range(self.n_arms)]
        losses = [amounts(f"loss {k}", -self.loss) for k in range(self.n_arms)]
        return {"gain": gains, "loss": losses, "reward": list(map(np.add, gains, losses))}


def _events(grid: Grid, purpose: str, first: Array | float, sd: float, limits: tuple[float, float]) -> np.ndarray:
    """Whether something happens whose chance follows a clipped walk."""
    steps = sd * grid.normal(f"walk {purpose}")
    chances = grid.walk(first + np.zeros_like(steps), steps, lambda x, step: (x + step).clip(*limits))
    return grid.uniform(purpose) < chances
