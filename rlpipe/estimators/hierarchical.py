"""Maximum marginal likelihood, for any number of data sets on one design."""

import math

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators.bootstrap import refits
from rlpipe.estimators.chart import Chart
from rlpipe.estimators.diagnose import diagnose, is_curved
from rlpipe.estimators.interpret import chance_table, effects_of, percentile_ends, reliability_table
from rlpipe.estimators.intervals import balanced_signs, plausible_points, population_intervals, subject_intervals
from rlpipe.estimators.marginal import Integration, Marginal
from rlpipe.estimators.nodes import ladder
from rlpipe.estimators.optimise import safe_inverse
from rlpipe.estimators.population_priors import population_prior
from rlpipe.estimators.profile import profile_fixed
from rlpipe.estimators.result import Estimates, quantities
from rlpipe.estimators.search import Maximum, restart, search
from rlpipe.model import Likelihood, Model

MAX_QUADRATURE_EFFECTS = 3
WIDEST_SPREAD = 8.0  # on a logit or log scale, this puts most subjects at the very ends of the range
N_GUESSES = 16
N_RESTARTS = 3


def choose_integration(model: Model, settings: Fit) -> Integration:
    n_effects = len(model.predictors.effects)
    if settings.integration == "auto":
        return "quadrature" if n_effects <= MAX_QUADRATURE_EFFECTS else "importance"
    if settings.integration == "quadrature" and n_effects and len(ladder("quadrature", n_effects)) < 2:
        raise InputError(f"{n_effects} effects for each subject are too many for quadrature. Use integration: auto.")
    return settings.integration


def check_hierarchical(model: Model, settings: Fit) -> None:
    """Raise now what would go wrong in the fit. Keys are relative to the model."""
    population_prior(model)
    if len(model.subjects) < 2 and model.predictors.effects and not any(model.predictors.own.levels):
        message = "one subject cannot show how subjects differ. Give it the formula '~ 1', or use method: mle."
        raise InputError(message, ("parameters", model.predictors.effects[0][0]))
    if settings.intervals == "bootstrap" and model.trials.no_schedule:
        raise InputError(f"a bootstrap must simulate, but {model.trials.no_schedule}. Use intervals: profile.")


@torch.inference_mode()
def fit_hierarchical(
    model: Model, likelihood: Likelihood, settings: Fit, seed: int = 0, *, held_out: Tensor | None = None
) -> Estimates:
    """Subjects `held_out` [data set, subject] add nothing to the fit, but get their estimates and likelihoods."""
    check_hierarchical(model, settings)
    predictors, chart, integration = model.predictors, chart_of(model), choose_integration(model, settings)
    marginal = Marginal.of(likelihood, predictors.all_loadings, chart, integration, population_prior(model), held_out)
    starts = starting_points(model, likelihood, chart, marginal.weights)
    best = search(marginal, starts[:, 0])
    failed = (~(best.converged & is_curved(chart, best.information))).nonzero()[:, 0]
    restart(marginal, best, failed.repeat_interleave(N_RESTARTS), starts[failed, 1 : 1 + N_RESTARTS].flatten(0, 1))

    x, everyone = best.x, torch.arange(len(best.x))
    logliks, mean, covariance = marginal.posterior(everyone, x)
    shared, prior, _ = marginal.extra(everyone, x)
    loglik = (logliks * marginal.weights).sum(1) + shared
    best.converged &= loglik.isfinite()
    sound = best.converged & is_curved(chart, best.information)

    population = torch.nn.functional.pad(chart.quantities(x)[:, :, None], (0, 3), value=math.nan)
    resampled = []
    if len(some := sound.nonzero()[:, 0]) and x.shape[1]:
        own, peak, curvature = marginal.copies(some), (loglik + prior)[some], best.information[some]
        population[some] = population_intervals(own, predictors, x[some], peak, curvature, settings.intervals)
        if settings.intervals == "bootstrap":
            resampled = [refits(model, marginal, point, settings.n_boot, seed) for point in x[some]]
            population[some, :, 2:] = torch.stack([percentile_ends(chart.quantities(found)) for found in resampled])
    profiled = population[:, :, 2:] if settings.intervals in ("auto", "profile") else population[:, :, 2:] * math.nan
    plausible = plausible_points(chart, x, best.information, profiled)
    subjects = subject_intervals(marginal, model, x, plausible, mean, covariance)
    subjects[~sound, :, :, 1:] = math.nan

    draws, tables = _term_draws(chart, best, sound), {}
    if len(x) == 1 and held_out is None:

        def profile(rows: Tensor, critical: Tensor) -> Tensor:
            return profile_fixed(marginal, x, loglik + prior, best.information, rows, critical)[0]

        # A smooth's effects are no parameters: they can be neither profiled nor drawn anew for a bootstrap.
        plain = bool(sound) and not chart.shared
        intervals = "auto" if settings.intervals == "bootstrap" and not plain else settings.intervals
        own_draws = chart.unpack(torch.cat([x, *resampled]))[0] if intervals == "bootstrap" else draws[0]
        tables = effects_of(model, own_draws, intervals, profile if plain and intervals == "profile" else None)
        tables["reliability"] = reliability_table(model, mean[0], covariance[0])
        tables["chance"] = chance_table(model, likelihood(marginal.units[0], mean[0, :, :, None])[0][:, 0])

    status, detail = zip(*diagnose(model, chart, best), strict=True)
    refined = len(marginal.node_counts) > 1
    fits = {
        "loglik": (loglik + (best.correction * marginal.weights).sum(1)).numpy(),
        "status": status,
        "detail": pl.Series(detail, dtype=pl.String),
        "integration": marginal.integration if predictors.effects else "none",
        "nodes": x.new_tensor(marginal.node_counts)[marginal.rungs + refined].mean(1).numpy(),
        "loglik_error": (best.error[:, 0] if refined else loglik * math.nan).numpy(),
        "estimate_error": (best.error[:, 1] if refined else loglik * math.nan).numpy(),
        "min_ess": (
            marginal.effective_sizes(everyone, x).amin(1) if integration == "importance" else loglik * math.nan
        ).numpy(),
    }
    return Estimates(
        pl.DataFrame(fits, nan_to_null=True),
        quantities(predictors, chart.pairs),
        population,
        subjects,
        mean,
        fixed_draws=draws,
        tables=tables,
        subject_logliks=logliks + best.correction,
    )


