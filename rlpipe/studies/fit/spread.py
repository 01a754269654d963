"""How far each subject may lie from its estimate.

A hierarchical fit pulls its estimates together. Subjects who played at them would be more alike than the real ones,
and would on average behave differently, which a large sample shows. Draws from each one's posterior restore the spread.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.draws import normal
from rlpipe.model import Likelihood, Model
from rlpipe.numerics.tensors import spectral, symmetric
from rlpipe.studies.fit.tables import fitted_population
from rlpipe.studies.population import Population

FIRST_STEP = 0.01  # in units of the population's spread


def subject_draws(
    model: Model, coefficients: Tensor, estimates: pl.DataFrame | None, seed: int
) -> Callable[[Sequence[int]], Tensor]:
    """Gives coefficients [simulation, subject, coefficient]. Without a population's `estimates` they do not vary."""
    n_subjects, n_effects = len(coefficients), len(model.predictors.effects)
    if estimates is None or not n_effects or model.why_no_likelihood:
        return lambda sims: coefficients.expand(len(sims), -1, -1)
    root = _posterior_root(model, coefficients, Population(model, fitted_population(estimates)).factor())

    def draw(sims: Sequence[int]) -> Tensor:
        keys = np.ix_(sims, range(n_subjects), range(n_effects))
        return coefficients + torch.einsum("sce,nse->nsc", root, normal(seed, "posterior", *keys))

    return draw


def _posterior_root(model: Model, coefficients: Tensor, factor: Tensor) -> Tensor:
    """[subject, coefficient, effect]: a root of the covariance of a normal approximation.

    The likelihood's curvature is taken first at the estimate, and then across the width that this implies.
    """
    n_subjects, n_effects = len(coefficients), len(model.predictors.effects)
    prior = coefficients.new_zeros(coefficients.shape[1], n_effects)
    prior[:n_effects] = model.predictors.own.expand(factor)
    likelihood = Likelihood(model)
    root = FIRST_STEP * torch.eye(n_effects, dtype=torch.float64).expand(n_subjects, -1, -1)
    for _ in range(3):
        steps = prior @ root
        logliks, gradient = likelihood(
            torch.arange(n_subjects), coefficients[:, :, None] + torch.cat([steps, -steps], 2)
        )
        ahead, behind = (prior.T @ gradient).chunk(2, 2)
        curvature = (behind - ahead) / 2 @ root.inverse()
        usable = logliks.isfinite().all(1) & curvature.isfinite().all((1, 2))
        wider = spectral(symmetric(curvature), lambda sizes: (1 + sizes.clamp(0, 1e12)).rsqrt())
        root = torch.where(usable[:, None, None], wider, root)
    return prior @ root
