"""The population that simulated subjects are drawn from."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from rlpipe.config import ModelConfig
from rlpipe.draws import uniform
from rlpipe.errors import InputError, suggest, under
from rlpipe.estimators import Quantity, correlation_of
from rlpipe.formula import INTERCEPT, RandomTerm, parse_formula
from rlpipe.model import Free, Model, Spec, Term
from rlpipe.model.spec import check_inside, check_parameter


@dataclass(frozen=True)
class Truth:
    model: Model
    """The model that generates. It has whatever the config's `truth` asks for, even if the fit does not."""
    values: Mapping[Quantity, float]

    def of(self, quantity: Quantity) -> float:
        """A term or a spread that does not generate is zero; a correlation without spreads is undefined."""
        return self.values.get(quantity, math.nan if quantity.kind == "cor" else 0.0)

    def draw(self, replicates: Sequence[int], seed: int) -> Tensor:
        """Coefficients [replicate, subject, coefficient]."""
        predictors = self.model.predictors
        fixed = predictors.loadings.new_tensor([self.values[Quantity(*t, "fixed")] for t in predictors.terms])

        def normal(term: Term, count: int) -> Tensor:
            draws = uniform(seed, f"effect {term}", np.asarray(replicates)[:, None], np.arange(count))
            return torch.special.ndtri(torch.from_numpy(draws))

        return predictors.draw(fixed, self.factor(), normal)

    def factor(self) -> Tensor:
        effects = self.model.predictors.components
        correlation = torch.eye(len(effects), dtype=torch.float64)
        for i, j in combinations(range(len(effects)), 2):
            correlation[i, j] = correlation[j, i] = self.values.get(correlation_of(effects[i], effects[j]), 0)
        sizes, directions = torch.linalg.eigh(correlation)
        if (sizes < -1e-8).any():
            raise InputError("no population can have these correlations together. Weaken them.", ("truth_cor",))
        spreads = correlation.new_tensor([self.values[Quantity(*effect, "sd")] for effect in effects])
        return spreads[:, None] * (directions * sizes.clamp(min=0).sqrt()) @ directions.T


def is_complete(config: ModelConfig, spec: Spec) -> bool:
    """Whether the config's `truth` leaves no value or spread for a fit to supply."""
    return all(
        (given := config.truth.get(name))
        and given.value is not None
        and (given.sd is not None or not form.formula.random)
        for name, form in spec.free.items()
    )


def make_truth(model: Model, config: ModelConfig, fitted: Mapping[Quantity, float]) -> Truth:
    """The config's `truth`, over the `fitted` values, over the family's typical ones."""
    spec = _generating(model.spec, config)
    model = model if spec == model.spec else Model(spec, model.trials, model.backend)
    predictors, values = model.predictors, {}
    for k, (name, form) in enumerate(spec.free.items()):
        terms = {term: f for f, (parameter, term) in enumerate(predictors.terms) if parameter == name}
        level = model.typical_predictor(name)
        if given := config.truth.get(name):
            if given.value is not None:
                check_inside(given.value, form.link, "truth", name, "value")
                level = form.link(given.value)
            with under("truth", name, "effects"):
                effects = {_find_term(written, list(terms)): size for written, size in given.effects.items()}
        for term, f in terms.items():
            quantity, share = Quantity(name, term, "fixed"), round(float(predictors.constant[f, k]), 9)
            stated = given and given.value is not None and share
            values[quantity] = level * share if stated else fitted.get(quantity, level * share)
            if given and term in effects:
                values[quantity] = effects[term]

    for (name, term), size in zip(predictors.components, predictors.sizes, strict=True):
        quantity, given = Quantity(name, term, "sd"), config.truth.get(name)
        values[quantity] = fitted.get(quantity, model.typical_sd(name) / size)
        if given and given.sd is not None and (term == INTERCEPT or (name, INTERCEPT) not in predictors.components):
            values[quantity] = given.sd
    varying = [effect for effect in predictors.components if values[Quantity(*effect, "sd")] > 0]
    values |= {(pair := correlation_of(*effects)): fitted.get(pair, 0.0) for effects in combinations(varying, 2)}
    for index, (*names, correlation) in enumerate(config.truth_cor):
        for name in names:
            check_parameter(name, spec.family, "truth_cor", index)
        if len(both := [effect for effect in varying if effect[0] in names and effect[1] == INTERCEPT]) != 2:
            message = "a correlation needs two parameters that vary by subject. Give each an sd in `truth`."
            raise InputError(message, ("truth_cor", index))
        values[correlation_of(*both)] = correlation
    truth = Truth(model, values)
    truth.factor()
    return truth


def _generating(spec: Spec, config: ModelConfig) -> Spec:
    parameters = dict(spec.parameters)
    for name, given in config.truth.items():
        form, link = parameters[name], spec.family.parameters[name].link
        if not isinstance(form, Free):
            if given.value is not None and not given.sd and not given.effects:
                check_inside(given.value, link, "truth", name, closed=True)
                parameters[name] = given.value
                continue
            if given.value is None:
                raise InputError(f"{name} is not estimated, so nothing gives its value. Add `value`.", ("truth", name))
            form = Free(parse_formula("~ 1"), link)
        if given.sd and not form.formula.random:
            form = replace(form, formula=replace(form.formula, random=(RandomTerm("1", "subject"),)))
        parameters[name] = form
    return replace(spec, parameters=parameters)


def _find_term(written: str, terms: list[str]) -> str:
    """A factor with two levels may go by its name alone."""
    matches = [term for term in terms if written in (term, re.sub(r"\[.*?\]", "", term))]
    if written in terms or len(matches) == 1:
        return written if written in terms else matches[0]
    others = [term for term in terms if term != INTERCEPT]
    remedy = suggest(written, others) if others else f"Add {written} to the parameter's formula."
    raise InputError(f"'{written}' does not name one term of the formula. {remedy}", (written,))
