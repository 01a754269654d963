"""Maximise a marginal likelihood: climb on the stored points as far as they can be trusted, then draw anew."""

from dataclasses import dataclass, fields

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


def search(marginal: Marginal, x: Tensor, slack: float = ROUGHEST, *, explored: bool = False) -> Maximum:
    """If the points are those `explored` from x, the first climb is on them."""
    zeros, live = x.new_zeros(len(x)), each(x)
    best = Maximum(x.clone(), zeros - torch.inf, zeros.clone(), zeros > 0)
    if not x.shape[1]:  # every parameter is fixed
        best.value = marginal(live, x)[0]
        best.converged = best.value.isfinite()
        return best
    slacks, radius, gain, arrived = zeros + slack, zeros + 1, zeros.clone(), zeros > 0
    inverses, longest = x.diag_embed(), radius.clone()
    for n_rounds in range(MAX_ROUNDS):
        if n_rounds or not explored:
            settled, best.error[live] = marginal.refresh(live, best.x[live], slacks[live], DRIFT)
            best.converged[live] = settled & arrived[live] & (slacks[live] == 1)
            if not len(live := live[~best.converged[live]]):
                break
        x, error, expected, own = best.x[live], best.error[live], best.value[live], slacks[live]
        value, gradient, resting = torch.empty_like(error), torch.empty_like(x), arrived[live] & (radius[live] < 0.3)
        if resting.any():  # only a few subjects' points have changed, and so the curvature has not
            value[resting], gradient[resting] = marginal(live[resting], x[resting])
        if len(some := live[~resting]):
            x[~resting], value[~resting], gradient[~resting], inverses[some] = _newton(
                marginal, some, x[~resting], radius[some]
            )
        inverse, sizes = inverses[live], _step_sizes(marginal.coordinates, x)
        misled = expected - value - 3 * error > gain[live] / 2 + 1e-3
        # Each time that the points mislead, the longest step to come is shortened too, so that no cycle can last.
        reach, longest[live] = radius[live] / (1 + misled), longest[live] * torch.where(misled & (own == 1), 0.6, 1)
        tolerance = 0.2 if explored and not n_rounds else 1e-6 if marginal.integration in ("none", "laplace") else 1e-4
        found = maximise_within(
            marginal, live, x, inverse, tolerance, STEPS_PER_ROUND, (value, gradient), sizes * reach[:, None]
        )
        if n_rounds > explored:
            found = backtrack(marginal, live, x, error, found)
        far = ((found.x - x).abs() / sizes).amax(1) > 0.7 * reach
        best.x[live], best.value[live], gain[live] = found.x, found.value, found.climbed

        each_error = error / marginal.slots.shape[1] ** 0.5
        noise = (20 * x.shape[1] * each_error.square()).minimum(0.2 * own.sqrt())  # what fitting the errors would gain
        slight = found.climbed < (1e-4 + 2 * error).clamp(max=SLIGHT_GAIN) + noise
        arrived[live] = slight | ~far & (found.remaining < SLIGHT_GAIN / 2)
        radius[live] = torch.where(
            slight & (own == 1), reach / 4, torch.where(far, 1.5 * reach, reach).minimum(longest[live])
        )
        finding = (value - expected > 1 + 3 * error) & (each_error > 0.05 * own**0.25)  # the points still find more
        finding |= marginal.growing[live].double().mean(1) > STILL_GROWING * own.sqrt()
        near = (found.climbed < torch.where(far, 0.3, x.shape[1]) + noise) & ~finding & (n_rounds >= explored)
        slacks[live] = torch.where(near, (own / SLACK_STEP * (each_error > 0.03)).clamp(min=1), own)
        slacks[live[marginal.is_smooth(live) & ~far]] = 1
        if not len(live := live[found.value > -1e200]):
            break
    return best


def backtrack(marginal: Marginal, problems: Tensor, x: Tensor, error: Tensor, found: Ascent) -> Ascent:
    """Shorten the climbs from x that have ended where a few points carry the weight, since those gains are not real."""
    live = (found.climbed > 0.3).nonzero()[:, 0]
    for _ in range(MAX_HALVINGS if marginal.integration in ("quadrature", "importance") else 0):
        if len(live):
            live = live[
                marginal.review(problems[live], found.x[live]).variance.sum(1)
                > 2 * error[live].square() + TRUSTED + found.climbed[live] / 10
            ]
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