def chart_of(model: Model) -> Chart:
    """Coordinates in which a step of 1 is a large one, whatever the units of payoffs and covariates."""
    predictors = model.predictors
    units = {
        name: 2 * model.typical_sd(name) if form.link.kind == "identity" else 1.0
        for name, form in model.spec.free.items()
    }
    scales = [units[name] / size for (name, _), size in zip(predictors.components, predictors.sizes, strict=True)]
    basis = predictors.basis * predictors.basis.new_tensor([units[name] for name, _ in predictors.terms])
    links = (model.spec.free[name].link.kind for name, _ in predictors.components)
    widest = basis.new_tensor([math.inf if link == "identity" else WIDEST_SPREAD for link in links])
    return Chart(basis, basis.new_tensor(scales), predictors.blocks, predictors.own, predictors.shared, widest)


def starting_points(model: Model, likelihood: Likelihood, chart: Chart, weights: Tensor) -> Tensor:
    """[data set, start, coordinate]: guesses around the typical values, the best for identical subjects first."""
    predictors, free = model.predictors, model.spec.free
    centre = [model.starts.get(name, model.typical_predictor(name)) for name in free]
    reach = [0 if name in model.starts else 6 * model.typical_sd(name) for name in free]
    offsets = torch.quasirandom.SobolEngine(max(1, len(free))).draw(N_GUESSES, dtype=torch.float64) - 0.5
    offsets = offsets[:, : len(free)].roll(-1, 0)  # the second Sobol point is the centre
    guesses = predictors.constant @ (offsets.new_tensor(centre) + offsets * offsets.new_tensor(reach)).T

    lanes = (predictors.loadings @ guesses).repeat(likelihood.n_sets, 1, 1)
    loglik = (likelihood(torch.arange(len(lanes)), lanes)[0].view(*weights.shape, -1) * weights[:, :, None]).sum(1)
    order = loglik.nan_to_num(-math.inf, -math.inf, -math.inf).argsort(dim=1, descending=True, stable=True)
    x = guesses.new_zeros(N_GUESSES, sum(chart.sizes))
    x[:, : chart.sizes[0]] = torch.linalg.solve(chart.basis, guesses).T
    x[:, chart.spreads], x[:, chart.angles] = 0.5, math.pi / 2
    return x[order]


def _term_draws(chart: Chart, best: Maximum, sound: Tensor) -> Tensor:
    """The terms' estimates, then points with exactly their covariance."""
    root = torch.linalg.cholesky_ex(safe_inverse(best.information, 1e-12))[0]
    root = torch.where(sound[:, None, None], root, math.nan)
    terms = chart.unpack(best.x)[0][:, None]
    moved = chart.unpack(best.x[:, None] + 1e-6 * balanced_signs(best.x.shape[1]) @ root.mT)[0]
    return torch.cat([terms, terms + (moved - terms) * 1e6], 1)
