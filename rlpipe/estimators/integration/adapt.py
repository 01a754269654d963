"""Fit each subject's next proposal to the posterior that its stored points show."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.engine import LANES
from rlpipe.estimators.integration.peaks import climb
from rlpipe.estimators.integration.placement import Placement
from rlpipe.estimators.integration.proposal import MANY_EFFECTS, MIXTURE_SIZES, PEAKS, Proposal, columns, least_points
from rlpipe.estimators.integration.stored import Population, Stored
from rlpipe.model import Likelihood
from rlpipe.numerics.blocks import Blocks
from rlpipe.numerics.mixture import fit_mixture
from rlpipe.numerics.tensors import identity, root_and_inverse, transform

# By `Stored.roughness`: a subject that may need several components, and one that is searched for further peaks.
ROUGH, VERY_ROUGH = 0.6, 4.0
MIXTURE_GAIN = 0.25  # in mean log density. For less, one large lattice does better than several small ones
LARGE_MIXTURE_POINTS = 300  # for each effect
POINTS_PER_COMPONENT = 32


class Effort(NamedTuple):
    """For each subject."""

    own: Tensor
    """How many blocks its own components have."""
    defence: Tensor
    """How many the population has."""
    guesses: Callable[[Tensor], Tensor]
    """For some subjects, where else to look for peaks [subject, kind, guess, effect]."""


class Sample(NamedTuple):
    """Of posteriors, in the population's standard units. Each point is blurred by a normal distribution."""

    blocks: Blocks
    points: Tensor
    weights: Tensor
    blur: Tensor
    mean: Tensor
    root: Tensor
    inverse: Tensor

    def resample(self, weights: Tensor, subjects: Tensor, size: int) -> tuple[Tensor, Tensor]:
        block, point = self.blocks.resample(weights, subjects, size)
        return self.points[block, :, point], weights[block, point]


def propose(
    likelihood: Likelihood, units: Tensor, stored: Stored, subjects: Tensor, population: Population, effort: Effort
) -> Proposal:
    if (q := population.factor.shape[1]) > MANY_EFFECTS:
        return _gaussian(stored.site[subjects], population, effort)
    now = stored.reweighted(subjects, population)
    blocks, eye, roughness = now.blocks, identity(q, now.logs), stored.roughness[subjects]
    large = effort.own * now.logs.shape[1] >= LARGE_MIXTURE_POINTS * q
    sizes = torch.where(large, MIXTURE_SIZES[1], MIXTURE_SIZES[0]).where(roughness > ROUGH, 1)
    weights, total = blocks.softmax(now.logs)
    worth = blocks.total(weights.square()).reciprocal()
    weights = blocks.tempered(
        now.logs, weights, (least_points(q) * sizes).minimum(3 * worth).clamp(min=least_points(q))
    )[0]

    whiten = torch.linalg.solve_triangular(population.factor, eye, upper=False)
    reach = whiten.bmm(now.blur)
    centre = whiten.bmm(now.centre[:, :q] - population.mean[:, :q, None])
    points, blur = (
        transform(reach[blocks.owners], now.slopes[:, 1 : 1 + q], centre[blocks.owners]),
        reach.bmm(whiten.mT),
    )
    weighted = points * weights[:, None]
    mean = blocks.sum(weighted.sum(2))
    covariance = blocks.sum(weighted.bmm(points.mT)) - mean[:, :, None] * mean[:, None] + blur
    sample = Sample(blocks, points, weights, blur, mean, *root_and_inverse(covariance + 1e-12 * eye))
    sound = (mean.sum(1) + sample.root.sum((1, 2))).isfinite()

    largest = int(sizes.max())
    proposal = Proposal.of_population(effort.defence, q, max(columns(largest)))
    proposal.means[:, 1], proposal.roots[:, 1] = (
        mean.where(sound[:, None], 0),
        sample.root.where(sound[:, None, None], eye),
    )
    proposal.counts[:, 1] = effort.own
    if largest == 1:
        return proposal
    sizes, lost = sizes * sound, worth < least_points(q)
    for size in MIXTURE_SIZES:
        if len(some := (sizes == size).nonzero()[:, 0]):
            _split(proposal, sample, some, size, lost[some])
    if len(some := ((sizes > 1) & (lost | (roughness > VERY_ROUGH) | population.vast.any(1))).nonzero()[:, 0]):
        known, inside = Proposal(*(part[some] for part in proposal)), sample.resample(weights, some, LANES // 2)[0]
        places = inside, covariance[some], effort.guesses(some)
        peaks = climb(likelihood, units[some], population.among(some), *places, known, (total + now.level)[some])
        proposal.means[some, PEAKS], proposal.roots[some, PEAKS] = peaks.means, peaks.roots
        proposal.counts[some, PEAKS] = peaks.worthy * (effort.own[some] // sizes[some]).clamp(min=1)[:, None]
    return proposal


def _gaussian(sites: Tensor, population: Population, effort: Effort) -> Proposal:
    """In so many dimensions no weighted sample shows a shape, but a regression of the gradient still does."""
    q = sites.shape[1]
    proposal, placed = Proposal.of_population(effort.defence, q), Placement.of(*population, sites).to_effects
    proposal.means[:, 1], proposal.counts[:, 1] = placed[:, :, 0], effort.own
    proposal.roots[:, 1] = root_and_inverse(placed[:, :, 1:].bmm(placed[:, :, 1:].mT))[0]
    return proposal


def _split(proposal: Proposal, sample: Sample, subjects: Tensor, size: int, anyway: Tensor) -> None:
    """Give these subjects a mixture in place of their one component, where that is clearly better."""
    mean, root, inverse = sample.mean[subjects, None], sample.root[subjects, None], sample.inverse[subjects]
    # Points are picked by the roots of their weights, so that a small bump is still seen.
    points, chances = sample.resample(
        sample.weights.sqrt(), subjects, POINTS_PER_COMPONENT * size * (1 + mean.shape[2] // 3)
    )
    shares, blur = chances / chances.sum(1, keepdim=True), inverse.mT.bmm(sample.blur[subjects]).bmm(inverse)
    mixture = fit_mixture((points - mean).bmm(inverse), shares, chances.square().maximum(shares), blur, size)
    roots, failed = torch.linalg.cholesky_ex(root @ mixture.covariances @ root.mT)
    better = ((mixture.gain > MIXTURE_GAIN) | anyway) & ~failed.any(1)
    places = subjects[better, None], columns(size)
    proposal.means[places], proposal.roots[places] = (mixture.means.bmm(root[:, 0].mT) + mean)[better], roots[better]
    proposal.counts[places] = (proposal.counts[places[0], 1] // size).clamp(min=1)
