"""Formulas on data: from population terms and effects to each subject's coefficients.

The engine sees few coefficients. Whatever is constant within a subject, such as the intercept, a group or an
age, is summed into one coefficient for each parameter, its level. Only columns that change within a subject,
or that carry a subject effect, get their own.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.errors import InputError, under
from rlpipe.formula import INTERCEPT, Design, design_matrix, wiggles
from rlpipe.model.groups import Array, Codes, Copies, Groups, Term, smooth_terms
from rlpipe.model.spec import Free

__all__ = ["Array", "Predictors", "Term", "build_predictors"]

Curves = Callable[[Mapping[str, pl.Series]], dict[str, Array]]


@dataclass(frozen=True)
class Predictors:
    terms: tuple[Term, ...]
    """The population's fixed terms."""
    shared_terms: tuple[Term, ...]
    """The effects that subjects share: of smooths, and of groups that are not nested in subjects."""
    coefficients: tuple[Term, ...]
    """A subject's coefficients. Those with an effect of the subject's own come first."""
    components: tuple[Term, ...]
    """What has a spread."""
    sizes: tuple[float, ...]
    """The root mean square of each component's column."""
    blocks: tuple[tuple[int, ...], ...]
    """The components, in groups that are correlated."""
    own: Copies
    shared: Copies
    columns: Mapping[str, Array]
    """What each coefficient but a level multiplies, on each row."""
    all_loadings: Tensor
    """[subject, coefficient, term]: times the fixed terms and shared effects, a subject's expected coefficients."""
    averages: Tensor
    """[subject, parameter, coefficient]: the weights that average a predictor over a subject's trials."""
    basis: Tensor
    """[term, term]: directions that each move a predictor by about 1, whatever the covariates' units."""
    constant: Tensor
    """[term, parameter]: the fixed terms that come nearest to adding 1 to a predictor on every row."""
    between: tuple[bool, ...]
    """Whether each term is constant within every subject."""
    degrees: tuple[tuple[float, float], ...]
    """Each term's degrees of freedom, and their share of the subjects, or other levels, that they are counted in."""
    designs: Mapping[str, Design]
    curves: Mapping[str, list[Curves]]

    @property
    def effects(self) -> tuple[Term, ...]:
        return self.coefficients[: len(self.own)]

    @property
    def loadings(self) -> Tensor:
        """Of the fixed terms alone."""
        return self.all_loadings[:, :, : len(self.terms)]

    def level_shares(self, parameter: str) -> dict[str, float]:
        """How much each of a parameter's fixed terms must rise to add 1 to its predictor on every row."""
        shares = zip(self.terms, self.constant.sum(1).tolist(), strict=True)
        return {term: round(share, 9) + 0.0 for (name, term), share in shares if name == parameter}

    def rows_at(self, parameter: str, variables: pl.DataFrame) -> Tensor:
        """[row, term]: what gives the population's predictor at new values, with smooths and no other effects."""
        terms, values = self.terms + self.shared_terms, variables.to_dict()
        columns = {(parameter, name): column for name, column in self.designs[parameter].at(variables).items()}
        for name, curve in (item for curves in self.curves[parameter] for item in curves(values).items()):
            columns |= dict(zip(smooth_terms(parameter, name, curve), curve.T, strict=True))
        return torch.from_numpy(np.stack([columns.get(term, np.zeros(variables.height)) for term in terms], 1))

    def draw(self, fixed: Tensor, factor: Tensor, normal: Callable[[Term, int], Tensor]) -> Tensor:
        """Coefficients [replicate, subject, coefficient] from a population.

        `factor` is a root of the components' covariance. `normal` gives a term's draws [replicate, count].
        """
        n_subjects, nothing = len(self.all_loadings), normal(("", ""), 0)
        shared = torch.cat([nothing, *(normal(term, 1) for term in self.shared_terms)], 1)
        terms = torch.cat([fixed.expand(len(nothing), -1), shared @ self.shared.expand(factor).T], 1)
        coefficients = torch.einsum("sct,nt->nsc", self.all_loadings, terms)
        for effect, loading in zip(self.effects, self.own.expand(factor).T, strict=True):
            coefficients[:, :, : len(loading)] += normal(effect, n_subjects)[:, :, None] * loading
        return coefficients


