"""Profile-likelihood intervals: how far a quantity can go before the best fit falls by a set amount."""

import math

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.refine import Corrected
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.optimise import maximise, probe
from rlpipe.numerics.tensors import each, identity, safe_inverse

MAX_POINTS = 20
FAR = 30.0  # in the coordinates's coordinates; an interval that reaches this far has no end
NEAR_ROOT = 0.12  # one more Newton step from here is good to about 1% of a standard error
INNER_TOLERANCE = 1e-3
ANCHOR_REACH = 0.05  # an anchor serves this far, or for half a standard error if that is less


def profile_fixed(marginal: Marginal, x: Tensor, curvature: Tensor, rows: Tensor, critical: Tensor) -> Tensor:
    """[problem, combination, end], for combinations of the fixed terms [combination, term]."""
    weights = rows @ marginal.coordinates.basis
    lengths = weights.norm(dim=1, keepdim=True)
    directions = torch.nn.functional.pad(weights / lengths, (0, x.shape[1] - weights.shape[1]))
    centre = x @ directions.T
    limits = torch.stack([centre - FAR, centre + FAR], 2)
    ends = _ends(marginal, x, curvature, directions, limits, critical)
    return torch.where(ends == limits, (ends - centre[:, :, None]) * math.inf, ends * lengths)


def profile_spreads(marginal: Marginal, x: Tensor, curvature: Tensor, critical: float) -> Tensor:
    """[problem, effect, end]"""
    coordinates = marginal.coordinates
    directions = identity(x.shape[1], x)[coordinates.spreads]
    side = torch.where(x @ directions.T < 0, -1.0, 1.0)[:, :, None]
    limits = side * x.new_tensor([0, FAR])
    ends = _ends(marginal, x, curvature, directions, limits, x.new_full((len(directions),), critical)).abs()
    return torch.where(ends == FAR, math.inf, ends * coordinates.scales[:, None])


def profile_correlations(marginal: Marginal, x: Tensor, spreads: Tensor, critical: float) -> Tensor:
    """[problem, pair, end], given the spreads' intervals. With a spread of zero, any correlation will do."""
    pairs = marginal.coordinates.pairs
    ends = x.new_tensor([-1, 1]).repeat(len(x), len(pairs), 1)
    for leader in {first for first, _ in pairs}:
        coordinates = marginal.coordinates.led_by(leader)
        led = [k for k, (first, _) in enumerate(pairs) if first == leader]
        wanted = (spreads[:, [pairs[k][1] for k in led], 0] > 0) & (spreads[:, [leader], 0] > 0)
        if not len(problems := wanted.any(1).nonzero()[:, 0]):
            continue
        own, y = marginal.copies(problems, coordinates), coordinates.pack(*marginal.coordinates.describe(x[problems]))
        own.anchor(each(y), y)
        angles = [coordinates.angles.start + coordinates.pairs.index(pairs[k]) for k in led]
        limits = y.new_tensor([math.pi, 0]).expand(len(y), len(led), 2)
        found = _ends(
            own,
            y,
            probe(own, each(y), y)[2],
            identity(y.shape[1], y)[angles],
            torch.where(wanted[problems, :, None], limits, y[:, angles, None]),
            y.new_full((len(led),), critical),
        )
        places = problems[:, None], problems.new_tensor(led)
        ends[places] = torch.where(wanted[problems, :, None], found.cos(), ends[places])
    return ends


def _ends(
    marginal: Marginal,
    x: Tensor,
    curvature: Tensor,
    directions: Tensor,
    limits: Tensor,
    critical: Tensor,
) -> Tensor:
    """Walk `directions @ x` towards each of `limits` [problem, direction, end], until the root deviance is critical.

    The root deviance is nearly linear in the distance walked, so Newton's method on it takes a step or two.
    """
    source, which, _ = torch.ones_like(limits).nonzero().T
    peak, marginal, critical = marginal.final()(each(x), x)[0][source], marginal.copies(source), critical[which]
    origin = (x[source] * directions[which]).sum(1)
    sign, room = (limits.flatten() - origin).sign(), (limits.flatten() - origin).abs()
    held = directions[which] * torch.where(sign == 0, 1, sign)[:, None]

    covariance = safe_inverse(curvature, 1.0)[source]
    lean = covariance.bmm(held[:, :, None])[:, :, 0]
    variance = (lean * held).sum(1)
    ridge = lean / variance[:, None]  # how the other coordinates follow
    inverse = covariance - ridge[:, :, None] * lean[:, None]
    x, walked = x[source], torch.zeros_like(room)
    inside, outside = torch.zeros_like(room), torch.full_like(room, math.inf)
    target = (critical * variance.sqrt()).clamp(max=1).minimum(room)
    objective, anchored = Corrected(marginal, x.shape[1]), torch.full_like(room, math.inf)
    reach = (variance.sqrt() / 2).clamp(max=ANCHOR_REACH)
    live = (room > 0).nonzero()[:, 0]
    for _ in range(MAX_POINTS):
        if not len(live):
            break
        at, along = target[live], held[live]
        start = _off_the_boundary(x[live] + ridge[live] * (at - walked[live])[:, None], along, marginal.coordinates)
        stale = ((at - anchored[live]).abs() > reach[live]) | bool(marginal.coordinates.shared)
        if len(some := live[stale]):
            objective.anchor(some, start[stale])
            anchored[some] = at[stale]
        summit = maximise(objective, live, start, inverse[live], INNER_TOLERANCE, 40)
        if marginal.coordinates.shared:  # their determinant is exact only at its anchor
            marginal.anchor(live, summit.x)
            summit = maximise(marginal, live, summit.x, summit.inverse, INNER_TOLERANCE, 40)
        x[live], inverse[live], walked[live] = summit.x, summit.inverse, at

        root = (2 * (peak[live] - summit.value - summit.remaining)).clamp(min=1e-12).sqrt().nan_to_num(math.inf)
        slope = -(summit.gradient * ridge[live]).sum(1) / root
        miss = critical[live] - root
        inside[live], outside[live] = (
            torch.where(miss > 0, at, inside[live]),
            torch.where(miss > 0, outside[live], at),
        )
        newton = at + miss / slope
        bounded = outside[live].isfinite()
        ceiling = torch.where(bounded, outside[live], 2 * at + 0.2)
        usable = (slope > 0) & (newton >= inside[live]) & (newton <= ceiling)
        fallback = torch.where(bounded, (inside[live] + ceiling) / 2, ceiling)
        target[live] = torch.where(usable, newton, fallback).minimum(room[live])
        close = usable & (miss.abs() < NEAR_ROOT) & ((newton - at).abs() < NEAR_ROOT * at) & (newton < room[live])
        live = live[~(close | (inside[live] == room[live]) | (outside[live] - inside[live] < 1e-3 * at))]
    return torch.where(target == room, limits.flatten(), origin + sign * target).view(limits.shape)


def _off_the_boundary(x: Tensor, held: Tensor, coordinates: Coordinates) -> Tensor:
    """A spread of zero and an angle of zero have no gradient, by symmetry, even once they are no longer best."""
    fixed, spreads, angles, shared = x.split(coordinates.sizes, 1)
    nearest = (angles / math.pi).round() * math.pi
    nudged = [fixed, spreads.abs().clamp(min=0.05).copysign(spreads)]
    nudged.append(nearest + (angles - nearest).abs().clamp(min=0.2).copysign(angles - nearest))
    return torch.where(held == 0, torch.cat([*nudged, shared], 1), x)
