"""The population that simulated subjects are drawn from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from rlpipe.draws import normal, uniform
from rlpipe.errors import InputError
from rlpipe.estimators import Quantity, correlation_of
from rlpipe.estimators.individual.fit import MAD_TO_SD
from rlpipe.families import Link
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model, Term
from rlpipe.model.distributions import Distribution
from rlpipe.numerics.tensors import square_root

EDGE = 1e-12  # as a share of a bounded range: on the bound itself, the predictor would be infinite


def robust_spread(values: Tensor) -> float:
    return MAD_TO_SD * float((values - values.quantile(0.5)).abs().quantile(0.5))


@dataclass(frozen=True)
class Truncated:
    """A distribution of subjects on the natural scale, cut off at the link's bounds and seen on the link scale."""

    distribution: Distribution
    link: Link

    def predictors(self, scores: Tensor) -> Tensor:
        """At standard normal scores."""
        lower, upper = self.link.lower, self.link.upper
        natural = self.distribution.quantile(torch.special.ndtr(scores).clamp(EDGE, 1 - EDGE), lower, upper)
        margin = EDGE * (upper - lower if math.isfinite(upper) else 1)
        return self.link.to_predictor(natural.clamp(lower + margin, upper - margin))

    def summary(self, robust: bool) -> tuple[float, float]:
        """The mean and standard deviation; or the median, and the median absolute deviation scaled to match."""
        values = self.predictors(torch.special.ndtri((torch.arange(20_000, dtype=torch.float64) + 0.5) / 20_000))
        if not robust:
            return float(values.mean()), float(values.std())
        return float(values.quantile(0.5)), robust_spread(values)


@dataclass(frozen=True)
class Population:
    model: Model
    """The model that generates. It has whatever the config's `truth` asks for, even if the fit does not."""
    values: Mapping[Quantity, float]
    shapes: Mapping[str, Truncated] = field(default_factory=dict)
    """The parameters whose subjects follow a distribution other than a normal on the link scale."""
    pool: Mapping[Term, Tensor] = field(default_factory=dict)
    """For the coefficients that are resampled, how far each real subject lay from the population's value."""

    def draw(self, replicates: Sequence[int], seed: int) -> Tensor:
        """Coefficients [replicate, subject, coefficient]."""
        predictors, factor = self.model.predictors, self.factor()
        fixed = predictors.loadings.new_tensor([self.values[Quantity(*t, "fixed")] for t in predictors.terms])
        n_subjects = len(self.model.subjects)

        def scores_of(term: Term, count: int) -> Tensor:
            return normal(seed, f"effect {term}", *np.ix_(replicates, range(count)))

        coefficients = predictors.draw(fixed, factor, scores_of)
        for name, shape in self.shapes.items():
            # The normal effect gives way to the distribution's value of the same rank, which keeps correlations.
            own = predictors.effects.index((name, INTERCEPT))
            scores = torch.stack([scores_of(effect, n_subjects) for effect in predictors.effects], 2)
            effect = scores @ predictors.own.expand(factor)[own]
            mean, sd = shape.summary(robust=False)
            coefficients[:, :, own] += shape.predictors(effect / sd) - mean - effect
        for term, deviations in self.pool.items():
            c = predictors.coefficients.index(term)
            drawn = uniform(seed, "resample", *np.ix_(replicates, range(n_subjects))) * len(deviations)
            coefficients[:, :, c] = predictors.loadings[:, c] @ fixed + deviations[drawn.astype(int)]
        return coefficients

    def factor(self) -> Tensor:
        """A square root of the components' covariance."""
        effects = self.model.predictors.components
        correlation = torch.eye(len(effects), dtype=torch.float64)
        for i, j in combinations(range(len(effects)), 2):
            correlation[i, j] = correlation[j, i] = self.values.get(correlation_of(effects[i], effects[j]), 0)
        if (torch.linalg.eigvalsh(correlation) < -1e-8).any():
            raise InputError("no population can have these correlations together. Weaken them.", ("truth_cor",))
        spreads = correlation.new_tensor([self.values.get(Quantity(*effect, "sd"), 0) for effect in effects])
        return spreads[:, None] * square_root(correlation)

    def with_effects_times(self, scale: float) -> "Population":
        """Where each level of a factor has its own intercept, the effects are their distances from their mean."""
        values = dict(self.values)
        for name in self.model.spec.free:
            shares = {
                Quantity(name, term, "fixed"): share for term, share in self.model.predictors.level_shares(name).items()
            }
            levels = [quantity for quantity, share in shares.items() if share == 1]
            for quantity in shares:
                centre = sum(self.values[level] for level in levels) / len(levels) if quantity in levels else 0.0
                values[quantity] = centre + scale * (self.values[quantity] - centre)
        return replace(self, values=values)
