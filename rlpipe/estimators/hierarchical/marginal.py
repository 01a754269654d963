"""The marginal log-likelihood of many problems, each a data set with stored points for every subject."""

from copy import copy
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.shared import Determinant
from rlpipe.estimators.integration.laplace import laplace, moving
from rlpipe.estimators.integration.redraw import Subjects, first_look, redraw
from rlpipe.estimators.integration.refine import SMOOTH, Accuracy, Plan, Review, has_grown, plan, review
from rlpipe.estimators.integration.stored import Integrals, Population, Stored
from rlpipe.estimators.population_priors import LogPrior, population_prior
from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import each

Integration = Literal["laplace", "quadrature", "importance", "none"]

# The fields with a row for each problem.
STATE = ("units", "weights", "draws", "floors", "determinant", "growing", "slots")
VARIANCE_PER_POINT = {"quadrature": 2e-7, "importance": 1e-6, "laplace": 1e-3}  # Laplace only starts from its points
# Points are drawn under a variance that is raised by this share of what one subject's data can resolve, so that they
# show the curvature even at a spread of zero. That adds no more than the last figure to a spread's coordinate.
ADDED_VARIANCE, WIDEST_FLOOR = {"quadrature": 0.01, "importance": 0.04, "laplace": 0.01}, 0.25


