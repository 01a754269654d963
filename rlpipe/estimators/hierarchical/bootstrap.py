"""Parametric bootstrap: simulate from the fit, and fit again."""

import numpy as np
import torch
from torch import Tensor

from rlpipe.draws import normal
from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.search import search
from rlpipe.model import Likelihood, Term

MIN_CONVERGED = 0.9


def refits(marginal: Marginal, point: Tensor, n_boot: int, seed: int) -> Tensor:
    """The coordinates of the refits that converge; NaN if too many fail."""
    if not n_boot:
        return point[None] * torch.nan
    at_once = marginal.likelihood.model.sets_at_once
    chunks = [range(first, min(first + at_once, n_boot)) for first in range(0, n_boot, at_once)]
    found = torch.cat([_refit(marginal, point, chunk, seed) for chunk in chunks])
    return found if len(found) >= MIN_CONVERGED * n_boot else point[None] * torch.nan


def _refit(marginal: Marginal, point: Tensor, replicates: range, seed: int) -> Tensor:
    model, coordinates = marginal.likelihood.model, marginal.coordinates

    def scores(term: Term, count: int) -> Tensor:
        return normal(seed, f"bootstrap {term}", *np.ix_(replicates, range(count)))

    fixed, factor = coordinates.unpack(point)[0][: coordinates.sizes[0]].cpu(), coordinates.factor(point).cpu()
    simulated = model.simulate(model.predictors.draw(fixed, factor, scores), [-1 - k for k in replicates], seed)
    start = point.repeat(len(replicates), 1)
    spreads = start[:, coordinates.spreads]
    start[:, coordinates.spreads], start[:, coordinates.angles.stop :] = (
        spreads.abs().clamp(min=0.25).copysign(spreads),
        0,
    )
    best = search(Marginal.of(Likelihood(model, simulated), marginal.integration, start), start)
    return best.x[best.converged]
