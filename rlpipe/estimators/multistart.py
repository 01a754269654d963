"""A global search of each subject's own objective. Starts lie in the kernel's lanes, and leave as they finish."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.optimise import Objective, maximise, probe, safe_inverse
from rlpipe.model import Likelihood

LANES = 8
GUESSES_PER_START = 4
POINTS_AT_ONCE = 2**16
ROUGH_GAIN, FINE_GAIN, SETTLED_GAIN = 1e-4, 1e-9, 1e-4
MAX_STEPS = 200
MAX_ROUNDS = 8
JUMPS = (0.02, 0.25, 0.6, 0.98)  # as shares of the range of guesses

Guess = Callable[[Tensor], Tensor]
"""From points [..., coordinate] in the unit cube to coordinates."""


class Peaks(NamedTuple):
    x: Tensor
    value: Tensor
    converged: Tensor


def in_lanes(likelihood: Likelihood, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The likelihood at points [point, coefficient]. Neighbours of one unit share a pass over its trials."""
    _, runs, counts = units.unique_consecutive(return_inverse=True, return_counts=True)
    rank = torch.arange(len(units)) - (counts.cumsum(0) - counts)[runs]
    lane = rank % LANES
    first = lane == 0
    job = first.cumsum(0) - 1
    lanes = coefficients[first, :, None].repeat(1, 1, LANES)
    lanes[job, :, lane] = coefficients
    values, gradients = likelihood(units[first], lanes)
    return values[job, lane], gradients[job, :, lane]


def default_starts(n_coordinates: int) -> int:
    return LANES * max(1, n_coordinates)


def search_globally(objective: Objective, n_units: int, guess: Guess, n_coordinates: int, n_starts: int) -> Peaks:
    """Every unit meets the same starts and decides alone when to stop, so its batch does not matter."""
    units = torch.arange(n_units)
    if not n_coordinates:
        x = torch.zeros(n_units, 0, dtype=torch.float64)
        value = objective(units, x)[0]
        return Peaks(x, value, value.isfinite())
    sobol = torch.quasirandom.SobolEngine(n_coordinates, scramble=True, seed=0)
    shares = sobol.draw(n_starts * GUESSES_PER_START, dtype=torch.float64)
    shares[0] = 0.5
    guesses = guess(shares)
    jumps = guess(shares.new_tensor(JUMPS)[:, None].expand(-1, n_coordinates))
    parts = [_search(objective, part, guesses, jumps) for part in units.split(max(1, POINTS_AT_ONCE // len(guesses)))]
    return Peaks(*map(torch.cat, zip(*parts, strict=True)))


def _search(objective: Objective, units: Tensor, guesses: Tensor, jumps: Tensor) -> Peaks:
    # Each start is the best of its own few guesses. The best overall would crowd on one hill, or on chance's plateau.
    values = objective(units.repeat_interleave(len(guesses)), guesses.repeat(len(units), 1))[0]
    picks = _ranked(values).view(len(units), -1, GUESSES_PER_START).argmax(2)
    x, value = climb(objective, units, guesses[picks + GUESSES_PER_START * torch.arange(picks.shape[1])])

    live = torch.arange(len(units))
    for _ in range(MAX_ROUNDS):
        rival, height = climb(objective, units[live], _neighbours(x[live], jumps))
        gain = height - value[live]
        x[live[gain > 0]], value[live[gain > 0]] = rival[gain > 0], height[gain > 0]
        if not len(live := live[gain > 10 * ROUGH_GAIN]):
            break
    return _polish(objective, units, x)


def _neighbours(x: Tensor, jumps: Tensor) -> Tensor:
    """[unit, start, coordinate]: x with one coordinate moved far.

    Near a bound the link flattens every slope, so nothing else would lead a parameter back from there.
    """
    moved = torch.eye(x.shape[1], dtype=torch.bool)[:, None]
    return torch.where(moved, jumps, x[:, None, None]).flatten(1, 2)


def climb(objective: Objective, units: Tensor, starts: Tensor, free: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The highest point that each unit reaches from its starts [unit, start, coordinate], and its value.

    `free` [unit, coordinate, coordinate] projects on the directions in which it may move.
    """
    problems, x = units.repeat_interleave(starts.shape[1]), starts.flatten(0, 1)
    value, gradient = objective(problems, x)
    inverse = torch.ones_like(x).diag_embed() if free is None else free.repeat_interleave(starts.shape[1], 0)
    slope = inverse.bmm(gradient[:, :, None]).abs().amax(1, keepdim=True)
    inverse /= slope.clamp(min=1e-3)  # so that the first step is a large one, however flat the place
    summit = maximise(objective, problems, x, inverse, ROUGH_GAIN, MAX_STEPS, (value, gradient))
    height, best = _ranked(summit.value).view(starts.shape[:2]).max(1)
    return summit.x.view(starts.shape)[torch.arange(len(units)), best], height


def _polish(objective: Objective, units: Tensor, x: Tensor) -> Peaks:
    """Climb from fresh curvatures until that gains nothing, which is a test that also holds at a kink."""
    value, live = x.new_zeros(len(units)), torch.arange(len(units))
    for _ in range(MAX_ROUNDS):
        height, gradient, curvature = probe(objective, units[live], x[live], 1e-4)
        inverse = safe_inverse(curvature, 1e-9)
        summit = maximise(objective, units[live], x[live], inverse, FINE_GAIN, MAX_STEPS, (height, gradient))
        x[live], value[live] = summit.x, summit.value
        if not len(live := live[summit.climbed > SETTLED_GAIN]):
            break
    return Peaks(x, value, value.isfinite().index_fill(0, live, False))


def _ranked(values: Tensor) -> Tensor:
    return values.nan_to_num(-math.inf, -math.inf, -math.inf)
