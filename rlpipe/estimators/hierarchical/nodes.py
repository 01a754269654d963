"""Ladders of ever finer rules for integrating against a standard normal distribution.

A learning parameter's likelihood often levels off on one side, which gives its posterior a tail as wide as the
population. Gauss-Hermite rules are best for a posterior that is nearly normal, but converge slowly on that, so
the finer rules all reach further out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

Method = Literal["quadrature", "importance"]
Rule = tuple[Tensor, Tensor]
"""Nodes [effect, node], and the logs of weights in proportion to theirs."""

MAX_NODES = 40_000
HERMITE_POINTS = {1: (8, 16), 2: (4, 6), 3: (3, 4, 6)}
STRETCH = 0.5
DRAWS_PER_EFFECT = 12  # with fewer, a search can climb the sampling error
TAIL_DEGREES = (8, 5, 4, 4, 4)  # more draws can afford heavier tails


@dataclass(frozen=True)
class Nodes:
    points: Tensor
    """[1 + effect, node]: a 1, then the node z."""
    products: Tensor
    """[(1 + effect)^2, node]: each point's outer product with itself."""
    weights: Tensor
    offsets: Tensor
    """The log of each weight over the normal density at its node, without that density's constant."""


@dataclass(frozen=True)
class Rung:
    size: int
    rule: Callable[[], Rule]


@cache
def nodes_of(rung: Rung, device: torch.device) -> Nodes:
    z, log_weights = (part.to(device) for part in rung.rule())
    points, log_weights = torch.cat([torch.ones_like(log_weights)[None], z]), log_weights.log_softmax(0)
    products = (points[:, None] * points).flatten(0, 1)
    return Nodes(points, products, log_weights.exp(), log_weights + z.square().sum(0) / 2)


@cache
def ladder(method: Method, n_effects: int) -> tuple[Rung, ...]:
    if n_effects == 0:
        return (Rung(1, partial(_gauss_hermite, 0, 1)),)
    if method == "importance":
        fewest = 2 ** math.ceil(math.log2(DRAWS_PER_EFFECT * max(n_effects, 4)))
        draws = ((fewest * 4**level, degrees) for level, degrees in enumerate(TAIL_DEGREES))
        return tuple(Rung(n, partial(_sobol, n_effects, n, degrees)) for n, degrees in draws if n <= MAX_NODES)
    counts = HERMITE_POINTS.get(n_effects, (3, 4))
    rungs = [Rung(count**n_effects, partial(_gauss_hermite, n_effects, count)) for count in counts]
    for level in range(7):
        step, radius = 0.7 / 2 ** (level / 2), 3.9 + 0.25 * level
        if (size := _count_in_ball(n_effects, radius / step)) > 1.5 * rungs[-1].size:
            rungs.append(Rung(size, partial(_trapezoid, n_effects, step, radius)))
    return tuple(rung for rung in rungs if rung.size <= MAX_NODES)


@cache
def rotations(n_subjects: int, n_effects: int, device: torch.device) -> Tensor:
    """[subject, 1 + effect, 1 + effect]: a turn of the nodes for each subject, so that their errors are independent."""
    normal = np.random.default_rng(0).standard_normal((n_subjects, n_effects, n_effects))
    turns = torch.eye(1 + n_effects, dtype=torch.float64).repeat(n_subjects, 1, 1)
    turns[:, 1:, 1:] = torch.linalg.qr(torch.from_numpy(normal))[0]
    return turns.to(device)


def _gauss_hermite(n_effects: int, count: int) -> Rule:
    z, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.indices([count] * n_effects).reshape(n_effects, count**n_effects)
    return torch.from_numpy(z[grid]), torch.from_numpy(np.log(weights)[grid].sum(0))


def _trapezoid(n_effects: int, step: float, radius: float) -> Rule:
    """An even grid within a ball, stretched by sinh."""
    half = int(radius / step)
    grid = np.indices([2 * half + 1] * n_effects).reshape(n_effects, -1) - half
    t = torch.from_numpy(STRETCH * step * grid[:, (grid**2).sum(0) <= int((radius / step) ** 2)])
    z = t.sinh() / STRETCH
    return z, (t.cosh().log() - z.square() / 2).sum(0)


def _count_in_ball(n_effects: int, radius: float) -> int:
    limit = int(radius**2)
    by_square = np.bincount(np.arange(-math.isqrt(limit), math.isqrt(limit) + 1) ** 2).astype(float)
    return int(np.polynomial.polynomial.polypow(by_square, n_effects, n_effects)[: limit + 1].sum())


def _sobol(n_effects: int, count: int, degrees: int) -> Rule:
    """Mirrored pairs of scrambled Sobol points, under Student's t on each axis."""
    cube = torch.quasirandom.SobolEngine(n_effects, scramble=True, seed=0).draw(count // 2, dtype=torch.float64)
    half = torch.from_numpy(stdtrit(degrees, cube.T.numpy().clip(1e-9, 1 - 1e-9)))
    z = torch.cat([half, -half], 1)
    log_weights = ((degrees + 1) / 2 * (z.square() / degrees).log1p() - z.square() / 2).sum(0)
    root = torch.linalg.cholesky((z * log_weights.softmax(0)) @ z.T)  # makes the second moments exact
    return torch.linalg.solve_triangular(root, z, upper=False), log_weights
