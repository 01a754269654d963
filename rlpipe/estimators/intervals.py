"""The quantiles behind 95% intervals."""

from statistics import NormalDist

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

Z = NormalDist().inv_cdf(0.975)
FLAT_SE = 5.0  # in coordinates whose large step is 1, where that spans the whole of a rate's range
NEAR_BOUND = 1e-4  # of a parameter's range


def percentile_ends(draws: Tensor) -> Tensor:
    """[..., end], from draws [draw, ...]."""
    return draws.new_tensor(np.quantile(draws.numpy(force=True), [0.025, 0.975], 0, method="weibull")).movedim(0, -1)


def t_quantiles(degrees: Tensor) -> Tensor:
    return torch.where(degrees.isinf(), Z, degrees.new_tensor(stdtrit(degrees.numpy(force=True), 0.975)))
