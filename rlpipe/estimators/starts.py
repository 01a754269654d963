"""Where the search for a population's values begins."""

import math

import torch
from torch import Tensor

from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates

N_GUESSES = 16


def starting_points(likelihood: Likelihood, coordinates: Coordinates) -> Tensor:
    """[data set, start, coordinate]: guesses around the typical values, the best for identical subjects first."""
    model = likelihood.model
    predictors, free = model.predictors, model.spec.free
    centre = [model.scales[name].start for name in free]
    reach = [0 if model.scales[name].is_stated else 6 * model.scales[name].sd for name in free]
    offsets = torch.quasirandom.SobolEngine(max(1, len(free))).draw(N_GUESSES, dtype=torch.float64) - 0.5
    offsets = offsets[:, : len(free)].roll(-1, 0)  # the second Sobol point is the centre
    guesses = predictors.constant @ (offsets.new_tensor(centre) + offsets * offsets.new_tensor(reach)).T

    lanes = (predictors.loadings @ guesses).to(coordinates.basis).repeat(likelihood.n_sets, 1, 1)
    loglik = likelihood.values(likelihood.units.flatten(), lanes).view(*likelihood.units.shape, -1).sum(1)
    order = loglik.nan_to_num(-math.inf, -math.inf, -math.inf).argsort(dim=1, descending=True, stable=True)
    x = lanes.new_zeros(N_GUESSES, sum(coordinates.sizes))
    x[:, : coordinates.sizes[0]] = torch.linalg.solve(coordinates.basis, guesses.to(x)).T
    x[:, coordinates.spreads], x[:, coordinates.angles] = 0.5, math.pi / 2
    return x[order]
