"""Randomly shifted rank-1 lattice rules, taken through Student's t on each axis (Dick, Kuo & Sloan 2013).

Heavy tails make a bump-shaped integrand periodic on the unit cube, where a lattice converges as fast as the trapezoid
rule does in few dimensions, and no slower than random points do in many. A random shift makes the rule unbiased. Its
even points are a lattice too, so the difference between the even and the odd ones measures its error.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

RESOLUTION = 2**15  # of the unit interval, whose quantiles are looked up
CANDIDATES = 32  # for each entry of a generating vector
# In few dimensions the error lies in the tails, so the points reach far. In many, wide points would be wasted.
DEGREES_AND_SCALE = {1: (4, 1.9), 2: (5, 1.55), 3: (6, 1.25), 4: (7, 1.1)}


@dataclass(frozen=True)
class Lattice:
    """Points come in blocks of equal size, and a rule has a power of two of those."""

    n_axes: int
    block: int
    degrees: int
    scale: float
    quantiles: Tensor

    def points(self, ranks: Tensor, counts: Tensor, shifts: Tensor) -> Tensor:
        """[block, axis, point]: number `ranks` of a rule of `counts` blocks, with whole `shifts` [block, axis]."""
        levels = (counts + 0.5).log2().long()
        steps = [_steps(self.n_axes, self.block << level) for level in range(int(levels.max()) + 1)]
        step = torch.stack(steps).to(ranks.device)[levels]
        first = step * ranks[:, None] * self.block + shifts
        places = torch.addcmul(first[:, :, None], step[:, :, None], torch.arange(self.block, device=ranks.device))
        return self.quantiles.take(places.bitwise_and_(RESOLUTION - 1))

    def log_density(self, z: Tensor) -> Tensor:
        """Of points [..., axis, point]."""
        v = self.degrees
        constant = math.lgamma((v + 1) / 2) - math.lgamma(v / 2) - math.log(v * math.pi * self.scale**2) / 2
        product = torch.addcmul(z.new_ones(()), z, z, value=1 / (v * self.scale**2)).prod(-2)
        return product.log_().mul_(-(v + 1) / 2).add_(self.n_axes * constant)


@cache
def lattice(n_axes: int, device: torch.device) -> Lattice:
    degrees, scale = DEGREES_AND_SCALE.get(n_axes, (max(8, n_axes), 1.0))
    block = 16 if n_axes == 1 else max(32, 1 << (6 * n_axes - 1).bit_length())  # enough for a regression
    shares = (np.arange(RESOLUTION) + 0.5) / RESOLUTION
    return Lattice(n_axes, block, degrees, scale, torch.from_numpy(scale * stdtrit(degrees, shares)).to(device))


@cache
def _steps(n_axes: int, size: int) -> Tensor:
    """A generating vector, in units of the resolution, chosen one entry at a time for the rule and for its half."""
    rng, index = np.random.default_rng(size), np.arange(size)
    factors = 1 + min(1, 2 / n_axes) ** 2 * 2 * np.pi**2 * ((index / size - 0.5) ** 2 - 1 / 12)
    vector, product = [1], factors
    for _ in range(n_axes - 1):
        candidates = rng.permutation(index[1 : size // 2 : 2])[:CANDIDATES]
        products = product * factors[candidates[:, None] * index % size]
        best = ((products.mean(1) - 1) * (products[:, ::2].mean(1) - 1)).argmin()
        vector, product = [*vector, candidates[best]], products[best]
    return torch.tensor(vector) * (RESOLUTION // size)
