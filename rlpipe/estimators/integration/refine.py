"""Which subjects need new points, and how many."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.integration.adapt import ROUGH
from rlpipe.estimators.integration.stored import Population, Stored, variance
from rlpipe.numerics.tensors import identity

MAX_POINTS = 8192  # of a subject's own
COSTLY = 2e-10  # adds to the variance allowed with the square of the points, as the last ones gain least
MAX_VARIANCE = 0.01  # a subject's log integral is never left less sure than this, however many points it has had
# New points are drawn when the subjects' variances exceed what is allowed by the first factor, or one's by the second.
EXCESS, OWN_EXCESS = 1.5, 16.0
MOVED, LEAST_RISE = 0.02, 0.05  # of the population, and of a log integral, after which a rough subject is drawn again
DRIFT_OVER_ERROR = 0.3  # a drift that is lost in the sampling error does no harm
SMOOTH = 0.2  # the roughness below which a large error is that of a poor proposal, and not of too few points
LEAST_ROUGHNESS = 0.02  # a likelihood that looks Gaussian from here need not look so further on


class Review(NamedTuple):
    """Stored points under some population. Each field has an entry for each subject."""

    variance: Tensor
    """Of the log integral."""
    effective_size: Tensor
    drift: Tensor
    """A guide to the error of carrying the points this far from their anchor, in log-likelihood."""
    moved: Tensor
    """How far the population lies from the anchor, roughly as a Kullback-Leibler divergence."""


class Accuracy(NamedTuple):
    """What is asked of each problem's integrals."""

    variance_per_point: float
    """A subject gets more points while its log integral's variance exceeds this times their number. For a given total,
    that leaves the least error (Neyman's allocation)."""
    slack: Tensor
    """[problem, 1]: multiplies that variance. Far from a maximum, rough integrals show the way."""
    drift: float
    """The total allowed, at a slack of 1."""


class Plan(NamedTuple):
    """Each field is [problem, subject]."""

    stale: Tensor
    own: Tensor
    defence: Tensor


def review(stored: Stored, subjects: Tensor, population: Population) -> Review:
    parts = [_review(stored, subjects[some], population.among(some)) for some in stored.chunks(subjects)]
    return Review(*map(torch.cat, zip(*parts, strict=True)))


def _review(stored: Stored, subjects: Tensor, population: Population) -> Review:
    now, q = stored.reweighted(subjects, population), population.factor.shape[1]
    weights = now.blocks.softmax(now.logs)[0]
    # How far each point's own posterior has moved, roughly as a Kullback-Leibler divergence. It stays put if pinned.
    precision, step = stored.precision[subjects], now.centre[:, :, 0] - stored.centre[subjects]
    change = precision.bmm(now.blur) - identity(q, precision)
    distance = (change * change.mT / 4 + precision * step[:, :q, None] * step[:, None, :q] / 2).sum((1, 2))
    drift = distance * (LEAST_ROUGHNESS + stored.roughness[subjects] + distance).clamp(max=1)
    # In a coefficient with no effect nothing pins the points, and the first term left out is cubic.
    drift += (stored.curvature.diagonal(0, 1, 2)[subjects, q:].abs() * step[:, q:].square()).sum(1) ** 1.5
    whiten = stored.whiten[subjects]
    factor, shift = whiten.bmm(population.factor), whiten.bmm((population.mean - stored.anchor[subjects])[:, :q, None])
    return Review(
        variance(now.blocks, weights, stored.control[subjects], q).nan_to_num(1),
        now.blocks.total(weights.square()).reciprocal(),
        drift.nan_to_num(math.inf).masked_fill(stored.own[subjects] == 0, math.inf),
        (factor.bmm(factor.mT) - identity(q, factor)).square().sum((1, 2)) / 4 + shift.square().sum((1, 2)) / 2,
    )


def plan(stored: Stored, slots: Tensor, found: Review, accuracy: Accuracy, growing: Tensor) -> Plan:
    """For the subjects `slots` [problem, subject]. Those `growing` found more mass when they were last drawn."""
    q, block, slack = stored.precision.shape[1], stored.slopes.shape[2], accuracy.slack
    own, at_anchor = stored.own[slots], stored.variance[slots]
    most = _power_of_two(MAX_POINTS / block / slack**0.65).clamp(min=4)
    points = block * own.clamp(min=1)
    allowed = (accuracy.variance_per_point + COSTLY * points.double()) * points * slack
    allowed = torch.where(own >= most, allowed.maximum(at_anchor.minimum(MAX_VARIANCE * slack)), allowed)
    imprecise = found.variance.sum(1, keepdim=True) > EXCESS * allowed.sum(1, keepdim=True)
    # A rough subject's variance is highest when a point has hit its far tail. Drawing again just then would leave the
    # tails out, so in many dimensions all such subjects are drawn again together, unless one is very unsure.
    rough = stored.roughness[slots] > SMOOTH
    stale = found.variance > allowed.where(imprecise, OWN_EXCESS * allowed)
    stale = torch.where(rough & (slack == 1) & (q > 3), imprecise, stale) | (found.variance > MAX_VARIANCE * slack)
    if q < 4:
        # Points can end short of a ridge or a plateau with no weight to show it. Each draw then reaches further.
        stale |= growing | (stored.roughness[slots] > ROUGH) & (found.moved > MOVED * slack.sqrt())
    drift = accuracy.drift * slack.sqrt() + DRIFT_OVER_ERROR * allowed.sum(1, keepdim=True).sqrt().clamp(max=1)
    stale |= (found.drift.sum(1, keepdim=True) > drift) & (found.drift > drift / 2 / slots.shape[1])

    growth = (at_anchor / allowed) ** (1 / max(2, 5 - q))  # a lattice converges faster in few dimensions
    least = torch.where(slack > 1, 0.25, 0.5) * (1 + (q < 4))
    growth = growth.maximum(least).minimum(torch.where(rough, 4, 2))
    sizes = _power_of_two(1.2 * own * growth).minimum(most).maximum(1 + (slack < 16) * (q < 4))
    # Where others have needed many points, this subject too may hide a bump.
    defence = _power_of_two((sizes / 8).maximum(sizes.mean(1, keepdim=True) / 2**q))
    return Plan(stale, sizes.long(), defence.long())


def has_grown(old: Stored, before: Tensor, new: Stored, after: Tensor, anchor: Population) -> Tensor:
    """Whether each rough subject's integral has risen by more than its new error allows."""
    grown = (new.roughness[after] > ROUGH) & (anchor.factor.shape[1] < 4)
    if len(some := grown.nonzero()[:, 0]):
        population, before, after = anchor.among(some), before[some], after[some]
        rise = new.integrals(after, population).value - old.integrals(before, population).value
        grown[some] = rise > LEAST_RISE + 3 * new.variance[after].sqrt()
    return grown


def _power_of_two(counts: Tensor) -> Tensor:
    return counts.clamp(min=1).log2().round().exp2()
