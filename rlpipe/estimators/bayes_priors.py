"""A proper prior for everything that a Bayesian fit estimates: the config's where it states one, else a default."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlpipe.estimators.population_priors import population_prior
from rlpipe.estimators.result import Quantity, quantity_labels
from rlpipe.families import Link
from rlpipe.families.parameters import CUBIC, LINEAR
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model
from rlpipe.model.distributions import Distribution

# A normal distribution this wide is about flat over a bounded range, and spans a factor of 19 each way under a log.
WIDTHS = {"logit": 1.5, "probit": 1.0, "probit_approx": 1.0, "log": 1.5}
CORRELATIONS = "lkj(1)"


@dataclass(frozen=True)
class Prior:
    quantity: Quantity
    density: Distribution
    rows: Tensor
    """[row, term and then component]: the density applies to each of these combinations of terms and spreads."""
    default: bool
    link: Link | None = None
    """If the density is on the natural scale."""
    centred: bool = False
    """Whether it holds with the other terms' columns at their means, rather than at zero."""

    def log_density(self, x: Tensor) -> Tensor:
        """Of the link-scale values x, up to a constant."""
        if self.link is None:
            return self.density.log_density(x)
        return self.density.log_density(self.link.to_natural(x)) + _log_slope(self.link, x)


class Priors:
    """Of the fixed terms and the spreads. Correlation matrices are uniform, which `Posterior` sees to."""

    def __init__(self, model: Model) -> None:
        population_prior(model)  # raises for a prior that names no term, or counts too many cells
        self.each = [prior for name in model.spec.free for prior in _of_terms(model, name)] + list(_of_spreads(model))
        alike = [list(group) for _, group in groupby(sorted(self.each, key=_shape), _shape)]
        self._groups = [group[0] for group in alike]
        self._counts = [sum(len(prior.rows) for prior in group) for group in alike]
        self._rows = torch.cat([prior.rows for group in alike for prior in group]) if alike else torch.empty(0)

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The log density [chain] and its gradient, at terms and spreads [chain, quantity].

        The gradient is by differences, at a fraction of autograd's cost. It only steers proposals, so its error does
        not reach the draws.
        """
        x = values @ self._rows.T
        step = 1e-7 * x + 1e-300
        parts = zip(self._groups, torch.stack([x, x + step]).split(self._counts, 2), strict=True)
        here, there = torch.cat([prior.log_density(part) for prior, part in parts], 2)
        return here.sum(1), ((there - here) / step) @ self._rows

    def table(self, correlations: list[Quantity]) -> pl.DataFrame:
        rows = [(str(p.density), "natural" if p.link else "link", p.centred, p.default) for p in self.each]
        rows += [(CORRELATIONS, "link", False, True)] * len(correlations)
        labels = quantity_labels([prior.quantity for prior in self.each] + correlations)
        return labels.hstack(pl.DataFrame(rows, ["prior", "scale", "centred", "default"], orient="row"))


def _shape(prior: Prior) -> str:
    return repr((prior.density, prior.link))


def _of_terms(model: Model, name: str) -> Iterator[Prior]:
    predictors, form = model.predictors, model.spec.free[name]
    columns = predictors.designs[name].columns
    places = [predictors.terms.index((name, term)) for term in columns]
    axes = torch.eye(len(predictors.terms) + len(predictors.components), dtype=torch.float64)[places]
    design = np.stack(list(columns.values()), 1)
    if isinstance(form.prior, Distribution):
        cells = torch.from_numpy(np.unique(design, axis=0))
        label = INTERCEPT if list(columns) == [INTERCEPT] else "in each cell"
        yield Prior(Quantity(name, label, "fixed"), form.prior, cells @ axes, default=False, link=form.link)
        return

    # An intercept is a level of the parameter, and so is each term of `0 + factor`. The others are differences.
    levels = (predictors.constant[places].sum(1) - 1).abs() < 1e-6
    at_means = (torch.from_numpy(design.mean(0)) * ~levels) @ axes
    stated, width = form.prior or {}, _width(model, name)
    centre = model.typical_predictor(name) if form.link.kind in ("identity", "log") else 0
    for (term, column), axis, level in zip(columns.items(), axes[:, None], levels, strict=True):
        quantity = Quantity(name, term, "fixed")
        if density := stated.get(term, None if term == INTERCEPT else stated.get("effects")):
            yield Prior(quantity, density, axis, default=False)
        elif level:
            density = _rounded("normal", centre, width)
            yield Prior(quantity, density, axis + at_means, default=True, centred=bool(at_means.abs().max() > 1e-9))
        else:
            reach = np.ptp(column) if len(np.unique(column)) == 2 else column.std() or abs(column[0])
            yield Prior(quantity, _rounded("normal", 0, width / reach), axis, default=True)


def _of_spreads(model: Model) -> Iterator[Prior]:
    predictors = model.predictors
    axes = torch.eye(len(predictors.terms) + len(predictors.components), dtype=torch.float64)[len(predictors.terms) :]
    for (name, term), size, axis in zip(predictors.components, predictors.sizes, axes[:, None], strict=True):
        written = model.spec.free[name].prior
        stated = None if written is None or isinstance(written, Distribution) else written.get("sd")
        default = _rounded("half_t", 3, _width(model, name) / (1.5 * size))
        yield Prior(Quantity(name, term, "sd"), stated or default, axis, default=stated is None)


def _width(model: Model, name: str) -> float:
    """How far a predictor may plausibly lie from its usual value."""
    kind = model.spec.free[name].link.kind
    return WIDTHS.get(kind) or max(2 * abs(model.typical(name)), 5 * model.typical_sd(name))


def _rounded(name: str, location: float, scale: float) -> Distribution:
    """With few digits, so that what is printed is what was used."""
    return Distribution(name, (float(f"{location:.3g}"), float(f"{scale:.2g}")))


def _log_slope(link: Link, x: Tensor) -> Tensor:
    """The log Jacobian of `link.to_natural`, up to a constant."""
    match link.kind:
        case "identity":
            return torch.zeros_like(x)
        case "log":
            return x
        case "logit":
            return logsigmoid(x) + logsigmoid(-x)
        case "probit":
            return -x.square() / 2
    return _log_slope(Link("logit"), x * (LINEAR + CUBIC * x * x)) + (LINEAR + 3 * CUBIC * x * x).log()
