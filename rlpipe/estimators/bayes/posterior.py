"""One data set's joint posterior, in coordinates that make it close to a standard normal distribution.

A subject's effects are not coordinates themselves. Its coordinates z say where it lies within the posterior that its
site implies under the current population (`Placement`). That is the centred form where a subject's data are strong, and
the non-centred form where they are weak or a spread is near zero, so neither funnel arises. The effects that subjects
share are placed in the same way, as one more unit. Sites only choose coordinates: a poor one costs time, not accuracy.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlpipe.estimators.bayes.priors import Priors
from rlpipe.estimators.integration.placement import Moments, Placement
from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import identity, positive_part

Density = Callable[[Tensor], tuple[Tensor, Tensor]]
"""A log density and its gradient."""


class Layer(NamedTuple):
    """Units with effects, the subjects or the one that they share. Each field is [chain, unit, ...]."""

    effects: Tensor
    """Standard normal in the prior."""
    values: Tensor
    """The coefficients, those with effects first."""
    slopes: Tensor
    """The gradient in those of the layer below: for subjects, of their likelihood."""


class Point(NamedTuple):
    """Each tensor's first axis is the chain."""

    position: Tensor
    value: Tensor
    gradient: Tensor
    layers: list[Layer]
    """The subjects, then any shared effects."""


