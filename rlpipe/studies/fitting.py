"""One model's fit to the data, as tidy tables."""

from time import perf_counter

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.estimators import Quantity, estimate, long_table, quantity_labels
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model

Tables = dict[str, pl.DataFrame]
ESTIMATE_COLUMNS = ["estimate", "se", "lower", "upper", "natural", "natural_lower", "natural_upper"]


def fit_tables(model: Model, settings: Fit, seed: int) -> Tables:
    likelihood = model.likelihood()
    began = perf_counter()
    found = estimate(model, likelihood, settings, seed)
    seconds = perf_counter() - began

    n_par, deviance = len(found.quantities), -2 * pl.col("loglik")
    fits = found.fits.select(
        pl.lit(None, pl.String).alias("subject"),
        "loglik",
        pl.lit(model.n_obs, pl.Int64).alias("n_obs"),
        pl.lit(n_par, pl.Int64).alias("n_par"),
        (deviance + 2 * n_par).alias("aic"),
        (deviance + float(np.log(model.n_obs)) * n_par).alias("bic"),
        "status",
        pl.lit(seconds).alias("seconds"),
        pl.lit(likelihood.engine.name).alias("engine"),
        pl.exclude("loglik", "status"),
    )
    labels, population = quantity_labels(found.quantities), found.population[0]
    natural = torch.full_like(population[:, 1:], torch.nan)
    for k, (parameter, term, kind) in enumerate(found.quantities):
        if (term, kind) == (INTERCEPT, "fixed"):
            natural[k] = model.spec.free[parameter].link.to_natural(population[k, [0, 2, 3]])
    terms = pl.DataFrame(list(model.predictors.coefficients), {"parameter": pl.String, "term": pl.String}, orient="row")
    subjects, parameters = subject_labels(model)
    return {
        "fits": fits,
        "estimates": long_table(torch.cat([population, natural], 1), ESTIMATE_COLUMNS, labels),
        "subjects": long_table(found.subjects[0], ["estimate", "lower", "upper"], subjects, parameters),
        "coefficients": long_table(found.coefficients[0, :, :, None], ["estimate"], subjects, terms),
        "trace": _trace(model, found.coefficients[0]),
        **found.tables,
    }


def subject_labels(model: Model) -> tuple[pl.DataFrame, pl.DataFrame]:
    parameters = pl.Series("parameter", list(model.spec.free), pl.String)
    return pl.DataFrame({"subject": model.subjects}), parameters.to_frame()


def fitted_coefficients(model: Model, coefficients: pl.DataFrame) -> Tensor:
    """[subject, coefficient], from the table of that name."""
    return torch.tensor(coefficients["estimate"].to_numpy()).view(len(model.subjects), -1)


def fitted_population(estimates: pl.DataFrame) -> dict[Quantity, float]:
    rows = estimates.select(*Quantity._fields, "estimate").drop_nulls().iter_rows()
    return {Quantity(*labels): value for *labels, value in rows}


def _trace(model: Model, coefficients: Tensor) -> pl.DataFrame:
    trials = model.trials
    source = [column for column in trials.table if column.name in ("_file", "_row")]
    return trials.coded.select("subject", "session", "trial").hstack(model.trace(coefficients)).hstack(source)
