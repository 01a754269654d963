"""Sets of points of unequal size, kept as blocks of equal size so that one tensor holds them all."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.numerics.tensors import each

MAX_TEMPERINGS = 12


class Blocks(NamedTuple):
    """A set's blocks are neighbours. Values of points are [block, point]."""

    owners: Tensor
    """[block]: the set that each belongs to."""
    counts: Tensor
    """[set]"""

    @classmethod
    def of(cls, counts: Tensor) -> "Blocks":
        return cls(torch.repeat_interleave(counts), counts)

    def places(self, starts: Tensor | int = 0) -> Tensor:
        """Each block's rank within its set, plus that set's start."""
        return each(self.owners) + (starts + self.counts - self.counts.cumsum(0))[self.owners]

    def sum(self, values: Tensor) -> Tensor:
        """From [block, ...] to [set, ...]."""
        return values.new_zeros(len(self.counts), *values.shape[1:]).index_add_(0, self.owners, values)

    def total(self, values: Tensor) -> Tensor:
        return self.sum(values.sum(1))

    def exponentials(self, logs: Tensor) -> tuple[Tensor, Tensor]:
        """The values over the largest of their set, and its log. This overwrites `logs`."""
        top = logs.new_full(self.counts.shape, -math.inf).scatter_reduce_(0, self.owners, logs.amax(1), "amax")
        return logs.sub_(top[self.owners, None]).clamp_(min=-300).exp_(), top  # denormal numbers are slow

    def softmax(self, logs: Tensor) -> tuple[Tensor, Tensor]:
        """Weights that sum to 1 in each set, and the log of what they summed to."""
        weights, top = self.exponentials(logs.clone())
        total = self.total(weights)
        return weights.div_(total[self.owners, None]), top + total.log()

    def tempered(self, logs: Tensor, weights: Tensor, least: Tensor | float) -> tuple[Tensor, Tensor]:
        """The `weights` of `logs`, raised to a power for each set so that they are worth `least` points; that power."""
        power = logs.new_ones(self.counts.shape)
        for _ in range(MAX_TEMPERINGS):
            worth = (least * self.total(weights.square())).reciprocal()
            if not (few := worth < 1).any():
                break
            power = torch.where(few, power * (0.7 * worth).clamp(min=0.25), power)
            weights = self.softmax(logs * power[self.owners, None])[0]
        return weights, power

    def resample(self, weights: Tensor, sets: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """The blocks and points [set, size] at even steps of the cumulative weights of some sets."""
        totals = self.total(weights)
        shares = (torch.arange(size, device=weights.device).to(weights) + 0.5) / size
        levels = torch.addcmul((totals.cumsum(0) - totals)[sets, None], totals[sets, None], shares)
        places = torch.searchsorted(weights.flatten().cumsum(0), levels).clamp_(max=weights.numel() - 1)
        return places // weights.shape[1], places % weights.shape[1]
