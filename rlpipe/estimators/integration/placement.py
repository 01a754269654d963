"""Nodes laid over a subject's posterior, so that they follow the population smoothly, even to a spread of zero.

A subject's coefficients are `mean + factor @ u`, with u standard normal; the effects are the first q of them.
Its *site* is a Gaussian stand-in for its likelihood, under which u has a normal posterior in closed form. A node z is
a place in that posterior's standard units. The gradient here includes the nodes' movement.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.numerics.tensors import identity, root_and_inverse


class Moments(NamedTuple):
    """An integral, and expectations under the posterior in terms of the point (1, z)."""

    value: Tensor  # [subject]
    points: Tensor  # [subject, 1 + q, 1 + q]: of the point's outer product
    gradients: Tensor  # [subject, coefficient, 1 + q]: of the likelihood's gradient times the point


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
        root, spread = root_and_inverse(precision)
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
