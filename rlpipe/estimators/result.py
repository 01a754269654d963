"""What an estimator returns, for one data set or for many."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.model import Predictors, Term


class Quantity(NamedTuple):
    parameter: str
    term: str
    kind: Literal["fixed", "sd", "cor"]


def quantities(predictors: Predictors, pairs: list[tuple[int, int]]) -> list[Quantity]:
    effects = predictors.components
    return [
        *(Quantity(*term, "fixed") for term in predictors.terms),
        *(Quantity(*effect, "sd") for effect in effects),
        *(correlation_of(effects[i], effects[j]) for i, j in pairs),
    ]


def correlation_of(first: Term, second: Term) -> Quantity:
    parameter, term = (a if a == b else f"{a}, {b}" for a, b in zip(first, second, strict=True))
    return Quantity(parameter, term, "cor")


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
    posteriors: Tensor | None = None
    """[subject, effect, draw]: from each one's posterior within the population, if there is just one data set."""
    subject_logliks: Tensor | None = None
    """[data set, subject]: each one's part of the log-likelihood. Models are compared by these."""
    subject_fits: pl.DataFrame | None = None
    """If subjects are fitted alone, a row for each data set and subject, like those of `fits`."""
    subject_terms: Tensor | None = None
    """If subjects are fitted alone, [data set, subject, term, (estimate, se)], on the link scale."""
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Further result tables of a single data set, by their names in `results.TABLES`."""

    def __post_init__(self) -> None:
        """Wherever they were found, they are read on the CPU."""
        vars(self).update({name: x.cpu() for name, x in vars(self).items() if isinstance(x, Tensor)})


def column(values: Tensor, name: str = "") -> pl.Series:
    """With nulls for NaN."""
    return pl.Series(name, values.numpy(force=True), nan_to_null=True)


def quantity_labels(quantities: list[Quantity]) -> pl.DataFrame:
    return pl.DataFrame(quantities, dict.fromkeys(Quantity._fields, pl.String), orient="row")


def long_table(values: Tensor, names: list[str], *axes: pl.DataFrame) -> pl.DataFrame:
    """A row for each cell of the leading axes, labelled by theirs; the last axis holds the columns `names`."""
    positions = np.indices(values.shape[:-1]).reshape(len(axes), -1)
    labels = [label for axis, position in zip(axes, positions, strict=True) for label in axis[position]]
    numbers = values.flatten(0, -2).to(torch.float64).T
    return pl.DataFrame([*labels, *map(column, numbers, names)])
