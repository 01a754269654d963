"""Subjects' likelihoods as stored points, from which the integral under any nearby population follows in closed form.

A subject's coefficients are normal, with mean m and covariance F F' in the first q of them, its effects. The points b_k
were drawn under one such population, the anchor, where they have weights w_k. Each stands for a Gaussian likelihood

    log L_k(b) = h_k'(b - m0) - (b - m0)' H (b - m0) / 2,

with a slope of its own and the subject's one curvature H. Its integral Z_k is known, so the marginal likelihood is

    L(m, F) = L(m0, F0) * sum_k w_k Z_k(m, F) / Z_k(m0, F0).

If H is the likelihood's mean curvature and h_k matches its gradient at b_k, this is exact for a Gaussian likelihood,
and holds down to a spread of zero and for coefficients with no effect. As H grows, each L_k shrinks to its point, and
this becomes importance sampling, which is exact for any likelihood. `measure` chooses between the two.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlpipe.engine import capacity
from rlpipe.numerics.blocks import Blocks
from rlpipe.numerics.tensors import each, identity, root_and_inverse, square_root, transform

VAST = 12.0
LARGE_MATRIX = 64  # from so many coefficients, gathering subjects' curvatures costs more than a loop over them
VALUES_AT_ONCE = 2**18  # keeps the arrays over points within the cache


class Population(NamedTuple):
    """What each subject's coefficients are drawn from."""

    mean: Tensor
    """[subject, coefficient]"""
    factor: Tensor
    """[subject, effect, effect]"""

    def among(self, some: Tensor | slice) -> "Population":
        return Population(self.mean[some], self.factor[some])

    @property
    def vast(self) -> Tensor:
        """[subject, effect]: whether it is far wider than the range over which a link changes."""
        return self.factor.norm(dim=2) > VAST

    def coefficients(self, effects: Tensor) -> Tensor:
        """From standard units [subject, effect, point]."""
        return self.mean[:, :, None] + pad(
            transform(self.factor, effects), (0, 0, 0, self.mean.shape[1] - effects.shape[1])
        )


class Integrals(NamedTuple):
    """Each field is [subject, ...]."""

    value: Tensor
    by_mean: Tensor
    by_factor: Tensor
    mean: Tensor
    """Of the coefficients' posterior."""
    covariance: Tensor
    """Of the effects' posterior."""


class Reweighted(NamedTuple):
    """Stored points under another population. Each is then a normal posterior, at centre + blur @ its slope."""

    blocks: Blocks
    slopes: Tensor
    """[block, 1 + coefficient, point]"""
    logs: Tensor
    """[block, point]: their weights, which sum to the marginal likelihood once `level` is added."""
    level: Tensor
    centre: Tensor
    """[subject, coefficient, 1]"""
    blur: Tensor
    force: Tensor
    """[subject, coefficient, 1]: the mean slope at the population's mean."""
    curvature: Tensor
    """[subject, coefficient, effect]"""


