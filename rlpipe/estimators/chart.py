"""The optimiser's coordinates: the fixed terms, a signed spread for each subject effect, and angles.

The subject effects are `factor @ u`, with u standard normal. A row of the factor is a spread times a unit
vector in spherical coordinates (Pinheiro & Bates 1996). A spread of zero and a correlation of one are then
ordinary points, and the cosine of an effect's first angle is its correlation with the first of its block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import torch
from torch import Tensor


@dataclass(frozen=True)
class Chart:
    basis: Tensor
    """[term, coordinate]: the fixed terms are basis @ coordinates."""
    scales: Tensor
    """[effect]: the spread that a coordinate of 1 stands for."""
    blocks: Sequence[Sequence[int]]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The correlated effects, one pair for each angle."""
        return [pair for block in self.blocks for pair in combinations(block, 2)]

    @cached_property
    def sizes(self) -> list[int]:
        return [len(self.basis), len(self.scales), len(self.pairs)]

    def led_by(self, effect: int) -> "Chart":
        """The chart in which `effect` is the first of its block."""
        return replace(self, blocks=[sorted(block, key=lambda e: e != effect) for block in self.blocks])

    def unpack(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The fixed terms [problem, term] and the factor [problem, effect, effect]."""
        fixed, spreads, angles = x.split(self.sizes, -1)
        spreads = spreads * self.scales
        factor = spreads[..., None] * self._sphere(angles)[0] if self.pairs else torch.diag_embed(spreads)
        return fixed @ self.basis.T, factor

    def pull_back(self, x: Tensor, by_fixed: Tensor, by_factor: Tensor) -> Tensor:
        """Turn a gradient in what `unpack` returns into one in x."""
        if not self.pairs:
            return torch.cat([by_fixed @ self.basis, by_factor.diagonal(0, -2, -1) * self.scales], -1)
        _, spreads, angles = x.split(self.sizes, -1)
        unit, own, cotangent = self._sphere(angles)
        parts = by_factor * unit
        later = torch.einsum("...ik,kj->...ij", parts, self._after)
        by_angle = (by_factor * own + later * cotangent) * (spreads * self.scales)[..., None]
        rows, columns = self._places
        return torch.cat([by_fixed @ self.basis, parts.sum(-1) * self.scales, by_angle[..., rows, columns]], -1)

    def pack(self, fixed: Tensor, spreads: Tensor, correlation: Tensor) -> Tensor:
        order = torch.tensor([effect for block in self.blocks for effect in block], dtype=torch.long)
        identity = torch.eye(len(order), dtype=torch.float64)
        root = torch.linalg.cholesky(correlation[:, order][:, :, order].lerp(identity, 1e-10))
        back = order.argsort()
        unit = root[:, back][:, :, back]
        rows, columns = self._places
        angles = torch.atan2((unit.square() @ self._after).sqrt(), unit)[:, rows, columns]
        return torch.cat([torch.linalg.solve(self.basis, fixed.T).T, spreads / self.scales, angles], 1)

    def describe(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fixed terms, the spreads and the correlation matrix: what `pack` takes."""
        fixed, spreads, angles = x.split(self.sizes, -1)
        unit = self._sphere(angles)[0] * torch.where(spreads < 0, -1.0, 1.0)[..., None]
        return fixed @ self.basis.T, spreads.abs() * self.scales, (unit @ unit.mT).clamp(-1, 1)

    def _sphere(self, angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The unit rows; each entry's derivative in its own angle; each angle's cotangent."""
        rows, columns = self._places
        cosine = torch.eye(len(self.scales), dtype=torch.float64).repeat(*angles.shape[:-1], 1, 1)
        sine = torch.ones_like(cosine)
        cosine[..., rows, columns], sine[..., rows, columns] = angles.cos(), angles.sin() + 1e-100
        before = torch.where(self._after > 0, sine[..., None, :], 1.0).prod(-1)
        return cosine * before, -sine * before, cosine / sine

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        columns, rows = torch.tensor(self.pairs, dtype=torch.long).reshape(-1, 2).T
        return rows, columns

    @cached_property
    def _after(self) -> Tensor:
        """[k, j]: 1 if effect k comes after effect j in their block."""
        after = torch.zeros(len(self.scales), len(self.scales), dtype=torch.float64)
        after[self._places] = 1
        return after
