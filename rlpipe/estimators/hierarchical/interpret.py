"""The levels, contrasts and curves of one hierarchical fit, and what clustering did to its errors."""

import math

import polars as pl
import torch
from torch import Tensor

from rlpipe.estimators.effects import Uncertainty, effect_tables
from rlpipe.estimators.hierarchical.combinations import Combinations
from rlpipe.estimators.intervals import percentile_ends, t_quantiles
from rlpipe.estimators.result import long_table
from rlpipe.numerics.tensors import balanced_signs, identity, square_root


def effects_of(fit: Combinations) -> dict[str, pl.DataFrame]:
    marginal, terms = fit.profiler.marginal, fit.terms
    known = 1 if fit.profiler.best.converged else math.nan
    resampled = fit.method == "bootstrap" and not marginal.coordinates.shared
    if resampled:
        draws = marginal.coordinates.unpack(fit.refits[0])[0].cpu()
    else:  # points with exactly the terms' covariance
        root = square_root(fit.jacobian[0] @ fit.covariance[0] @ fit.jacobian[0].T)
        draws = (terms + known * balanced_signs(len(root)).to(root) @ root).cpu()

    def ends(rows: Tensor, values: Tensor) -> Tensor:
        if resampled:
            return percentile_ends(values[1:])
        errors = fit.errors(rows.to(terms))
        reach = (t_quantiles(errors.degrees) * errors.se)[0].cpu() / (draws @ rows.T).std(0, correction=0).clamp(
            min=1e-300
        )
        return values[0, :, None] + (reach * values[1:].std(0, correction=0))[:, None] * values.new_tensor([-1, 1])

    def linear(rows: Tensor) -> Tensor:
        return fit.intervals(rows.to(terms))[0].cpu() * rows.new_tensor([1, known, known, known])

    def p(rows: Tensor, intervals: Tensor) -> Tensor:
        return known * fit.p(rows.to(terms), intervals[None].to(terms))[0].cpu()

    model = marginal.likelihood.model
    tables = effect_tables(model, Uncertainty(torch.cat([terms.cpu(), draws]), ends, p, linear))
    if fit.method == "auto" and fit.profiler.best.converged:
        labels = pl.DataFrame(list(model.predictors.terms), {"parameter": pl.String, "term": pl.String}, orient="row")
        errors = fit.errors(identity(terms.shape[1], terms)[: len(labels)])
        tables["clustering"] = long_table(
            torch.cat([errors.inflation, errors.degrees]).T, ["inflation", "degrees"], labels
        )
    return tables
