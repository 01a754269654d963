"""Standard errors and 95% intervals of a hierarchical fit, for the population and for its subjects."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import torch
from scipy.special import stdtrit
from torch import Tensor

from rlpipe.estimators.chart import Chart
from rlpipe.estimators.marginal import Marginal
from rlpipe.estimators.profile import profile_correlations, profile_fixed, profile_spreads
from rlpipe.model import Model, Predictors

Z = NormalDist().inv_cdf(0.975)


def population_intervals(
    marginal: Marginal, predictors: Predictors, x: Tensor, peak: Tensor, curvature: Tensor, method: str
) -> Tensor:
    """[problem, quantity, (estimate, se, lower, upper)]. The curvature must be positive definite."""
    chart = marginal.chart
    estimate, jacobian = chart.quantities(x), _jacobian(chart, x)
    se = (jacobian.mT * torch.linalg.solve(curvature, jacobian.mT)).sum(1).clamp(min=0).sqrt()
    sides = x.new_tensor([-1, 1])
    (fixed, spread, cor), (fixed_se, spread_se, cor_se) = (
        v[:, :, None].split(chart.sizes[:3], 1) for v in (estimate, se)
    )

    critical = x.new_full((fixed.shape[1],), Z) if method == "wald" else t_quantiles(predictors.degrees)
    if method == "profile":
        fixed_ends = profile_fixed(marginal, x, peak, curvature, torch.eye(len(critical), dtype=x.dtype), critical)
    else:
        fixed_ends = fixed + sides * critical[:, None] * fixed_se
    if method in ("wald", "bootstrap"):  # the bootstrap replaces these
        spread_ends = (spread.log() + sides * Z * spread_se / spread).exp()
        cor_ends = (cor.atanh() + sides * Z * cor_se / (1 - cor.square())).tanh()
        spread_ends = torch.where(spread_ends.isnan(), x.new_tensor([0, math.inf]), spread_ends)
        cor_ends = torch.where(cor.abs() > 1 - 1e-6, sides, cor_ends)
    else:
        spread_ends = profile_spreads(marginal, x, peak, curvature, Z)
        cor_ends = profile_correlations(marginal, x, peak, spread_ends, Z)
    return torch.cat([torch.stack([estimate, se], 2), torch.cat([fixed_ends, spread_ends, cor_ends], 1)], 2)


def _jacobian(chart: Chart, x: Tensor) -> Tensor:
    """[problem, quantity, coordinate]. Steps lead away from zero, where a spread's size has a corner."""
    steps = torch.full_like(x, 1e-7).copysign(x)
    moved = chart.quantities(x[:, None] + torch.diag_embed(steps))
    return ((moved - chart.quantities(x)[:, None]) / steps[:, :, None]).mT


def t_quantiles(degrees: Sequence[float]) -> Tensor:
    return torch.tensor([Z if math.isinf(df) else stdtrit(df, 0.975) for df in degrees], dtype=torch.float64)


def subject_intervals(
    marginal: Marginal, model: Model, x: Tensor, uncertainty: Tensor, mean: Tensor, covariance: Tensor
) -> Tensor:
    """[problem, subject, parameter, (estimate, lower, upper)], on the natural scale.

    To each posterior at the estimates, add how it changes as x moves by `uncertainty` [problem, coordinate,
    direction]. The sites give that in closed form.
    """
    averages = model.predictors.averages
    moves = balanced_signs(x.shape[1]) @ uncertainty.mT
    points = torch.cat([x[:, None], x[:, None] + moves], 1)
    placement = marginal.place(torch.arange(len(x)).repeat_interleave(points.shape[1]), points.flatten(0, 1))
    places = placement.to_coefficients.unflatten(0, (*points.shape[:2], len(averages)))
    places = torch.einsum("spc,ndscz->ndspz", averages, places)
    centres, variances = places[..., 0], places[..., 1:].square().sum(-1) + 1e-10

    own = torch.einsum("spc,nscd,spd->nsp", averages, covariance, averages).clamp(min=0) + 1e-10
    variance = own * variances[:, 1:].mean(1) / variances[:, 0] + (centres[:, 1:] - centres[:, :1]).square().mean(1)
    centre = torch.einsum("spc,nsc->nsp", averages, mean)[..., None]
    ends = torch.cat([centre, centre + x.new_tensor([-Z, Z]) * variance.sqrt()[..., None]], 3)
    return model.to_natural(ends)


@cache
def balanced_signs(count: int) -> Tensor:
    """Rows of +1 and -1 with the mean and covariance of `count` standard normal variables."""
    signs = torch.ones(1, 1, dtype=torch.float64)
    while len(signs) < count:
        signs = torch.kron(signs.new_tensor([[1, 1], [1, -1]]), signs)
    return torch.cat([signs, -signs])[:, :count]
