"""The log prior of one subject's terms, for `map`."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.errors import InputError, under
from rlpipe.estimators.individual.cells import Cells
from rlpipe.estimators.population_priors import term_priors
from rlpipe.model import Model
from rlpipe.model.distributions import Distribution

STEP = 1e-4


class Penalty(NamedTuple):
    """A density on each of some linear functions of the coordinates."""

    weights: Tensor
    """[function, coordinate]"""
    log_density: Callable[[Tensor], Tensor]
    unit: float

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        step, weights = STEP * self.unit, self.weights.to(x)
        below, here, above = self.log_density(x @ weights.T + x.new_tensor([-step, 0, step])[:, None, None])
        return here.sum(1), (above - below) @ weights / (2 * step)


def penalties(model: Model, designs: list[Cells]) -> list[Penalty]:
    """A parameter without a prior has a flat one."""
    coordinates = torch.eye(len(model.predictors.terms), dtype=torch.float64).split([len(d.terms) for d in designs])
    found: list[Penalty] = []
    for design, own in zip(designs, coordinates, strict=True):
        prior, to_terms = model.spec.free[design.name].prior, design.to_terms @ own
        with under("parameters", design.name, "prior"):
            if isinstance(prior, Distribution):
                found.append(_on_cells(design, prior, to_terms))
            elif prior:
                found += _on_terms(design, prior, to_terms)
    if designs and not found:
        raise InputError(
            "map needs a prior, and no parameter has one. Give each its own, as in {prior: 'beta(1.1, 1.1)'} for a "
            "rate or {prior: 'gamma(1.2, scale=5)'} for an inverse temperature; or let method: em estimate them.",
            ("parameters",),
        )
    return found


def _on_cells(design: Cells, prior: Distribution, to_terms: Tensor) -> Penalty:
    if not design.labels:
        raise InputError(
            "a prior on the natural scale is for each cell of the formula, and a covariate has no cells. Give "
            "priors on the link scale, as {Intercept: 'normal(0, 1)', effects: 'normal(0, 1)'}."
        )
    if prior.log_density(to_terms.new_tensor([design.link.lower, design.link.upper])).isposinf().any():
        raise InputError(f"{prior} is infinite at a bound, so there is no mode. Use shapes of 1 or more.")
    return Penalty(design.rows @ to_terms, lambda x: prior.log_density(design.link.to_natural(x)), design.unit)


def _on_terms(design: Cells, priors: Mapping[str, Distribution], to_terms: Tensor) -> Iterator[Penalty]:
    for prior, weights in zip(term_priors(design.terms, priors), to_terms, strict=True):
        if prior:
            yield Penalty(weights[None], prior.log_density, float(weights.norm()))
