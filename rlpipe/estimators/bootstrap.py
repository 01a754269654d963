"""Parametric bootstrap: simulate from the fit, and fit again."""

import numpy as np
import torch
from torch import Tensor

from rlpipe.draws import uniform
from rlpipe.estimators.marginal import Marginal
from rlpipe.estimators.search import search
from rlpipe.model import Model, Term

SUBJECTS_AT_ONCE = 2000
MIN_CONVERGED = 0.9


def refits(model: Model, marginal: Marginal, point: Tensor, n_boot: int, seed: int) -> Tensor:
    """The coordinates of the refits that converge; NaN if too many fail."""
    at_once = max(1, SUBJECTS_AT_ONCE // len(model.subjects))
    chunks = [range(first, min(first + at_once, n_boot)) for first in range(0, n_boot, at_once)]
    found = torch.cat([_refit(model, marginal, point, chunk, seed) for chunk in chunks])
    return found if len(found) >= MIN_CONVERGED * n_boot else point[None] * torch.nan


def _refit(model: Model, marginal: Marginal, point: Tensor, replicates: range, seed: int) -> Tensor:
    chart = marginal.chart

    def normal(term: Term, count: int) -> Tensor:
        draws = uniform(seed, f"bootstrap {term}", np.asarray(replicates)[:, None], np.arange(count))
        return torch.special.ndtri(torch.from_numpy(draws))

    coefficients = model.predictors.draw(chart.unpack(point)[0][: chart.sizes[0]], chart.factor(point), normal)
    likelihood = model.likelihood(model.simulate(coefficients, [-1 - k for k in replicates], seed))
    start = point.repeat(len(replicates), 1)
    start[:, chart.spreads] = start[:, chart.spreads].abs().clamp(min=0.25).copysign(start[:, chart.spreads])
    start[:, chart.angles.stop :] = 0
    best = search(Marginal.of(likelihood, marginal.loadings, chart, marginal.integration, marginal.prior), start)
    return best.x[best.converged]
