"""Formulas on data: from population terms and subject effects to each subject's coefficients.

The engine sees few coefficients. Whatever is constant within a subject, such as the intercept, a group or an
age, is summed into one coefficient for each parameter, its level. Only columns that change within a subject,
or that carry a subject effect, get their own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlpipe.errors import InputError, under
from rlpipe.formula import INTERCEPT, design_matrix
from rlpipe.model.spec import Free

Array = NDArray[np.float64]
Term = tuple[str, str]
"""A parameter, and a column of its design."""


@dataclass(frozen=True)
class Predictors:
    terms: tuple[Term, ...]
    """The population's fixed terms."""
    coefficients: tuple[Term, ...]
    """A subject's coefficients. Those with a subject effect come first."""
    blocks: tuple[tuple[int, ...], ...]
    """The subject effects, in groups that are correlated."""
    columns: Mapping[str, Array]
    """What each coefficient but a level multiplies, on each row."""
    loadings: Tensor
    """[subject, coefficient, term]: a subject's expected coefficients are loadings @ fixed."""
    averages: Tensor
    """[subject, parameter, coefficient]: the weights that average a predictor over a subject's trials."""
    basis: Tensor
    """[term, term]: directions that each move a predictor by about 1, whatever the covariates' units."""
    constant: Tensor
    """[term, parameter]: the fixed terms that come nearest to adding 1 to a predictor on every row."""
    between: tuple[bool, ...]
    """Whether each term is constant within every subject."""

    @property
    def effects(self) -> tuple[Term, ...]:
        return self.coefficients[: sum(map(len, self.blocks))]


def build_predictors(
    free: Mapping[str, Free], column: Callable[[str], pl.Series], starts: NDArray[np.int64], subject: str
) -> Predictors:
    """Subject s has the rows from starts[s] to starts[s + 1]. `subject` is the name of that column."""
    counts, n_rows = np.diff(starts), int(starts[-1])
    fixed: dict[Term, Array] = {}
    random: dict[Term, Array] = {}
    blocks: dict[object, list[int]] = {}
    bases, constants = [], []
    for name, form in free.items():
        with under("parameters", name):
            design = design_matrix(form.formula.fixed, column, n_rows)
            basis, constant = _whiten(design)
            bases.append(torch.from_numpy(basis))
            constants.append(torch.from_numpy(constant)[:, None])
            fixed |= {(name, label): values for label, values in design.items()}
            for part in form.formula.random:
                _check_group(part.group, subject, len(counts))
                for label, values in design_matrix(part.terms, column, n_rows).items():
                    if (name, label) in random:
                        raise InputError(f"the subject effect on {label} is there twice. Keep one.")
                    block = (part.key or (name, part)) if part.correlated else (name, label)
                    blocks.setdefault(block, []).append(len(random))
                    random[name, label] = values

    between = {term: bool((np.repeat(x[starts[:-1]], counts) == x).all()) for term, x in fixed.items()}
    own = random | {term: values for term, values in fixed.items() if not between[term]}
    coefficients = list(dict.fromkeys([*own, *((name, INTERCEPT) for name in free)]))
    loadings = np.zeros((len(counts), len(coefficients), len(fixed)))
    for f, (term, values) in enumerate(fixed.items()):
        if term in own:
            loadings[:, coefficients.index(term), f] = 1
        else:
            loadings[:, coefficients.index((term[0], INTERCEPT)), f] = values[starts[:-1]]
    averages = np.zeros((len(counts), len(free), len(coefficients)))
    for c, term in enumerate(coefficients):
        mean = np.add.reduceat(own[term], starts[:-1]) / counts if term in own else 1
        averages[:, list(free).index(term[0]), c] = mean

    nothing = torch.zeros(0, 0, dtype=torch.float64)
    return Predictors(
        terms=tuple(fixed),
        coefficients=tuple(coefficients),
        blocks=tuple(map(tuple, blocks.values())),
        columns={term: values for (_, term), values in own.items() if term != INTERCEPT},
        loadings=torch.from_numpy(loadings),
        averages=torch.from_numpy(averages),
        basis=torch.block_diag(nothing, *bases),
        constant=torch.block_diag(nothing, *constants),
        between=tuple(between.values()),
    )


def _whiten(design: Mapping[str, Array]) -> tuple[Array, Array]:
    if not design:
        raise InputError("the formula has no fixed term. Write '~ 1', or fix the parameter with a number.")
    matrix = np.stack(list(design.values()), 1)
    n_rows, n_terms = matrix.shape
    triangle = np.zeros((n_terms, n_terms))
    triangle[:n_rows] = np.linalg.qr(matrix, "r") / np.sqrt(n_rows)
    for position, name in enumerate(design):
        if abs(triangle[position, position]) <= 1e-9 * np.linalg.norm(triangle[:, position]):
            earlier = ", ".join(list(design)[:position]) or "zero"
            raise InputError(
                f"{name} is collinear with the terms before it ({earlier}), so the data cannot tell their "
                "effects apart. Drop one."
            )
    basis = np.linalg.inv(triangle).astype(np.float64)
    return basis, basis @ basis.T @ matrix.mean(0)


def _check_group(group: str, subject: str, n_subjects: int) -> None:
    if group.lower() not in ("subject", subject.lower()):
        raise InputError(f"effects can be grouped only by subject, not by '{group}'. Write (1 | {subject}).")
    if n_subjects < 2:
        raise InputError("one subject cannot show how subjects differ. Give this parameter the formula '~ 1'.")