@dataclass(frozen=True)
class Stored:
    slopes: Tensor
    """[block, 1 + coefficient, point]: a 1, then h_k less `slope`."""
    log_weights: Tensor
    """[block, point]: of w_k L / Z_k at the anchor."""
    # The other fields are [subject, ...].
    counts: Tensor
    """Of blocks."""
    own: Tensor
    """Of the blocks that are not the population's."""
    anchor: Tensor
    whiten: Tensor
    """The inverse of the anchor's factor."""
    slope: Tensor
    curvature: Tensor
    centre: Tensor
    """Of the posterior of a point with the mean slope, at the anchor..."""
    precision: Tensor
    """...and the inverse of its covariance."""
    site: Tensor
    """The nearest Gaussian likelihood, as `Placement` takes it."""
    roughness: Tensor
    """The variance of the gradient that a Gaussian leaves unexplained, in the posterior's units, for each effect."""
    control: Tensor
    """[subject, 2]: what the control variate explains of the even points' excess weight, and of the variance."""
    variance: Tensor
    """Of the log integral, at the anchor."""
    undefined: Tensor
    """The share of the population at which the model has no likelihood."""

    @cached_property
    def starts(self) -> Tensor:
        return self.counts.cumsum(0) - self.counts

    def among(self, subjects: Tensor) -> "Stored":
        places = Blocks.of(self.counts[subjects]).places(self.starts[subjects])
        return Stored(*(getattr(self, f.name)[places if k < 2 else subjects] for k, f in enumerate(fields(self))))

    @staticmethod
    def joined(parts: "list[Stored]") -> "Stored":
        if len(parts) == 1:
            return parts[0]
        return Stored(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Stored)))

    def chunks(self, subjects: Tensor) -> list[slice]:
        return chunks(self.counts[subjects] * self.slopes[0].numel())

    def _pull(self, subjects: Tensor, shift: Tensor) -> Tensor:
        if shift.shape[1] < LARGE_MATRIX:
            return self.curvature[subjects].bmm(shift)
        return torch.stack([self.curvature[own] @ move for own, move in zip(subjects.tolist(), shift, strict=True)])

    def reweighted(self, subjects: Tensor, population: Population) -> Reweighted:
        factor, q = population.factor, population.factor.shape[1]
        shift, slope = (population.mean - self.anchor[subjects])[:, :, None], self.slope[subjects, :, None]
        curvature, force = self.curvature[:, :, :q][subjects], slope - self._pull(subjects, shift)
        precision = torch.baddbmm(identity(q, factor), factor.mT, curvature[:, :q].bmm(factor))
        root, inverse = root_and_inverse(precision)
        spread = factor.bmm(inverse)
        blur = spread.bmm(spread.mT)
        move = pad(blur.bmm(force[:, :q]), (0, 0, 0, shift.shape[1] - q))
        level = ((slope + force) * shift + force * move).sum((1, 2)) / 2 - root.diagonal(0, 1, 2).log().sum(1)

        blocks = Blocks.of(self.counts[subjects])
        places = blocks.places(self.starts[subjects])
        slopes = self.slopes.index_select(0, places)
        linear = (shift + move)[blocks.owners]
        logs = (
            transform((blur / 2)[blocks.owners], slopes[:, 1 : 1 + q], linear[:, :q]).mul_(slopes[:, 1 : 1 + q]).sum(1)
        )
        logs += self.log_weights.index_select(0, places)
        if shift.shape[1] > q:
            logs += (linear[:, q:] * slopes[:, 1 + q :]).sum(1)
        return Reweighted(blocks, slopes, logs, level, population.mean[:, :, None] + move, blur, force, curvature)

    def integrals(self, subjects: Tensor, population: Population, *, halved: bool = False) -> Integrals:
        """If `halved`, from the even points alone."""
        parts = [self._integrals(subjects[some], population.among(some), halved) for some in self.chunks(subjects)]
        return parts[0] if len(parts) == 1 else Integrals(*map(torch.cat, zip(*parts, strict=True)))

    def sample(self, subjects: Tensor, population: Population, noise: Tensor) -> Tensor:
        """Draws from the effects' posteriors, one for each standard normal in `noise` [subject, effect, draw]."""
        parts, (_, q, size) = [], noise.shape
        for some in self.chunks(subjects):
            now = self.reweighted(subjects[some], population.among(some))
            block, point = now.blocks.resample(now.blocks.softmax(now.logs)[0], each(now.blur), size)
            centres = torch.baddbmm(now.centre[:, :q], now.blur, now.slopes[block, 1 : 1 + q, point].mT)
            parts.append(centres.baddbmm_(square_root(now.blur), noise[some]))
        return torch.cat(parts)

    def _integrals(self, subjects: Tensor, population: Population, halved: bool) -> Integrals:
        blocks, slopes, logs, level, centre, blur, force, curvature = self.reweighted(subjects, population)
        q = blur.shape[1]
        if halved:
            logs[:, 1::2] = -math.inf
        weights, top = blocks.exponentials(logs)
        sums = blocks.sum((slopes[:, : 1 + q] * weights[:, None]).bmm(slopes.mT))
        total, moments = sums[:, 0, 0], sums / sums[:, :1, :1]
        mean = moments[:, :1, 1:].mT
        scatter = torch.baddbmm(moments[:, 1:, 1 : 1 + q], mean[:, :q], mean[:, :q].mT, alpha=-1)

        force, held = force + mean, curvature.bmm(blur)
        by_mean, through = torch.baddbmm(force, held, force[:, :q], alpha=-1), identity(q, blur) - held[:, :q]
        by_covariance = through.bmm(torch.baddbmm(curvature[:, :q], scatter, through.mT, beta=-1))
        by_factor = by_covariance.baddbmm_(by_mean[:, :q], by_mean[:, :q].mT).bmm(population.factor)
        centre[:, :q] += blur.bmm(mean[:, :q])
        covariance = torch.baddbmm(blur, blur.bmm(scatter), blur)
        return Integrals(level + top + total.log(), by_mean[:, :, 0], by_factor, centre[:, :, 0], covariance)


def chunks(sizes: Tensor, room: int = VALUES_AT_ONCE) -> list[slice]:
    """Runs of subjects whose sizes add up to about what there is room for."""
    runs = (sizes.cumsum(0) // (room * capacity(sizes.device.type))).unique_consecutive(return_counts=True)[1]
    ends = runs.cumsum(0).tolist()
    return [slice(first, end) for first, end in zip([0, *ends], ends, strict=False)]


def variance(blocks: Blocks, weights: Tensor, control: Tensor, n_effects: int) -> Tensor:
    """Of a log integral, from its normalised weights and `Stored.control`."""
    concentration = blocks.total(weights.square())
    halves = 2 * blocks.total(weights[:, ::2]) - 1 - control[:, 0]
    # The halves may agree by chance. Random points' variance is steady, and a lattice beats it in few dimensions.
    steady = (concentration - control[:, 1]).abs() * concentration ** max(0, 6 / n_effects - 1)
    return (halves.square() + steady) / 2
