"""Standard errors, intervals and tests for any combination of a fit's terms. Every table takes its own from here."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from scipy.special import stdtr
from torch import Tensor

from rlpipe.estimators.hierarchical.errors import Curvature
from rlpipe.estimators.hierarchical.profile import Profiler
from rlpipe.estimators.intervals import FLAT_SE, percentile_ends, t_quantiles

# With a larger standard error, in coordinates, the likelihood is far from quadratic, as it is near a bound.
QUADRATIC_SE = 1.0


class Errors(NamedTuple):
    """Each field is [problem, combination]."""

    se: Tensor
    degrees: Tensor
    inflation: Tensor
    """The standard error over that which the curvature alone gives."""
    looseness: Tensor
    """The latter in coordinates, where 1 is a large step."""


@dataclass(frozen=True)
class Combinations:
    """Rows are [combination, term], over the fixed terms and then the shared effects."""

    profiler: Profiler
    curvature: Curvature
    method: str
    refits: list[Tensor]
    """For a bootstrap, each problem's coordinates [refit, coordinate]."""

    @cached_property
    def terms(self) -> Tensor:
        return self.profiler.marginal.coordinates.unpack(self.profiler.best.x)[0]

    @cached_property
    def jacobian(self) -> Tensor:
        """[problem, term, coordinate]"""
        coordinates, x = self.profiler.marginal.coordinates, self.profiler.best.x
        moved = coordinates.unpack(x[:, None] + torch.diag_embed(torch.full_like(x, 1e-6)))[0]
        return (moved - self.terms[:, None]).mT * 1e6

    @property
    def covariance(self) -> Tensor:
        """Of the coordinates."""
        return self.curvature.clustered.covariance if self.method == "auto" else self.curvature.covariance

    def errors(self, rows: Tensor) -> Errors:
        marginal, weights = self.profiler.marginal, rows @ self.jacobian
        plain = ((weights @ self.curvature.covariance) * weights).sum(2).sqrt()
        se = ((weights @ self.covariance) * weights).sum(2).sqrt()
        # Subjects who agree better than the model expects mostly do so by chance, so they get half the credit.
        se = se.maximum(se.hypot(plain) / math.sqrt(2))
        degrees = torch.full_like(se, math.inf)
        if self.method != "wald":
            counted, share = self._counted(rows)
            degrees = counted.expand_as(se)
        if self.method == "auto" and marginal.coordinates.shared:
            # The subjects are not independent, and say nothing of how few levels the other groups have.
            se, degrees = se.maximum(plain / share.sqrt()), degrees.minimum(self.curvature.clustered.degrees(weights))
        elif self.method == "auto":
            degrees = self.curvature.clustered.degrees(weights)
        return Errors(se, degrees, se / plain, plain / weights.norm(dim=2))

    def intervals(self, rows: Tensor) -> Tensor:
        """[problem, combination, (estimate, se, lower, upper)]"""
        estimate, errors = self.terms @ rows.T, self.errors(rows)
        coordinates, critical = self.profiler.marginal.coordinates, t_quantiles(errors.degrees)
        weights, sizes = rows @ self.jacobian, coordinates.sizes_at(self.profiler.best.x)[:, None]
        flat = errors.looseness * weights.norm(dim=2) > FLAT_SE * (weights.abs() * sizes).sum(2)
        reach = (critical * errors.se).masked_fill(flat, math.inf)
        ends = torch.stack([estimate - reach, estimate + reach], 2)
        fixed, shared = rows[:, : coordinates.sizes[0]], rows[:, coordinates.sizes[0] :].any(1)
        if self.method == "bootstrap":  # a smooth's effects are no parameters, and are drawn anew in each refit
            found = torch.stack([percentile_ends(coordinates.unpack(x)[0] @ rows.T) for x in self.refits])
            ends = ends.where(shared[:, None], found)
        elif self.method != "wald":
            wanted = (errors.looseness > QUADRATIC_SE) | (self.method == "profile")
            wanted &= ~shared & self.profiler.best.converged[:, None]
            critical = critical * errors.inflation.clamp(min=1).where(errors.looseness < QUADRATIC_SE, 1)
            if wanted.any():
                ends = self.profiler.fixed(fixed, critical.where(wanted, math.nan)).where(wanted[..., None], ends)
        return torch.cat([torch.stack([estimate, errors.se.masked_fill(flat, math.nan)], 2), ends], 2)

    def p(self, rows: Tensor, intervals: Tensor) -> Tensor:
        """By default it is below 0.05 just where these `intervals` leave out zero, lopsided ones included."""
        errors, (estimate, _, lower, upper) = self.errors(rows), intervals.unbind(2)
        if self.method == "auto":
            reach = torch.where(estimate > 0, estimate - lower, upper - estimate).nan_to_num(math.nan, math.nan)
            t = t_quantiles(errors.degrees) * estimate.abs() / reach
        else:  # maximum likelihood divides a variance by the levels, and not by their degrees of freedom
            t = estimate.abs() / errors.se * (1 if self.method == "wald" else self._counted(rows)[1].sqrt())
        return t.new_tensor(2 * stdtr(errors.degrees.numpy(force=True), -t.numpy(force=True)))

    def _counted(self, rows: Tensor) -> Tensor:
        """[2, combination]: the `Predictors.degrees` of the term that has the fewest."""
        own = rows.new_tensor([*self.profiler.marginal.likelihood.model.predictors.degrees, (math.inf, 1)])
        involved = torch.nn.functional.pad(rows[:, : len(own) - 1].abs() > 1e-12, (0, 1))
        return own[torch.where(involved, own[:, 0], math.inf).argmin(1).where(involved.any(1), -1)].T
