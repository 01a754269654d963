"""What an estimator returns, for one data set or for many."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.model import Predictors

ADVICE = {
    "not_converged": "The search did not settle. Try fewer subject effects, or other starting values.",
    "at_bound": "A parameter has run to the end of its range. Fix it there, or widen its bounds.",
    "flat": "The data cannot tell some values apart. Fix or tie a parameter, or drop a term.",
    "imprecise": "The finest rule left the integrals unsettled. Try fewer subject effects.",
}
"""For every status but `converged`."""


class Quantity(NamedTuple):
    parameter: str
    term: str
    kind: Literal["fixed", "sd", "cor"]


def quantities(predictors: Predictors, pairs: list[tuple[int, int]]) -> list[Quantity]:
    effects = predictors.effects
    labels = (zip(effects[i], effects[j], strict=True) for i, j in pairs)
    return [
        *(Quantity(*term, "fixed") for term in predictors.terms),
        *(Quantity(*effect, "sd") for effect in effects),
        *(Quantity(_joined(*parameters), _joined(*terms), "cor") for parameters, terms in labels),
    ]


def _joined(first: str, second: str) -> str:
    return first if first == second else f"{first}, {second}"


@dataclass(frozen=True)
class Estimates:
    fits: pl.DataFrame
    """A row for each data set: its log-likelihood and status, and how it was found."""
    quantities: list[Quantity]
    population: Tensor
    """[data set, quantity, (estimate, se, lower, upper)]"""
    subjects: Tensor
    """[data set, subject, free parameter, (estimate, lower, upper)], on the natural scale."""
    coefficients: Tensor
    """[data set, subject, coefficient]"""


def long_table(values: Tensor, names: list[str], *axes: pl.DataFrame) -> pl.DataFrame:
    """A row for each cell of the leading axes, labelled by theirs; the last axis holds the columns `names`."""
    positions = np.indices(values.shape[:-1]).reshape(len(axes), -1)
    labels = [column for axis, position in zip(axes, positions, strict=True) for column in axis[position]]
    numbers = values.reshape(-1, len(names)).to(torch.float64).numpy()
    return pl.DataFrame([*labels, *(pl.Series(n, numbers[:, k], nan_to_null=True) for k, n in enumerate(names))])
