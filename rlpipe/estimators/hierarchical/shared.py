"""Effects that subjects share, integrated out by Laplace's approximation around the subjects' exact integrals.

The search climbs in these effects along with everything else. What that leaves out is their prior and a log
determinant. The curvature in the determinant is measured at an anchor, along with how the determinant changes with
it, so the objective has the approximation's own value and gradient there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import balanced_signs, identity, positive_part

Natural = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
"""From problems, terms and factors to the subjects' log integral and its gradient in the last two."""

STEP = 0.1  # in standard deviations of the effects
MOST_PROBES = 16


@dataclass(frozen=True)
class Determinant:
    """Each field has one row for each problem."""

    x: Tensor
    """The anchor."""
    curvature: Tensor
    by_terms: Tensor
    by_factor: Tensor
    offset: Tensor

    @classmethod
    def empty(cls, coordinates: Coordinates, n_problems: int) -> "Determinant":
        m, q = len(coordinates.shared), len(coordinates.own)
        shapes = (m, m), (coordinates.sizes[0] + m,), (q, q), ()
        nowhere = coordinates.basis.new_full((n_problems, sum(coordinates.sizes)), math.inf)
        return cls(nowhere, *(nowhere.new_zeros(n_problems, *shape) for shape in shapes))

    def __getitem__(self, problems: Tensor | int) -> "Determinant":
        return Determinant(*(getattr(self, field.name)[problems] for field in fields(self)))

    def __setitem__(self, problems: Tensor | int, other: "Determinant") -> None:
        for field in fields(self):
            getattr(self, field.name)[problems] = getattr(other, field.name)

    def __call__(self, coordinates: Coordinates, x: Tensor) -> tuple[Tensor, Tensor]:
        """What the approximation adds to the subjects' log integral, and the gradient of that."""
        (terms, own), shared, u = (
            coordinates.unpack(x),
            coordinates.shared.expand(coordinates.factor(x)),
            x[:, coordinates.angles.stop :],
        )
        root = _root(shared, self.curvature)
        tilt = self.offset + (self.by_terms * terms).sum(1) + (self.by_factor * own).sum((1, 2))
        by_shared = -torch.cholesky_solve(shared.mT @ self.curvature, root).mT
        gradient = coordinates.pull_back(x, self.by_terms, self.by_factor, by_shared)
        gradient[:, coordinates.angles.stop :] -= u
        return tilt - root.diagonal(0, 1, 2).log().sum(1) - u.square().sum(1) / 2, gradient

    @classmethod
    def measure(
        cls, subjects: Natural, smooth: Natural, coordinates: Coordinates, problems: Tensor, x: Tensor
    ) -> "Determinant":
        """The curvature is that of `subjects`, and the third derivatives those of `smooth`."""
        (terms, own), shared = coordinates.unpack(x), coordinates.shared.expand(coordinates.factor(x))
        n_fixed, m = coordinates.sizes[0], len(coordinates.shared)

        def gradients(of: Natural, moves: Tensor) -> tuple[Tensor, Tensor]:
            count = moves.shape[1]
            moved = (terms[:, None] + torch.nn.functional.pad(moves, (n_fixed, 0))).flatten(0, 1)
            _, *found = of(problems.repeat_interleave(count), moved, own.repeat_interleave(count, 0))
            return found[0].unflatten(0, (-1, count)), found[1].unflatten(0, (-1, count))

        steps = 1e-3 * coordinates.scales[list(coordinates.shared.components)]
        by_terms, _ = gradients(subjects, torch.cat([0 * steps[None], steps.diag()]).expand(len(x), -1, -1))
        slopes = (by_terms[:, :1, n_fixed:] - by_terms[:, 1:, n_fixed:]).nan_to_num(0, 0, 0) / steps[:, None]
        curvature = positive_part(slopes)

        # The determinant's change with the curvature is a sum of third derivatives along the posterior's axes.
        # Signed sums of the axes give the same sum: exactly with as many sums as axes, and nearly so with fewer.
        signs = balanced_signs(m)[: min(MOST_PROBES, len(balanced_signs(m)) // 2)].to(x)
        moves = STEP * signs @ torch.linalg.solve_triangular(_root(shared, curvature), shared.mT, upper=False)
        around = gradients(smooth, torch.cat([0 * moves[:, :1], moves, -moves], 1))
        bends = [(own[:, 1:].mean(1) - own[:, 0]).nan_to_num(0, 0, 0) / STEP**2 for own in around]
        return cls(x, curvature, bends[0], bends[1], -(bends[0] * terms).sum(1) - (bends[1] * own).sum((1, 2)))


def _root(shared: Tensor, curvature: Tensor) -> Tensor:
    return torch.linalg.cholesky_ex(identity(shared.shape[1], shared) + shared.mT @ curvature @ shared)[0]
