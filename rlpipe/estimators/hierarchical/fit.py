"""Maximum marginal likelihood, for any number of data sets on one design."""

import math

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators.hierarchical.bootstrap import refits
from rlpipe.estimators.hierarchical.diagnose import diagnose, is_curved
from rlpipe.estimators.hierarchical.interpret import effects_of, subject_tables
from rlpipe.estimators.hierarchical.marginal import Integration, Marginal
from rlpipe.estimators.hierarchical.nodes import ladder
from rlpipe.estimators.hierarchical.search import Maximum, restart, search
from rlpipe.estimators.intervals import percentile_ends, plausible_points, population_intervals, subject_intervals
from rlpipe.estimators.population_priors import population_prior
from rlpipe.estimators.result import Estimates, column, quantities
from rlpipe.estimators.starts import starting_points
from rlpipe.model import Likelihood, Model
from rlpipe.numerics.tensors import each

MAX_QUADRATURE_EFFECTS = 3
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
    marginal = Marginal.of(likelihood, choose_integration(model, settings), held_out)
    coordinates, best = marginal.coordinates, _maximum(marginal)
    x, finest = best.x, marginal.final(beyond=1)
    logliks, mean, covariance, effective_size = finest.posterior(each(x), x)
    loglik = (logliks * marginal.weights).sum(1) + marginal.extra(each(x), x)[0]
    best.converged &= loglik.isfinite()
    sound = best.converged & is_curved(coordinates, best.information)

    population = torch.nn.functional.pad(coordinates.quantities(x)[:, :, None], (0, 3), value=math.nan)
    resampled = []
    if len(some := sound.nonzero()[:, 0]) and x.shape[1]:
        own, curvature = marginal.copies(some), best.information[some]
        population[some] = population_intervals(own, x[some], curvature, settings.intervals)
        if settings.intervals == "bootstrap":
            resampled = [refits(marginal, point, settings.n_boot, seed) for point in x[some]]
            population[some, :, 2:] = torch.stack(
                [percentile_ends(coordinates.quantities(found)) for found in resampled]
            )
    profiled = population[:, :, 2:] if settings.intervals in ("auto", "profile") else population[:, :, 2:] * math.nan
    subjects = subject_intervals(
        marginal, x, plausible_points(coordinates, x, best.information, profiled), mean, covariance
    )
    subjects[~sound, :, :, 1:] = math.nan

    tables = {}
    if len(x) == 1 and held_out is None:
        tables = effects_of(marginal, best, settings.intervals, bool(sound), resampled)
        tables |= subject_tables(likelihood, mean[0], covariance[0])
    return Estimates(
        _fit_rows(finest, best, loglik, effective_size),
        quantities(model.predictors, coordinates.pairs),
        population,
        subjects,
        mean,
        tables=tables,
        subject_logliks=logliks,
    )


def _maximum(marginal: Marginal) -> Maximum:
    starts = starting_points(marginal.likelihood, marginal.coordinates, marginal.weights)
    best = search(marginal, starts[:, 0])
    failed = (~(best.converged & is_curved(marginal.coordinates, best.information))).nonzero()[:, 0]
    restart(marginal, best, failed.repeat_interleave(N_RESTARTS), starts[failed, 1 : 1 + N_RESTARTS].flatten(0, 1))
    return best


def _fit_rows(marginal: Marginal, best: Maximum, loglik: Tensor, effective_size: Tensor) -> pl.DataFrame:
    status, detail = zip(*diagnose(marginal.likelihood.model, marginal.coordinates, best), strict=True)
    refined, sampled, blank = len(marginal.node_counts) > 1, marginal.integration == "importance", loglik * math.nan
    columns = {
        "loglik": column(loglik),
        "status": status,
        "detail": pl.Series(detail, dtype=pl.String),
        "integration": [marginal.integration if marginal.coordinates.own else "none"] * len(loglik),
        "nodes": column(loglik.new_tensor(marginal.node_counts)[marginal.rungs].mean(1)),
        "loglik_error": column(best.error[:, 0] if refined else blank),
        "estimate_error": column(best.error[:, 1] if refined else blank),
        "min_ess": column(effective_size.amin(1) if sampled else blank),
    }
    return pl.DataFrame(columns)
