"""A proper prior for everything that a Bayesian fit estimates: the config's where it states one, else a default."""

from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlpipe.estimators.population_priors import Prior, axis_of, stated_priors
from rlpipe.estimators.result import Quantity, quantity_labels
from rlpipe.families import Link
from rlpipe.families.parameters import CUBIC, LINEAR
from rlpipe.model import Model
from rlpipe.model.distributions import Distribution

# A normal distribution this wide is about flat over a bounded range, and spans a factor of 19 each way under a log.
WIDTHS = {"logit": 1.5, "probit": 1.0, "probit_approx": 1.0, "log": 1.5}
CORRELATIONS = "lkj(1)"


class Priors:
    """Of the fixed terms and the spreads. Correlation matrices are uniform, which `Posterior` sees to."""

    def __init__(self, model: Model) -> None:
        stated = {prior.quantity: prior for name in model.spec.free for prior in stated_priors(model, name)}
        self.each = [prior for name in model.spec.free for prior in _of_terms(model, name, stated)]
        self.each += [stated.get(prior.quantity, prior) for prior in _of_spreads(model)]
        alike = [list(group) for _, group in groupby(sorted(self.each, key=_shape), _shape)]
        self._groups = [group[0] for group in alike]
        self._counts = [sum(len(prior.rows) for prior in group) for group in alike]
        self._rows = torch.cat([torch.empty(0), *(prior.rows for group in alike for prior in group)])

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The log density [chain] and its gradient, at terms and spreads [chain, quantity].

        The gradient is by differences, at a fraction of autograd's cost. It only steers proposals, so its error does
        not reach the draws.
        """
        rows = self._rows.to(values)
        x = values @ rows.T
        step = 1e-7 * x + 1e-300
        parts = zip(self._groups, torch.stack([x, x + step]).split(self._counts, 2), strict=True)
        here, there = torch.cat([prior.log_density(part) + _log_slope(prior.link, part) for prior, part in parts], 2)
        return here.sum(1), ((there - here) / step) @ rows

    def table(self, correlations: list[Quantity]) -> pl.DataFrame:
        rows = [(str(p.density), "natural" if p.link else "link", p.centred, p.default) for p in self.each]
        rows += [(CORRELATIONS, "link", False, True)] * len(correlations)
        labels = quantity_labels([prior.quantity for prior in self.each] + correlations)
        return labels.hstack(pl.DataFrame(rows, ["prior", "scale", "centred", "default"], orient="row"))


def _shape(prior: Prior) -> str:
    return repr((prior.density, prior.link))


def _of_terms(model: Model, name: str, stated: Mapping[Quantity, Prior]) -> Iterator[Prior]:
    predictors, form = model.predictors, model.spec.free[name]
    if isinstance(form.prior, Distribution):
        yield from (prior for quantity, prior in stated.items() if quantity.parameter == name)
        return
    columns = {Quantity(name, term, "fixed"): x for term, x in predictors.designs[name].columns.items()}
    # An intercept is a level of the parameter, and so is each term of `0 + factor`. The others are differences.
    levels = {term for term, share in predictors.level_shares(name).items() if abs(share - 1) < 1e-6}
    means = [float(x.mean()) * (own.term not in levels) * axis_of(model, own) for own, x in columns.items()]
    at_means, width = torch.stack(means).sum(0), _width(model, name)
    centre = model.scales[name].centre if form.link.kind in ("identity", "log") else 0
    for quantity, column in columns.items():
        axis = axis_of(model, quantity)
        if quantity in stated:
            yield stated[quantity]
        elif quantity.term in levels:
            density = _rounded("normal", centre, width)
            yield Prior(quantity, density, axis + at_means, default=True, centred=bool(at_means.abs().max() > 1e-9))
        else:
            reach = np.ptp(column) if len(np.unique(column)) == 2 else column.std() or abs(column[0])
            yield Prior(quantity, _rounded("normal", 0, width / reach), axis, default=True)


def _of_spreads(model: Model) -> Iterator[Prior]:
    for (name, term), size in zip(model.predictors.components, model.predictors.sizes, strict=True):
        quantity, density = Quantity(name, term, "sd"), _rounded("half_t", 3, _width(model, name) / (1.5 * size))
        yield Prior(quantity, density, axis_of(model, quantity), default=True)


def _width(model: Model, name: str) -> float:
    """How far a predictor may plausibly lie from its usual value."""
    kind = model.spec.free[name].link.kind
    return WIDTHS.get(kind) or max(2 * abs(model.scales[name].typical), 5 * model.scales[name].sd)


def _rounded(name: str, location: float, scale: float) -> Distribution:
    """With few digits, so that what is printed is what was used."""
    return Distribution(name, (float(f"{location:.3g}"), float(f"{scale:.2g}")))


def _log_slope(link: Link | None, x: Tensor) -> Tensor:
    """The log Jacobian of `link.to_natural`, up to a constant."""
    match link.kind if link else "identity":
        case "identity":
            return torch.zeros_like(x)
        case "log":
            return x
        case "logit":
            return logsigmoid(x) + logsigmoid(-x)
        case "probit":
            return -x.square() / 2
    return _log_slope(Link("logit"), x * (LINEAR + CUBIC * x * x)) + (LINEAR + 3 * CUBIC * x * x).log()
