"""The tables that help to read one hierarchical fit: its effects, each parameter's reliability, and odd subjects."""

import math

import numpy as np
import polars as pl
import torch
from scipy.special import stdtr
from torch import Tensor

from rlpipe.estimators.effects import Uncertainty, effect_tables
from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.profile import profile_fixed
from rlpipe.estimators.hierarchical.search import Maximum
from rlpipe.estimators.intervals import Z, balanced_signs, percentile_ends, reach_in_errors, t_quantiles
from rlpipe.estimators.result import column
from rlpipe.model import Likelihood, Model
from rlpipe.model.coordinates import Coordinates
from rlpipe.numerics.tensors import safe_inverse


def effects_of(
    marginal: Marginal, best: Maximum, intervals: str, sound: bool, resampled: list[Tensor]
) -> dict[str, pl.DataFrame]:
    """`resampled` holds the bootstrap's refits."""
    model, coordinates = marginal.likelihood.model, marginal.coordinates
    # A smooth's effects are no parameters: they can be neither profiled nor drawn anew for a bootstrap.
    if intervals != "wald" and (coordinates.shared or not sound):
        intervals = "auto"
    points = torch.cat([best.x, *resampled])
    draws = (coordinates.unpack(points)[0] if intervals == "bootstrap" else _term_draws(coordinates, best, sound)).cpu()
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

    def profile(rows: Tensor) -> Tensor:
        critical = t_quantiles(degrees(rows)[:, 0])
        return profile_fixed(marginal, best.x, best.information, rows.to(best.x), critical.to(best.x))[0].cpu()

    return effect_tables(model, Uncertainty(draws, ends, p, profile if intervals == "profile" else None))


def _term_draws(coordinates: Coordinates, best: Maximum, sound: bool) -> Tensor:
    """The terms' estimates, then points with exactly their covariance."""
    root = torch.linalg.cholesky_ex(safe_inverse(best.information[0], 1e-12))[0] * (1 if sound else math.nan)
    terms = coordinates.unpack(best.x)[0]
    moved = coordinates.unpack(best.x + 1e-6 * balanced_signs(len(root)).to(root) @ root.T)[0]
    return torch.cat([terms, terms + (moved - terms) * 1e6])


def subject_tables(likelihood: Likelihood, mean: Tensor, covariance: Tensor) -> dict[str, pl.DataFrame]:
    """From the mean and covariance of each subject's coefficients."""
    model, logliks = likelihood.model, likelihood(likelihood.units[0], mean[:, :, None])[0][:, 0]
    return {"reliability": _reliability(model, mean.cpu(), covariance.cpu()), "chance": _chance(model, logliks)}


def _reliability(model: Model, mean: Tensor, covariance: Tensor) -> pl.DataFrame:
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


def _chance(model: Model, logliks: Tensor) -> pl.DataFrame:
    """Whether each subject's log-likelihood, at their own estimates, is clearly above that of random choice."""
    scored, unit = (model.trials.coded[name].to_numpy() for name in ("scored", "unit"))
    totals = np.bincount(unit[scored], model.chance_loglik[scored])[np.bincount(unit[scored]) > 0]
    own, chance = column(logliks), pl.Series(totals, nan_to_null=True)
    at_chance = own - chance < Z**2 / 2
    return pl.DataFrame({"subject": model.subjects, "loglik": own, "chance": chance, "at_chance": at_chance})
