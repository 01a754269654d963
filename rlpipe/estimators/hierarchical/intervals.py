"""Standard errors and 95% intervals of a hierarchical fit, for the population and for its subjects."""

import math

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.combinations import Combinations
from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.integration.stored import Integrals
from rlpipe.estimators.intervals import FLAT_SE, Z, percentile_ends, t_quantiles
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import balanced_signs, each, identity, safe_inverse

AT_ONE = 0.9995


def population_intervals(fit: Combinations) -> Tensor:
    """[problem, quantity, (estimate, se, lower, upper)]"""
    profiler, sides = fit.profiler, fit.terms.new_tensor([-Z, Z])
    coordinates, x, converged = profiler.marginal.coordinates, profiler.best.x, profiler.best.converged
    n_fixed, covariance = coordinates.sizes[0], fit.curvature.covariance
    estimate, jacobian = coordinates.quantities(x)[:, n_fixed:], _jacobian(coordinates, x)[:, n_fixed:]
    se = ((jacobian @ covariance) * jacobian).sum(2).sqrt()
    spread, cor = estimate[:, :, None].split(coordinates.sizes[1:3], 1)
    spread_se, cor_se = se[:, :, None].split(coordinates.sizes[1:3], 1)
    flat = (covariance.diagonal(0, 1, 2).sqrt() > FLAT_SE * coordinates.sizes_at(x))[:, coordinates.spreads, None]

    if fit.method == "wald":
        spread_ends = (spread.log() + sides * spread_se / spread).exp()
        spread_ends = torch.where(spread_ends.isnan() | flat, x.new_tensor([0, math.inf]), spread_ends)
        cor_ends = (cor.atanh() + sides * cor_se / (1 - cor.square())).tanh().where(cor.abs() < AT_ONE, sides.sign())
        ends = torch.cat([spread_ends, cor_ends], 1)
    elif fit.method == "bootstrap":
        ends = torch.stack([percentile_ends(coordinates.quantities(refits)[:, n_fixed:]) for refits in fit.refits])
    else:
        critical = torch.where(converged, Z, x.new_tensor(math.nan))[:, None]
        spread_ends = profiler.spreads(critical)
        ends = torch.cat([spread_ends, profiler.correlations(spread_ends, critical)], 1)
    spread_se.masked_fill_(flat, math.nan)
    cor_se.masked_fill_(cor.abs() > AT_ONE, math.nan)  # there it would be zero
    fixed = fit.intervals(identity(fit.terms.shape[1], x)[:n_fixed])
    table = torch.cat([fixed, torch.cat([torch.stack([estimate, se], 2), ends], 2)], 1)
    table[~converged, :, 1:] = math.nan
    return table


def _jacobian(coordinates: Coordinates, x: Tensor) -> Tensor:
    """[problem, quantity, coordinate]. Steps lead away from zero, where a spread's size has a corner."""
    steps = torch.full_like(x, 1e-7).copysign(x)
    moved = coordinates.quantities(x[:, None] + torch.diag_embed(steps))
    return ((moved - coordinates.quantities(x)[:, None]) / steps[:, :, None]).mT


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

    scale, known = coordinates.sizes_at(x).clamp(min=1), spans.isfinite().all(2)
    units = scale[:, :, None] * scale[:, None]
    covariance = safe_inverse(curvature * units, 1.0) * units
    stretch = spans.diff()[:, :, 0].abs() / (2 * Z * covariance.diagonal(0, 1, 2).sqrt())
    root = torch.where(known, stretch, 1)[:, :, None] * torch.linalg.cholesky_ex(covariance)[0]
    return torch.where(known, spans.mean(2), x)[:, None] + balanced_signs(x.shape[1]).to(x) @ root.mT


def subject_intervals(marginal: Marginal, x: Tensor, plausible: Tensor, found: Integrals) -> Tensor:
    """[problem, subject, parameter, (estimate, lower, upper)], on the natural scale.

    To each posterior `found` at the estimates, add how it differs at `plausible` points [problem, point, coordinate].
    """
    model, points = marginal.likelihood.model, torch.cat([x[:, None], plausible], 1)
    averages, q = model.predictors.averages.to(x), len(marginal.coordinates.own)
    mean, covariance = marginal.posteriors(each(x).repeat_interleave(points.shape[1]), points.flatten(0, 1))

    def predictors(mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        variances = ((averages[:, :, :q] @ covariance) * averages[:, :, :q]).sum(-1).clamp(min=0) + 1e-10
        return torch.einsum("spc,nsc->nsp", averages, mean), variances

    centres, variances = (part.unflatten(0, points.shape[:2]) for part in predictors(mean, covariance))
    centre, own = predictors(found.mean, found.covariance)
    variance = own * variances[:, 1:].nanmean(1) / variances[:, 0] + (centres[:, 1:] - centres[:, :1]).square().nanmean(
        1
    )
    reach = t_quantiles(x.new_tensor([max(1, len(averages) - 1) if q else math.inf]))
    return model.to_natural(centre[..., None] + x.new_tensor([0, -1, 1]) * reach * variance.sqrt()[..., None])