@dataclass
class Marginal:
    likelihood: Likelihood
    loadings: Tensor
    coordinates: Coordinates
    integration: Integration
    prior: LogPrior | None
    units: Tensor  # [problem, subject]
    weights: Tensor  # [problem, subject]: 0 if held out
    draws: Tensor  # [problem]: how often it has drawn points
    floors: Tensor  # [problem, effect]: added to the spreads under which it does
    determinant: Determinant
    growing: Tensor  # [problem, subject]: whether its last points found clearly more mass than those before
    slots: Tensor  # [problem, subject]: each one's place in `stored`, which problems may share
    stored: Stored = field(init=False)
    """Only if there are effects."""

    @classmethod
    def of(cls, likelihood: Likelihood, integration: Integration, x: Tensor) -> "Marginal":
        """A problem for each data set, with a first look at the subjects from the broad populations x."""
        model, units = likelihood.model, likelihood.units
        coordinates, loadings = Coordinates.of(model), model.predictors.all_loadings.to(x).contiguous()
        floors = WIDEST_FLOOR * coordinates.scales[list(coordinates.own.components)].repeat(len(x), 1)
        state = units.clone(), x.new_ones(units.shape), 0 * units[:, 0], floors, Determinant.empty(coordinates, len(x))
        marginal = cls(
            likelihood, loadings, coordinates, integration, population_prior(model), *state, units < 0, units.clone()
        )
        if coordinates.own:
            marginal.stored = marginal.explore(x)
        return marginal

    @property
    def size(self) -> int:
        """How many values are stored for a problem, on average."""
        if not self.coordinates.own:
            return self.loadings[:, :, 0].numel() + 1
        return int(self.stored.counts[self.slots].sum()) * self.stored.slopes[0].numel() // len(self.slots)

    def explore(self, x: Tensor) -> Stored:
        """Each problem's subjects, at points from its population x alone."""
        units = self.units.flatten()
        return first_look(Subjects(self.likelihood, units, self._anchors(each(x), x), 0 * units))

    def copies(self, problems: Tensor, coordinates: Coordinates | None = None) -> "Marginal":
        """New problems, which start as these are now."""
        copied = copy(self)
        vars(copied).update(
            {name: getattr(self, name)[problems] for name in STATE}, coordinates=coordinates or self.coordinates
        )
        return copied

    def adopt(self, problems: Tensor, other: "Marginal", theirs: Tensor) -> None:
        """Make `problems` what another's are now."""
        for name in STATE if len(problems) else ():
            getattr(self, name)[problems] = getattr(other, name)[theirs]
        if self.coordinates.own and other is not self:
            self._store((problems[:, None], each(self.loadings)), [other.stored.among(other.slots[theirs].flatten())])

    def __call__(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value [problem] and gradient [problem, coordinate], with any prior."""
        value, by_terms, by_factor = self._over_subjects(problems, *self.coordinates.unpack(x))
        gradient = self.coordinates.pull_back(x, by_terms, by_factor)
        if self.prior or self.coordinates.shared:
            shared, prior, slope = self.extra(problems, x)
            return value + shared + prior, gradient + slope
        return value, gradient

    def scores(self, problems: Tensor, x: Tensor, *, halved: bool = False) -> Tensor:
        """[problem, subject, coordinate]: each one's part of the gradient."""
        found = self.subjects(problems, x, halved=halved)
        by_terms = torch.einsum("psc,sct->pst", found.by_mean, self.loadings)
        return self.coordinates.pull_back(x[:, None], by_terms, found.by_factor) * self.weights[problems, :, None]

    def subjects(self, problems: Tensor, x: Tensor, *, halved: bool = False) -> Integrals:
        """Each field is [problem, subject, ...], for those held out too."""
        return self._integrals(problems, *self.coordinates.unpack(x), halved=halved)

    def posteriors(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The means and covariances of `subjects`, from the stored points whatever the integration."""
        population = self._population(*self.coordinates.unpack(x))
        mean, covariance = population  # with no effects, the factor is as empty as a covariance would be
        if self.coordinates.own:
            *_, mean, covariance = self.stored.integrals(self.slots[problems].flatten(), population)
        return mean.unflatten(0, (len(x), -1)), covariance.unflatten(0, (len(x), len(self.loadings)))

    def sample(self, x: Tensor, noise: Tensor) -> Tensor:
        """Draws [subject, effect, draw] from the posteriors of the one problem."""
        return self.stored.sample(self.slots[0], self._population(*self.coordinates.unpack(x)), noise.to(x))

    def extra(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What belongs to no subject: the shared effects' part of the value, the prior's, and their gradient."""
        coordinates, zeros = self.coordinates, x.new_zeros(len(x))
        shared, gradient = self.determinant[problems](coordinates, x) if coordinates.shared else (zeros, 0 * x)
        if not self.prior:
            return shared, zeros, gradient
        with torch.inference_mode(False), torch.enable_grad():
            y, basis, scales = x.clone().requires_grad_(), coordinates.basis.clone(), coordinates.scales.clone()
            prior = self.prior(y[:, : coordinates.sizes[0]] @ basis.T, y[:, coordinates.spreads].abs() * scales)
            (slope,) = torch.autograd.grad(prior.sum(), y)
        return shared, prior.detach(), gradient + slope

    def is_smooth(self, problems: Tensor) -> Tensor:
        """Whether nearly all the subjects' likelihoods have been seen to be nearly Gaussian."""
        if not self.coordinates.own:
            return torch.ones_like(problems, dtype=torch.bool)
        slots = self.slots[problems]
        return ((self.stored.roughness[slots] < SMOOTH) & (self.stored.own[slots] > 0)).double().mean(1) > 0.9

    def reach(self, problems: Tensor, x: Tensor) -> Tensor:
        """[problem, coordinate]: a move as far as the population is wide, or as a subject's data resolve."""
        coordinates, reach = self.coordinates, torch.full_like(x, torch.inf)
        if coordinates.own:
            components = list(coordinates.own.components)
            resolved = self._curvature(problems).rsqrt() / coordinates.scales[components]
            widths = reach[:, coordinates.spreads].clone()
            widths[:, components] = x[:, coordinates.spreads][:, components].hypot(resolved)
            widest = torch.where(coordinates.kin > 0, widths[:, None], 0).amax(2)
            reach[:, coordinates.spreads] = 0.6 * widths
            reach[:, : coordinates.sizes[0]] = widest.where(widest > 0, torch.inf)
        return reach

    def review(self, problems: Tensor, x: Tensor) -> Review:
        """Each field is [problem, subject]."""
        found = review(self.stored, self.slots[problems].flatten(), self._anchors(problems, x))
        return Review(*(part.view(len(problems), -1) for part in found))

    def refresh(self, problems: Tensor, x: Tensor, slack: Tensor, drift: float) -> tuple[Tensor, Tensor]:
        """Draw new points at x where the stored ones will not do, by the `Accuracy` asked.

        Returns which problems needed nothing, and each one's error in log-likelihood afterwards.
        """
        settled, error = torch.ones_like(problems, dtype=torch.bool), torch.zeros_like(slack)
        if self.coordinates.own:
            found = self.review(problems, x)
            accuracy = Accuracy(VARIANCE_PER_POINT[self.integration], slack[:, None], drift)
            wanted = plan(self.stored, self.slots[problems], found, accuracy, self.growing[problems])
            if not (settled := ~wanted.stale.any(1)).all():
                self._draw(problems, x, wanted)
            if self.integration != "laplace":
                error = self.stored.variance[self.slots[problems]].where(wanted.stale, found.variance).sum(1).sqrt()
        if self.coordinates.shared:
            settled &= (x - self.determinant.x[problems]).abs().amax(1) < drift
            if len(some := problems[~settled]):
                self.determinant[some] = Determinant.measure(
                    self._over_subjects, self._moving, self.coordinates, some, x[~settled]
                )
        return settled, error

    def _draw(self, problems: Tensor, x: Tensor, wanted: Plan) -> None:
        stale, slots, drawing = wanted.stale, self.slots[problems], wanted.stale.any(1)
        widest = WIDEST_FLOOR * self.coordinates.scales[list(self.coordinates.own.components)]
        curvature = self._curvature(problems)
        floors, before = (ADDED_VARIANCE[self.integration] / curvature).sqrt().minimum(widest), self.floors[problems]
        self.floors[problems] = floors.where(((floors / before).log2().abs() > 1) & drawing[:, None], before)
        self.draws[problems] += drawing

        rows, subjects = stale.nonzero().T
        places, anchor = (problems[rows], subjects), self._anchors(problems, x).among(stale.flatten())
        some = Subjects(self.likelihood, self.units[places], anchor, self.draws[places[0]])
        old = self.stored
        self._store(places, redraw(some, old, slots, wanted))
        self.growing[places] = has_grown(old, slots[stale], self.stored, self.slots[places], anchor)

    def _curvature(self, problems: Tensor) -> Tensor:
        """[problem, effect]: of the subjects' likelihoods, on average."""
        return self.stored.site[:, :, 1:].diagonal(0, 1, 2)[self.slots[problems]].mean(1).clamp(min=1e-12)

    def _store(self, places: tuple[Tensor, Tensor], parts: list[Stored]) -> None:
        """Put `parts` in these places among the slots, and keep no points that are out of use."""
        kept = torch.ones_like(self.slots, dtype=torch.bool)
        kept[places] = False
        used, self.slots[kept] = self.slots[kept].unique(return_inverse=True)
        self.slots[places] = len(used) + each(self.slots[places].flatten()).view_as(self.slots[places])
        self.stored = Stored.joined([self.stored.among(used), *parts] if len(used) else parts)

    def _anchors(self, problems: Tensor, x: Tensor) -> Population:
        terms, factor = self.coordinates.unpack(x)
        covariance = torch.baddbmm(self.floors[problems].square().diag_embed(), factor, factor.mT)
        return self._population(terms, torch.linalg.cholesky_ex(covariance)[0])

    def _population(self, terms: Tensor, factor: Tensor) -> Population:
        n_subjects, n_coefficients, _ = self.loadings.shape
        mean = (terms @ self.loadings.flatten(0, 1).T).view(len(terms) * n_subjects, n_coefficients)
        return Population(mean, factor.repeat_interleave(n_subjects, 0))

    def _integrals(self, problems: Tensor, terms: Tensor, factor: Tensor, *, halved: bool = False) -> Integrals:
        population, slots = self._population(terms, factor), self.slots[problems].flatten()
        if self.integration == "none":
            order = self.units[problems].flatten().argsort(stable=True)
            value, gradient = self.likelihood.at_points(self.units[problems].flatten()[order], population.mean[order])
            value[order], gradient[order] = value.clone(), gradient.clone()
            found = Integrals(value, gradient, population.factor, population.mean, population.factor)
        elif self.integration == "laplace":
            found = laplace(self.likelihood, self.units[problems].flatten(), population, self.stored.site[slots])
        else:
            found = self.stored.integrals(slots, population, halved=halved)
        return Integrals(*(part.unflatten(0, (len(problems), len(self.loadings))) for part in found))

    def _over_subjects(self, problems: Tensor, terms: Tensor, factor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self._summed(problems, *self._integrals(problems, terms, factor)[:3])

    def _moving(self, problems: Tensor, terms: Tensor, factor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.integration in ("none", "laplace"):
            return self._over_subjects(problems, terms, factor)
        sites, units = self.stored.site[self.slots[problems].flatten()], self.units[problems].flatten()
        found = moving(self.likelihood, units, self._population(terms, factor), sites)
        return self._summed(problems, *(part.unflatten(0, (len(problems), -1)) for part in found[:3]))

    def _summed(
        self, problems: Tensor, value: Tensor, by_mean: Tensor, by_factor: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        weights = self.weights[problems]
        by_terms = (by_mean * weights[:, :, None]).flatten(1) @ self.loadings.flatten(0, 1)
        return (value * weights).sum(1), by_terms, (by_factor * weights[:, :, None, None]).sum(1)
