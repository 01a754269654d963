"""The log density that a config's priors give a population."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlpipe.errors import InputError, suggest, under
from rlpipe.estimators.result import Quantity, quantities
from rlpipe.families import Link
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model
from rlpipe.model.distributions import Distribution

LogPrior = Callable[[Tensor, Tensor], Tensor]
"""From fixed terms [problem, term] and spreads [problem, component]."""

MAX_CELLS = 64


@dataclass(frozen=True)
class Prior:
    quantity: Quantity
    density: Distribution
    rows: Tensor
    """[row, term and then component]: the density applies to each of these combinations of terms and spreads."""
    default: bool = False
    link: Link | None = None
    """If the density is on the natural scale."""
    centred: bool = False
    """Whether it holds with the other terms' columns at their means, rather than at zero."""

    def log_density(self, x: Tensor) -> Tensor:
        """At the link-scale values x, with no Jacobian."""
        return self.density.log_density(self.link.to_natural(x) if self.link else x)


@torch.inference_mode(False)  # autograd will need its constants
def population_prior(model: Model) -> LogPrior | None:
    """A natural-scale prior applies to the population's value in each cell of the formula."""
    priors = [prior for name in model.spec.free for prior in stated_priors(model, name)]

    def log_prior(fixed: Tensor, spreads: Tensor) -> Tensor:
        values = torch.cat([fixed, spreads], 1)
        return torch.cat([prior.log_density(values @ prior.rows.to(values).T) for prior in priors], 1).sum(1)

    return log_prior if priors else None


def term_priors(terms: Sequence[str], priors: Mapping[str, Distribution]) -> list[Distribution | None]:
    """Each term's prior on the link scale, if it has one."""
    valid = [*terms, "effects", "sd"]
    for name in priors:
        if name not in valid:
            raise InputError(f"the formula has no term '{name}'. {suggest(name, valid)}", (name,))
    return [priors.get(term, None if term == INTERCEPT else priors.get("effects")) for term in terms]


def stated_priors(model: Model, name: str) -> Iterator[Prior]:
    """Those that the config gives one parameter."""
    predictors, form = model.predictors, model.spec.free[name]
    columns = predictors.designs[name].columns
    with under("parameters", name, "prior"):
        if isinstance(form.prior, Distribution):
            cells = torch.from_numpy(np.unique(np.stack(list(columns.values()), 1), axis=0))
            if len(cells) > MAX_CELLS:
                message = f"this prior would count {len(cells)} times, once for each cell of the formula. "
                raise InputError(message + "Write it on the link scale: {Intercept: ..., effects: ...}.")
            label = INTERCEPT if list(columns) == [INTERCEPT] else "in each cell"
            rows = cells @ torch.cat([axis_of(model, Quantity(name, term, "fixed")) for term in columns])
            yield Prior(Quantity(name, label, "fixed"), form.prior, rows, link=form.link)
            return
        written = form.prior or {}
        terms = [Quantity(name, term, "fixed") for term in columns]
        densities = dict(zip(terms, term_priors(list(columns), written), strict=True))
    densities |= {Quantity(*c, "sd"): written.get("sd") for c in predictors.components if c[0] == name}
    yield from (Prior(own, density, axis_of(model, own)) for own, density in densities.items() if density)


def axis_of(model: Model, quantity: Quantity) -> Tensor:
    """The `Prior.rows` of one term or spread."""
    return torch.tensor([[own == quantity for own in quantities(model.predictors, [])]], dtype=torch.float64)
