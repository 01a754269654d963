"""The marginal log-likelihood of many problems, each a data set with its own sites and node counts."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from rlpipe.estimators.chart import Chart
from rlpipe.estimators.laplace import laplace
from rlpipe.estimators.nodes import Method, ladder, rotations
from rlpipe.estimators.subject import Moments, Placement, integrate, refit_site
from rlpipe.model import Likelihood

Integration = Literal["laplace", "quadrature", "importance"]

MAX_ANCHOR_PASSES = 8
ANCHOR_SPREAD = 0.05  # sites are fitted under at least this spread, so that they hold if it grows
ANCHOR_FLOOR = 1e-3
ANCHOR_MISFIT = 0.7


@dataclass(frozen=True)
class Marginal:
    likelihood: Likelihood
    loadings: Tensor
    chart: Chart
    integration: Integration
    units: Tensor  # [problem, subject]
    sites: Tensor  # [problem, subject, effect, 1 + coefficient]
    rungs: Tensor  # [problem, subject]: each one's place on the ladder of rules

    @classmethod
    def of(cls, likelihood: Likelihood, loadings: Tensor, chart: Chart, integration: Integration) -> "Marginal":
        n_subjects, n_coefficients, _ = loadings.shape
        units = torch.arange(likelihood.n_sets * n_subjects).view(-1, n_subjects)
        sites = torch.zeros(*units.shape, len(chart.scales), 1 + n_coefficients, dtype=torch.float64)
        return cls(likelihood, loadings, chart, integration, units, sites, torch.zeros_like(units))

    def copies(self, problems: Tensor, chart: Chart | None = None) -> "Marginal":
        """New problems, which start as these are now."""
        own = {name: getattr(self, name)[problems] for name in ("units", "sites", "rungs")}
        return replace(self, chart=chart or self.chart, **own)

    @property
    def node_counts(self) -> tuple[int, ...]:
        rungs = ladder(self._method, len(self.chart.scales))
        return (1,) if self.integration == "laplace" else tuple(rung.size for rung in rungs)

    def __call__(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value [problem] and gradient [problem, coordinate]."""
        value, by_mean, by_factor = self._terms(problems, x, self.rungs[problems])
        by_fixed = by_mean.flatten(1) @ self.loadings.flatten(0, 1)
        return value.sum(1), self.chart.pull_back(x, by_fixed, by_factor.sum(1))

    def by_subject(self, problems: Tensor, x: Tensor, rungs: Tensor) -> tuple[Tensor, Tensor]:
        """The same before the sum over subjects, under the given rules."""
        value, by_mean, by_factor = self._terms(problems, x, rungs)
        by_fixed = torch.einsum("psc,sct->pst", by_mean, self.loadings)
        return value, self.chart.pull_back(x[:, None], by_fixed, by_factor)

    def posterior(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The value, and each subject's coefficients: their mean and covariance."""
        placement, moments = self._integrate(problems, x, self.rungs[problems])
        to_coefficients, shape = placement.to_coefficients, (len(problems), len(self.loadings))
        point = moments.points[:, :, :1]
        covariance = to_coefficients @ (moments.points - point @ point.mT) @ to_coefficients.mT
        value = (moments.value + placement.log_volume).view(shape).sum(1)
        return value, (to_coefficients @ point)[:, :, 0].unflatten(0, shape), covariance.unflatten(0, shape)

    def place(self, problems: Tensor, x: Tensor) -> Placement:
        return Placement.of(*self._prior(*self.chart.unpack(x)), self.sites[problems].flatten(0, 1))

    def anchor(self, problems: Tensor, x: Tensor) -> None:
        """Fit the sites to the posteriors at x. Between two calls the objective is one smooth function."""
        if not len(self.chart.scales):
            return
        fixed, factor = self.chart.unpack(x)
        widened = factor @ factor.mT + torch.diag(ANCHOR_SPREAD * self.chart.scales).square()
        mean, factor = self._prior(fixed, torch.linalg.cholesky_ex(widened)[0])
        units, rungs = self.units[problems].flatten(), self.rungs[problems].flatten()
        sites, live = self.sites[problems].flatten(0, 1), torch.arange(len(units))
        for _ in range(MAX_ANCHOR_PASSES):
            placement = Placement.of(mean[live], factor[live], sites[live])
            moments = self._moments(units[live], placement, rungs[live], ANCHOR_FLOOR)
            sites[live], misfit = refit_site(placement, moments)
            live = live[misfit > ANCHOR_MISFIT]
            if not len(live):
                break
        self.sites[problems] = sites.view(len(problems), *self.sites.shape[1:])

    @property
    def _method(self) -> Method:
        if self.integration == "laplace":  # its sites only say where to start the search for the mode
            return "quadrature" if len(self.chart.scales) <= 3 else "importance"
        return self.integration

    def _prior(self, fixed: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
        n_subjects, n_coefficients, _ = self.loadings.shape
        mean = (fixed @ self.loadings.flatten(0, 1).T).view(len(fixed) * n_subjects, n_coefficients)
        return mean, factor[:, None].expand(-1, n_subjects, -1, -1).flatten(0, 1)

    def _terms(self, problems: Tensor, x: Tensor, rungs: Tensor) -> tuple[Tensor, ...]:
        placement, moments = self._integrate(problems, x, rungs)
        terms = moments.value + placement.log_volume, *placement.gradient(moments)
        return tuple(term.reshape(*rungs.shape, *term.shape[1:]) for term in terms)

    def _integrate(self, problems: Tensor, x: Tensor, rungs: Tensor) -> tuple[Placement, Moments]:
        units, (mean, factor) = self.units[problems].flatten(), self._prior(*self.chart.unpack(x))
        placement = Placement.of(mean, factor, self.sites[problems].flatten(0, 1))
        if self.integration == "laplace" and len(self.chart.scales):
            return laplace(self.likelihood, units, mean, placement)
        return placement, self._moments(units, placement, rungs.flatten())

    def _moments(self, units: Tensor, placement: Placement, rungs: Tensor, floor: float = 0) -> Moments:
        places = placement.to_effects, placement.to_coefficients
        if self._method == "quadrature":
            return self._by_rung(units, *places, rungs, floor)
        turns = rotations(len(self.loadings), len(self.chart.scales))[units % len(self.loadings)]
        value, points, gradients = self._by_rung(units, places[0].bmm(turns), places[1].bmm(turns), rungs, floor)
        return Moments(value, turns.bmm(points).bmm(turns.mT), gradients.bmm(turns.mT))

    def _by_rung(
        self, units: Tensor, to_effects: Tensor, to_coefficients: Tensor, rungs: Tensor, floor: float
    ) -> Moments:
        rules, used = ladder(self._method, len(self.chart.scales)), rungs.unique().tolist()
        if len(used) == 1:
            return integrate(self.likelihood, units, to_effects, to_coefficients, rules[used[0]].nodes(), floor)
        groups = [(rungs == rung).nonzero()[:, 0] for rung in used]
        parts = [
            integrate(
                self.likelihood, units[group], to_effects[group], to_coefficients[group], rules[rung].nodes(), floor
            )
            for group, rung in zip(groups, used, strict=True)
        ]
        back = torch.cat(groups).argsort()
        return Moments(*(torch.cat(field)[back] for field in zip(*parts, strict=True)))
