"""What one model's simulations are to another: data that it can read, and truths for its quantities."""

import math
from collections.abc import Collection
from itertools import permutations

import numpy as np
from torch import Tensor

from rlpipe.errors import InputError
from rlpipe.estimators import Quantity, correlation_of
from rlpipe.formula import INTERCEPT
from rlpipe.model import Coded, Model
from rlpipe.model.predictors import Array
from rlpipe.results import ROW_KEYS
from rlpipe.studies.population import Population


def check_readable(generating: Model, fitted: Model, scheduled: Collection[str] | None) -> None:
    """`scheduled` names the payoffs that a task draws, if there is one."""
    ours, theirs = fitted.trials, generating.trials
    columns = [name for name in ROW_KEYS if name in ours.table and name in theirs.table]
    if not (ours.coded["scored"].equals(theirs.coded["scored"]) and ours.table[columns].equals(theirs.table[columns])):
        raise InputError("they score different trials, or take them in different orders")
    if (ours.coded["played"] & ~theirs.coded["played"]).any() or (
        _shared_outcomes(generating, fitted) and (ours.paid & ~theirs.paid).any()
    ):
        raise InputError("the fitted model learns from trials that the simulation skips, or leaves without feedback")
    if ours.displays and not theirs.displays:
        raise InputError("a cue learner can only read what another cue learner simulates")
    made = generating.learner("simulate").outputs
    for role in fitted.learner("simulate").outputs:
        if role in fitted.spec.family.outcomes and role not in _shared_outcomes(generating, fitted):
            paid = f"{role}_0" in ours.coded if scheduled is None else f"{role}_0" in scheduled and role not in made
            if not paid or ours.displays:
                raise InputError(f"the simulation does not say what `{role}` the fitted model would have met")
        elif role not in made:
            raise InputError(f"the simulation has no `{role}`")
        elif ours.labels.get(role) != theirs.labels.get(role) or ours.displays != theirs.displays:
            raise InputError(f"they code `{role}` differently")


def as_read_by(fitted: Model, generating: Model, simulated: Coded) -> Coded:
    """With any payoff that the generating model did not look at, or took from other columns."""
    data = dict(simulated)
    for role in set(fitted.spec.family.outcomes) - _shared_outcomes(generating, fitted):
        option, n_options = fitted.option_taken(simulated)
        payoffs = fitted.each_payoff(data, role, n_options)
        shown = fitted.trials.coded["with_feedback"].to_numpy()
        data[role] = np.select([shown & (option == k) for k in range(n_options)], payoffs, math.nan)
    return data


def true_quantities(population: Population, fitted: Model, robust: bool) -> dict[Quantity, float]:
    """Those of the fitted model's quantities that mean something in the population.

    `robust` says that the fit describes subjects by their median and median absolute deviation.
    """
    truths: dict[Quantity, float] = {}
    sources, resampled = {}, {name for name, _ in population.pool}
    for name, form in fitted.spec.free.items():
        if not _means_the_same(name, population.model, fitted):
            continue
        source = population.model.spec.parameters[name]
        source = source if isinstance(source, str | float) else name
        spreads = [term for own, term in (*fitted.predictors.components, *fitted.predictors.terms) if own == name]
        truths_of_spreads = dict.fromkeys(spreads, 0.0)
        if isinstance(source, float):
            if not form.link.lower < source < form.link.upper:
                continue
            fixed = {term: form.link(source) * share for term, share in fitted.predictors.level_shares(name).items()}
        else:
            generating = population.model.spec.free[source]
            if generating.link != form.link or (source in resampled and not robust):
                continue
            sources[name] = source
            fixed = _fixed_terms(population, source, fitted, name)
            truths_of_spreads = {term: population.values.get(Quantity(source, term, "sd"), 0.0) for term in spreads}
            if robust and (shape := population.shapes.get(source)):
                median, truths_of_spreads[INTERCEPT] = shape.summary(robust=True)
                mean, _ = shape.summary(robust=False)
                shares = fitted.predictors.level_shares(name)
                fixed = {term: value + (median - mean) * shares[term] for term, value in fixed.items()}
        truths |= {Quantity(name, term, "fixed"): value for term, value in fixed.items()}
        truths |= {Quantity(name, term, "sd"): value for term, value in truths_of_spreads.items()}

    varying = [c for c in fitted.predictors.components if c[0] in sources and truths[Quantity(*c, "sd")] > 0]
    for pair in permutations(varying, 2):
        first, second = ((sources[name], term) for name, term in pair)
        known = population.values.get(correlation_of(first, second), 1.0 if first == second else None)
        correlation = population.values.get(correlation_of(second, first), known)
        # A distribution keeps the ranks of the correlated normals behind it, but not their correlation.
        if correlation is not None and not (correlation and {first[0], second[0]} & population.shapes.keys()):
            truths[correlation_of(*pair)] = correlation
    return truths


def true_subjects(generating: Model, coefficients: Tensor, fitted: Model) -> Tensor:
    """[data set, subject, free parameter] of the fitted model, on the natural scale; NaN where there is no truth."""
    values = generating.subject_values(coefficients)
    truths = coefficients.new_full((len(coefficients), len(fitted.subjects), len(fitted.spec.free)), math.nan)
    if fitted.trials.coded["unit"].equals(generating.trials.coded["unit"]):
        for k, name in enumerate(fitted.spec.free):
            if _means_the_same(name, generating, fitted):
                truths[:, :, k] = values[name]
    return truths


def _shared_outcomes(generating: Model, fitted: Model) -> set[str]:
    both = set(fitted.spec.family.outcomes) & set(generating.spec.family.outcomes)
    return {role for role in both if fitted.trials.columns.get(role) == generating.trials.columns.get(role)}


def _means_the_same(name: str, generating: Model, fitted: Model) -> bool:
    theirs = generating.spec.family.parameters.get(name)
    return theirs is not None and theirs.meaning == fitted.spec.family.parameters[name].meaning


def _fixed_terms(population: Population, source: str, fitted: Model, name: str) -> dict[str, float]:
    """Whatever the coding of the factors. If the fitted formula lacks a true effect, only the effects apart from it."""
    theirs, ours = _design(population.model, source), _design(fitted, name)
    effects = {term: population.values[Quantity(source, term, "fixed")] for term in theirs}
    lacking = [term for term in theirs if effects[term] and not np.array_equal(theirs[term], ours.get(term, ()))]
    if not lacking:
        return {term: effects.get(term, 0.0) for term in ours}
    predictor, matrix = np.stack(list(theirs.values()), 1) @ list(effects.values()), np.stack(list(ours.values()), 1)
    solution = np.linalg.lstsq(matrix, predictor)[0]
    if np.allclose(matrix @ solution, predictor, rtol=1e-9, atol=1e-9):
        return dict(zip(ours, solution.round(10).tolist(), strict=True))
    entangled = {part for term in lacking for part in term.split(":")}
    shares = fitted.predictors.level_shares(name)
    return {term: effects[term] for term in ours if term in theirs and not shares[term] and term not in entangled}


def _design(model: Model, name: str) -> dict[str, Array]:
    """On the scored trials in the data's order, which models share even if they run through others."""
    order = np.argsort(model.layout.rows)
    scored = order[model.trials.coded["scored"].to_numpy()[model.layout.rows[order]]]
    return {term: column[scored] for term, column in model.predictors.designs[name].columns.items()}
