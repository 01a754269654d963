"""Standard errors and 95% intervals of a hierarchical fit, for the population and for its subjects."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.profile import profile_correlations, profile_fixed, profile_spreads
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import each, identity, safe_inverse

Z = NormalDist().inv_cdf(0.975)
AT_ONE = 0.9995


def population_intervals(marginal: Marginal, x: Tensor, curvature: Tensor, method: str) -> Tensor:
    """[problem, quantity, (estimate, se, lower, upper)]. The curvature must be positive definite."""
    coordinates = marginal.coordinates
    estimate, jacobian = coordinates.quantities(x), _jacobian(coordinates, x)
    se = (jacobian.mT * torch.linalg.solve(curvature, jacobian.mT)).sum(1).clamp(min=0).sqrt()
    sides = x.new_tensor([-1, 1])
    (fixed, spread, cor), (fixed_se, spread_se, cor_se) = (
        v[:, :, None].split(coordinates.sizes[:3], 1) for v in (estimate, se)
    )

    degrees = x.new_tensor(marginal.likelihood.model.predictors.degrees).view(-1, 2)
    if method == "profile":
        fixed_ends = profile_fixed(marginal, x, curvature, identity(len(degrees), x), t_quantiles(degrees[:, 0]))
    else:
        fixed_ends = fixed + sides * (Z if method == "wald" else reach_in_errors(degrees)[:, None]) * fixed_se
    if method in ("wald", "bootstrap"):  # the bootstrap replaces these
        spread_ends = (spread.log() + sides * Z * spread_se / spread).exp()
        cor_ends = (cor.atanh() + sides * Z * cor_se / (1 - cor.square())).tanh()
        spread_ends = torch.where(spread_ends.isnan(), x.new_tensor([0, math.inf]), spread_ends)
        cor_ends = torch.where(cor.abs() > AT_ONE, sides, cor_ends)
    else:
        spread_ends = profile_spreads(marginal, x, curvature, Z)
        cor_ends = profile_correlations(marginal, x, spread_ends, Z)
    se[:, coordinates.angles].masked_fill_(cor[:, :, 0].abs() > AT_ONE, math.nan)  # there it would be zero
    return torch.cat([torch.stack([estimate, se], 2), torch.cat([fixed_ends, spread_ends, cor_ends], 1)], 2)


def _jacobian(coordinates: Coordinates, x: Tensor) -> Tensor:
    """[problem, quantity, coordinate]. Steps lead away from zero, where a spread's size has a corner."""
    steps = torch.full_like(x, 1e-7).copysign(x)
    moved = coordinates.quantities(x[:, None] + torch.diag_embed(steps))
    return ((moved - coordinates.quantities(x)[:, None]) / steps[:, :, None]).mT


def percentile_ends(draws: Tensor) -> Tensor:
    """[..., end], from draws [draw, ...]."""
    return draws.new_tensor(np.quantile(draws.numpy(force=True), [0.025, 0.975], 0, method="weibull")).movedim(0, -1)


def t_quantiles(degrees: Tensor) -> Tensor:
    return torch.where(degrees.isinf(), Z, degrees.new_tensor(stdtrit(degrees.numpy(force=True), 0.975)))


def reach_in_errors(degrees: Tensor) -> Tensor:
    """An interval's half-width, given rows of `Predictors.degrees`.

    Maximum likelihood divides a variance by the subjects and not by their degrees of freedom. With that undone, t
    quantiles are exact in a balanced linear model.
    """
    return t_quantiles(degrees[:, 0]) / degrees[:, 1].sqrt()


def plausible_points(coordinates: Coordinates, x: Tensor, curvature: Tensor, ends: Tensor) -> Tensor:
    """Points [problem, point, coordinate] that stand for the estimates' uncertainty.

    The likelihood of a spread or a correlation is skewed away from its boundary. So its profile interval, where `ends`
    [problem, quantity, end] has one that belongs to a single coordinate, gives the points' centre and width.
    """
    spreads, angles = x[:, coordinates.spreads], x[:, coordinates.angles]
    spans = x.new_full((*x.shape, 2), math.nan)
    spans[:, coordinates.spreads] = (
        ends[:, coordinates.spreads] / coordinates.scales[:, None] * spreads.sign()[:, :, None]
    )
    for k, (i, j) in enumerate(coordinates.pairs, coordinates.angles.start):
        if any(block[0] == i for block in coordinates.blocks):
            angle, signs = angles[:, k - coordinates.angles.start, None], (spreads[:, [i]] * spreads[:, [j]]).sign()
            spans[:, k] = angle + angle.sin().sign() * ((signs * ends[:, k]).acos() - angle.cos().acos())
    for block in coordinates.blocks:
        if block[0] in coordinates.shared.components:  # their spreads scale other coordinates
            spans[:, [coordinates.spreads.start + c for c in block]] = math.nan

    covariance, known = safe_inverse(curvature, 1.0), spans.isfinite().all(2)
    stretch = spans.diff()[:, :, 0].abs() / (2 * Z * covariance.diagonal(0, 1, 2).sqrt())
    root = torch.where(known, stretch, 1)[:, :, None] * torch.linalg.cholesky_ex(covariance)[0]
    return torch.where(known, spans.mean(2), x)[:, None] + balanced_signs(x.shape[1]).to(x) @ root.mT


def subject_intervals(marginal: Marginal, x: Tensor, plausible: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    """[problem, subject, parameter, (estimate, lower, upper)], on the natural scale.

    To each posterior at the estimates, add how it differs at `plausible` points [problem, point, coordinate]. The
    sites give that in closed form.
    """
    model = marginal.likelihood.model
    averages, points = model.predictors.averages.to(x), torch.cat([x[:, None], plausible], 1)
    placement = marginal.place(each(x).repeat_interleave(points.shape[1]), points.flatten(0, 1))
    places = placement.to_coefficients.unflatten(0, (*points.shape[:2], len(averages)))
    places = torch.einsum("spc,ndscz->ndspz", averages, places)
    centres, variances = places[..., 0], places[..., 1:].square().sum(-1) + 1e-10

    own = torch.einsum("spc,nscd,spd->nsp", averages, covariance, averages).clamp(min=0) + 1e-10
    variance = own * variances[:, 1:].mean(1) / variances[:, 0] + (centres[:, 1:] - centres[:, :1]).square().mean(1)
    centre = torch.einsum("spc,nsc->nsp", averages, mean)[..., None]
    reach = t_quantiles(x.new_tensor([max(1, len(averages) - 1) if marginal.coordinates.own else math.inf]))
    ends = torch.cat([centre, centre + x.new_tensor([-1, 1]) * reach * variance.sqrt()[..., None]], 3)
    return model.to_natural(ends)


@cache
def balanced_signs(count: int) -> Tensor:
    """Rows of +1 and -1 with the mean and covariance of `count` standard normal variables."""
    signs = torch.ones(1, 1, dtype=torch.float64)
    while len(signs) < count:
        signs = torch.kron(signs.new_tensor([[1, 1], [1, -1]]), signs)
    return torch.cat([signs, -signs])[:, :count]
