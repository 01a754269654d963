"""Ladders of ever finer rules for integrating against a standard normal distribution."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Method = Literal["quadrature", "importance"]

POINTS_PER_EFFECT = (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
MAX_NODES = 33_000
DRAWS = (64, 256, 1024, 4096, 16384)
BLOCK = 8  # lanes come in blocks, so a rule with fewer nodes is no cheaper


@dataclass(frozen=True)
class Nodes:
    points: Tensor
    """[1 + effect, node]: a 1, then the node z."""
    products: Tensor
    """[(1 + effect)^2, node]: each point's outer product with itself."""
    weights: Tensor
    offsets: Tensor
    """The log of each weight over the normal density at its node, without that density's constant."""


@cache
def ladder(method: Method, n_effects: int) -> tuple[int, ...]:
    """The number of nodes on each rung."""
    if n_effects == 0:
        return (1,)
    if method == "importance":
        return DRAWS
    counts = [points**n_effects for points in POINTS_PER_EFFECT]
    by_cost = {math.ceil(count / BLOCK): count for count in counts if count <= MAX_NODES}
    return tuple(by_cost.values())


@cache
def nodes(method: Method, n_effects: int, count: int) -> Nodes:
    if n_effects == 0:
        z, weights = torch.zeros(0, 1, dtype=torch.float64), torch.ones(1, dtype=torch.float64)
    else:
        z, weights = (_sobol if method == "importance" else _gauss_hermite)(n_effects, count)
    points = torch.cat([torch.ones_like(weights)[None], z])
    products = (points[:, None] * points).flatten(0, 1)
    return Nodes(points, products, weights, weights.log() + z.square().sum(0) / 2)


def _gauss_hermite(n_effects: int, count: int) -> tuple[Tensor, Tensor]:
    z, weights = np.polynomial.hermite_e.hermegauss(round(count ** (1 / n_effects)))
    grid = np.indices([len(z)] * n_effects).reshape(n_effects, -1)
    return torch.from_numpy(z[grid]), torch.from_numpy((weights / weights.sum())[grid].prod(0))


def _sobol(n_effects: int, count: int) -> tuple[Tensor, Tensor]:
    """Mirrored Sobol points, drawn wider than the normal so that a long tail cannot hide from them."""
    cube = torch.quasirandom.SobolEngine(n_effects, scramble=True, seed=0).draw(
        count // 2, dtype=torch.float64
    )
    half = torch.special.ndtri(cube.clamp(1e-12, 1 - 1e-12)).T
    width = 1 + 0.6 / math.sqrt(n_effects)
    z = width * torch.cat([half, -half], 1)
    weights = (z.square().sum(0) * (width**-2 - 1) / 2).softmax(0)
    root = torch.linalg.cholesky((z * weights) @ z.T)  # makes the second moments exact
    return torch.linalg.solve_triangular(root, z, upper=False), weights
