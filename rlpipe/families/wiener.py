"""The choice and response time of a diffusion between two boundaries.

Inside, the boundaries are one apart: `u` is the decision time over the squared separation, `w` the distance from the
start to the boundary reached, and `pull` the size of the drift times the separation. The density has one series for
small times and one for large (Navarro & Fuss 2009).
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rlpipe.families.rules import TensorRule, Uniform

NEGLIGIBLE = 50  # the density is exact until its leading factor falls to exp(-50)
DENSITY_SWITCH = 0.5  # here six small-time terms and three large-time ones both leave out about 1e-15
TAILS_SWITCH, N_LARGE_TERMS = 0.07, 9  # earlier, since the distribution's small-time terms are costly
N_NEWTON_STEPS = 5  # four reach rounding error for w from 0.05 to 0.9
FLOOR = 1e-150


@dataclass
class Wiener(TensorRule):
    """Unit diffusion from `start`, a share of the way from option 1's boundary to option 2's."""

    drift: Tensor
    """Towards option 2."""
    separation: Tensor
    start: Tensor
    non_decision: Tensor
    measures: ClassVar[tuple[str, ...]] = ("rt",)

    def log_prob(self, chosen: Tensor, rt: Tensor, /) -> Tensor:  # type: ignore[override]
        side = chosen[0] - chosen[1]
        w, away = chosen[1] + side * self.start, side * self.drift * self.separation
        per_second = (self.separation * self.separation).reciprocal()
        actual, earliest = (rt - self.non_decision) * per_second, w * w * (0.5 / NEGLIGIBLE) + FLOOR**0.5
        u = torch.where(actual > earliest, actual, earliest)
        inverse, early = u.reciprocal(), u < DENSITY_SWITCH

        # Every term of either series is a product of powers of two exponentials.
        late_exponent = u * (-(math.pi**2) / 2)
        a, b = torch.where(early, -2 * w * inverse, late_exponent).exp(), (2 * (w - 1) * inverse).exp()
        a2, b2 = a * a, b * b
        a4, b3 = a2 * a2, b2 * b
        images = w + b * (w - 2 + a2 * (w + 2 + b3 * (w - 4 + a4 * (w + 4 + b3 * b2 * (w - 6)))))
        sine, cosine = (math.pi * self.start).sin(), side * (math.pi * self.start).cos()
        waves = math.pi * sine * (1 + a2 * a * (4 * cosine + a4 * a * (12 * cosine * cosine - 3)))
        series = torch.where(early, images * inverse * (inverse * (0.5 / math.pi)).sqrt(), waves)

        # A response faster than the non-decision time is impossible, but a search has to find its way back from
        # there. So before `earliest` the logarithm follows its tangent.
        steepness = w * w * inverse / 2
        leading = torch.where(early, (steepness - 1.5) * (actual - u) * inverse - steepness, late_exponent)
        return (series * per_second).clamp(min=FLOOR).log() + leading - away * (w + away * u / 2)

    def probabilities(self) -> Tensor:
        behind = torch.where(self.drift > 0, self.start, 1 - self.start)
        with_drift = (-2 * self._pull() * behind).expm1() / (-2 * self._pull()).expm1()
        second = torch.where(self.drift > 0, with_drift, 1 - with_drift)
        return torch.stack([1 - second, second])

    def sample(self, uniform: Uniform) -> tuple[Tensor, ...]:
        (option,) = super().sample(uniform)
        w = torch.where(option > 0, 1 - self.start, self.start).clamp(1e-6, 1 - 1e-6)
        return option, self.non_decision + self.separation**2 * PassageTime(self._pull(), w).quantile(uniform())

    def _pull(self) -> Tensor:
        return (self.drift * self.separation).abs().clamp(1e-10, 300)  # beyond these, 0 / 0 and overflow


class PassageTime:
    """The distribution of `u`, given the boundary reached. The sign of the drift makes no difference to it."""

    def __init__(self, pull: Tensor, w: Tensor) -> None:
        self.pull, self.w = pull, w
        self.scale = (-2 * pull).expm1() / (-2 * pull * (1 - w)).expm1()
        self.distances, self.signs = torch.stack([w, 2 - w]), w.new_tensor([1, -1])
        self.weights = self.signs * torch.stack([(pull * (w + k * self.distances)).exp() for k in (-1, 1)]) / 2
        frequencies = math.pi * torch.arange(1, N_LARGE_TERMS + 1, dtype=w.dtype, device=w.device)
        self.waves = frequencies * (frequencies * w).sin()
        self.wave_areas = 2 * self.waves / (pull * pull + frequencies * frequencies)

    def quantile(self, share: Tensor) -> Tensor:
        """By Newton's method on log(-log(tail)) against log(u), which is nearly straight in either tail."""
        lower = share < 0.5
        target = (-torch.where(lower, share, 1 - share).log()).log()
        u = self._guess(share)
        for _ in range(N_NEWTON_STEPS):
            above, density = self._tail_and_density(u, lower)
            tail = above.clamp(FLOOR, 1 - 1e-16)
            surprise = -tail.log()
            step = (surprise.log() - target) * surprise * tail / (u * density.clamp(min=FLOOR))
            u = u * torch.where(lower, step, -step).clamp(-2, 2).exp()
        return u

    def _guess(self, share: Tensor) -> Tensor:
        """From a lone boundary, with a stronger drift in place of the other."""
        pull = (self.pull * self.pull + math.pi**2).sqrt()
        logit = share.logit()
        z = logit / (2.5 + logit.abs() / 2).sqrt() - 0.5 / (0.7 + 2 * pull * self.w).sqrt()
        return ((z + (z * z + 4 * pull * self.w).sqrt()) / (2 * pull)) ** 2

    def _tail_and_density(self, u: Tensor, lower: Tensor) -> tuple[Tensor, Tensor]:
        pull, w, distances, early = self.pull, self.w, self.distances, u < TAILS_SWITCH
        spread, tilt = (2 * u).rsqrt(), pull * (w - pull * u / 2)
        reach = torch.stack([distances - pull * u, distances + pull * u]) * spread
        below = self.scale * (self.weights * reach.erfc()).sum()
        images = (self.signs * distances) @ (tilt - (distances * spread) ** 2).exp() * spread / (math.sqrt(math.pi) * u)

        factor = (u * (-(math.pi**2) / 2)).exp()
        square, decays = factor * factor, [factor * tilt.clamp(max=700).exp()]
        for _ in range(N_LARGE_TERMS - 1):
            factor = factor * square
            decays.append(decays[-1] * factor)
        above = self.scale * (self.wave_areas @ torch.stack(decays))
        known = torch.where(early, below, above)
        density = self.scale * torch.where(early, images, self.waves @ torch.stack(decays))
        return torch.where(early == lower, known, 1 - known), density
