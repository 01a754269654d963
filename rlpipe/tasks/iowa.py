"""The Iowa gambling task."""

from typing import ClassVar

import numpy as np

from rlpipe.config import Positive
from rlpipe.tasks.base import Array, Grid, Task

GAINS, LOSSES, CHANCES_OF_LOSS = (1, 1, 0.5, 0.5), (2.5, 12.5, 0.5, 2.5), (0.5, 0.1, 0.5, 0.1)


class Iowa(Task):
    """Two decks that pay more and lose in the long run, and two that pay less and win. Cards are independent."""

    name: ClassVar[str] = "igt"
    unit: Positive = 100
    """What a card from the first two decks gains."""

    def schedule(self, grid: Grid) -> dict[str, list[Array]]:
        losses = [
            np.where(grid.uniform(f"deck {k}") < chance, -self.unit * loss, 0.0)
            for k, (loss, chance) in enumerate(zip(LOSSES, CHANCES_OF_LOSS, strict=True))
        ]
        gains = [np.full_like(losses[0], self.unit * gain) for gain in GAINS]
        return {"gain": gains, "loss": losses, "reward": list(map(np.add, gains, losses))}

    def worth(self, grid: Grid) -> list[Array]:
        decks = zip(GAINS, LOSSES, CHANCES_OF_LOSS, strict=True)
        return [np.full(len(grid.position), gain - chance * loss) for gain, loss, chance in decks]
