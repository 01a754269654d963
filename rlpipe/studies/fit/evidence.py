"""What each subject says for one model."""

import numpy as np
import polars as pl
import torch

from rlpipe.config import Fit
from rlpipe.draws import uniform
from rlpipe.estimators import ESTIMATORS, Estimates
from rlpipe.model import Model
from rlpipe.results import is_usable


def evidence_table(
    model: Model, fits: pl.DataFrame, found: Estimates, settings: Fit, seed: int, folds: int | None
) -> pl.DataFrame:
    """A row for each subject. A population's penalties are shared equally, so the columns add up to the fit's."""
    converged = is_usable(ESTIMATORS[settings.method].statuses)
    if found.subject_fits is not None:
        return fits.select("subject", "loglik", "aic", "bic", converged=converged)
    assert found.subject_logliks is not None
    own = pl.lit(pl.Series(found.subject_logliks[0].numpy()))
    shares = {
        name: scale * own + (pl.col(name).first() - scale * own.sum()) / len(model.subjects)
        for name, scale in (("loglik", 1), ("aic", -2), ("bic", -2))
    }
    table = fits.select(subject=pl.Series(model.subjects), **shares, converged=converged.first())
    if folds:
        logliks, sound = _held_out(model, settings, seed, folds)
        table = table.with_columns(held_out=-2 * logliks, converged=pl.col("converged") & sound)
    return table


def _held_out(model: Model, settings: Fit, seed: int, folds: int) -> tuple[pl.Series, pl.Series]:
    """Each subject's marginal log-likelihood in a population fitted without its fold, and whether that converged."""
    ranks = np.argsort(np.argsort(model.subjects))  # by label, so that every model has the same folds
    fold = torch.from_numpy(np.argsort(np.argsort(uniform(seed, "folds", ranks))) % folds)
    predict = ESTIMATORS[settings.method].held_out
    assert predict
    logliks, converged = predict(model, settings, fold == torch.arange(folds)[:, None])
    return pl.Series(logliks[fold, torch.arange(len(fold))].numpy()), pl.Series(converged[fold].numpy())
