"""Maximum marginal likelihood, for any number of data sets on one design."""

import math

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators.chart import Chart
from rlpipe.estimators.intervals import Z, population_intervals, quantity_values, subject_intervals
from rlpipe.estimators.marginal import Integration, Marginal
from rlpipe.estimators.nodes import ladder
from rlpipe.estimators.optimise import safe_inverse
from rlpipe.estimators.result import Estimates, quantities
from rlpipe.estimators.search import Maximum, search
from rlpipe.formula import INTERCEPT
from rlpipe.model import Likelihood, Model

MAX_QUADRATURE_EFFECTS = 4
N_STARTS = 16
FLAT_SE = 5.0  # in the chart's coordinates, where that spans the whole of a rate's range
NEAR_BOUND = 1e-4  # of a parameter's range


def choose_integration(model: Model, settings: Fit) -> Integration:
    n_effects = len(model.predictors.effects)
    if settings.integration == "auto":
        return "quadrature" if n_effects <= MAX_QUADRATURE_EFFECTS else "importance"
    if settings.integration == "quadrature" and n_effects and len(ladder("quadrature", n_effects)) < 2:
        raise InputError(f"{n_effects} effects for each subject are too many for quadrature. Use integration: auto.")
    return settings.integration


@torch.inference_mode()
def fit_hierarchical(model: Model, likelihood: Likelihood, settings: Fit) -> Estimates:
    predictors, chart = model.predictors, chart_of(model)
    marginal = Marginal.of(likelihood, predictors.loadings, chart, choose_integration(model, settings))
    best = search(marginal, _start(model, likelihood, chart))
    x = best.x
    peak, mean, covariance = marginal.posterior(torch.arange(len(x)), x)

    variances = safe_inverse(best.information, 1e-12).diagonal(0, 1, 2)[:, : chart.sizes[0]]
    curved = (torch.linalg.eigvalsh(best.information) > 1e-6).all(1) & (variances < FLAT_SE**2).all(1)
    population = x.new_full((*x.shape, 4), math.nan)
    population[:, :, 0] = quantity_values(chart, x)
    if len(sound := (best.converged & curved).nonzero()[:, 0]) and x.shape[1]:
        population[sound] = population_intervals(
            marginal.copies(sound),
            predictors,
            x[sound],
            peak[sound],
            best.information[sound],
            settings.intervals,
        )
    subjects = subject_intervals(marginal, model, x, _uncertainty(chart, best, population), mean, covariance)
    subjects[~(best.converged & curved), :, :, 1:] = math.nan

    problems = {
        "not_converged": ~(best.converged & peak.isfinite()),
        "at_bound": _at_bound(model, chart.unpack(x)[0]),
        "flat": ~curved,
        "imprecise": ~best.accurate,
    }
    status = [next((name for name, found in problems.items() if found[k]), "converged") for k in range(len(x))]
    refined = len(marginal.node_counts) > 1
    fits = {
        "loglik": (peak + best.correction).numpy(),
        "status": status,
        "integration": marginal.integration if predictors.effects else "none",
        "nodes": x.new_tensor(marginal.node_counts)[marginal.rungs + refined].mean(1).numpy(),
        "loglik_error": best.error[:, 0].numpy() if refined else None,
        "estimate_error": best.error[:, 1].numpy() if refined else None,
    }
    errors = {"loglik_error": pl.Float64, "estimate_error": pl.Float64}
    table = pl.DataFrame(fits, schema_overrides=errors, nan_to_null=True)
    return Estimates(table, quantities(predictors, chart.pairs), population, subjects, mean)


def chart_of(model: Model) -> Chart:
    """Coordinates in which a step of 1 is a large one, whatever the units of payoffs and covariates."""
    predictors = model.predictors
    units = {
        name: 2 * model.typical_sd(name) if form.link.kind == "identity" else 1.0
        for name, form in model.spec.free.items()
    }
    sizes = {name: math.sqrt((values**2).mean()) or 1 for name, values in predictors.columns.items()}
    scales = [units[name] / (1 if column == INTERCEPT else sizes[column]) for name, column in predictors.effects]
    basis = predictors.basis * predictors.basis.new_tensor([units[name] for name, _ in predictors.terms])
    return Chart(basis, basis.new_tensor(scales), predictors.blocks)


def _start(model: Model, likelihood: Likelihood, chart: Chart) -> Tensor:
    """The best of a few guesses around the typical values, all subjects being alike; then a usual spread."""
    predictors, free = model.predictors, model.spec.free
    centre = [model.starts.get(name, model.typical_predictor(name)) for name in free]
    reach = [0 if name in model.starts else 6 * model.typical_sd(name) for name in free]
    offsets = torch.quasirandom.SobolEngine(max(1, len(free))).draw(N_STARTS, dtype=torch.float64) - 0.5
    offsets = offsets[:, : len(free)].roll(-1, 0)  # the second Sobol point is the centre
    guesses = predictors.constant @ (offsets.new_tensor(centre) + offsets * offsets.new_tensor(reach)).T

    lanes = (predictors.loadings @ guesses).repeat(likelihood.n_sets, 1, 1)
    loglik = likelihood(torch.arange(len(lanes)), lanes)[0].view(likelihood.n_sets, -1, N_STARTS).sum(1)
    fixed = guesses.T[loglik.nan_to_num(-math.inf, -math.inf, -math.inf).argmax(1)]
    n_effects = len(chart.scales)
    uncorrelated = torch.eye(n_effects, dtype=torch.float64).expand(len(fixed), -1, -1)
    return chart.pack(fixed, (0.5 * chart.scales).expand(len(fixed), -1), uncorrelated)


def _uncertainty(chart: Chart, best: Maximum, population: Tensor) -> Tensor:
    """A square root of the estimates' covariance. Near zero, a spread's interval says more than its curvature."""
    covariance = safe_inverse(best.information, 1.0)
    spreads = slice(chart.sizes[0], sum(chart.sizes[:2]))
    reach = (population[:, spreads, 3] - population[:, spreads, 0]) / (Z * chart.scales)
    stretch = torch.ones_like(best.x)
    profiled = (reach / covariance.diagonal(0, 1, 2)[:, spreads].sqrt()).nan_to_num(1, 1)
    stretch[:, spreads] = profiled.clamp(max=1)
    return stretch[:, :, None] * torch.linalg.cholesky_ex(covariance)[0]


def _at_bound(model: Model, fixed: Tensor) -> Tensor:
    """Whether some subjects' typical value of a bounded parameter has all but reached a bound."""
    predictors = model.predictors
    typical = torch.einsum("spc,sct,nt->pns", predictors.averages, predictors.loadings, fixed)
    found = torch.zeros(len(fixed), dtype=torch.bool)
    for values, (name, form) in zip(typical, model.spec.free.items(), strict=True):
        link = form.link
        margin = NEAR_BOUND * (link.upper - link.lower if math.isfinite(link.upper) else abs(model.typical(name)))
        natural = link.to_natural(values)
        found |= ((natural < link.lower + margin) | (natural > link.upper - margin)).any(1)
    return found
