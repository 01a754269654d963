"""Empirical Bayes after Huys et al. (2011): each subject's posterior is taken as normal around its mode."""

import math

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.engine import LANES
from rlpipe.errors import InputError
from rlpipe.estimators.individual.cells import check_intervals, check_subject_effects_only
from rlpipe.estimators.intervals import FLAT_SE, t_quantiles
from rlpipe.estimators.result import Estimates, column, quantities
from rlpipe.estimators.subjects import posterior_noise
from rlpipe.model import Likelihood, Model
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.multistart import search_globally
from rlpipe.numerics.optimise import maximise, probe
from rlpipe.numerics.tensors import each, eigen, identity, safe_inverse, square_root

MAX_ITERATIONS = 1000
TOLERANCE = 1e-4  # of the change in a mean or in the covariance's factor, in usual spreads
MIN_CURVATURE = 0.1  # of a posterior, as a share of the prior's


def check_em(model: Model, settings: Fit) -> None:
    check_intervals(settings, "wald")
    check_subject_effects_only(model, "em")
    predictors = model.predictors
    for k, (name, term) in enumerate(predictors.coefficients):
        if (name, term) not in predictors.effects and predictors.loadings[:, k].any():
            raise InputError(
                f"em lets every coefficient vary by subject, but {term} has no subject effect. Add one, as in "
                "~ x + (1 + x | subject), or use method: hierarchical.",
                ("parameters", name),
            )
    if not predictors.effects or len(model.subjects) < 2:
        raise InputError("em needs several subjects, and a parameter to estimate. Use method: mle.")


