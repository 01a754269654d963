"""A task's groups and covariates, which are the same in every replicate."""

from collections.abc import Iterable, Mapping
from math import prod

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from rlpipe.config import TaskConfig
from rlpipe.draws import uniform
from rlpipe.errors import InputError, under
from rlpipe.model.distributions import parse_distribution

Numbers = Mapping[str, NDArray[np.int64]]
"""Each row's subject, and its session, block and trial within the subject, all from 0."""

TOO_FEW = {
    "subject": "Raise `n_subjects`",
    "session": "Raise `n_sessions`",
    "block": "Shorten `block_length`",
    "trial": "Raise `n_trials`",
}


def added_columns(config: TaskConfig, numbers: Numbers, taken: Iterable[str]) -> list[pl.Series]:
    """`taken` names the columns that the task has already."""
    names = set(map(str.casefold, taken))
    for section in ("groups", "covariates"):
        for name, entry in getattr(config, section).items():
            if name.casefold() in names:
                raise InputError(f"the task already has a column '{name}'. Choose another name.", (section, name))
            if entry.by not in numbers:
                raise InputError("the task has no blocks. Give it a `block_length`.", (section, name, "by"))
            names.add(name.casefold())
    return _factors(config, numbers) + _covariates(config, numbers)


def _factors(config: TaskConfig, numbers: Numbers) -> list[pl.Series]:
    """The factors of one unit count through their combinations like the digits of a number. What is left of the
    subject's number then says where each later count starts, so that the orders are crossed with the groups."""
    columns, rest = [], numbers["subject"]
    for unit, number in numbers.items():
        factors = {name: factor for name, factor in config.groups.items() if factor.by == unit}
        n_cells = prod(len(factor.levels) for factor in factors.values())
        if n_cells > (count := number.max() + 1):
            raise InputError(
                f"{' by '.join(factors)} has {n_cells} conditions, but the number of {unit}s is {count}. "
                f"{TOO_FEW[unit]}.",
                ("groups", next(iter(factors))),
            )
        if unit == "subject":
            rest = rest // n_cells
        for name, factor in factors.items():
            number, level = np.divmod(number, len(factor.levels))
            if unit != "subject" and factor.counterbalance:
                rest, first = np.divmod(rest, len(factor.levels))
                level = (level + first) % len(factor.levels)
            columns.append(pl.Series(name, factor.levels, pl.Enum(factor.levels)).gather(level))
    return columns


def _covariates(config: TaskConfig, numbers: Numbers) -> list[pl.Series]:
    columns = []
    for name, covariate in config.covariates.items():
        with under("covariates", name):
            distribution = parse_distribution(covariate.distribution)
        within = 0 if covariate.by == "subject" else numbers[covariate.by]
        shares = uniform(0, f"covariate {name}", numbers["subject"], within)
        columns.append(pl.Series(name, distribution.quantile(torch.from_numpy(shares)).numpy()))
    return columns
