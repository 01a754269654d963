"""Maximum marginal likelihood, for any number of data sets on one design."""

import math

import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators.hierarchical.bootstrap import refits
from rlpipe.estimators.hierarchical.combinations import Combinations
from rlpipe.estimators.hierarchical.diagnose import diagnose
from rlpipe.estimators.hierarchical.errors import Curvature
from rlpipe.estimators.hierarchical.interpret import effects_of
from rlpipe.estimators.hierarchical.intervals import plausible_points, population_intervals, subject_intervals
from rlpipe.estimators.hierarchical.marginal import Integration, Marginal
from rlpipe.estimators.hierarchical.profile import Profiler
from rlpipe.estimators.hierarchical.rivals import best_maximum
from rlpipe.estimators.hierarchical.search import HOPELESS, Maximum, restart, search
from rlpipe.estimators.integration.stored import Integrals
from rlpipe.estimators.population_priors import population_prior
from rlpipe.estimators.result import Estimates, column, quantities
from rlpipe.estimators.subjects import posterior_noise, subject_tables
from rlpipe.model import Likelihood, Model
from rlpipe.numerics.tensors import each

MAX_QUADRATURE_EFFECTS = 3
MAX_ATTEMPTS = 3  # at the intervals, whose profiles may come upon a higher maximum


def choose_integration(model: Model, settings: Fit) -> Integration:
    if not (n_effects := len(model.predictors.effects)):
        return "none"
    if settings.integration == "auto":
        return "quadrature" if n_effects <= MAX_QUADRATURE_EFFECTS else "importance"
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
def fit_hierarchical(model: Model, likelihood: Likelihood, settings: Fit, seed: int = 0) -> Estimates:
    marginal, best = best_maximum(likelihood, choose_integration(model, settings))
    for attempt in range(1, MAX_ATTEMPTS + 1):
        curvature, resampled = Curvature.at(marginal, best.x), []
        if settings.intervals == "bootstrap":
            resampled = [
                refits(marginal, x, settings.n_boot * good, seed)
                for x, good in zip(best.x, best.converged.tolist(), strict=True)
            ]
        fit = Combinations(Profiler(marginal, best, curvature.covariance), curvature, settings.intervals, resampled)
        population, higher = population_intervals(fit), fit.profiler.higher
        if attempt == MAX_ATTEMPTS or not higher or not len(restart(marginal, best, *fit.profiler.highest())):
            break

    x, coordinates = best.x, marginal.coordinates
    found = marginal.subjects(each(x), x)
    profiled = population[:, :, 2:] if settings.intervals in ("auto", "profile") else population[:, :, 2:] * math.nan
    subjects = subject_intervals(marginal, x, plausible_points(coordinates, x, curvature.information, profiled), found)
    subjects[~best.converged, :, :, 1:] = math.nan
    covariance = pad(found.covariance[0], (0, found.mean.shape[2] - found.covariance.shape[2]) * 2)
    tables = effects_of(fit) | subject_tables(likelihood, found.mean[0], covariance) if len(x) == 1 else {}
    return Estimates(
        _fit_rows(fit, found),
        quantities(model.predictors, coordinates.pairs),
        population,
        subjects,
        found.mean,
        posteriors=marginal.sample(x, posterior_noise(model)) if len(x) == 1 and coordinates.own else None,
        tables=tables,
        subject_logliks=found.value,
    )


@torch.inference_mode()
def predict_held_out(model: Model, settings: Fit, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """Marginal log-likelihoods [fold, subject] under populations fitted without the subjects `held_out` of each fold.

    Also whether each search converged. The folds start from the whole fit's points, and mostly need no others.
    """
    marginal, whole = best_maximum(Likelihood(model), choose_integration(model, settings))
    folds = marginal.units.new_zeros(len(held_out))
    marginal = marginal.copies(folds)
    marginal.weights = (~held_out).to(marginal.weights)
    best = search(marginal, whole.x[folds], slack=1)
    return marginal.subjects(each(folds), best.x).value.cpu(), best.converged.cpu()


def _fit_rows(fit: Combinations, found: Integrals) -> pl.DataFrame:
    marginal, best = fit.profiler.marginal, fit.profiler.best
    loglik = found.value.sum(1) + marginal.extra(each(best.x), best.x)[0]
    loglik = loglik.masked_fill(loglik < HOPELESS, math.nan)
    status, detail = zip(*diagnose(fit, found), strict=True)
    columns = {"nodes": torch.ones_like(loglik)} | dict.fromkeys(
        ["loglik_error", "estimate_error", "min_ess"], loglik * math.nan
    )
    if marginal.integration in ("quadrature", "importance"):
        columns |= _accuracy(marginal, best, fit.curvature)
    labels = {
        "status": status,
        "detail": pl.Series(detail, dtype=pl.String),
        "integration": [marginal.integration] * len(loglik),
    }
    return pl.DataFrame(
        {"loglik": column(loglik)} | labels | {name: column(values) for name, values in columns.items()}
    )


def _accuracy(marginal: Marginal, best: Maximum, curvature: Curvature) -> dict[str, Tensor]:
    problems, stored, review = each(best.x), marginal.stored, marginal.review(each(best.x), best.x)
    moves = (marginal.scores(problems, best.x, halved=True) - curvature.scores).nan_to_num(
        0, 0, 0
    ) @ curvature.covariance
    return {
        "nodes": stored.counts[marginal.slots].double().mean(1) * stored.slopes.shape[2],
        "loglik_error": best.error.hypot(review.drift.sum(1)),
        "estimate_error": (moves.square().sum(1) / curvature.covariance.diagonal(0, 1, 2)).amax(1).sqrt(),
        "min_ess": review.effective_size.amin(1),
    }
