"""Profile intervals for subjects fitted alone.

On a bound the link hides a parameter from the Hessian, so Wald intervals treat it as known. These do not.
"""

import math

import torch
from torch import Tensor

from rlpipe.estimators.intervals import Z
from rlpipe.numerics.multistart import climb
from rlpipe.numerics.optimise import Objective
from rlpipe.numerics.tensors import each, identity

STEPS, SECTIONS = (0.4, 0.8, 1.6, 3.2), (0.2, 0.4, 0.6, 0.8)  # tried at once: outwards, then within a bracket
OPEN = 14.0  # this far beyond the usual values, a link has reached its bound
CLOSE = 0.3  # in root deviances: across so small a gap the profile is a straight line
MAX_ROUNDS = 12


def profile_ends(objective: Objective, units: Tensor, x: Tensor, weights: Tensor, usual: Tensor) -> Tensor:
    """[problem, end] for the function `weights` [problem, coordinate] of each maximum x.

    `usual` [2, coordinate] is a box in which no link is flat.
    """
    sides = x.new_tensor([-1, 1]).repeat(len(x))
    units, x, weights = (values.repeat_interleave(2, 0) for values in (units, x, weights))
    size = weights.norm(dim=1)
    direction = sides[:, None] * weights / size[:, None]
    across = identity(x.shape[1], x) - direction[:, :, None] * direction[:, None]
    peak, centre = objective(units, x)[0], direction @ usual.mean(0)

    # Each holds a position along the direction, and the root deviance there.
    inside = torch.stack([(direction * x).sum(1), torch.zeros_like(peak)], 1)
    outside = torch.full_like(inside, math.inf)
    live = each(x)
    for n_rounds in range(MAX_ROUNDS):
        near, far = inside[live, :1], outside[live, :1]
        onward = torch.maximum(near, centre[live, None] - OPEN) + x.new_tensor(STEPS) * (4 if n_rounds else 1)
        targets = torch.where(far.isinf(), onward, near + (far - near) * x.new_tensor(SECTIONS))
        owners = live.repeat_interleave(len(STEPS))
        starts = torch.stack([x[owners], x[owners].clamp(*usual)], 1)
        starts += (targets.reshape(-1, 1, 1) - starts @ direction[owners, :, None]) * direction[owners, None]
        points, heights, _ = climb(objective, units[owners], starts, across[owners])
        roots = (2 * (peak[owners] - heights)).clamp(0, 1e6).sqrt().view_as(targets)

        trail = torch.cat([inside[live, None], torch.stack([targets, roots], 2), outside[live, None]], 1)
        rows, last = each(live), (roots < Z).cumprod(1).sum(1)
        x[live] = torch.cat([x[live, None], points.unflatten(0, targets.shape)], 1)[rows, last]
        inside[live], outside[live] = trail[rows, last], trail[rows, last + 1]
        gap = outside[live] - inside[live]
        endless = gap[:, 0].isinf() & (targets[:, -1] > centre[live] + OPEN)
        if not len(live := live[~endless & (gap[:, 1] > CLOSE) & (gap[:, 0] > 1e-4)]):
            break
    gap = outside - inside
    ends = (inside[:, 0] + gap[:, 0] * (Z - inside[:, 1]) / gap[:, 1]).masked_fill(gap[:, 0].isinf(), math.inf)
    return (sides * size * ends).view(-1, 2)
