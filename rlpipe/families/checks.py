"""Codings of the data under which a model would run, but mean nothing."""

import numpy as np
import polars as pl

from rlpipe.data import Trials
from rlpipe.errors import InputError


def received(trials: Trials, role: str = "reward") -> pl.Series:
    return trials.coded[role].filter(trials.coded["played"]).drop_nulls()


def usual_size(values: pl.Series) -> float:
    """The median size of the values that are not 0, if there are any."""
    sizes = values.filter(values != 0).abs().to_numpy()
    return float(np.median(sizes)) if len(sizes) else 0.0


def miscoded(trials: Trials, role: str, need: str, remedy: str) -> InputError:
    values = received(trials, role).sort()
    message = f"`{role}` runs from {values[0]:g} to {values[-1]:g}, but this model {need}. {remedy}"
    return InputError(message, ("family",))


def both_signs(trials: Trials, options: object = None) -> None:
    rewards = received(trials)
    if not ((rewards < 0).any() and (rewards > 0).any()):
        remedy = 'Recode them in `data.derive`, as in {signed: "2 * reward - 1"} for 0 and 1.'
        raise miscoded(trials, "reward", "needs wins above 0 and losses below 0", remedy)


def wins_and_losses(trials: Trials, options: object = None, threshold: float = 0) -> None:
    if (received(trials) > threshold).n_unique() < 2:
        need = f"counts an outcome above {threshold:g} as a win and any other as a loss, and needs both"
        raise miscoded(trials, "reward", need, "Recode them in `data.derive`.")
