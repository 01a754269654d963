"""Normal mixtures fitted to many weighted samples at once, by expectation-maximisation."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.numerics.tensors import each, identity

ITERATIONS = 6
PRIOR_POINTS = 1.5  # a component with few points borrows this many from the whole sample's covariance, shrunk


class Mixture(NamedTuple):
    means: Tensor
    """[sample, component, axis]"""
    covariances: Tensor
    gain: Tensor
    """[sample]: in mean log density, over a standard normal distribution."""


def fit_mixture(points: Tensor, weights: Tensor, doubt: Tensor, blur: Tensor, n_components: int) -> Mixture:
    """For standardised points [sample, point, axis], with weights that sum to 1.

    Each point is a normal distribution of covariance `blur` [sample, axis, axis]. Points may be repeats of one
    another: a group of them is worth the reciprocal of its mean `doubt`.
    """
    n_axes = points.shape[2]
    eye, weights = identity(n_axes, points), weights[:, None]
    products = (points[..., None] * points[..., None, :]).flatten(2)
    features = torch.cat([torch.ones_like(points[..., :1]), points, products, doubt[..., None]], 2)
    shares = _nearest_seeds(points, weights[:, 0], n_components)
    for _ in range(ITERATIONS):
        sums = (shares * weights).bmm(features)
        size = sums[..., :1] + 1e-12
        _, means, second, doubts = (sums / size).split([1, n_axes, n_axes**2, 1], 2)
        scatter = second.unflatten(2, (n_axes, n_axes)) - means[..., None] * means[..., None, :]
        borrowed = (PRIOR_POINTS / (PRIOR_POINTS + size / (doubts + 1e-9)))[..., None].clamp(min=1e-6)
        covariances = scatter.lerp(eye / n_components ** (4 / (2 + n_axes)), borrowed) + blur[:, None]
        root = torch.linalg.cholesky_ex(covariances)[0]
        whiten = torch.linalg.solve_triangular(root, eye, upper=False)
        precision = whiten.mT @ whiten
        pull = (precision * means[..., None, :]).sum(3)
        height = size.log() - (root.diagonal(0, 2, 3).log() + pull * means / 2).sum(2, keepdim=True)
        logs = torch.cat([height, pull, precision.flatten(2) / -2, torch.zeros_like(size)], 2).bmm(features.mT)
        top = logs.amax(1, keepdim=True)
        shares = logs.sub_(top).clamp_(min=-50).exp_()
        total = shares.sum(1, keepdim=True)
        shares /= total
    gain = (weights * (total.log() + top + points.square().sum(2)[:, None] / 2)).sum((1, 2))
    return Mixture(means, covariances, gain)


def _nearest_seeds(points: Tensor, weights: Tensor, count: int) -> Tensor:
    """[sample, seed, point]. Each seed is the point that those before it serve worst, so a lone bump gets one."""
    distances, say = [], weights.sqrt()
    nearest = torch.ones_like(weights)
    for _ in range(count):
        seed = points[each(points), (nearest * say).argmax(1)]
        distances.append((points - seed[:, None]).square().sum(2))
        nearest = distances[0] if len(distances) == 1 else nearest.minimum(distances[-1])
    return (torch.stack(distances, 1) == nearest[:, None]).to(points)
