"""Which subjects need new points, and how many."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.integration.stored import Population, Stored, variance
from rlpipe.numerics.tensors import identity

MAX_POINTS = 8192  # of a subject's own
MAX_VARIANCE = 0.01  # a subject's log integral is never left less sure than this, however many points it has had
# New points are drawn when the subjects' variances exceed what is allowed by the first factor, or one's by the second.
EXCESS, OWN_EXCESS = 1.5, 16.0
SMOOTH = 0.2  # the roughness below which a large error is that of a poor proposal, and not of too few points
LEAST_ROUGHNESS = 0.02  # a likelihood that looks Gaussian from here need not look so further on


class Review(NamedTuple):
    """Stored points under some population. Each field has an entry for each subject."""

    variance: Tensor
    """Of the log integral."""
    effective_size: Tensor
    drift: Tensor
    """A guide to the error of carrying the points this far from their anchor, in log-likelihood."""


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
    precision, moved = stored.precision[subjects], now.centre[:, :, 0] - stored.centre[subjects]
    change = precision.bmm(now.blur) - identity(q, precision)
    distance = (change * change.mT / 4 + precision * moved[:, :q, None] * moved[:, None, :q] / 2).sum((1, 2))
    distance += (now.curvature[:, q:, q:].diagonal(0, 1, 2).abs() * moved[:, q:].square()).sum(1) / 2
    drift = distance * (LEAST_ROUGHNESS + stored.roughness[subjects] + distance).clamp(max=1)
    return Review(
        variance(now.blocks, weights, stored.control[subjects], q).nan_to_num(1),
        now.blocks.total(weights.square()).reciprocal(),
        drift.nan_to_num(math.inf).masked_fill(stored.own[subjects] == 0, math.inf),
    )


def plan(stored: Stored, slots: Tensor, found: Review, accuracy: Accuracy) -> Plan:
    """For the subjects `slots` [problem, subject]."""
    q, block, slack = stored.precision.shape[1], stored.slopes.shape[2], accuracy.slack
    own, at_anchor = stored.own[slots], stored.variance[slots]
    most = _power_of_two(MAX_POINTS / block / slack**0.65).clamp(min=4)
    allowed = accuracy.variance_per_point * slack * block * own.clamp(min=1)
    allowed = torch.where(own >= most, allowed.maximum(at_anchor.minimum(MAX_VARIANCE * slack)), allowed)
    imprecise = found.variance.sum(1) > EXCESS * allowed.sum(1)
    imprecise |= (found.variance > OWN_EXCESS * allowed).any(1) | (found.variance > MAX_VARIANCE * slack).any(1)
    drift = accuracy.drift * slack.sqrt()
    drifted = (found.drift.sum(1, keepdim=True) > drift) & (found.drift > drift / 2 / slots.shape[1])
    stale = imprecise[:, None] & (found.variance > allowed) | drifted

    growth = (at_anchor / allowed) ** (1 / max(2, 5 - q))  # a lattice converges faster in few dimensions
    growth = growth.clamp(0.25, 4) if q > 3 else growth.where((growth > 1) | (slack > 1), 1).clamp(0.5, 4)
    growth = growth.where(stored.roughness[slots] > SMOOTH, growth.clamp(max=2))
    sizes = _power_of_two(1.2 * own * growth).minimum(most).maximum(1 + (slack < 16) * (q < 4))
    # Where others have needed many points, this subject too may hide a bump.
    defence = _power_of_two((sizes / 8).maximum(sizes.mean(1, keepdim=True) / 2**q))
    return Plan(stale, sizes.long(), defence.long())


def _power_of_two(counts: Tensor) -> Tensor:
    return counts.clamp(min=1).log2().round().exp2()
