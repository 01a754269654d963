"""The tables that help to read one hierarchical fit: its effects, each parameter's reliability, and odd subjects."""

import math
from collections.abc import Callable

import numpy as np
import polars as pl
import torch
from scipy.special import stdtr
from torch import Tensor

from rlpipe.estimators.effects import Uncertainty, effect_tables
from rlpipe.estimators.intervals import Z, reach_in_errors, t_quantiles
from rlpipe.model import Model


def effects_of(
    model: Model, draws: Tensor, intervals: str, profile: Callable[[Tensor, Tensor], Tensor] | None
) -> dict[str, pl.DataFrame]:
    """`draws` has the estimates and then points with their covariance, or the bootstrap's refits."""
    own = draws.new_tensor([*model.predictors.degrees, (math.inf, 1)])

    def degrees(rows: Tensor) -> Tensor:
        """Those of the term that has the fewest."""
        involved = (rows[:, : len(own) - 1].abs() > 1e-12) & (intervals != "wald")
        return own[torch.where(involved, own[:-1, 0], math.inf).argmin(1).where(involved.any(1), -1)]

    def ends(rows: Tensor, values: Tensor) -> Tensor:
        if intervals == "bootstrap":
            return percentile_ends(values[1:])
        reach = reach_in_errors(degrees(rows)) * values[1:].std(0, correction=0)
        return torch.stack([values[0] - reach, values[0] + reach], 1)

    def p(rows: Tensor) -> Tensor:
        values, (count, share) = draws @ rows.T, degrees(rows).T
        t = values[0] / values[1:].std(0, correction=0) * share.sqrt()
        return torch.from_numpy(2 * stdtr(count.numpy(), -t.abs().numpy()))

    profiled = (lambda rows: profile(rows, t_quantiles(degrees(rows)[:, 0]))) if profile else None
    return effect_tables(model, Uncertainty(draws, ends, p, profiled))


def percentile_ends(draws: Tensor) -> Tensor:
    """[quantity, end], from draws [draw, quantity]."""
    return torch.from_numpy(np.quantile(draws.numpy(), [0.025, 0.975], 0, method="weibull").T)


def reliability_table(model: Model, mean: Tensor, covariance: Tensor) -> pl.DataFrame:
    """The share of the variance between subjects that their estimates capture, on the link scale.

    Its square root is the correlation to expect between the estimates and the true values.
    """
    averages, varying = model.predictors.averages, {name for name, _ in model.predictors.effects}
    estimates = torch.einsum("spc,sc->sp", averages, mean)
    signal = (estimates - estimates.mean(0)).square().mean(0)
    noise = torch.einsum("spc,scd,spd->sp", averages, covariance, averages).mean(0)
    shares = zip(model.spec.free, (signal / (signal + noise + 1e-8)).tolist(), strict=True)
    rows = [(name, share) for name, share in shares if name in varying]
    return pl.DataFrame(rows, {"parameter": pl.String, "reliability": pl.Float64}, orient="row")


def chance_table(model: Model, logliks: Tensor) -> pl.DataFrame:
    """Whether each subject's log-likelihood, at their own estimates, is clearly above that of random choice."""
    scored, unit = (model.trials.coded[name].to_numpy() for name in ("scored", "unit"))
    totals = np.bincount(unit[scored], model.chance_loglik.to_numpy()[scored])[np.bincount(unit[scored]) > 0]
    own, chance = pl.Series(logliks.numpy()), pl.Series(totals, nan_to_null=True)
    return pl.DataFrame(
        {"subject": model.subjects, "loglik": own, "chance": chance, "at_chance": own - chance < Z**2 / 2}
    )
