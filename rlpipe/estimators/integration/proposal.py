"""Where to put each subject's points: a mixture of the population and of one or a few components of its own.

Each component is a lattice rule. The power heuristic (Veach & Guibas 1995) gives each place to the components that
are densest there. So the population's points disturb no bump that the subject's own cover, yet they count in full
wherever those have missed one.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlpipe.numerics.blocks import Blocks
from rlpipe.numerics.lattice import RESOLUTION, lattice
from rlpipe.numerics.tensors import identity, transform

MIXTURE_SIZES = (4, 16)  # the components of a subject that needs more than one
MANY_EFFECTS = 12  # past this, a subject has one component
PEAKS = slice(2, 4)  # the components that a search for peaks may add
POWER = 3
RIVALS_AT_ONCE = 2**17


def columns(size: int) -> list[int]:
    """Of a subject's own mixture of this size, among the components of a proposal."""
    return [1, *range(PEAKS.stop, PEAKS.stop + size - 1)]


def least_points(n_effects: int) -> float:
    """The effective number of points from which a shape may be learned."""
    return 3 + n_effects * (1.5 if n_effects <= MANY_EFFECTS else 4)


class Shifts(NamedTuple):
    """Each subject's lattices have their own, new in each draw, so that errors cancel and do not add up."""

    values: Tensor
    """[subject, component, effect]"""

    @classmethod
    def of(cls, subjects: Tensor, n_subjects: int, n_effects: int, draws: Tensor) -> "Shifts":
        first, stride = _shifts(n_subjects, n_effects, subjects.device)[:, subjects]
        return cls(torch.addcmul(first, stride, draws[:, None, None]))

    def starts(self) -> Tensor:
        """[subject, point, effect]: some points from around the population."""
        rule = lattice(self.values.shape[2], self.values.device)
        return rule.quantiles[self.values[:, -16:] % RESOLUTION] / rule.scale


class Points(NamedTuple):
    blocks: Blocks
    own: Tensor
    """[subject]: how many of its blocks are not the population's."""
    effects: Tensor
    """[block, effect, point], in the population's standard units."""
    log_weights: Tensor
    """[block, point]. Times the likelihood, they sum to the subject's marginal likelihood."""
    control: Tensor
    """The weights that they would have if each of the subject's own components were exactly its share of the
    posterior. These should sum to 1."""


class Proposal(NamedTuple):
    """In the population's standard units. Its own component comes first."""

    means: Tensor
    """[subject, component, effect]"""
    roots: Tensor
    """[subject, component, effect, effect]: Cholesky factors of the covariances."""
    counts: Tensor
    """[subject, component]: of blocks, each 0 or a power of two."""

    @classmethod
    def of_population(cls, counts: Tensor, n_effects: int, room: int = 1) -> "Proposal":
        """With `room` for so many of the subject's own components."""
        roots = identity(n_effects, counts).repeat(len(counts), 1 + room, 1, 1)
        return cls(torch.zeros_like(roots[..., 0]), roots, torch.nn.functional.pad(counts[:, None], (0, room)))

    def draw(self, shifts: Shifts) -> Points:
        (_, width, q), device = self.means.shape, self.means.device
        rule, rules = lattice(q, device), Blocks.of(self.counts.flatten())
        blocks = Blocks(rules.owners // width, self.counts.sum(1))
        z = rule.points(
            rules.places(), rules.counts[rules.owners], shifts.values[:, :width].flatten(0, 1)[rules.owners]
        )
        effects = transform(self.roots.flatten(0, 1)[rules.owners], z, self.means.flatten(0, 1)[rules.owners, :, None])

        # The logs of each component's number of points times its density.
        sizes = (self.counts * rule.block).to(z).log()
        heights = sizes - self.roots.diagonal(0, 2, 3).log().sum(2)
        standard = rule.log_density(z)
        source = standard + heights.flatten()[rules.owners, None]
        whiten = torch.linalg.solve_triangular(self.roots, identity(q, z), upper=False)
        offsets = -whiten @ self.means[..., None]

        def rivals(some: Tensor | slice, components: slice) -> Tensor:
            owners = blocks.owners[some]
            shift, turn = (part[:, components].flatten(1, 2)[owners] for part in (offsets, whiten))
            there = transform(turn, effects[some], shift).unflatten(1, (-1, q))
            logs = rule.log_density(there).add_(heights[owners, components, None]).sub_(source[some, None])
            return logs.mul_(POWER).clamp_(-100, 300).exp_().sum(1)

        crowding = rivals(slice(None), slice(2))
        for first, end in pairwise([2, *(1 + columns(size)[-1] for size in MIXTURE_SIZES)]):
            if end <= width:
                using = self.counts[:, first:end].any(1)[blocks.owners].nonzero()[:, 0]
                for some in using.split(RIVALS_AT_ONCE // (end - first) // z[0].numel() + 1):
                    crowding[some] += rivals(some, slice(first, end))
        constant = q * math.log(2 * math.pi) / 2
        log_weights = effects.square().sum(1).mul_(-0.5).sub_(source).sub_(crowding.log_()).sub_(constant)
        own = (self.counts[:, 1:].sum(1) * rule.block)[blocks.owners].clamp(min=1)
        control = z.square().sum(1).mul_(-0.5).sub_(standard).sub_(constant).clamp_(min=-100).exp_()
        control *= ((rules.owners % width > 0).to(z) / own)[:, None]
        return Points(blocks, self.counts[:, 1:].sum(1), effects, log_weights, control)


@cache
def _shifts(n_subjects: int, n_effects: int, device: torch.device) -> Tensor:
    """[(first, stride), subject, component, effect]"""
    shape = n_subjects, 2, 1 + columns(MIXTURE_SIZES[-1])[-1], n_effects
    return torch.from_numpy(np.random.default_rng(0).integers(RESOLUTION, size=shape)).to(device).transpose(0, 1)
