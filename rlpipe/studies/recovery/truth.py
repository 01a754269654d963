"""From a model's `truth`, its fit and its family's typical values to the population that generates."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, starmap

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import ModelConfig, Truth
from rlpipe.errors import InputError, suggest, under
from rlpipe.estimators import Quantity, correlation_of
from rlpipe.families import Link
from rlpipe.formula import INTERCEPT, Component, RandomTerm, parse_formula
from rlpipe.model import Free, Model, Spec, Term
from rlpipe.model.distributions import parse_distribution
from rlpipe.model.spec import check_inside, check_parameter
from rlpipe.studies.population import Population, Truncated, robust_spread

Values = Mapping[Quantity, float]


def is_complete(config: ModelConfig, spec: Spec) -> bool:
    """Whether the config's `truth` leaves no value or spread for a fit to supply."""
    return all(
        (given := config.truth.get(name))
        and (given.distribution or (given.value is not None and (given.sd is not None or not form.formula.random)))
        for name, form in spec.free.items()
    )


def make_truth(model: Model, config: ModelConfig, fitted: Values, subjects: pl.DataFrame | None = None) -> Population:
    """The config's `truth`, over the `fitted` values, over the family's typical ones.

    `subjects` holds the coefficients of subjects who were fitted alone. New subjects are drawn from among them.
    """
    model = _generating(model, config)
    values: dict[Quantity, float] = {}
    shapes = {}
    for name, form in model.spec.free.items():
        given, level = config.truth.get(name, Truth()), None
        with under("truth", name):
            if given.distribution:
                shapes[name] = _shape(given.distribution, form.link)
                level, sd = shapes[name].summary(robust=False)
                given = given.model_copy(update={"sd": sd})
            elif given.value is not None:
                check_inside(given.value, form.link, "value")
                level = form.link(given.value)
            values |= _fixed(model, name, level, given, fitted) | _spreads(model, name, given, fitted)

    pool = {} if subjects is None else _pool(model, config, fitted, subjects)
    values |= {Quantity(*term, "sd"): robust_spread(deviations) for term, deviations in pool.items()}
    varying = [c for c in model.predictors.components if values[Quantity(*c, "sd")] > 0 and c not in pool]
    values |= {pair: fitted.get(pair, 0.0) for pair in starmap(correlation_of, combinations(varying, 2))}
    values |= dict(_correlations(model.spec, config, varying))
    population = Population(model, values, shapes, pool)
    population.factor()  # refuses correlations that cannot hold together
    return population


def _generating(model: Model, config: ModelConfig) -> Model:
    spec = model.spec
    parameters = dict(spec.parameters)
    for name, given in config.truth.items():
        form, link = parameters[name], spec.family.parameters[name].link
        varies = given.sd or given.distribution
        if not isinstance(form, Free):
            if given.value is not None and not (varies or given.effects or given.spreads):
                check_inside(given.value, link, "truth", name, closed=True)
                parameters[name] = given.value
                continue
            if given.value is None and not given.distribution:
                raise InputError(f"{name} is not estimated, so nothing gives its value. Add `value`.", ("truth", name))
            form = Free(parse_formula("~ 1"), link)
        if varies and (name, INTERCEPT) not in model.predictors.components:
            own = (Component.of(term) for parameter, term in model.predictors.components if parameter == name)
            if given.distribution or not any(component.by_subject for component in own):
                random = (*form.formula.random, RandomTerm("1", "subject"))
                form = replace(form, formula=replace(form.formula, random=random))
        parameters[name] = form
    generating = replace(spec, parameters=parameters)
    return model if generating == spec else Model(generating, model.trials, model.backend)


def _shape(text: str, link: Link) -> Truncated:
    shape = Truncated(distribution := parse_distribution(text), link)
    lower, upper = distribution.support
    if lower >= link.upper or upper <= link.lower or not shape.summary(robust=False)[1] > 1e-9:
        raise InputError(f"{distribution} has no spread between {link.lower:g} and {link.upper:g}. Choose another.")
    return shape


