"""One subject's integral over its effects, for many subjects at once.

A subject's coefficients are `mean + factor @ u`, with u standard normal; the effects are the first q of them.
Its *site* is a Gaussian stand-in for its likelihood, under which u has a normal posterior in closed form. The
nodes are laid over that posterior, so they follow the population parameters smoothly, even to a spread of zero,
and the rule is exact wherever the likelihood is Gaussian. The gradient here includes the nodes' movement: it
is the exact gradient of the approximation, which a line search needs.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.engine import capacity
from rlpipe.estimators.hierarchical.nodes import Nodes
from rlpipe.model import Likelihood
from rlpipe.numerics.tensors import identity, positive_part

LANES_AT_ONCE = 2**17  # keeps the arrays over nodes within the cache


class Moments(NamedTuple):
    """An integral, and expectations under the posterior in terms of the point (1, z)."""

    value: Tensor  # [subject]
    points: Tensor  # [subject, 1 + q, 1 + q]: of the point's outer product
    gradients: Tensor  # [subject, coefficient, 1 + q]: of the likelihood's gradient times the point
    concentration: Tensor  # [subject]: of a node's weight


@dataclass(frozen=True)
class Placement:
    """The nodes' places: u = to_effects @ (1, z), and coefficients = to_coefficients @ (1, z)."""

    factor: Tensor
    curvature: Tensor
    pull: Tensor
    root: Tensor
    to_effects: Tensor
    to_coefficients: Tensor

    @classmethod
    def of(cls, mean: Tensor, factor: Tensor, site: Tensor) -> "Placement":
        """A site [subject, q, 1 + coefficient] gives the gradient in the effects as site @ (1, -coefficients)."""
        q = factor.shape[1]
        curvature, eye = site[:, :, 1:], identity(q, site)
        pull = torch.baddbmm(site[:, :, :1], curvature, mean[:, :, None], alpha=-1)
        precision = torch.baddbmm(eye, factor.mT, curvature[:, :, :q].bmm(factor))
        root, spread = _root_and_inverse(precision, eye)
        centre = spread.bmm(factor.bmm(spread).mT.bmm(pull))
        to_effects = torch.cat([centre, spread], 2)
        to_coefficients = torch.nn.functional.pad(factor.bmm(to_effects), (0, 0, 0, mean.shape[1] - q))
        to_coefficients[:, :, 0] += mean
        return cls(factor, curvature, pull, root, to_effects, to_coefficients)

    @property
    def log_volume(self) -> Tensor:
        return -self.root.diagonal(0, 1, 2).log().sum(1)

    def gradient(self, moments: Moments) -> tuple[Tensor, Tensor]:
        """Of the log integral, in the mean [subject, coefficient] and in the factor [subject, q, q]."""
        q, factor = self.factor.shape[1], self.factor
        centre, spread = self.to_effects[:, :, :1], self.to_effects[:, :, 1:]
        in_effects = moments.gradients[:, :q]
        # By Stein's identity these two vanish for an exact integral: moving the nodes would change nothing.
        by_place = torch.baddbmm(factor.mT.bmm(in_effects), self.to_effects, moments.points, alpha=-1)
        by_centre, by_spread = by_place[:, :, :1], by_place[:, :, 1:] + self.root

        shift = spread.bmm(spread.mT.bmm(by_centre))
        upper = spread.mT.bmm(by_spread).triu()
        upper.diagonal(0, 1, 2).mul_(0.5)
        by_precision = torch.baddbmm(shift.bmm(centre.mT), spread, upper.bmm(spread.mT))
        response = self.curvature.mT.bmm(factor)
        by_mean = torch.baddbmm(moments.gradients[:, :, :1], response, shift, alpha=-1)
        by_factor = torch.baddbmm(self.pull.bmm(shift.mT), in_effects, self.to_effects.mT)
        return by_mean[:, :, 0], by_factor.baddbmm_(response[:, :q], by_precision + by_precision.mT, alpha=-1)


