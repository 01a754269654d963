"""The optimiser's coordinates: the fixed terms, a signed spread for each variance component, angles, and the shared
effects in standard units.

Effects are `factor @ u`, with u standard normal. A row of the factor is a spread times a unit vector in spherical
coordinates (Pinheiro & Bates 1996). A spread of zero and a correlation of one are then ordinary points, and the
cosine of a component's first angle is its correlation with the first of its block.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlpipe.model.groups import Copies
from rlpipe.model.model import Model
from rlpipe.numerics.tensors import identity


@dataclass(frozen=True)
class Coordinates:
    basis: Tensor
    """[term, coordinate]: the fixed terms are basis @ coordinates."""
    scales: Tensor
    """[component]: the spread that a coordinate of 1 stands for."""
    blocks: Sequence[Sequence[int]]
    own: Copies
    shared: Copies
    kin: Tensor
    """[term, component]: whether they belong to one parameter."""

    @classmethod
    def of(cls, model: Model) -> "Coordinates":
        """Coordinates in which a step of 1 is a large one, whatever the units of payoffs and covariates."""
        predictors, basis = model.predictors, model.predictors.basis.to(model.backend.device)
        units = {name: model.scales[name].unit for name in model.spec.free}
        scales = [
            units[name] / _size_where_used(predictors.columns.get(term), size)
            for (name, term), size in zip(predictors.components, predictors.sizes, strict=True)
        ]
        basis = basis * basis.new_tensor([units[name] for name, _ in predictors.terms])
        kin = basis.new_tensor([[a == b for b, _ in predictors.components] for a, _ in predictors.terms])
        return cls(basis, basis.new_tensor(scales), predictors.blocks, predictors.own, predictors.shared, kin)

    def sizes_at(self, x: Tensor) -> Tensor:
        """[problem, coordinate]: a large step from x. In a wide population, that is in proportion to its spread."""
        spreads, sizes = x[:, self.spreads].abs(), torch.ones_like(x)
        sizes[:, self.spreads] = (0.6 * spreads).clamp(min=0.6)
        if spreads.shape[1]:
            sizes[:, : self.sizes[0]] = (self.kin * spreads[:, None]).amax(2).clamp(min=1)
        return sizes

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The correlated components, one pair for each angle."""
        return [pair for block in self.blocks for pair in combinations(block, 2)]

    @cached_property
    def sizes(self) -> list[int]:
        return [len(self.basis), len(self.scales), len(self.pairs), len(self.shared)]

    @cached_property
    def spreads(self) -> slice:
        return slice(self.sizes[0], sum(self.sizes[:2]))

    @cached_property
    def angles(self) -> slice:
        return slice(self.spreads.stop, sum(self.sizes[:3]))

    def led_by(self, component: int) -> "Coordinates":
        """The coordinates in which `component` is the first of its block."""
        return replace(self, blocks=[sorted(block, key=lambda c: c != component) for block in self.blocks])

    def factor(self, x: Tensor) -> Tensor:
        """[problem, component, component]"""
        spreads = x[..., self.spreads] * self.scales
        return spreads[..., None] * self._sphere(x[..., self.angles])[0] if self.pairs else torch.diag_embed(spreads)

    def unpack(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The fixed terms and then the shared effects [problem, term]; the factor of a subject's own effects."""
        terms, factor = x[..., : self.sizes[0]] @ self.basis.T, self.factor(x)
        if self.shared:
            terms = torch.cat([terms, (self.shared.expand(factor) @ x[..., self.angles.stop :, None])[..., 0]], -1)
        return terms, self.own.expand(factor)

    def pull_back(self, x: Tensor, by_terms: Tensor, by_own: Tensor, by_shared: Tensor | float = 0) -> Tensor:
        """Turn a gradient in what `unpack` returns, and in the shared effects' factor, into one in x."""
        by_fixed, by_effects = by_terms[..., : self.sizes[0]], by_terms[..., self.sizes[0] :]
        by_factor = self.own.collect(by_own)
        if self.shared:
            through_effects = by_effects[..., None] * x[..., None, self.angles.stop :]
            by_factor = by_factor + self.shared.collect(through_effects + by_shared)
            by_effects = (by_effects[..., None, :] @ self.shared.expand(self.factor(x)))[..., 0, :]
        if not self.pairs:
            return torch.cat([by_fixed @ self.basis, by_factor.diagonal(0, -2, -1) * self.scales, by_effects], -1)
        unit, own, cotangent = self._sphere(x[..., self.angles])
        parts = by_factor * unit
        by_angle = (by_factor * own + parts @ self._after * cotangent) * (x[..., self.spreads] * self.scales)[..., None]
        rows, columns = self.places
        return torch.cat(
            [by_fixed @ self.basis, parts.sum(-1) * self.scales, by_angle[..., rows, columns], by_effects], -1
        )

    def pack(self, terms: Tensor, spreads: Tensor, correlation: Tensor) -> Tensor:
        order = terms.new_tensor([component for block in self.blocks for component in block], dtype=torch.long)
        root = torch.linalg.cholesky(correlation[:, order][:, :, order].lerp(identity(len(order), terms), 1e-10))
        back = order.argsort()
        unit = root[:, back][:, :, back]
        rows, columns = self.places
        angles = torch.atan2((unit.square() @ self._after).sqrt(), unit)[:, rows, columns]
        fixed, effects = terms[:, : self.sizes[0]], terms[:, self.sizes[0] :]
        if self.shared:
            standardise = torch.linalg.pinv(self.shared.expand(spreads[..., None] * unit), 1e-4)
            effects = (standardise @ effects[..., None])[..., 0]
        return torch.cat([torch.linalg.solve(self.basis, fixed.T).T, spreads / self.scales, angles, effects], 1)

    def describe(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The terms, the spreads and the correlation matrix: what `pack` takes."""
        spreads = x[..., self.spreads]
        unit = self._sphere(x[..., self.angles])[0] * torch.where(spreads < 0, -1.0, 1.0)[..., None]
        return self.unpack(x)[0], spreads.abs() * self.scales, (unit @ unit.mT).clamp(-1, 1)

    def quantities(self, x: Tensor) -> Tensor:
        """The fixed terms, the spreads and the correlation of each of `pairs`."""
        terms, spreads, correlation = self.describe(x)
        return torch.cat([terms[..., : self.sizes[0]], spreads, correlation[(..., *self.places)]], -1)

    def _sphere(self, angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The unit rows; each entry's derivative in its own angle; each angle's cotangent."""
        rows, columns = self.places
        cosine = identity(len(self.scales), angles).repeat(*angles.shape[:-1], 1, 1)
        sine = torch.ones_like(cosine)
        cosine[..., rows, columns], sine[..., rows, columns] = angles.cos(), angles.sin() + 1e-100
        before = torch.where(self._after > 0, sine[..., None, :], 1.0).prod(-1)
        return cosine * before, -sine * before, cosine / sine

    @cached_property
    def places(self) -> tuple[Tensor, Tensor]:
        """Of `pairs` in a lower triangle: their rows and their columns."""
        columns, rows = self.scales.new_tensor(self.pairs, dtype=torch.long).reshape(-1, 2).T
        return rows, columns

    @cached_property
    def _after(self) -> Tensor:
        """[k, j]: 1 if component k comes after component j in their block."""
        after = self.scales.new_zeros(len(self.scales), len(self.scales))
        after[self.places] = 1
        return after


def _size_where_used(column: NDArray[np.float64] | None, root_mean_square: float) -> float:
    """A level's column is mostly 0, yet its effect counts in full on the other rows."""
    return root_mean_square if column is None or not column.any() else root_mean_square / (column != 0).mean() ** 0.5