def build_predictors(
    free: Mapping[str, Free], column: Callable[[str], pl.Series], starts: Codes, subject: str, originals: Codes
) -> Predictors:
    """Subject s has the rows from starts[s] to starts[s + 1]. `subject` is the name of that column.

    `originals` gives each row its real subject, of whom a recovery study may make several copies.
    """
    counts, firsts = np.diff(starts), starts[:-1]
    groups = Groups(column, subject, np.repeat(np.arange(len(counts)), counts), originals)
    designs, curves, bases, constants = {}, {}, [], []
    for name, form in free.items():
        with under("parameters", name):
            curves[name] = [wiggles(smooth, column) for smooth in form.formula.smooths]
            designs[name] = design_matrix(form.formula.fixed, column, int(starts[-1]))
            basis, constant = _whiten(designs[name].columns)
            bases.append(torch.from_numpy(basis))
            constants.append(torch.from_numpy(constant)[:, None])
            for part in form.formula.random:
                groups.add_term(name, part)
            for label, columns in (item for at in curves[name] for item in at(designs[name].variables).items()):
                groups.add_smooth(name, label, columns)

    fixed = {(name, label): values for name in free for label, values in designs[name].columns.items()}
    population = fixed | {term: effect.column for term, effect in groups.shared.items()}
    between = {term: bool((np.repeat(x[firsts], counts) == x).all()) for term, x in population.items()}
    own = {term: effect.column for term, effect in groups.own.items()}
    own |= {term: values for term, values in population.items() if not between[term]}
    coefficients = {term: c for c, term in enumerate(dict.fromkeys([*own, *((name, INTERCEPT) for name in free)]))}
    loadings = np.zeros((len(counts), len(coefficients), len(population)))
    for f, (term, values) in enumerate(population.items()):
        if term in own:
            loadings[:, coefficients[term], f] = 1
        else:
            loadings[:, coefficients[term[0], INTERCEPT], f] = values[firsts]
    averages = np.zeros((len(counts), len(free), len(coefficients)))
    for term, c in coefficients.items():
        averages[:, list(free).index(term[0]), c] = np.add.reduceat(own[term], firsts) / counts if term in own else 1

    nothing = torch.zeros(0, 0, dtype=torch.float64)
    return Predictors(
        terms=tuple(fixed),
        shared_terms=tuple(groups.shared),
        coefficients=tuple(coefficients),
        components=tuple(groups.components),
        sizes=tuple(groups.sizes),
        blocks=tuple(map(tuple, groups.blocks.values())),
        own=groups.copies(list(groups.own.values())),
        shared=groups.copies(list(groups.shared.values())),
        columns={term: values for (_, term), values in own.items() if term != INTERCEPT},
        all_loadings=torch.from_numpy(loadings),
        averages=torch.from_numpy(averages),
        basis=torch.block_diag(nothing, *bases),
        constant=torch.block_diag(nothing, *constants),
        between=tuple(between[term] for term in fixed),
        degrees=tuple(degrees for name in free for degrees in _degrees(name, designs[name].columns, groups)),
        designs=designs,
        curves=curves,
    )


def _degrees(parameter: str, design: Mapping[str, Array], groups: Groups) -> list[tuple[float, float]]:
    """A term that varies by a group, or differs between its levels, is known only as well as their number allows."""
    degrees = dict.fromkeys(design, (math.inf, 1.0))
    varying = [(label, codes) for name, label, codes in groups.varying if name == parameter]
    for label, codes in [("", groups.subjects), *varying]:
        sample = np.zeros(codes.max() + 1, np.int64)
        sample[codes] = np.arange(len(codes))
        between = [name for name, values in design.items() if (values[sample][codes] == values).all()]
        for name in design:
            differs = name in between and (bool(label) or between != [INTERCEPT])
            if differs or set(label.split(":")) <= set(name.split(":")):
                left = max(1, len(sample) - max(1, len(between)))
                degrees[name] = min(degrees[name], (left, left / len(sample)))
    return list(degrees.values())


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
