"""Maximise a marginal likelihood: climb on the stored points as far as they can be trusted, then draw anew."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.optimise import Ascent, maximise_within, probe
from rlpipe.numerics.tensors import each, eigen

MAX_ROUNDS = 60
STEPS_PER_ROUND = 30
ROUGHEST, SLACK_STEP = 256.0, 16.0  # the slack of the first integrals, and how it falls as the maximum nears
DRIFT = 0.01  # in log-likelihood: the error allowed from points that were drawn short of the maximum
SLIGHT_GAIN = 0.02  # a climb that gains less has arrived, even on a ridge that rises for ever
STILL_GROWING = 0.02  # the share of subjects; rough points follow a ridge more cheaply than fine ones
PRECISE = 0.03  # with an error this small for each subject, the finest points cost little more
NEW_MASS = 0.3  # new points that raise the value this much may have moved the maximum
HOPELESS = -1e200  # some subject has no likelihood anywhere
SADDLE_STEP = 0.2
MAX_HALVINGS, TRUSTED = 3, 0.2  # a climb may add this much to the variance of the log-likelihood


@dataclass
class Maximum:
    """Each field has one row for each problem."""

    x: Tensor
    value: Tensor
    error: Tensor
    """Of the value, from integration."""
    converged: Tensor


class Round(NamedTuple):
    """One climb of some problems."""

    problems: Tensor
    found: Ascent
    surprise: Tensor
    """How far new points raised the value at the start above what the old ones had promised."""
    at_limit: Tensor
    """Whether it went about as far as it was allowed."""


class Search:
    """Each tensor has one row for each problem."""

    def __init__(self, marginal: Marginal, x: Tensor, slack: float) -> None:
        zeros = x.new_zeros(len(x))
        self.marginal, self.best = marginal, Maximum(x.clone(), zeros - torch.inf, zeros.clone(), zeros > 0)
        self.slack, self.inverse, self.gain, self.arrived = zeros + slack, x.diag_embed(), zeros.clone(), zeros > 0
        # The trust region, in large steps. Its ceiling falls whenever the points mislead, so that no cycle can last.
        self.radius, self.ceiling = zeros + 1, zeros + 1

    def refresh(self, live: Tensor) -> Tensor:
        """Draw the points that are needed, and return the problems that have not converged."""
        best = self.best
        settled, best.error[live] = self.marginal.refresh(live, best.x[live], self.slack[live], DRIFT)
        best.converged[live] = settled & self.arrived[live] & (self.slack[live] == 1)
        return live[~best.converged[live]]

    def climb(self, live: Tensor, tolerance: float, *, checked: bool) -> Round:
        marginal, best, error = self.marginal, self.best, self.best.error[live]
        x, value, gradient = self._start(live)
        surprise = value - best.value[live]
        misled, reopened = -surprise - 3 * error > self.gain[live] / 2 + 1e-3, surprise > NEW_MASS + 3 * error
        reopened &= self.arrived[live]
        self.ceiling[live] = (self.ceiling[live] * torch.where(misled & (self.slack[live] == 1), 0.6, 1)).masked_fill(
            reopened, 1
        )
        self.radius[live] = (self.radius[live] / (1 + misled)).masked_fill(reopened, 1)

        reach = _step_sizes(marginal.coordinates, x) * self.radius[live, None]
        known = value, gradient
        found = maximise_within(marginal, live, x, self.inverse[live], tolerance, STEPS_PER_ROUND, known, reach)
        if checked:
            found = backtrack(marginal, live, x, error, found)
        best.x[live], best.value[live], self.gain[live] = found.x, found.value, found.climbed
        return Round(live, found, surprise, ((found.x - x).abs() / reach).amax(1) > 0.7)

    def judge(self, last: Round) -> None:
        """Say which problems have arrived, and set the next round's trust region and slack."""
        live, found, surprise, at_limit = last
        error, slack, radius, size = self.best.error[live], self.slack[live], self.radius[live], found.x.shape[1]
        each_error = error / self.marginal.slots.shape[1] ** 0.5
        noise = (20 * size * each_error.square()).minimum(0.2 * slack.sqrt())  # what fitting the errors would gain
        slight = found.climbed < (1e-4 + 2 * error).clamp(max=SLIGHT_GAIN) + noise
        self.arrived[live] = slight | ~at_limit & (found.remaining < SLIGHT_GAIN / 2)
        grown = torch.where(at_limit, 1.5 * radius, radius).minimum(self.ceiling[live])
        self.radius[live] = torch.where(slight & (slack == 1), radius / 4, grown)

        finding_more = (surprise > 1 + 3 * error) & (each_error > 0.05 * slack**0.25)
        finding_more |= self.marginal.growing[live].double().mean(1) > STILL_GROWING * slack.sqrt()
        near = (found.climbed < torch.where(at_limit, 0.3, size) + noise) & ~finding_more
        self.slack[live] = torch.where(near, (slack / SLACK_STEP * (each_error > PRECISE)).clamp(min=1), slack)
        self.slack[live[self.marginal.is_smooth(live) & ~at_limit]] = 1

    def _start(self, live: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A point, with its value and gradient. Where little has changed, the last curvature is kept."""
        x, resting = self.best.x[live], self.arrived[live] & (self.radius[live] < 0.3)
        value, gradient = torch.empty_like(x[:, 0]), torch.empty_like(x)
        if resting.any():
            value[resting], gradient[resting] = self.marginal(live[resting], x[resting])
        if len(some := live[moving := ~resting]):
            *start, self.inverse[some] = _newton(self.marginal, some, x[moving], self.radius[some])
            x[moving], value[moving], gradient[moving] = start
        return x, value, gradient


def search(marginal: Marginal, x: Tensor, slack: float = ROUGHEST, *, explored: bool = False) -> Maximum:
    """If the points are those `explored` from x, a first rough climb is made on them."""
    live = each(x)
    if not x.shape[1]:  # every parameter is fixed
        value = marginal(live, x)[0]
        return Maximum(x, value, torch.zeros_like(value), value.isfinite())
    state, tolerance = Search(marginal, x, slack), 1e-6 if marginal.integration in ("none", "laplace") else 1e-4
    if explored:
        state.climb(live, 0.2, checked=False)
    for n_rounds in range(MAX_ROUNDS):
        if not len(live := state.refresh(live)):
            break
        last = state.climb(live, tolerance, checked=n_rounds > 0)
        state.judge(last)
        if not len(live := live[last.found.value > HOPELESS]):
            break
    return state.best


def backtrack(marginal: Marginal, problems: Tensor, x: Tensor, error: Tensor, found: Ascent) -> Ascent:
    """Shorten the climbs from x that have ended where a few points carry the weight, since those gains are not real."""
    live = (found.climbed > 0.3).nonzero()[:, 0]
    for _ in range(MAX_HALVINGS if marginal.integration in ("quadrature", "importance") else 0):
        if len(live):
            allowed = 2 * error[live].square() + TRUSTED + found.climbed[live] / 10
            live = live[marginal.review(problems[live], found.x[live]).variance.sum(1) > allowed]
        if not len(live):
            break
        first = found.value[live] - found.climbed[live]
        found.x[live] = (found.x[live] + x[live]) / 2
        found.value[live], found.gradient[live] = marginal(problems[live], found.x[live])
        found.climbed[live] = (found.value[live] - first).abs()
    return found


def _newton(marginal: Marginal, problems: Tensor, x: Tensor, radius: Tensor) -> tuple[Tensor, ...]:
    """A start at or beside x, the value and gradient there, and an inverse curvature."""
    scale = marginal.coordinates.sizes_at(x)
    value, gradient, curvature = probe(marginal, problems, x, 1e-3 * scale)
    sizes, directions = eigen(curvature * scale[:, :, None] * scale[:, None])
    directions = directions * scale[:, :, None]
    inverse = (directions / sizes.abs().clamp(min=0.25)[:, None]).bmm(directions.mT)
    # A spread of zero has no gradient, by symmetry, even where it is a saddle.
    if len(some := (sizes[:, 0] < 0).nonzero()[:, 0]):
        way = directions[some, :, 0] * radius[some, None]
        beside = x[some] + SADDLE_STEP * way * torch.where((way * gradient[some]).sum(1, keepdim=True) < 0, -1, 1)
        height, slope = marginal(problems[some], beside)
        better = height > value[some] + 1e-3
        x[some[better]], value[some[better]], gradient[some[better]] = beside[better], height[better], slope[better]
    return x, value, gradient, inverse


def _step_sizes(coordinates: Coordinates, x: Tensor) -> Tensor:
    sizes, n_fixed = coordinates.sizes_at(x), coordinates.sizes[0]
    sizes[:, :n_fixed] *= min(1, 3 / max(1, n_fixed) ** 0.5)  # many terms' moves add up in one predictor
    return sizes


def restart(marginal: Marginal, best: Maximum, owners: Tensor, starts: Tensor, slack: float = ROUGHEST) -> Tensor:
    """Climb from each start, and keep what beats its owner's maximum. Returns the owners that gained."""
    if not len(owners):
        return owners
    rivals = marginal.copies(owners)
    found, winners = search(rivals, starts, slack), {}
    to_beat = list(zip(best.converged.tolist(), (best.value + best.error + 1e-4).tolist(), strict=True))
    for k, (owner, *merit) in enumerate(
        zip(owners.tolist(), found.converged.tolist(), found.value.tolist(), strict=True)
    ):
        if tuple(merit) > to_beat[owner]:
            to_beat[owner], winners[owner] = tuple(merit), k
    problems, theirs = owners.new_tensor(list(winners)), owners.new_tensor(list(winners.values()))
    if winners:
        marginal.adopt(problems, rivals, theirs)
        for field in fields(best):
            getattr(best, field.name)[problems] = getattr(found, field.name)[theirs]
    return problems