class Population:
    """The current normal prior of each data set, and its subjects' modes. Effects are `mean + factor @ u`."""

    def __init__(self, model: Model, likelihood: Likelihood) -> None:
        predictors, self.coordinates, self.likelihood = model.predictors, Coordinates.of(model), likelihood
        n_sets, q = likelihood.n_sets, len(predictors.effects)
        self.units, self.identity = likelihood.units, identity(q, likelihood.units)
        self.loadings = predictors.loadings[:, :q].to(self.identity)
        self.padding = 0, len(predictors.coefficients) - q
        self.linked = self.identity.clone()
        for i, j in self.coordinates.pairs:
            self.linked[i, j] = self.linked[j, i] = 1
        centres = predictors.constant.new_tensor([model.scales[name].start for name in model.spec.free])
        self.fixed = (predictors.constant @ centres).to(self.identity).repeat(n_sets, 1)
        self.factor = torch.diag(2 * self.coordinates.scales).repeat(n_sets, 1, 1)
        self.mean = self.expected(self.fixed)
        self.modes = self.mean.clone()
        self.posterior = self.identity.repeat(*self.units.shape, 1, 1)
        """The covariance of u."""
        self.logliks = self.modes.new_zeros(self.units.shape)

    def expected(self, fixed: Tensor) -> Tensor:
        return torch.einsum("sqt,nt->nsq", self.loadings, fixed).contiguous()

    def __call__(self, units: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        factor = self.factor[units // self.units.shape[1]]
        effects = self.mean.flatten(0, 1)[units] + factor.bmm(u[:, :, None])[:, :, 0]
        value, gradient = self.likelihood.at_points(units, torch.nn.functional.pad(effects, self.padding))
        return value - u.square().sum(1) / 2, gradient[:, None, : u.shape[1]].bmm(factor)[:, 0] - u

    def search(self, n_starts: int) -> None:
        u = search_globally(self, self.units.flatten(), torch.logit, len(self.identity), n_starts).x
        self.modes = self.mean + u.view_as(self.mean) @ self.factor.mT

    def expect(self, sets: Tensor) -> None:
        """The E step. It leaves Laplace's approximation to each subject's marginal likelihood in `logliks`."""
        units, shape = self.units[sets].flatten(), self.units[sets].shape
        u = torch.linalg.solve_triangular(self.factor[sets], (self.modes - self.mean)[sets].mT, upper=False).mT
        found = maximise(self, units, u.flatten(0, 1), self.posterior[sets].flatten(0, 1), 1e-10, 50)
        posterior = safe_inverse(probe(self, units, found.x, 1e-5)[2], MIN_CURVATURE)
        self.modes[sets] = self.mean[sets] + found.x.unflatten(0, shape) @ self.factor[sets].mT
        self.posterior[sets] = posterior.unflatten(0, shape)
        self.logliks[sets] = (found.value + posterior.logdet() / 2).view(shape)

    def update(self, sets: Tensor) -> Tensor:
        """The M step, and how far it moved each population."""
        old, modes = self.factor[sets], self.modes[sets]
        weighted = torch.cholesky_inverse(old)[:, None] @ self.loadings
        normal = (self.loadings.mT @ weighted).sum(1)
        fixed = torch.linalg.solve_ex(normal, torch.einsum("nsqt,nsq->nt", weighted, modes))[0]
        mean = self.expected(fixed)
        scatter = (modes - mean).mT @ (modes - mean) / modes.shape[1] + old @ self.posterior[sets].mean(1) @ old.mT
        factor = torch.linalg.cholesky_ex(scatter * self.linked)[0]
        change = torch.cat([mean - self.mean[sets], (factor - old).mT], 1) / self.coordinates.scales
        self.fixed[sets], self.mean[sets], self.factor[sets] = fixed, mean, factor
        return change.abs().amax((1, 2))

    def sample(self, noise: Tensor) -> Tensor:
        """Draws [subject, effect, draw] from the first data set's posteriors."""
        return self.modes[0, :, :, None] + self.factor[0] @ square_root(self.posterior[0]) @ noise.to(self.factor)

    def settle(self) -> Tensor:
        """Alternate the steps, and say which data sets came to rest."""
        live = each(self.units)
        self.expect(live)
        for _ in range(MAX_ITERATIONS):
            change = self.update(live)
            self.expect(live)
            if not len(live := live[change > TOLERANCE]):
                break
        return self.logliks.isfinite().all(1).index_fill(0, live, False)


@torch.inference_mode()
def fit_em(model: Model, likelihood: Likelihood, settings: Fit, seed: int) -> Estimates:
    population = Population(model, likelihood)
    for _ in range(2):  # under the fitted prior, another of a subject's modes may be the highest
        population.search(settings.starts or LANES)
        converged = population.settle()

    table, of_fixed, curved = _estimates(population)
    subjects = model.to_natural(_subject_intervals(model, population, of_fixed))
    subjects[~(converged & curved), :, :, 1:] = math.nan
    status = [
        "not_converged" if not done else "converged" if sound else "flat"
        for done, sound in zip(converged.tolist(), curved.tolist(), strict=True)
    ]
    return Estimates(
        pl.DataFrame({"loglik": column(population.logliks.sum(1)), "status": status}),
        quantities(model.predictors, population.coordinates.pairs),
        table,
        subjects,
        torch.nn.functional.pad(population.modes, population.padding),
        posteriors=population.sample(posterior_noise(model)) if likelihood.n_sets == 1 else None,
        subject_logliks=population.logliks,
    )


def _subject_intervals(model: Model, population: Population, of_fixed: Tensor) -> Tensor:
    """On the link scale. A mode moves with the population's means, whose covariance is `of_fixed`."""
    factor = population.factor[:, None]
    averages = model.predictors.averages[:, :, : factor.shape[2]].to(factor)
    reach = averages @ factor @ population.posterior
    moves = reach @ torch.linalg.solve_triangular(factor, population.loadings, upper=False)
    variance = (reach * (averages @ factor)).sum(3) + (moves @ of_fixed[:, None] * moves).sum(3)
    sides = t_quantiles(factor.new_tensor([len(averages) - 1])) * factor.new_tensor([0, -1, 1])
    return averages @ population.modes[..., None] + sides * variance.sqrt()[..., None]


def _estimates(population: Population) -> tuple[Tensor, Tensor, Tensor]:
    """`Estimates.population`, the fixed terms' covariance if likelihoods were normal, and whether it is sound.

    Modes are not means, so these estimates are biased by more than that covariance shows. They get no intervals.
    """
    factor, loadings, eye = population.factor, population.loadings, population.identity
    whiten = torch.linalg.solve_triangular(factor, eye, upper=False)[:, None]
    weights = whiten.mT @ (eye - population.posterior) @ whiten  # each subject's marginal precision
    covariance = factor @ factor.mT
    sd = covariance.diagonal(0, 1, 2).sqrt()
    second, first = population.coordinates.places
    cor = covariance[:, first, second] / (sd[:, first] * sd[:, second])

    basis = population.coordinates.basis
    information = basis.T @ (loadings.mT @ weights @ loadings).sum(1) @ basis
    table = torch.nn.functional.pad(torch.cat([population.fixed, sd, cor], 1)[:, :, None], (0, 3), value=math.nan)
    return table, basis @ safe_inverse(information, 1e-12) @ basis.T, (eigen(information)[0] > FLAT_SE**-2).all(1)
