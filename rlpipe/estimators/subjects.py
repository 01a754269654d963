"""What a population's fit says of single subjects: each parameter's reliability, and who chose at chance."""

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.estimators.intervals import Z
from rlpipe.estimators.result import column
from rlpipe.model import Likelihood, Model

POSTERIOR_DRAWS = 64  # of each subject, which are kept for replay


def posterior_noise(model: Model) -> Tensor:
    """Standard normal numbers [subject, effect, draw] in mirrored pairs, the same in every fit."""
    shape = len(model.subjects), len(model.predictors.effects), POSTERIOR_DRAWS // 2, 1
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape) * [1, -1]).flatten(2)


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
