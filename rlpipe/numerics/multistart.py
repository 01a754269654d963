"""A global search of each subject's own objective. Starts lie in the kernel's lanes, and leave as they finish."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.engine import LANES, capacity
from rlpipe.numerics.optimise import Objective, maximise, probe
from rlpipe.numerics.tensors import each, identity, safe_inverse

FIRST_GUESSES, DEEP_GUESSES = 8, 32  # for each start
MAX_GUESSES = 8192
POINTS_AT_ONCE = 2**18
SAME_HILL = 0.01
ROUGH_GAIN, FINE_GAIN, SETTLED_GAIN = 1e-4, 1e-9, 1e-4
MAX_STEPS = 200
MAX_ROUNDS = 8
JUMPS = (0.005, 0.25, 0.6, 0.98)  # as shares of the range of guesses

Guess = Callable[[Tensor], Tensor]
"""From points [..., coordinate] in the unit cube to coordinates."""


class Peaks(NamedTuple):
    x: Tensor
    value: Tensor
    converged: Tensor


def default_starts(n_coordinates: int) -> int:
    return LANES * max(1, n_coordinates)


def search_globally(objective: Objective, units: Tensor, guess: Guess, n_coordinates: int, n_starts: int) -> Peaks:
    """Every unit meets the same starts and decides alone when to stop, so its batch does not matter."""
    if not n_coordinates:
        x = units.new_zeros(len(units), 0, dtype=torch.float64)
        value = objective(units, x)[0]
        return Peaks(x, value, value.isfinite())
    jumps = guess(units.new_tensor(JUMPS, dtype=torch.float64)[:, None].expand(-1, n_coordinates))

    def starts(units: Tensor, wave: int) -> Tensor:
        n_guesses = min(MAX_GUESSES, n_starts * (DEEP_GUESSES if wave else FIRST_GUESSES))
        shares, near = (part.to(units.device) for part in _scatter(n_coordinates, n_guesses, wave))
        parts = units.split(max(1, POINTS_AT_ONCE * capacity(units.device.type) // n_guesses))
        return torch.cat([_hilltops(objective, part, guess(shares), near, n_starts) for part in parts])

    x, value, n_agreeing = climb(objective, units, starts(units, 0))
    # Where many starts all end alike there is one hill. The others search on while that pays.
    live = units[n_agreeing < max(LANES, n_starts)]
    for wave in range(1, MAX_ROUNDS):
        if not len(live):
            break
        rival, height, _ = climb(objective, live, torch.cat([starts(live, wave), _neighbours(x[live], jumps)], 1))
        gain = height - value[live]
        x[live[gain > 0]], value[live[gain > 0]] = rival[gain > 0], height[gain > 0]
        live = live[gain > SETTLED_GAIN]
    return _polish(objective, units, x)


@cache
def _scatter(n_coordinates: int, count: int, wave: int) -> tuple[Tensor, Tensor]:
    """Points in the unit cube, the first at its centre, and each one's nearest neighbours."""
    shares = torch.quasirandom.SobolEngine(n_coordinates, scramble=True, seed=wave).draw(count, dtype=torch.float64)
    shares[0] = 0.5
    k = min(count, 2 * n_coordinates + 1)
    return shares, torch.cat([torch.cdist(part, shares).topk(k, largest=False)[1][:, 1:] for part in shares.split(256)])


def _hilltops(objective: Objective, units: Tensor, guesses: Tensor, near: Tensor, count: int) -> Tensor:
    """[unit, start, coordinate]: the guesses that beat their neighbours, then the best of the rest.

    The best overall would all lie on the broadest hill, which need not be the highest.
    """
    values = objective(units.repeat_interleave(len(guesses)), guesses.repeat(len(units), 1))[0]
    values = _ranked(values).view(len(units), -1)
    order = values.argsort(dim=1, descending=True, stable=True)
    lower = (values <= values[:, near].amax(2)).gather(1, order)
    return guesses[order.gather(1, lower.argsort(dim=1, stable=True)[:, :count])]


def _neighbours(x: Tensor, jumps: Tensor) -> Tensor:
    """[unit, start, coordinate]: x with one coordinate moved far, and with all but one.

    Near a bound the link flattens every slope, so nothing else would lead a parameter back from there.
    """
    moved = identity(x.shape[1], x).bool()[:, None]
    moved = torch.cat([moved, ~moved]) if len(moved) > 2 else moved
    return torch.where(moved, jumps, x[:, None, None]).flatten(1, 2)


def climb(objective: Objective, units: Tensor, starts: Tensor, free: Tensor | None = None) -> tuple[Tensor, ...]:
    """From starts [unit, start, coordinate]: each unit's highest point, its value, and how many starts reached that.

    `free` [unit, coordinate, coordinate] projects on the directions in which it may move.
    """
    problems, x = units.repeat_interleave(starts.shape[1]), starts.flatten(0, 1)
    value, gradient = objective(problems, x)
    inverse = torch.ones_like(x).diag_embed() if free is None else free.repeat_interleave(starts.shape[1], 0)
    slope = inverse.bmm(gradient[:, :, None]).abs().amax(1, keepdim=True)
    inverse /= slope.clamp(min=1e-3)  # so that the first step is a large one, however flat the place
    # A start need only show its hill, and a few stragglers would take most of the time. A profile must finish.
    max_steps = max(24, 12 * x.shape[1]) if free is None else MAX_STEPS
    found = maximise(objective, problems, x, inverse, ROUGH_GAIN, max_steps, (value, gradient))
    heights = _ranked(found.value).view(starts.shape[:2])
    height, best = heights.max(1)
    n_agreeing = (heights > height[:, None] - SAME_HILL).sum(1)
    return found.x.view(starts.shape)[each(units), best], height, n_agreeing


def _polish(objective: Objective, units: Tensor, x: Tensor) -> Peaks:
    """Climb from fresh curvatures until that gains nothing, which is a test that also holds at a kink."""
    value, live = x.new_zeros(len(units)), each(units)
    for _ in range(MAX_ROUNDS):
        height, gradient, curvature = probe(objective, units[live], x[live], 1e-4)
        inverse = safe_inverse(curvature, 1e-9)
        found = maximise(objective, units[live], x[live], inverse, FINE_GAIN, MAX_STEPS, (height, gradient))
        x[live], value[live] = found.x, found.value
        if not len(live := live[found.climbed > SETTLED_GAIN]):
            break
    return Peaks(x, value, value.isfinite().index_fill(0, live, False))


def _ranked(values: Tensor) -> Tensor:
    return values.nan_to_num(-math.inf, -math.inf, -math.inf)
