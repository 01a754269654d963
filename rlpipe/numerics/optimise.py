"""Maximise many smooth functions side by side. Each one's path is the same whatever others share its batch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlpipe.numerics.tensors import each, identity, symmetric

Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From problem numbers [n] and points [n, coordinate] to values [n] and gradients [n, coordinate]."""

MAX_MOVE = 1.0  # coordinates are scaled so that this is a large step
MIN_DAMPING = 1e-3


class Ascent(NamedTuple):
    x: Tensor
    value: Tensor
    gradient: Tensor
    inverse: Tensor
    """An estimate of the inverse of minus the Hessian."""
    climbed: Tensor
    remaining: Tensor
    """What one more step is expected to gain."""


def maximise(
    objective: Objective,
    problems: Tensor,
    x: Tensor,
    inverse: Tensor,
    tolerance: float,
    max_steps: int,
    known: tuple[Tensor, Tensor] | None = None,
    max_move: Tensor | None = None,
) -> Ascent:
    """BFGS with Powell's damping and one evaluation a step. It never moves along a null vector of `inverse`.

    `known` is the objective at x, if the caller has it. `max_move` [problem, coordinate] is the largest step.
    """
    first, gradient = known or objective(problems, x)
    x, value, gradient, inverse = x.clone(), first.clone(), gradient.clone(), inverse.clone()
    damping = torch.ones_like(value)
    for n_steps in range(max_steps + 1):
        direction = inverse.bmm(gradient[:, :, None])[:, :, 0]
        remaining = (direction * gradient).sum(1) / 2
        live = ((remaining > tolerance) & (damping > MIN_DAMPING)).nonzero()[:, 0]
        if not len(live) or n_steps == max_steps:
            break
        direction, old_x, old_value, old_gradient = direction[live], x[live], value[live], gradient[live]
        length = damping[live] * ((MAX_MOVE if max_move is None else max_move[live]) / direction.abs()).amin(1).clamp(
            max=1
        )
        step = direction * length[:, None]
        new_x = old_x + step
        new_value, new_gradient = objective(problems[live], new_x)

        sound = (new_value + new_gradient.sum(1)).isfinite()
        better = sound & (new_value > old_value)
        updated = _bfgs(inverse[live], step, old_gradient - new_gradient, old_gradient * length[:, None])
        inverse[live[sound]] = updated[sound]
        moved = live[better]
        x[moved], value[moved], gradient[moved] = new_x[better], new_value[better], new_gradient[better]
        damping[live] = (damping[live] * torch.where(better, 4.0, 0.4)).clamp(max=1)
    return Ascent(x, value, gradient, inverse, value - first, remaining)


def maximise_within(
    objective: Objective,
    problems: Tensor,
    x: Tensor,
    inverse: Tensor,
    tolerance: float,
    max_steps: int,
    known: tuple[Tensor, Tensor],
    reach: Tensor,
) -> Ascent:
    """The same, no further than `reach` from x in each coordinate. A coordinate at its limit holds no other back."""

    def bounded(some: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        share = (y / reach[some]).tanh()
        value, gradient = objective(problems[some], torch.addcmul(x[some], share, reach[some]))
        return value, gradient * (1 - share.square())

    found = maximise(bounded, each(x), torch.zeros_like(x), inverse, tolerance, max_steps, known, reach)
    share = (found.x / reach).tanh()
    return found._replace(
        x=torch.addcmul(x, share, reach), gradient=found.gradient / (1 - share.square()).clamp(min=1e-12)
    )


def _bfgs(inverse: Tensor, step: Tensor, change: Tensor, expected: Tensor) -> Tensor:
    seen, foreseen = (step * change).sum(1), (step * expected).sum(1)
    trust = torch.where(seen < 0.2 * foreseen, 0.8 * foreseen / (foreseen - seen), 1.0)
    change = expected.lerp(change, trust[:, None])
    scaled = step / (step * change).sum(1, keepdim=True)
    mix = identity(step.shape[1], step) - scaled[:, :, None] * change[:, None]
    return torch.baddbmm(scaled[:, :, None] * step[:, None], mix.bmm(inverse), mix.mT)


def probe(
    objective: Objective, problems: Tensor, x: Tensor, step: Tensor | float = 1e-3
) -> tuple[Tensor, Tensor, Tensor]:
    """The value, the gradient, and a rough information matrix (minus the Hessian) by forward differences."""
    steps = torch.ones_like(x) * step
    values, gradients = _around(objective, problems, x[:, None] + pad(torch.diag_embed(steps), (0, 0, 1, 0)))
    return values[:, 0], gradients[:, 0], symmetric((gradients[:, :1] - gradients[:, 1:]) / steps[:, :, None])


def information(objective: Objective, problems: Tensor, x: Tensor, steps: Tensor) -> Tensor:
    """Minus the Hessian, by central differences of the gradient with steps [problem, coordinate]."""
    offsets = torch.diag_embed(steps)
    above, below = _around(objective, problems, x[:, None] + torch.cat([offsets, -offsets], 1))[1].chunk(2, 1)
    return symmetric((below - above) / (2 * steps[:, :, None]))


def _around(objective: Objective, problems: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    values, gradients = objective(problems.repeat_interleave(points.shape[1]), points.flatten(0, 1))
    return values.view(points.shape[:2]), gradients.view(points.shape)
