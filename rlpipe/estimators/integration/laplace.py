"""Rules whose nodes move with the population: Laplace's approximation, from first derivatives alone, and a lattice."""

import torch
from torch import Tensor

from rlpipe.estimators.integration.placement import Moments, Placement
from rlpipe.estimators.integration.stored import Integrals, Population
from rlpipe.model import Likelihood
from rlpipe.numerics.lattice import RESOLUTION, lattice
from rlpipe.numerics.tensors import each, identity, safe_inverse

MAX_NEWTON_STEPS = 40
SECOND_DERIVATIVE_STEP = 1e-5
THIRD_DERIVATIVE_STEP = 2e-3  # in posterior standard deviations


def laplace(likelihood: Likelihood, units: Tensor, population: Population, sites: Tensor) -> Integrals:
    """Around each subject's mode, which is searched from where its site puts it."""
    mean, start = population.mean, Placement.of(*population, sites)
    factor, q = start.factor, start.factor.shape[1]
    mode = _find_modes(likelihood, units, mean, factor, start.to_effects[:, :, :1].clone())
    at = _coefficients(mean, factor, mode)
    loglik, slope, curvature = _expand(likelihood, units, at, q)
    placement = Placement.of(mean, factor, torch.cat([slope[:, :q] + curvature @ at, curvature], 2))

    # The log determinant's gradient is a sum of third derivatives, along the posterior's own axes.
    axes = placement.to_coefficients[:, :, 1:]
    _, around = likelihood(units, at + THIRD_DERIVATIVE_STEP * torch.cat([axes, -axes], 2))
    bend = (around - slope).sum(2, keepdim=True) / THIRD_DERIVATIVE_STEP**2
    gradients = torch.cat([slope + bend / 2, -curvature.mT @ axes[:, :q]], 2)
    points = identity(1 + q, mean).expand(len(units), -1, -1)
    return _integrals(placement, Moments(loglik - mode.square().sum((1, 2)) / 2, points, gradients))


def moving(likelihood: Likelihood, units: Tensor, population: Population, sites: Tensor) -> Integrals:
    """Up to a constant, by one block of nodes that move with each site's posterior.

    That is rough, but it follows the likelihood itself, so it has the third derivatives that stored points lack.
    """
    placement, q = Placement.of(*population, sites), sites.shape[1]
    rule, first = lattice(q, sites.device), units.new_zeros(1)
    z = rule.points(first, first + 1, (first + RESOLUTION // (2 * rule.block)).expand(1, q))[0]
    nodes, offsets = torch.nn.functional.pad(z, (0, 0, 1, 0), value=1), -rule.log_density(z)
    loglik, gradient = likelihood(units, placement.to_coefficients @ nodes)
    logs = (loglik + offsets - (placement.to_effects @ nodes).square().sum(1) / 2).nan_to_num(-1e300, -1e300, -1e300)
    weighted = (nodes * logs.softmax(1)[:, None]).mT
    return _integrals(placement, Moments(logs.logsumexp(1), nodes @ weighted, gradient.nan_to_num(0, 0, 0) @ weighted))


def _integrals(placement: Placement, moments: Moments) -> Integrals:
    centre, spread = placement.to_coefficients[:, :, 0], placement.to_coefficients[:, : placement.root.shape[1], 1:]
    return Integrals(moments.value + placement.log_volume, *placement.gradient(moments), centre, spread.bmm(spread.mT))


def _find_modes(likelihood: Likelihood, units: Tensor, mean: Tensor, factor: Tensor, u: Tensor) -> Tensor:
    """Newton's method, halving any step that does not climb."""
    q = factor.shape[1]
    height, step = u.new_full((len(u),), -torch.inf), torch.zeros_like(u)
    live = each(u)
    for _ in range(MAX_NEWTON_STEPS):
        trial, own = u[live] + step[live], factor[live]
        loglik, slope, curvature = _expand(likelihood, units[live], _coefficients(mean[live], own, trial), q)
        new_height = loglik - trial.square().sum((1, 2)) / 2
        precision = identity(q, u) + own.mT @ curvature[:, :, :q] @ own
        newton = safe_inverse(precision, 0.05) @ (own.mT @ slope[:, :q] - trial)
        newton /= newton.norm(dim=1, keepdim=True).clamp(min=1)
        climbed = new_height >= height[live] - 1e-10
        u[live[climbed]], height[live[climbed]] = trial[climbed], new_height[climbed]
        step[live] = torch.where(climbed[:, None, None], newton, step[live] / 2)
        live = live[step[live].abs().amax((1, 2)) > 1e-6]
        if not len(live):
            break
    return u + step


def _coefficients(mean: Tensor, factor: Tensor, u: Tensor) -> Tensor:
    return mean[:, :, None] + torch.nn.functional.pad(factor @ u, (0, 0, 0, mean.shape[1] - u.shape[1]))


def _expand(likelihood: Likelihood, units: Tensor, at: Tensor, q: int) -> tuple[Tensor, Tensor, Tensor]:
    """The log-likelihood, its gradient, and minus the effects' rows of its Hessian."""
    steps = SECOND_DERIVATIVE_STEP * identity(at.shape[1], at)[:, :q]
    loglik, gradient = likelihood(units, torch.cat([at, at + steps, at - steps], 2))
    here, above, below = gradient.split([1, q, q], 2)
    return loglik[:, 0], here, ((below - above) / (2 * SECOND_DERIVATIVE_STEP)).mT
