"""Profile-likelihood intervals: how far a quantity can go before the best fit falls by a set amount.

An end is where the profile crosses that level. If it never does, the end is the limit of the quantity's range.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rlpipe.engine import capacity
from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.search import Maximum
from rlpipe.estimators.hierarchical.walk import DRIFT, SLACK, walk
from rlpipe.numerics.optimise import probe
from rlpipe.numerics.tensors import each, identity, safe_inverse

# An interval has no end if it reaches this far from zero, or so many times as far as the estimate.
FAR, TIMES_AS_FAR = 30.0, 4.0
VALUES_AT_ONCE = 2**24  # each walk may come to have points of its own
HIGHER = 0.2  # a profile that rises this far above its start, beyond the errors, has found a better maximum


@dataclass
class Profiler:
    marginal: Marginal
    best: Maximum
    covariance: Tensor

    def __post_init__(self) -> None:
        self.higher: dict[int, tuple[float, Tensor]] = {}
        """For each problem whose maximum was beaten, the best value and point."""

    def highest(self) -> tuple[Tensor, Tensor]:
        return self.marginal.units.new_tensor(list(self.higher)), torch.stack([x for _, x in self.higher.values()])

    def fixed(self, rows: Tensor, critical: Tensor) -> Tensor:
        """[problem, combination, end], for combinations of the fixed terms [combination, term].

        `critical` [problem, combination] is the root deviance at the ends. Where it is NaN, none are sought.
        """
        x, weights = self.best.x, rows @ self.marginal.coordinates.basis
        lengths = weights.norm(dim=1, keepdim=True)
        directions = torch.nn.functional.pad(weights / lengths, (0, x.shape[1] - weights.shape[1]))
        centre = x @ directions.T
        limits = x.new_tensor([-1, 1]) * (TIMES_AS_FAR * centre.abs()).clamp(min=FAR)[:, :, None]
        ends = self._ends(self.marginal, x, self.covariance, directions, limits, critical)
        return torch.where(ends == limits, limits * math.inf, ends * lengths)

    def spreads(self, critical: Tensor) -> Tensor:
        """[problem, component, end], for `critical` [problem, 1]."""
        coordinates, x = self.marginal.coordinates, self.best.x
        directions, centre = identity(x.shape[1], x)[coordinates.spreads], x[:, coordinates.spreads]
        far = (TIMES_AS_FAR * centre.abs()).clamp(min=FAR)[:, :, None]
        limits = far.copysign(centre[:, :, None]) * x.new_tensor([0, 1])
        ends = self._ends(self.marginal, x, self.covariance, directions, limits, critical.expand_as(centre)).abs()
        return torch.where(ends == far, math.inf, ends * coordinates.scales[:, None])

    def correlations(self, spreads: Tensor, critical: Tensor) -> Tensor:
        """[problem, pair, end], given the spreads' intervals. With a spread of zero, any correlation will do."""
        x, usual = self.best.x, self.marginal.coordinates
        ends = x.new_tensor([-1, 1]).repeat(len(x), len(usual.pairs), 1)
        for leader in {first for first, _ in usual.pairs}:
            led = [k for k, (first, _) in enumerate(usual.pairs) if first == leader]
            wanted = (spreads[:, [usual.pairs[k][1] for k in led], 0] > 0) & (spreads[:, [leader], 0] > 0)
            if not wanted.any():
                continue
            coordinates = usual.led_by(leader)
            own, y = self.marginal.copies(each(x), coordinates), coordinates.pack(*usual.describe(x))
            if coordinates.shared:
                own.refresh(each(y), y, torch.full_like(y[:, 0], SLACK[own.integration]), DRIFT)
            angles = [coordinates.angles.start + coordinates.pairs.index(usual.pairs[k]) for k in led]
            limits = y.new_tensor([math.pi, 0]).expand(len(y), len(led), 2)
            covariance = safe_inverse(probe(own, each(y), y)[2], 1e-2)
            found = self._ends(
                own, y, covariance, identity(y.shape[1], y)[angles], limits, critical.where(wanted, math.nan)
            )
            ends[:, led] = torch.where(wanted[:, :, None], found.cos(), ends[:, led])
        return ends

    def _ends(
        self, marginal: Marginal, x: Tensor, covariance: Tensor, directions: Tensor, limits: Tensor, critical: Tensor
    ) -> Tensor:
        """Where `directions @ x` crosses, on its way to each of `limits` [problem, direction, end]."""
        ends, sought = torch.full_like(limits, math.nan), critical.isfinite()[:, :, None].expand_as(limits)
        if not sought.any():
            return ends
        source, which, _ = sought.nonzero().T
        origin, limits = (x[source] * directions[which]).sum(1), limits[sought]
        sign, room = (limits - origin).sign(), (limits - origin).abs()
        held = directions[which] * torch.where(sign == 0, 1, sign)[:, None]
        distances = []
        for some in each(source).split(max(1, VALUES_AT_ONCE * capacity(x.device.type) // marginal.size)):
            own = source[some]
            peak, level = self.best.value[own], critical[own, which[some]]
            found = walk(marginal.copies(own), x[own], peak, covariance[own], held[some], room[some], level)
            distances.append(found.distance)
            for k in (found.height > peak + HIGHER).nonzero()[:, 0].tolist():
                self._beaten(int(own[k]), float(found.height[k]), marginal.coordinates.describe(found.highest[[k]]))
        distance = torch.cat(distances)
        return ends.masked_scatter(sought, torch.where(distance == room, limits, origin + sign * distance))

    def _beaten(self, problem: int, height: float, described: tuple[Tensor, Tensor, Tensor]) -> None:
        if height > self.higher.get(problem, (-math.inf,))[0]:
            self.higher[problem] = height, self.marginal.coordinates.pack(*described)[0]
