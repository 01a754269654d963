"""Hamiltonian Monte Carlo with many chains in step, so that they fill the kernel's lanes.

An iteration has two moves, each with its own Metropolis test. First every subject moves alone, at its own step size
and with its own test, so one awkward subject holds up no other. Then everything moves together. The chains pool what
they learn in the warm-up; after it nothing adapts, and they are independent.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlpipe.estimators.bayes.posterior import Density, Layer, Point, Posterior
from rlpipe.numerics.tensors import eigen, identity, spectral

WINDOWS = (0.04, 0.08, 0.14, 0.22, 0.34, 0.52, 0.85)  # where in the warm-up the coordinates are refitted
ACCEPTANCE = 0.8
QUARTER_TURN = math.pi / 2  # the time in which a standard normal variable forgets its start
MAX_STEPS = 32
AWKWARD_STEP, AWKWARD_STEPS = 0.65, 20
DIVERGENCE = 1000  # an error in the energy


class Sampler:
    def __init__(self, posterior: Posterior, start: Point, rng: np.random.Generator) -> None:
        self.posterior, self.point, self.rng = posterior, start, rng
        self.n_population = sum(posterior.sizes[:4])
        self.root = 0.1 * identity(self.n_population, start.value)
        """Of the inverse mass matrix of the population's coordinates."""
        self.step, self.duration = 0.2, 0.5
        self.subject_steps = start.value.new_full((len(posterior.units),), 0.3)

    def warm_up(self, n_iterations: int) -> None:
        ends = [round(share * n_iterations) for share in WINDOWS]
        seen: list[Point] = []
        for iteration in range(1, n_iterations + 1):
            subjects, joint = self._move_subjects(), self._move_all()
            gain = 1.5 / math.sqrt(1 + len(seen))
            self.subject_steps *= (gain * (_chance(subjects).mean(0) - ACCEPTANCE)).exp()
            self.subject_steps.clamp_(max=1)
            self.step = min(self.step * math.exp(gain * (float(_chance(joint).mean()) - ACCEPTANCE)), QUARTER_TURN)
            seen.append(self.point)
            if iteration in ends:
                self._fit_mass(seen[len(seen) // 4 :], settled=iteration >= ends[-3])
                if iteration < ends[-1]:
                    self.point = self.posterior.refit(seen[len(seen) // 4 :])
                seen = []
        # Whole steps would overshoot, which leaves a draw's distance from the centre much like the last one's.
        self.step = min(self.step, self.duration / self._n_steps)

    def advance(self) -> Tensor:
        """One iteration. Returns whether each chain's joint move diverged."""
        self._move_subjects()
        return self._move_all() < -DIVERGENCE

    @property
    def _n_steps(self) -> int:
        return min(MAX_STEPS, math.ceil(self.duration / self.step - 1e-9))

    def _move_subjects(self) -> Tensor:
        """Returns each move's log Metropolis ratio [chain, subject]."""
        position, n = self.point.position, self.n_population
        if position.shape[1] == n:
            return position.new_zeros(1, 1)
        position, steps = position.clone(), self.subject_steps
        z, densities = position[:, n:].unflatten(1, (len(steps), -1)), self.posterior.of_subjects(position)

        def move(who: Tensor | slice, sizes: Tensor, n_steps: int) -> Tensor:
            density, start = densities(who), z[:, who]
            moved, ratio, accept = self._leapfrog(density, start, *density(start), sizes, n_steps)
            z[:, who] = moved.where(accept[..., None], start)
            return ratio

        ratio = move(slice(None), steps, 2)
        # A short step is the mark of a curved ridge, such as a low rate with a high inverse temperature. Its far end
        # is narrower still, and would trap a chain.
        if len(awkward := (steps < AWKWARD_STEP).nonzero()[:, 0]):
            move(awkward, steps[awkward] / 3, AWKWARD_STEPS)
        self.point = self.posterior(position)
        return ratio

    def _move_all(self) -> Tensor:
        """Returns each move's log Metropolis ratio [chain]."""
        start, end, n = self.point, self.point, self.n_population
        scales = self.subject_steps.repeat_interleave(self.posterior.sites[0].shape[1])

        def whiten(gradient: Tensor) -> Tensor:
            return torch.cat([gradient[:, :n] @ self.root, gradient[:, n:] * scales], 1)

        def density(move: Tensor) -> tuple[Tensor, Tensor]:
            nonlocal end
            end = self.posterior(start.position + torch.cat([move[:, :n] @ self.root.T, move[:, n:] * scales], 1))
            return end.value, whiten(end.gradient)

        origin, n_steps = torch.zeros_like(start.position), self._n_steps
        _, ratio, accept = self._leapfrog(density, origin, start.value, whiten(start.gradient), self.step, n_steps)
        self.point = choose(accept, end, start)
        return ratio

    def _leapfrog(
        self,
        density: Density,
        x: Tensor,
        value: Tensor,
        gradient: Tensor,
        step: Tensor | float,
        n_steps: int,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The proposal, its log Metropolis ratio, and whether it is accepted."""
        momentum = torch.from_numpy(self.rng.standard_normal(x.shape)).to(x)
        jitter, luck = torch.from_numpy(self.rng.random((2, *value.shape))).to(x)
        # A step of random size breaks any resonance, and now and then is small enough for a narrow neck.
        size = (1.4 * jitter.sqrt() * step)[..., None]
        before = value - momentum.square().sum(-1) / 2
        for k in range(n_steps):
            momentum.addcmul_(size, gradient, value=1 if k else 0.5)
            x = x.addcmul(size, momentum)
            value, gradient = density(x)
        momentum.addcmul_(size, gradient, value=0.5)
        ratio = (value - momentum.square().sum(-1) / 2 - before).nan_to_num(-math.inf, -math.inf, -math.inf)
        return x, ratio, luck.log() < ratio

    def _fit_mass(self, seen: Sequence[Point], settled: bool) -> None:
        """The geometric mean of the draws' covariance and the inverse of their gradients'.

        For a normal posterior that is its covariance, even from draws that are not yet typical of it.
        """
        n, spreads = self.n_population, self.posterior.coordinates.spreads
        x, gradient = torch.cat([p.position[:, :n] for p in seen]), torch.cat([p.gradient[:, :n] for p in seen])
        gradient[:, spreads] *= x[:, spreads].sign()
        x[:, spreads] = x[:, spreads].abs()
        scale = ((x.std(0) + 1e-12) / (gradient.std(0) + 1e-12)).sqrt()
        # A spread's sign is arbitrary, so it can have no covariance with anything.
        keep = x.new_full((n, n), len(x) / (len(x) + n / 10))
        keep[spreads] = keep[:, spreads] = 0
        keep.fill_diagonal_(1)
        wide, steep = (values.T.cov().view(n, n) * keep for values in (x / scale, gradient * scale))
        outer, inner = _power(steep, -0.5), _power(steep, 0.5)
        product = inner @ wide @ inner
        self.root = scale[:, None] * outer @ _power(product, 0.25)
        widest = max(1, float(eigen(product)[0][-1])) ** 0.25  # the largest SD in the new coordinates
        self.duration = QUARTER_TURN * (widest if settled else 1)


def choose(first: Tensor, a: Point, b: Point) -> Point:
    """For each chain, a where `first` and otherwise b."""

    def pick(x: Tensor, y: Tensor) -> Tensor:
        return x.where(first.view(-1, *[1] * (x.dim() - 1)), y)

    layers = [Layer(*map(pick, ours, theirs)) for ours, theirs in zip(a.layers, b.layers, strict=True)]
    return Point(pick(a.position, b.position), pick(a.value, b.value), pick(a.gradient, b.gradient), layers)


def _chance(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(max=0).exp()


def _power(matrix: Tensor, power: float) -> Tensor:
    return spectral(matrix, lambda sizes: sizes.clamp(min=1e-10) ** power)
