"""How sure a maximum is: by the curvature alone, and by how much the subjects disagree.

The curvature is right only if the formulas hold every way in which subjects differ, and if the effects are normal.
Standard errors clustered by subject need neither. With few subjects they are too small, since each pulls the fit
towards itself, so each score is inflated by its leverage and the degrees of freedom are Satterthwaite's (CR2, Bell &
McCaffrey 2002). For a balanced comparison of two groups that gives Student's t test.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.numerics.optimise import information as central_differences
from rlpipe.numerics.tensors import each, eigen, identity, positive_part, spectral, symmetric

STEP = 1e-4
# In standard errors: wide enough to average over kinks in a likelihood, yet a flat ridge still looks flat.
KINK_STEP = 0.15
LEAST_CURVATURE = 1e-4  # for a large step. Below it, a direction is flat
ANGLE_RIDGE = 1e-2  # an angle is rightly flat where a spread is zero
WHOLE_LEVERAGE = 0.999  # a subject alone decides such a direction, so no other can disagree with it


@dataclass(frozen=True)
class Curvature:
    """Each field has one row for each problem."""

    information: Tensor
    """Minus the Hessian, made positive definite."""
    covariance: Tensor
    scores: Tensor
    """[problem, subject, coordinate]"""
    shares: Tensor
    """[problem, subject, fixed term, fixed term]: each one's part of the information."""
    prior: Tensor
    """The part of the information that is no subject's."""

    @classmethod
    def at(cls, marginal: Marginal, x: Tensor) -> "Curvature":
        coordinates, (n, size) = marginal.coordinates, x.shape
        scale, n_fixed = coordinates.sizes_at(x), coordinates.sizes[0]
        problems = each(x).repeat_interleave(1 + size)
        points = (x[:, None] + pad(torch.diag_embed(STEP * scale), (0, 0, 1, 0))).flatten(0, 1)
        scores = marginal.scores(problems, points).nan_to_num(0, 0, 0).unflatten(0, (n, 1 + size))
        shares = ((scores[:, :1] - scores[:, 1:]) / (STEP * scale)[:, :, None, None]).transpose(1, 2)
        slopes = marginal.extra(problems, points)[2].unflatten(0, (n, 1 + size))
        prior = symmetric((slopes[:, :1] - slopes[:, 1:]) / (STEP * scale)[:, :, None])
        information, units = symmetric(shares.sum(1)) + prior, scale[:, :, None] * scale[:, None]
        if marginal.integration == "none" and size:  # no integral has smoothed it
            steps = (KINK_STEP * information.diagonal(0, 1, 2).abs().rsqrt()).clamp(1e-6, KINK_STEP)
            information = central_differences(marginal, each(x), x, steps)
        information.diagonal(0, 1, 2)[:, coordinates.angles] += ANGLE_RIDGE
        sizes, directions = eigen(information * units)
        sizes = sizes.abs().clamp(min=LEAST_CURVATURE)[:, None]
        information, covariance = (
            (directions * sizes).bmm(directions.mT) / units,
            (directions / sizes).bmm(directions.mT) * units,
        )
        return cls(information, covariance, scores[:, 0], symmetric(shares[:, :, :n_fixed, :n_fixed]), prior)

    def among(self, problems: Tensor) -> "Curvature":
        return Curvature(
            self.information[problems],
            self.covariance[problems],
            self.scores[problems],
            self.shares[problems],
            self.prior[problems],
        )

    @cached_property
    def clustered(self) -> "Clustered":
        """Worked out in units in which the information is the identity, with the fixed terms first."""
        n_subjects, n_fixed, size = *self.shares.shape[1:3], self.scores.shape[2]
        root = torch.linalg.cholesky_ex(self.information)[0]
        whiten = torch.linalg.solve_triangular(root, identity(size, root), upper=False)
        prior, fixed = positive_part(whiten @ self.prior @ whiten.mT), whiten[:, None, :n_fixed, :n_fixed]
        shares = positive_part(fixed @ self.shares @ fixed.mT)
        total = shares.sum(1) + prior[:, :n_fixed, :n_fixed]
        rescale = spectral(total, lambda sizes: sizes.clamp(min=1).rsqrt())[:, None]
        leverages, directions = eigen(rescale @ shares @ rescale)
        alone, leverages = leverages[..., None, :] > WHOLE_LEVERAGE, leverages[..., None, :]
        inflation = (1 - leverages).rsqrt().masked_fill(alone, 0)

        scores = self.scores @ whiten.mT
        scores[:, :, :n_fixed] = ((directions * inflation) @ directions.mT @ scores[:, :, :n_fixed, None])[..., 0]
        scores[:, :, n_fixed:] /= math.sqrt(1 - 1 / max(2, n_subjects))
        # What no subjects' disagreement can show is taken from the curvature: a flat direction, say.
        unseen = spectral(total, lambda sizes: (1 - sizes).relu()) + ((directions * alone) @ directions.mT).sum(1)
        meat = scores.mT @ scores + prior + pad(unseen, (0, size - n_fixed) * 2)
        return Clustered(whiten.mT @ meat @ whiten, whiten, directions, leverages[..., 0, :], inflation[..., 0, :])


@dataclass(frozen=True)
class Clustered:
    covariance: Tensor
    whiten: Tensor
    directions: Tensor
    leverages: Tensor
    inflation: Tensor

    def degrees(self, rows: Tensor) -> Tensor:
        """[problem, combination], for combinations of the coordinates [problem, combination, coordinate]."""
        n_subjects, n_fixed = self.leverages.shape[1:]
        whitened = rows @ self.whiten.mT
        rest, whole = whitened[:, :, n_fixed:].square().sum(2), whitened.square().sum(2)
        inflated = whitened[:, None, :, :n_fixed] @ self.directions * self.inflation[:, :, None]
        pulls = (inflated * self.leverages[:, :, None] @ self.directions.mT).transpose(1, 2)
        # The subjects' terms in the variance are diag(own) - pulls @ pulls' in covariance, for the fixed terms.
        own, lengths = (inflated.square() * self.leverages[:, :, None]).sum(3).mT, pulls.square().sum(3)
        gram = pulls.mT @ pulls if n_fixed < n_subjects else pulls @ pulls.mT
        squares = (own * (own - 2 * lengths)).sum(2) + gram.square().sum((2, 3))
        squares += (2 * (own - lengths).sum(2) * rest + rest.square()) / max(1, n_subjects - 1)
        return (whole.square() / squares.clamp(min=0)).nan_to_num(math.inf, math.inf).clamp(min=1)
