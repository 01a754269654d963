"""One model's fit to the data, as tidy tables."""

from math import nan
from time import perf_counter

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.estimators import ESTIMATORS, Estimates, Quantity, estimate, long_table, quantity_labels
from rlpipe.formula import INTERCEPT
from rlpipe.model import Likelihood, Model

Tables = dict[str, pl.DataFrame]
ESTIMATE_COLUMNS = ["estimate", "se", "lower", "upper", "natural", "natural_lower", "natural_upper"]


def fit_tables(model: Model, settings: Fit, seed: int) -> tuple[Tables, Estimates]:
    likelihood, simulates = Likelihood(model), ESTIMATORS[settings.method].simulates
    engine = model.engine("simulate") if simulates else likelihood.engine
    began = perf_counter() - engine.compile_seconds
    found = estimate(model, likelihood, settings, seed)
    effort = {"seconds": pl.lit(perf_counter() - engine.compile_seconds - began), "engine": pl.lit(engine.name)}

    trace = None if model.why_no_likelihood else trace_table(model, found.coefficients[0])
    terms = pl.DataFrame(list(model.predictors.coefficients), {"parameter": pl.String, "term": pl.String}, orient="row")
    subjects, parameters = subject_labels(model)
    fits = _fit_row(model, found) if found.subject_fits is None else _subject_rows(model, found.subject_fits, trace)
    fits = fits.with_columns(*criteria(pl.col("n_par"), pl.col("n_obs")), **effort)
    first = ["subject", "loglik", "n_obs", "n_par", "aic", "bic", "status", "seconds", "engine"]
    tables = {
        "fits": fits.with_columns(pl.col("seconds") / fits.height).select(*first, pl.exclude(first)),
        "estimates": estimates_table(model, found.quantities, found.population[0]),
        "subjects": long_table(found.subjects[0], ["estimate", "lower", "upper"], subjects, parameters),
        "coefficients": long_table(found.coefficients[0, :, :, None], ["estimate"], subjects, terms),
    }
    if found.posteriors is not None:
        _, n_effects, n_draws = found.posteriors.shape
        draws = pl.DataFrame({"draw": range(1, n_draws + 1)})
        tables["posteriors"] = long_table(found.posteriors[..., None], ["value"], subjects, terms[:n_effects], draws)
    return tables | ({} if trace is None else {"trace": trace}) | dict(found.tables), found


def criteria(n_par: pl.Expr, n_obs: pl.Expr) -> list[pl.Expr]:
    deviance = -2 * pl.col("loglik")
    return [(deviance + 2 * n_par).alias("aic"), (deviance + n_obs.log() * n_par).alias("bic")]


def estimates_table(model: Model, quantities: list[Quantity], population: Tensor) -> pl.DataFrame:
    natural = torch.full_like(population[:, 1:], torch.nan)
    for k, (parameter, term, kind) in enumerate(quantities):
        if (term, kind) == (INTERCEPT, "fixed"):
            natural[k] = model.spec.free[parameter].link.to_natural(population[k, [0, 2, 3]])
    return long_table(torch.cat([population, natural], 1), ESTIMATE_COLUMNS, quantity_labels(quantities))


def subject_labels(model: Model) -> tuple[pl.DataFrame, pl.DataFrame]:
    parameters = pl.Series("parameter", list(model.spec.free), pl.String)
    return pl.DataFrame({"subject": model.subjects}), parameters.to_frame()


def fitted_coefficients(model: Model, coefficients: pl.DataFrame) -> Tensor:
    """[subject, coefficient], from the table of that name."""
    return torch.tensor(coefficients["estimate"].to_numpy()).view(len(model.subjects), -1)


def fitted_population(estimates: pl.DataFrame) -> dict[Quantity, float]:
    rows = estimates.select(*Quantity._fields, "estimate").drop_nulls().iter_rows()
    return {Quantity(*labels): value for *labels, value in rows}


def _fit_row(model: Model, found: Estimates) -> pl.DataFrame:
    return found.fits.with_columns(
        subject=pl.lit(None, pl.String),
        n_obs=pl.lit(model.n_obs, pl.Int64),
        n_par=pl.lit(len(found.quantities), pl.Int64),
    )


def _subject_rows(model: Model, fits: pl.DataFrame, trace: pl.DataFrame | None) -> pl.DataFrame:
    """Without a likelihood there is no trace, and no index of fit. Without a level of chance, only `loglik`."""
    blank = pl.lit(None, pl.Float64)
    rows = model.trials.coded.select("subject", "scored", chance=model.chance_loglik)
    rows = rows.with_columns(p=blank, loglik=blank) if trace is None else rows.hstack(trace.select("p", "loglik"))
    totals = (
        rows.filter("scored")
        .group_by("subject", maintain_order=True)
        .agg(
            pl.sum("chance").fill_nan(None), pl.mean("p"), n_obs=pl.len(), traced=pl.col("loglik").fill_null(nan).sum()
        )
    )
    loglik = pl.coalesce("loglik", pl.col("traced").fill_nan(None))
    return (
        fits.hstack(totals)
        .with_columns(
            pl.col("n_obs").cast(pl.Int64),
            loglik,
            accuracy=pl.when(pl.col("chance").is_not_null()).then("p"),
            pseudo_r2=1 - loglik / pl.col("chance"),
        )
        .drop("chance", "p", "traced")
    )


def trace_table(model: Model, coefficients: Tensor) -> pl.DataFrame:
    keys = model.trials.coded.select("subject", "session", "trial")
    return keys.hstack(model.trace(coefficients)).hstack(model.trials.origin)
