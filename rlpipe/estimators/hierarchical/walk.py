"""Walk along a profile of the marginal likelihood, to where its root deviance is critical.

The root deviance is nearly linear in the distance walked, so Newton's method on it takes a step or two. Many walks go
side by side, and each draws new points only where those that it has will not do.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.search import backtrack
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.optimise import maximise
from rlpipe.numerics.tensors import each, safe_inverse

MAX_STEPS = 30
NEAR_ROOT = 0.12  # one more Newton step from here is good to about 1% of a standard error
OVERSHOOT = 1.0  # in root deviance. So far out, the points may have lost a bump that matters further in
INNER_TOLERANCE, INNER_STEPS = 5e-3, 8
PACE = 0.25  # the longest of those steps, as a share of a large one
SLACK, DRIFT = {"quadrature": 4.0, "importance": 8.0, "laplace": 4.0, "none": 1.0}, 0.1


class Crossings(NamedTuple):
    """Each field has one row for each walk."""

    distance: Tensor
    """All the room there was, if no crossing was found."""
    height: Tensor
    """The highest value on the way, less three times its error..."""
    highest: Tensor
    """...and where that was."""


def walk(
    marginal: Marginal, x: Tensor, peak: Tensor, covariance: Tensor, held: Tensor, room: Tensor, critical: Tensor
) -> Crossings:
    """From each problem's maximum x, in the unit direction `held`, for no more than `room`."""
    n, coordinates, scale = len(x), marginal.coordinates, marginal.coordinates.sizes_at(x)
    units = scale[:, :, None] * scale[:, None]
    covariance = safe_inverse(safe_inverse(covariance / units, 1e-12), 0.25) * units
    lean = covariance.bmm(held[:, :, None])[:, :, 0]
    variance = (lean * held).sum(1)
    ridge = lean / variance[:, None]  # how the other coordinates follow
    inverse = covariance - ridge[:, :, None] * lean[:, None]
    first = (scale.minimum(marginal.reach(each(x), x)) / ridge.abs()).amin(1)
    target = (critical * variance.sqrt()).minimum(1.25 * first).minimum(room)

    # The second half of each of these keeps the walk as it was at its last place inside the interval.
    marginal, x, peak, ridge = marginal.copies(each(x).repeat(2)), x.repeat(2, 1), peak.repeat(2), ridge.repeat(2, 1)
    walked, anchors = torch.zeros_like(peak), x.clone()

    def copy(to: Tensor, source: Tensor) -> None:
        marginal.adopt(to, marginal, source)
        for state in (x, peak, ridge, walked, anchors):
            state[to] = state[source]

    outside, pace = torch.full_like(room, math.inf), torch.full_like(room, PACE)
    height, highest, live = -outside, x[:n].clone(), (room > 1e-9).nonzero()[:, 0]
    for _ in range(MAX_STEPS):
        if not len(live):
            break
        at, before, stride = target[live], x[live], target[live] - walked[live]
        start = _off_the_boundary(before + ridge[live] * stride[:, None], held[live], coordinates)
        settled, error, shift = _refresh(marginal, live, start, anchors[live])
        anchors[live], peak[live] = anchors[live].where(settled[:, None], start), peak[live] + shift
        reach = marginal.reach(live, start)
        longest = coordinates.sizes_at(start).minimum(reach) * pace[live, None]
        found = maximise(marginal, live, start, inverse[live], INNER_TOLERANCE, INNER_STEPS, max_move=longest)
        found = backtrack(marginal, live, start, error, found)
        # After a long climb the points may no longer hold, so that place is tried again, at a slower pace.
        slight = (0.02 if coordinates.shared else 0.4) + error
        sure = (found.climbed < slight) | (pace[live] < PACE / 3)
        value = found.value - (found.climbed + found.remaining - slight).relu() + found.remaining
        pace[live] = torch.where(sure, PACE, pace[live] * 0.6)
        root = (2 * (peak[live] - value)).clamp(min=1e-12).sqrt().nan_to_num(math.inf)
        slope, miss = -(found.gradient * ridge[live]).sum(1) / root, critical[live] - root
        ridge[live] = ((found.x - before) / stride[:, None]).where((stride.abs() > 0.3 * at)[:, None], ridge[live])
        x[live], inverse[live], walked[live] = found.x, found.inverse, at
        higher = sure & (value - 3 * error > height[live])
        height[live[higher]], highest[live[higher]] = (value - 3 * error)[higher], found.x[higher]

        copy(n + live[sure & (miss > 0)], live[sure & (miss > 0)])
        outside[live], inside = at.where(sure & (miss <= 0), outside[live]), walked[n + live]
        newton, bounded = at + miss / slope, outside[live].isfinite()
        ceiling = outside[live].where(bounded, at + (1.5 * at + 0.2).minimum((reach / ridge[live].abs()).amin(1)))
        usable = (slope > 0) & (root > 0.3) & (newton >= inside) & (newton <= ceiling)
        target[live] = (
            newton.where(usable, ((inside + ceiling) / 2).where(bounded, ceiling)).minimum(room[live]).where(sure, at)
        )
        near = NEAR_ROOT + error / 2
        close = sure & usable & (miss.abs() < near) & ((newton - at).abs() < near * at) & (newton < room[live])
        copy(live[sure & (miss < -OVERSHOOT)], n + live[sure & (miss < -OVERSHOOT)])
        live = live[~(close | (inside == room[live]) | (outside[live] - inside < 0.02 * inside))]
    target[live] = room[live]
    return Crossings(target, height, highest)


def _refresh(marginal: Marginal, problems: Tensor, x: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """As the marginal's, and then how far the sampling error of the new points lies above that of the old.

    Halfway from the old anchor both should hold, and so agree.
    """
    slack, halfway = torch.full_like(x[:, 0], SLACK[marginal.integration]), (anchors + x) / 2
    if marginal.integration != "importance":
        return *marginal.refresh(problems, x, slack, DRIFT), 0 * slack
    before = marginal(problems, halfway)[0]
    settled, error = marginal.refresh(problems, x, slack, DRIFT)
    return settled, error, (marginal(problems, halfway)[0] - before).nan_to_num(0).clamp(-3 * error, 3 * error)


def _off_the_boundary(x: Tensor, held: Tensor, coordinates: Coordinates) -> Tensor:
    """A spread of zero and an angle of zero have no gradient, by symmetry, even once they are no longer best."""
    fixed, spreads, angles, shared = x.split(coordinates.sizes, 1)
    nearest = (angles / math.pi).round() * math.pi
    nudged = [fixed, spreads.abs().clamp(min=0.05).copysign(spreads)]
    nudged.append(nearest + (angles - nearest).abs().clamp(min=0.1).copysign(angles - nearest))
    return torch.where(held == 0, torch.cat([*nudged, shared], 1), x)
