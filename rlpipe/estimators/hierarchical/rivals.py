"""Where the search begins, and where it begins again, since a population's likelihood can have several maxima."""

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.errors import Curvature
from rlpipe.estimators.hierarchical.marginal import Integration, Marginal
from rlpipe.estimators.hierarchical.search import Maximum, restart, search
from rlpipe.estimators.integration.proposal import MANY_EFFECTS
from rlpipe.estimators.starts import starting_points
from rlpipe.formula import INTERCEPT
from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import each, safe_inverse

BROAD = 1.5  # the first spreads of subjects' intercepts, in coordinates
WIDE, WIDER = 1.0, 3.0
N_RESTARTS = 2


def best_maximum(likelihood: Likelihood, integration: Integration) -> tuple[Marginal, Maximum]:
    """A problem for each data set."""
    coordinates = Coordinates.of(likelihood.model)
    starts = starting_points(likelihood, coordinates)
    broad = starts[:, 0].clone()
    components = likelihood.model.predictors.components
    broad[:, [coordinates.spreads.start + c for c in coordinates.own.components if components[c][1] == INTERCEPT]] = (
        BROAD
    )
    marginal = Marginal.of(likelihood, integration, broad)
    if integration in ("laplace", "none") or coordinates.shared or len(coordinates.own) > MANY_EFFECTS:
        best = search(marginal, starts[:, 0])
    else:
        best = search(marginal, broad, explored=True)
        restart(marginal, best, *_one_wide_effect(marginal, best))
    if integration == "laplace":
        restart(marginal, best, *_along_ridges(marginal, best))
    failed = (~best.converged).nonzero()[:, 0]
    restart(marginal, best, failed.repeat_interleave(N_RESTARTS), starts[failed, :N_RESTARTS].flatten(0, 1))
    return marginal, best


def _one_wide_effect(marginal: Marginal, best: Maximum) -> tuple[Tensor, Tensor]:
    """Further starts where several spreads are wide, each with one of them wider still and the rest narrow.

    Subjects who choose at random are explained by no learning or by no sensitivity, and each makes its own maximum.
    """
    coordinates = marginal.coordinates
    spreads = best.x.new_tensor(coordinates.own.components).long() + coordinates.spreads.start
    wide = best.x[:, spreads].abs() > WIDE
    suspect = (wide.sum(1) > 1) & best.converged & ~marginal.is_smooth(each(best.x))
    owners, effects = (wide & suspect[:, None]).nonzero().unbind(1)
    starts = best.x[owners]
    starts[:, spreads] *= torch.where(effects[:, None] == each(spreads), WIDER, 1 / WIDER)
    return owners, starts


def _along_ridges(marginal: Marginal, best: Maximum) -> tuple[Tensor, Tensor]:
    """Further starts, along the least certain spread's ridge, where Laplace's approximation may have several maxima.

    It has a spike wherever a subject's mode is about to split, which shows as a posterior wider than the prior.
    """
    coordinates = marginal.coordinates
    posterior = marginal.subjects(each(best.x), best.x).covariance.diagonal(0, 2, 3)
    prior = coordinates.unpack(best.x)[1].square().sum(2)
    suspect = ((posterior.amax(1) > 1.25 * prior + 1e-6).any(1) & best.converged).nonzero()[:, 0]
    if not len(suspect):
        return suspect, best.x[suspect]
    covariance = safe_inverse(Curvature.at(marginal.copies(suspect), best.x[suspect]).information, 1.0)
    ridges = (covariance / covariance.diagonal(0, 1, 2).sqrt()[:, :, None])[:, coordinates.spreads]
    longest = ridges[each(suspect), ridges.norm(dim=2).argmax(1)]
    points = best.x[suspect, None] + torch.linspace(-2, 2, 8).to(longest)[:, None] * longest[:, None]
    return suspect.repeat_interleave(8), points.flatten(0, 1)