def _root_and_inverse(precision: Tensor, eye: Tensor) -> tuple[Tensor, Tensor]:
    """The lower Cholesky factor and the inverse of its transpose; NaN where there is none."""
    if len(eye) <= 1:
        root = precision.sqrt()
        return root, root.reciprocal()
    root, failed = torch.linalg.cholesky_ex(precision)
    root = root.masked_fill(failed.bool()[:, None, None], math.nan)
    return root, torch.linalg.solve_triangular(root.mT, eye, upper=True)


def integrate(
    likelihood: Likelihood,
    units: Tensor,
    to_effects: Tensor,
    to_coefficients: Tensor,
    rule: Nodes,
    floor: float = 0,
) -> Moments:
    """The log integral, less the placement's log volume. `floor` mixes the rule's own weights into the moments."""
    at_once = max(1, LANES_AT_ONCE * capacity(units.device.type) // len(rule.weights))
    if len(units) > at_once:
        pieces = zip(units.split(at_once), to_effects.split(at_once), to_coefficients.split(at_once), strict=True)
        results = [integrate(likelihood, *piece, rule, floor) for piece in pieces]
        return Moments(*map(torch.cat, zip(*results, strict=True)))

    loglik, gradient = likelihood(units, to_coefficients @ rule.points)
    terms = loglik.addmm(to_effects.mT.bmm(to_effects).flatten(1), rule.products, alpha=-0.5).add_(rule.offsets)
    terms.nan_to_num_(-math.inf, -math.inf, -math.inf)  # a node so far out that the model overflows
    top = terms.amax(1, keepdim=True)
    weights = terms.sub_(top).clamp_(min=-200).exp_()
    total = weights.sum(1, keepdim=True)
    weights /= total
    if floor:
        weights.lerp_(rule.weights, floor)
    weighted = gradient.mul_(weights[:, None]).nan_to_num_(0, 0, 0)
    size = len(rule.points)
    points = (weights @ rule.products.T).view(len(units), size, size)
    return Moments(
        total.log_().add_(top)[:, 0], points, weighted @ rule.points.T, torch.linalg.vecdot(weights, weights)
    )


def refit_site(placement: Placement, moments: Moments) -> tuple[Tensor, Tensor]:
    """The site whose posterior has the moments found, and how far those were from the old one's.

    It is the regression of the likelihood's gradient on the nodes, so a kink or a plateau does not mislead it
    as it would a second derivative.
    """
    q = placement.factor.shape[1]
    centre, slope = moments.points[:, 1:, :1], moments.gradients[:, :, :1]
    scatter = torch.baddbmm(moments.points[:, 1:, 1:], centre, centre.mT, alpha=-1)
    response = torch.baddbmm(moments.gradients[:, :, 1:], slope, centre.mT, alpha=-1)
    reach = placement.to_coefficients[:, :q, 1:]
    curvature = -torch.linalg.solve_ex(reach.bmm(scatter).mT, response.mT)[0].nan_to_num_(0, 0, 0)
    own = curvature[:, :, :q]
    own.copy_(positive_part(own))

    # The site implies a Newton step from the posterior mean. Keep that within the region just seen.
    factor, point, eye = placement.factor, moments.points[:, :, :1], identity(q, own)
    force = factor.mT.bmm(slope[:, :q]) - placement.to_effects.bmm(point)
    step = torch.linalg.solve_ex(torch.baddbmm(eye, factor.mT, own.bmm(factor)), force)[0]
    length = placement.root.mT.bmm(step).norm(dim=1, keepdim=True)
    excess = torch.linalg.solve_ex(factor.mT, force)[0] * (1 - 2 / length.clamp(min=2))
    intercept = torch.baddbmm(slope[:, :q] - excess, curvature, placement.to_coefficients.bmm(point))
    misfit = torch.cat([centre, scatter - eye], 2).abs().amax((1, 2))
    return torch.cat([intercept, curvature], 2).nan_to_num_(0, 0, 0), misfit