class Posterior:
    """A position holds the fixed terms, the spreads, the partial correlations, the shared z and the subjects' z.

    A spread is |sinh| of its coordinate, so zero is an ordinary point and a long tail is short. A partial correlation
    is the tanh of its own.
    """

    def __init__(self, likelihood: Likelihood, units: Tensor, coordinates: Coordinates, priors: Priors) -> None:
        self.likelihood, self.units, self.coordinates, self.priors = likelihood, units, coordinates, priors
        loadings = likelihood.model.predictors.all_loadings.to(coordinates.basis)
        n_subjects, n_coefficients, n_terms = loadings.shape
        self.sizes = [*coordinates.sizes, n_subjects * len(coordinates.own)]
        self.sites = [loadings.new_zeros(n_subjects, len(coordinates.own), 1 + n_coefficients)]
        if coordinates.shared:
            self.sites.append(loadings.new_zeros(1, len(coordinates.shared), 1 + n_terms))
        self._loadings = loadings.roll(len(coordinates.shared), 2).flatten(0, 1)  # the shared effects first
        # These powers of 1 - r^2 make each block's correlation matrix uniform (Lewandowski, Kurowicka & Joe 2009).
        powers = [
            (len(block) - j) / 2 for block in coordinates.blocks for j in range(len(block)) for _ in block[j + 1 :]
        ]
        self._powers = loadings.new_tensor(powers)

    def __call__(self, position: Tensor) -> Point:
        coordinates, n_fixed, n_shared = self.coordinates, self.sizes[0], self.sizes[3]
        _, spreads, partial, shared_z, z = position.split(self.sizes, 1)
        x, fixed, factor = self._population(position)
        terms, shared = self._terms(fixed, factor, shared_z)
        placement = self._place_subjects(terms, factor)
        point = pad(z.reshape(len(placement.root), -1, 1), (0, 0, 1, 0), value=1)
        values = placement.to_coefficients.bmm(point).view(len(x), len(self.units), -1)
        loglik, slopes = _in_lanes(self.likelihood, self.units, values)
        subjects, value, by_mean, by_own, by_z = _integrand(placement, point, values, slopes)
        value, by_terms = value + loglik.sum(1), by_mean @ self._loadings
        layers, by_shared, by_shared_z = [subjects], x.new_zeros(()), shared_z
        if shared:
            point = pad(shared_z[:, :, None], (0, 0, 1, 0), value=1)
            layer, more, by_terms, by_shared, by_shared_z = _integrand(shared, point, terms[:, None], by_terms[:, None])
            layers, value = [subjects, layer], value + more

        prior, by_prior = self.priors(torch.cat([fixed, x[:, coordinates.spreads] * coordinates.scales], 1))
        by_fixed = pad(by_terms[:, n_shared:] + by_prior[:, :n_fixed], (0, n_shared))
        by_fixed, by_spreads, by_angles, _ = coordinates.pull_back(x, by_fixed, by_own, by_shared).split(
            coordinates.sizes, 1
        )
        stretch = spreads.cosh()
        value = value + prior + stretch.log().sum(1)
        by_spreads = (
            by_spreads + by_prior[:, n_fixed:] * coordinates.scales
        ) * stretch * spreads.sign() + spreads.tanh()
        if coordinates.pairs:
            stretch = partial.cosh()
            value = value - 2 * stretch.log() @ self._powers
            by_angles = -by_angles / stretch - 2 * self._powers * partial.tanh()
        return Point(position, value, torch.cat([by_fixed, by_spreads, by_angles, by_shared_z, by_z], 1), layers)

    def of_subjects(self, position: Tensor) -> Callable[[Tensor | slice], Density]:
        """For any choice of subjects: given all else, each one's log density in its z [chain, subject, effect]."""
        _, fixed, factor = self._population(position)
        placement = self._place_subjects(self._terms(fixed, factor, position.split(self.sizes, 1)[3])[0], factor)
        # One product then gives both coefficients and effects.
        both = torch.cat([placement.to_coefficients, placement.to_effects], 1).unflatten(0, (len(position), -1))
        return lambda who: _given_places(self.likelihood, self.units[who], both[:, who].flatten(0, 1))

    def refit(self, seen: Sequence[Point]) -> Point:
        """Fit the sites to these points. Returns the last of them in the new coordinates."""
        for k, site in enumerate(self.sites):
            values, slopes = (torch.cat([point.layers[k][field] for point in seen]).transpose(0, 1) for field in (1, 2))
            self.sites[k] = _regress(values, slopes[:, :, : site.shape[1]])
        position, layers = seen[-1].position.clone(), seen[-1].layers
        *_, shared_z, z = position.split(self.sizes, 1)
        _, fixed, factor = self._population(position)
        if shared := self._terms(fixed, factor, shared_z)[1]:
            shared_z.copy_(_locate(shared, layers[1].effects))
        z.copy_(_locate(self._place_subjects(self._terms(fixed, factor, shared_z)[0], factor), layers[0].effects))
        return self(position)

    def quantities(self, position: Tensor) -> Tensor:
        """The fixed terms, the spreads and the correlations."""
        return self.coordinates.quantities(self._population(position)[0])

    def _population(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The hierarchical fit's coordinates with no shared effects, the fixed terms, and the components' factor."""
        fixed, spreads, partial, shared_z = position[..., : sum(self.coordinates.sizes)].split(
            self.coordinates.sizes, -1
        )
        x = torch.cat([fixed, spreads.abs().sinh(), partial.tanh().acos(), torch.zeros_like(shared_z)], -1)
        return x, fixed @ self.coordinates.basis.T, self.coordinates.factor(x)

    def _terms(self, fixed: Tensor, factor: Tensor, shared_z: Tensor) -> tuple[Tensor, Placement | None]:
        """The shared effects and then the fixed terms, and where the former are placed."""
        if not self.coordinates.shared:
            return fixed, None
        mean, site = pad(fixed, (self.sizes[3], 0)), self.sites[1].expand(len(fixed), -1, -1)
        placement = Placement.of(mean, self.coordinates.shared.expand(factor), site)
        return placement.to_coefficients.bmm(pad(shared_z, (1, 0), value=1)[:, :, None])[:, :, 0], placement

    def _place_subjects(self, terms: Tensor, factor: Tensor) -> Placement:
        mean = (terms @ self._loadings.T).view(len(terms) * len(self.units), -1)
        own = self.coordinates.own.expand(factor).repeat_interleave(len(self.units), 0)
        return Placement.of(mean, own, self.sites[0].repeat(len(terms), 1, 1))


def _in_lanes(likelihood: Likelihood, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The likelihood at [chain, subject, coefficient]."""
    loglik, gradient = likelihood(units, coefficients.permute(1, 2, 0))
    return loglik.T, gradient.permute(2, 0, 1)


def _given_places(likelihood: Likelihood, units: Tensor, places: Tensor) -> Density:
    """`places` [chain * subject, coefficient and then effect, 1 + effect] take (1, z) to those."""
    centre, spread = places[:, None, :, 0].contiguous(), places[:, :, 1:].contiguous()
    turned, n_coefficients = spread.mT.contiguous(), spread.shape[1] - spread.shape[2]

    def density(z: Tensor) -> tuple[Tensor, Tensor]:
        moved = torch.baddbmm(centre, z.reshape(len(places), 1, -1), turned).view(*z.shape[:2], -1)
        loglik, slopes = _in_lanes(likelihood, units, moved[:, :, :n_coefficients])
        effects = moved[:, :, n_coefficients:]
        gradient = torch.cat([slopes, -effects], 2).view(len(places), 1, -1).bmm(spread)
        return loglik - torch.linalg.vecdot(effects, effects) / 2, gradient.view(z.shape)

    return density


def _integrand(
    placement: Placement, point: Tensor, values: Tensor, slopes: Tensor
) -> tuple[Layer, Tensor, Tensor, Tensor, Tensor]:
    """For each chain: the log density of its z, and the whole gradient in its means, its factor and its z."""
    n_chains, n_units, _ = values.shape
    q, effects, slope = placement.root.shape[1], placement.to_effects.bmm(point), slopes.reshape(len(point), -1, 1)
    value = placement.log_volume - effects.square().sum((1, 2)) / 2
    by_mean, by_factor = placement.gradient(Moments(value, point * point.mT, slope * point.mT))
    by_z = (slope[:, :q].mT.bmm(placement.factor) - effects.mT).bmm(placement.to_effects[:, :, 1:])
    return (
        Layer(effects.view(n_chains, n_units, q), values, slopes),
        value.view(n_chains, -1).sum(1),
        by_mean.reshape(n_chains, -1),
        by_factor.view(n_chains, n_units, q, q).sum(1),
        by_z.view(n_chains, n_units * q),
    )


def _locate(placement: Placement, effects: Tensor) -> Tensor:
    """The z [chain, unit * effect] that give these effects."""
    offsets = effects.flatten(0, 1)[:, :, None] - placement.to_effects[:, :, :1]
    return placement.root.mT.bmm(offsets).view(effects.shape).flatten(1)


def _regress(values: Tensor, slopes: Tensor) -> Tensor:
    """Sites, from the regression of slopes [unit, draw, effect] on values [unit, draw, coefficient]."""
    q, centre, size = slopes.shape[2], values.mean(1, keepdim=True), values.std(1, keepdim=True) + 1e-100
    standard = (values - centre) / size
    scatter = standard.mT @ standard + 1e-3 * identity(values.shape[2], values)
    curvature = -torch.linalg.solve(scatter, standard.mT @ slopes).mT * size[:, :, :q].mT
    own = curvature[:, :, :q]
    own.copy_(positive_part(own))
    curvature = curvature / (size * size[:, :, :q].mT)
    return torch.cat([slopes.mean(1)[:, :, None] + curvature @ centre.mT, curvature], 2)
