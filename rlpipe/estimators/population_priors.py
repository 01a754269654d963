"""The log density that a config's priors give a population."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from rlpipe.errors import InputError, suggest
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model
from rlpipe.model.distributions import Distribution

LogPrior = Callable[[Tensor, Tensor], Tensor]
"""From fixed terms [problem, term] and spreads [problem, component]."""

MAX_CELLS = 64


@torch.inference_mode(False)  # autograd will need its constants
def population_prior(model: Model) -> LogPrior | None:
    """A natural-scale prior applies to the population's value in each cell of the formula, with no Jacobian."""
    parts = [part for name, form in model.spec.free.items() if form.prior for part in _parts(model, name)]
    return (lambda fixed, spreads: torch.stack([part(fixed, spreads) for part in parts]).sum(0)) if parts else None


def _parts(model: Model, name: str) -> list[LogPrior]:
    predictors, form = model.predictors, model.spec.free[name]
    terms = {term: f for f, (parameter, term) in enumerate(predictors.terms) if parameter == name}
    if isinstance(prior := form.prior, Distribution):
        cells = np.unique(np.stack(list(predictors.designs[name].columns.values()), 1), axis=0)
        if len(cells) > MAX_CELLS:
            message = f"this prior would count {len(cells)} times, once for each cell of the formula. "
            raise InputError(message + "Write it on the link scale: {Intercept: ..., effects: ...}.", _key(name))
        rows, places = torch.from_numpy(cells).T, list(terms.values())
        return [lambda fixed, _: prior.log_density(form.link.to_natural(fixed[:, places] @ rows)).sum(1)]

    assert isinstance(prior, Mapping)
    for written in prior.keys() - {*terms, INTERCEPT, "effects", "sd"}:
        raise InputError(f"there is no term '{written}'. {suggest(written, [*terms, 'effects', 'sd'])}", _key(name))

    def on(density: Distribution, kind: int, place: int) -> LogPrior:
        return lambda *values: density.log_density(values[kind][:, place])

    by_term = ((prior.get(term, None if term == INTERCEPT else prior.get("effects")), f) for term, f in terms.items())
    spreads = (c for c, (parameter, _) in enumerate(predictors.components) if parameter == name and "sd" in prior)
    return [*(on(density, 0, f) for density, f in by_term if density), *(on(prior["sd"], 1, c) for c in spreads)]


def _key(name: str) -> tuple[str, ...]:
    return "parameters", name, "prior"