def _fixed(model: Model, name: str, level: float | None, given: Truth, fitted: Values) -> dict[Quantity, float]:
    shares, values = model.predictors.level_shares(name), {}
    for term, share in shares.items():
        quantity = Quantity(name, term, "fixed")
        usual = fitted.get(quantity, model.scales[name].centre * share)
        values[quantity] = level * share if level is not None and share else usual
    with under("effects"):
        stated = {Quantity(name, _find(term, list(shares)), "fixed"): x for term, x in given.effects.items()}
    theirs = [term for parameter, term, kind in fitted if (parameter, kind) == (name, "fixed")]
    inherited = [own for own in values if own not in stated and (level is None or not shares[own.term])]
    if inherited and set(theirs) - set(shares):
        raise InputError(
            f"the fit has the terms {', '.join(theirs)}, but the simulated trials give {', '.join(shares)}, so its "
            "estimates do not carry over. Give both the same levels, or state `value` and `effects` here."
        )
    return values | stated


def _spreads(model: Model, name: str, given: Truth, fitted: Values) -> dict[Quantity, float]:
    """`sd` is that of subjects' intercepts, or if they have none, of each of their effects."""
    components = zip(model.predictors.components, model.predictors.sizes, strict=True)
    sizes = {term: size for (parameter, term), size in components if parameter == name}
    spreads = {term: fitted.get(Quantity(name, term, "sd"), model.scales[name].sd / s) for term, s in sizes.items()}
    if given.sd is not None:
        by_subject = [term for term in sizes if Component.of(term).by_subject]
        spreads |= dict.fromkeys([INTERCEPT] if INTERCEPT in sizes else by_subject, given.sd)
    with under("spreads"):
        named = {_find(written, list(sizes)): size for written, size in given.spreads.items()}
        if INTERCEPT in named and given.sd is not None:
            raise InputError("the spread of subjects' intercepts is given twice. Keep one.")
    return {Quantity(name, term, "sd"): size for term, size in (spreads | named).items()}


def _pool(model: Model, config: ModelConfig, fitted: Values, subjects: pl.DataFrame) -> dict[Term, Tensor]:
    """Many such estimates lie on a bound, so no normal on the link scale would describe them."""
    stated = {name for name, own in config.truth.items() if own.sd is not None or own.distribution or own.spreads}
    return {
        (name, term): torch.tensor(rows["estimate"].to_numpy()) - fitted.get(Quantity(name, term, "fixed"), 0.0)
        for (name, term), rows in subjects.group_by("parameter", "term", maintain_order=True)
        if name not in stated and (name, term) in model.predictors.coefficients
    }


def _correlations(spec: Spec, config: ModelConfig, varying: Sequence[Term]) -> Iterator[tuple[Quantity, float]]:
    for index, (*names, correlation) in enumerate(config.truth_cor):
        with under("truth_cor", index):
            named = []
            for name, _, written in (text.partition(".") for text in names):
                check_parameter(name, spec.family)
                terms = [term for parameter, term in varying if parameter == name]
                named.append((name, _find(written, terms) if written else INTERCEPT))
            if len(both := [effect for effect in varying if effect in named]) != 2:
                raise InputError("a correlation needs two parameters that vary by subject. Give each an sd in `truth`.")
            first, second = (Component.of(term) for _, term in both)
            if first.is_smooth or second.is_smooth or first.group != second.group:
                raise InputError("only effects of the same group can be correlated. Name two of those.")
        yield correlation_of(*both), correlation


def _find(written: str, terms: list[str]) -> str:
    """A factor with two levels may go by its name alone, and a group's intercepts by the group's."""
    if written in terms:
        return written
    plain = {term: re.sub(r"\[.*?\]", "", term) for term in terms}
    matches = [term for term in terms if written in (plain[term], plain[term].removeprefix(f"{INTERCEPT} | "))]
    if len(matches) == 1:
        return matches[0]
    others = [term for term in terms if term != INTERCEPT]
    remedy = suggest(written, others) if others else f"Add {written} to the parameter's formula."
    raise InputError(f"'{written}' does not name one term of the formula. {remedy}", (written,))
