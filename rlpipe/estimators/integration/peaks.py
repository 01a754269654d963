"""Climb a subject's posterior, to find the bumps and ridges that are too thin for points to hit."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.integration.proposal import Proposal
from rlpipe.estimators.integration.stored import Population
from rlpipe.model import Likelihood
from rlpipe.numerics.optimise import maximise, probe
from rlpipe.numerics.tensors import each, eigen, identity

STEPS = 25
# A peak gets a component if a point on it would weigh this much more than it should, in logs, and if its mass is not
# this much less than the whole integral's.
UNCOVERED, NEGLIGIBLE = 1.5, 6.0


class Peaks(NamedTuple):
    """Each field is [subject, peak, ...], in the population's standard units."""

    means: Tensor
    roots: Tensor
    worthy: Tensor


def climb(
    likelihood: Likelihood,
    units: Tensor,
    population: Population,
    inside: Tensor,
    covariance: Tensor,
    guesses: Tensor,
    known: Proposal,
    integral: Tensor,
) -> Peaks:
    """The two peaks that the `known` components cover worst, with the curvature there.

    Climbs start from points `inside` the posterior [subject, point, effect], which has this `covariance`, and from the
    highest of each kind of `guesses` [subject, kind, guess, effect] outside it. `integral` is the log integral so far.
    """
    (_, count, q), rows = inside.shape, each(units)
    flat, spread = guesses.flatten(1, 2), covariance.diagonal(0, 1, 2).sqrt()[:, None]
    heights = likelihood.values(units, population.coefficients(flat.mT)) - flat.square().sum(2) / 2
    near = ((flat - inside.mean(1, keepdim=True)) / spread).abs().amax(2) < 2
    best = (
        heights.nan_to_num(-math.inf, -math.inf, -math.inf)
        .masked_fill(near, -math.inf)
        .view(guesses.shape[:3])
        .argmax(2)
    )
    starts = torch.cat([inside, guesses.take_along_dim(best[:, :, None, None], 2)[:, :, 0]], 1)
    shapes = torch.stack([covariance, identity(q, covariance).expand_as(covariance)], 1).repeat_interleave(count, 1)

    def posterior(subjects: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        own = population.among(subjects)
        value, gradient = likelihood.at_points(units[subjects], own.coefficients(u[:, :, None])[:, :, 0])
        return value - u.square().sum(1) / 2, gradient[:, None, :q].bmm(own.factor)[:, 0] - u

    owners, shapes = rows.repeat_interleave(starts.shape[1]), shapes.flatten(0, 1)
    value, gradient = posterior(owners, starts.flatten(0, 1))
    steepness = gradient[:, None].bmm(shapes).bmm(gradient[:, :, None]).sqrt().nan_to_num(1).clamp(min=1)
    found = maximise(
        posterior, owners, starts.flatten(0, 1), shapes / (2 * steepness), 0.01, STEPS + q, (value, gradient)
    )
    heights, ends = (
        found.value.nan_to_num(-math.inf, -math.inf, -math.inf).view(len(units), -1),
        found.x.view_as(starts),
    )

    # Normal densities here leave out their constant, as the heights do.
    z = torch.linalg.solve_triangular(known.roots, (ends[:, None] - known.means[:, :, None]).mT, upper=False)
    shares = (known.counts.to(z) / known.counts.sum(1, keepdim=True)).log() - known.roots.diagonal(0, 2, 3).log().sum(2)
    cover, peaks = (shares[:, :, None] - z.square().sum(2) / 2).logsumexp(1), []
    for _ in range(2):
        excess, best = (heights - cover).max(1)
        peak = ends[rows, best]
        sizes, directions = eigen(probe(posterior, rows, peak, 1e-6)[2])
        sizes = sizes.abs().clamp(1, 1e10)[:, None]
        mass = heights[rows, best] - sizes.log().sum((1, 2)) / 2
        root, failed = torch.linalg.cholesky_ex((directions / sizes).bmm(directions.mT))
        worthy = (excess > integral + UNCOVERED) & (mass > integral - NEGLIGIBLE) & (failed == 0)
        peaks.append((peak, root.where(worthy[:, None, None], identity(q, root)), worthy))
        own = (sizes.log() - (ends - peak[:, None]).bmm(directions).square() * sizes).sum(2) / 2
        cover, integral = cover.logaddexp(own), integral.logaddexp(mass)
    return Peaks(*(torch.stack(part, 1) for part in zip(*peaks, strict=True)))
