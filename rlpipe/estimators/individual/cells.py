"""A subject's own formulas, for the estimators that fit each subject alone.

A cell is a distinct row of a parameter's design. The coordinates are the predictor's values in a few cells, so
each has the parameter's own range, whatever the coding of the factors or the units of the covariates.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.errors import InputError, under
from rlpipe.estimators.intervals import NEAR_BOUND
from rlpipe.families import Link
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model

FAR = 1e4  # times its typical size, an unbounded parameter has run off


@dataclass(frozen=True)
class Cells:
    """Of one parameter."""

    name: str
    link: Link
    terms: list[str]
    rows: Tensor
    """[cell, term]"""
    labels: list[str] | None
    """Of the cells, unless the formula has a covariate."""
    to_terms: Tensor
    """[term, coordinate], over its own terms and coordinates."""
    unit: float
    """The change in the predictor that a coordinate of 1 stands for."""
    centre: float
    size: float
    """That of a typical value."""
    unmet: Tensor
    """[subject or 1, coordinate, coordinate]: projects on the directions that change none of a subject's trials."""

    @classmethod
    def of(cls, model: Model, name: str) -> "Cells":
        design, link = model.predictors.designs[name], model.spec.free[name].link
        rows = anchors = np.ones((1, 1))
        firsts, unmet = np.zeros(1, int), np.zeros((1, 1, 1))
        if design.variables:
            from scipy.linalg import qr  # slow to import

            matrix = np.stack(list(design.columns.values()), 1)
            rows, firsts = np.unique(matrix, return_index=True, axis=0)
            anchors = rows[np.sort(qr(np.linalg.qr(rows)[0].T, pivoting=True, mode="r")[1][: rows.shape[1]])]
            by_subject = np.split(matrix @ np.linalg.inv(anchors), model.layout.subject_starts[1:-1])
            met = np.stack([x.T @ x for x in by_subject])
            sizes, directions = np.linalg.eigh(met)
            unmet = directions * (sizes < 1e-12 * sizes[:, -1:] + 1e-300)[:, None] @ directions.mT
        labels = None
        if design.factors >= design.variables.keys():
            labels = [
                ", ".join(f"{n} = {values[k]}" for n, values in design.variables.items()) for k in firsts.tolist()
            ]
        unit = model.scales[name].unit
        to_terms = unit * torch.from_numpy(np.linalg.inv(anchors))
        centre = model.scales[name].start
        size = abs(model.scales[name].typical) + unit * (link.kind == "identity")
        cells, blind = torch.from_numpy(rows), torch.from_numpy(unmet)
        return cls(name, link, list(design.columns), cells, labels, to_terms, unit, centre, size or 1.0, blind)

    def unknowable(self, rows: Tensor) -> Tensor:
        """[subject or 1, row]: whether a combination of the terms needs a cell that the subject never met."""
        weights = rows @ self.to_terms
        return (weights @ self.unmet).norm(dim=2) > 1e-6 * weights.norm(dim=1)

    def guess(self, shares: Tensor) -> Tensor:
        """Heavy tails, as rates of 0.001 and of 0.999 are both common. A share of one half gives the centre."""
        if math.isinf(self.link.upper):
            return self.centre / self.unit + shares.logit()
        lower, upper = self.link.lower, self.link.upper
        centre = ((self.link.to_natural(shares.new_tensor(self.centre)) - lower) / (upper - lower)).logit()
        fade = 1 - (2 * shares - 1).abs()  # so that both bounds get their guesses, wherever the centre is
        share = (centre * fade + 2 * shares.logit()).sigmoid().clamp(1e-6, 1 - 1e-6)
        return self.link.to_predictor(lower + (upper - lower) * share)

    def at_bound(self, predictors: Tensor) -> Tensor:
        natural, lower, upper = self.link.to_natural(predictors), self.link.lower, self.link.upper
        if math.isinf(upper):
            return (natural < lower + NEAR_BOUND * self.size) | (natural.abs() > FAR * self.size)
        return torch.minimum(natural - lower, upper - natural) < NEAR_BOUND * (upper - lower)


def subject_designs(model: Model, method: str) -> list[Cells]:
    check_subject_effects_only(model, method)
    predictors = model.predictors
    for (name, term), between in zip(predictors.terms, predictors.between, strict=True):
        if between and term != INTERCEPT:
            raise InputError(
                f"{term} never changes within a subject, so {method}, which fits each alone, cannot estimate its "
                "effect. Drop the term, or use method: hierarchical.",
                ("parameters", name),
            )
    for name, term in predictors.effects:
        if term != INTERCEPT and (name, term) not in predictors.terms:
            message = f"{method} gives each subject the fixed terms only. Add {term} to them."
            raise InputError(message, ("parameters", name))
    return [Cells.of(model, name) for name in model.spec.free]


def n_estimated(designs: list[Cells], n_sets: int, n_subjects: int) -> NDArray[np.int64]:
    """For each data set and subject, its terms less the directions that change none of its trials."""
    known = (len(design.terms) - design.unmet.diagonal(0, 1, 2).sum(1).round().long().numpy() for design in designs)
    return np.tile(sum(known, np.zeros(n_subjects, np.int64)), n_sets)


def blank_unknowable(designs: list[Cells], terms: Tensor) -> Tensor:
    """`Estimates.subject_terms`, without those that are merely where a search began or a prior lay."""
    masks = [d.unknowable(torch.eye(len(d.terms), dtype=terms.dtype)).expand(terms.shape[1], -1) for d in designs]
    return terms.masked_fill(torch.cat(masks, 1)[..., None], math.nan) if masks else terms


def check_subject_effects_only(model: Model, method: str) -> None:
    subject = ("subject", str(model.trials.columns["subject"]).lower())
    for name, form in model.spec.free.items():
        with under("parameters", name):
            if form.formula.smooths or any(part.group.lower() not in subject for part in form.formula.random):
                raise InputError(f"{method} has no smooths, nor groups other than subjects. Use method: hierarchical.")


def check_intervals(settings: Fit, *offered: str) -> None:
    if settings.intervals not in ("auto", *offered):
        message = f"{settings.method} has no {settings.intervals} intervals. Use {' or '.join(['auto', *offered])}."
        raise InputError(message, ("fit", "intervals"))
