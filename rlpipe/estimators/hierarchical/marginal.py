"""The marginal log-likelihood of many problems, each a data set with its own sites and node counts."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.laplace import laplace
from rlpipe.estimators.hierarchical.nodes import Method, ladder, nodes_of, rotations
from rlpipe.estimators.hierarchical.shared import Determinant
from rlpipe.estimators.placement import Moments, Placement, integrate, refit_site
from rlpipe.estimators.population_priors import LogPrior, population_prior
from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import each

Integration = Literal["laplace", "quadrature", "importance"]

STATE = ("units", "sites", "rungs", "finer", "weights", "determinant")  # the fields with a row for each problem
MAX_ANCHOR_PASSES = 8
ANCHOR_SPREAD = 0.05  # sites are fitted under at least this spread, so that they hold if it grows
ANCHOR_FLOOR = 1e-3
ANCHOR_MISFIT = 0.7


class Subjects(NamedTuple):
    """Each field is [problem, subject, ...]."""

    logliks: Tensor
    mean: Tensor
    """Of the coefficients."""
    covariance: Tensor
    effective_size: Tensor
    """How many equally weighted nodes the weighted ones are worth."""


@dataclass(frozen=True)
class Marginal:
    likelihood: Likelihood
    loadings: Tensor
    coordinates: Coordinates
    integration: Integration
    units: Tensor  # [problem, subject]
    sites: Tensor  # [problem, subject, effect, 1 + coefficient]
    rungs: Tensor  # [problem, subject]: the place of each one's working rule on the ladder
    finer: Tensor  # [problem, subject]: how many rungs above that its final rule lies
    weights: Tensor  # [problem, subject]: 0 if held out
    determinant: Determinant
    prior: LogPrior | None

    @classmethod
    def of(cls, likelihood: Likelihood, integration: Integration, held_out: Tensor | None = None) -> "Marginal":
        model, units = likelihood.model, likelihood.units
        coordinates, loadings = Coordinates.of(model), model.predictors.all_loadings.to(units.device).contiguous()
        sites = loadings.new_zeros(*units.shape, len(coordinates.own), 1 + loadings.shape[1])
        weights = sites.new_ones(units.shape) if held_out is None else (~held_out).to(sites)
        state = (
            units,
            sites,
            torch.zeros_like(units),
            torch.zeros_like(units),
            weights,
            Determinant.empty(coordinates, len(units)),
        )
        return cls(likelihood, loadings, coordinates, integration, *state, population_prior(model))

    def copies(self, problems: Tensor, coordinates: Coordinates | None = None) -> "Marginal":
        """New problems, which start as these are now."""
        return replace(
            self, coordinates=coordinates or self.coordinates, **{name: getattr(self, name)[problems] for name in STATE}
        )

    def final(self, beyond: int = 0) -> "Marginal":
        """The same problems and sites under the final rules, or those so many rungs `beyond` them."""
        rungs = (self.rungs + self.finer + beyond).clamp(max=len(self.node_counts) - 1)
        return replace(self, rungs=rungs, finer=torch.zeros_like(rungs))

    def adopt(self, problem: int, other: "Marginal", theirs: int) -> None:
        for name in STATE:
            getattr(self, name)[problem] = getattr(other, name)[theirs]

    @property
    def node_counts(self) -> tuple[int, ...]:
        rungs = ladder(self.method, len(self.coordinates.own))
        return (1,) if self.integration == "laplace" else tuple(rung.size for rung in rungs)

    def __call__(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value [problem] and gradient [problem, coordinate], with any prior."""
        value, by_terms, by_factor = self._over_subjects(problems, *self.coordinates.unpack(x))
        gradient = self.coordinates.pull_back(x, by_terms, by_factor)
        if self.prior or self.coordinates.shared:
            shared, prior, slope = self.extra(problems, x)
            return value + shared + prior, gradient + slope
        return value, gradient

    def by_subject(self, problems: Tensor, x: Tensor, rungs: Tensor) -> Tensor:
        """[problem, subject, 1 + coordinate]: each one's part of the same, under the given rules, held out or not."""
        value, by_mean, by_factor = self._each_subject(problems, *self.coordinates.unpack(x), rungs)
        by_terms = torch.einsum("psc,sct->pst", by_mean, self.loadings)
        return torch.cat([value[:, :, None], self.coordinates.pull_back(x[:, None], by_terms, by_factor)], 2)

    def extra(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What belongs to no subject: the shared effects' part of the value, the prior's, and their gradient."""
        coordinates, zeros = self.coordinates, x.new_zeros(len(x))
        shared, gradient = (
            self.determinant[problems](coordinates, x) if coordinates.shared else (zeros, torch.zeros_like(x))
        )
        if not self.prior:
            return shared, zeros, gradient
        with torch.inference_mode(False), torch.enable_grad():
            y, basis, scales = x.clone().requires_grad_(), coordinates.basis.clone(), coordinates.scales.clone()
            prior = self.prior(y[:, : coordinates.sizes[0]] @ basis.T, y[:, coordinates.spreads].abs() * scales)
            (slope,) = torch.autograd.grad(prior.sum(), y)
        return shared, prior.detach(), gradient + slope

    def posterior(self, problems: Tensor, x: Tensor) -> Subjects:
        placement, moments = self._integrate(problems, *self.coordinates.unpack(x), self.rungs[problems])
        to_coefficients, point = placement.to_coefficients, moments.points[:, :, :1]
        covariance = to_coefficients @ (moments.points - point @ point.mT) @ to_coefficients.mT
        mean = (to_coefficients @ point)[:, :, 0]
        parts = moments.value + placement.log_volume, mean, covariance, moments.concentration.reciprocal()
        return Subjects(*(part.unflatten(0, (len(problems), len(self.loadings))) for part in parts))

    def place(self, problems: Tensor, x: Tensor) -> Placement:
        return Placement.of(*self._prior(*self.coordinates.unpack(x)), self.sites[problems].flatten(0, 1))

    def anchor(self, problems: Tensor, x: Tensor) -> None:
        """Fit the sites to the posteriors at x. Between two calls the objective is one smooth function."""
        if self.coordinates.own:
            self._refit_sites(problems, x)
        if self.coordinates.shared:
            self.determinant[problems] = Determinant.measure(self._over_subjects, self.coordinates, problems, x)

    def _refit_sites(self, problems: Tensor, x: Tensor) -> None:
        terms, factor = self.coordinates.unpack(x)
        least = ANCHOR_SPREAD * self.coordinates.scales[list(self.coordinates.own.components)]
        mean, factor = self._prior(terms, torch.linalg.cholesky_ex(factor @ factor.mT + least.square().diag())[0])
        units, rungs = self.units[problems].flatten(), self.rungs[problems].flatten()
        sites, live = self.sites[problems].flatten(0, 1), each(units)
        for _ in range(MAX_ANCHOR_PASSES):
            placement = Placement.of(mean[live], factor[live], sites[live])
            moments = self._moments(units[live], placement, rungs[live], ANCHOR_FLOOR)
            sites[live], misfit = refit_site(placement, moments)
            live = live[misfit > ANCHOR_MISFIT]
            if not len(live):
                break
        self.sites[problems] = sites.view(len(problems), *self.sites.shape[1:])

    @property
    def method(self) -> Method:
        if self.integration == "laplace":  # its sites only say where to start the search for the mode
            return "quadrature" if len(self.coordinates.own) <= 3 else "importance"
        return self.integration

    def _prior(self, fixed: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
        n_subjects, n_coefficients, _ = self.loadings.shape
        mean = (fixed @ self.loadings.flatten(0, 1).T).view(len(fixed) * n_subjects, n_coefficients)
        return mean, factor[:, None].expand(-1, n_subjects, -1, -1).flatten(0, 1)

    def _over_subjects(self, problems: Tensor, terms: Tensor, factor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        value, by_mean, by_factor = self._each_subject(problems, terms, factor, self.rungs[problems])
        weights = self.weights[problems]
        by_terms = (by_mean * weights[:, :, None]).flatten(1) @ self.loadings.flatten(0, 1)
        return (value * weights).sum(1), by_terms, (by_factor * weights[:, :, None, None]).sum(1)

    def _each_subject(self, problems: Tensor, terms: Tensor, factor: Tensor, rungs: Tensor) -> tuple[Tensor, ...]:
        placement, moments = self._integrate(problems, terms, factor, rungs)
        parts = moments.value + placement.log_volume, *placement.gradient(moments)
        return tuple(part.reshape(*rungs.shape, *part.shape[1:]) for part in parts)

    def _integrate(self, problems: Tensor, terms: Tensor, factor: Tensor, rungs: Tensor) -> tuple[Placement, Moments]:
        units, (mean, factor) = self.units[problems].flatten(), self._prior(terms, factor)
        placement = Placement.of(mean, factor, self.sites[problems].flatten(0, 1))
        if self.integration == "laplace" and len(self.coordinates.own):
            return laplace(self.likelihood, units, mean, placement)
        return placement, self._moments(units, placement, rungs.flatten())

    def _moments(self, units: Tensor, placement: Placement, rungs: Tensor, floor: float = 0) -> Moments:
        places = placement.to_effects, placement.to_coefficients
        if self.method == "quadrature":
            return self._by_rung(units, *places, rungs, floor)
        turns = rotations(len(self.loadings), len(self.coordinates.own), units.device)[units % len(self.loadings)]
        found = self._by_rung(units, places[0].bmm(turns), places[1].bmm(turns), rungs, floor)
        return found._replace(points=turns.bmm(found.points).bmm(turns.mT), gradients=found.gradients.bmm(turns.mT))

    def _by_rung(
        self, units: Tensor, to_effects: Tensor, to_coefficients: Tensor, rungs: Tensor, floor: float
    ) -> Moments:
        rules, used = ladder(self.method, len(self.coordinates.own)), rungs.unique().tolist()

        def under(rung: int, group: Tensor | slice) -> Moments:
            nodes = nodes_of(rules[rung], units.device)
            return integrate(self.likelihood, units[group], to_effects[group], to_coefficients[group], nodes, floor)

        if len(used) == 1:
            return under(used[0], slice(None))
        groups = [(rungs == rung).nonzero()[:, 0] for rung in used]
        parts = map(under, used, groups)
        back = torch.cat(groups).argsort()
        return Moments(*(torch.cat(field)[back] for field in zip(*parts, strict=True)))
