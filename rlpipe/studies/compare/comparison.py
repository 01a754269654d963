"""Set the fits of several models against each other, with subjects as the independent units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import polars as pl

from rlpipe.config import Compare, Config, Fit
from rlpipe.errors import InputError, suggest
from rlpipe.estimators import ESTIMATORS
from rlpipe.model import Free, Model
from rlpipe.results import DECLARED, Status, is_usable
from rlpipe.studies.compare.nesting import Nesting, added_terms, count_quantities, find_nesting, ratio_tests
from rlpipe.studies.compare.selection import TIE, select_models
from rlpipe.studies.fit.tables import Tables

CRITERIA = ("aic", "bic", "held_out")
MAX_PAIRED = 50  # past this many models, work on every pair of them is done only on request


@dataclass(frozen=True)
class Comparison:
    models: list[str]
    criterion: str
    folds: int | None
    nestings: list[Nesting]
    by: Mapping[str, list[str]]
    statuses: tuple[Status, ...]

    def tables(self, fits: pl.DataFrame, evidence: pl.DataFrame, clustering: pl.DataFrame | None) -> Tables:
        """`evidence` has a row for each model, part and subject. There is nothing to say if one has no likelihood."""
        numbers = [name for name in ("loglik", *CRITERIA) if name in evidence]
        evidence = evidence.filter(pl.col("model").is_in(self.models))
        if not np.isfinite(evidence.select(numbers).to_numpy()).all():
            return {}
        summed = pl.sum(*numbers), pl.all("converged")
        evidence = evidence.group_by("model", "subject", maintain_order=True).agg(summed)
        by_subject = evidence.with_row_index("row").group_by("subject", maintain_order=True).agg("row")
        rows = np.array(by_subject["row"].to_list())  # [subject, model]
        scores = evidence[self.criterion].to_numpy()[rows]
        gaps = scores - scores[:, [scores.sum(0).argmin()]]
        lowest = scores <= scores.min(1, keepdims=True) + TIE
        selection = select_models(-scores / 2)

        totals = evidence.group_by("model", maintain_order=True).agg(summed)
        sizes = fits.group_by("model").agg(pl.sum("n_par", "n_obs"))
        comparison = totals.join(sizes, "model", maintain_order="left").with_columns(
            criterion=pl.lit(self.criterion),
            difference=gaps.sum(0),
            se=gaps.std(0, ddof=1) * np.sqrt(len(gaps)) if len(gaps) > 1 else pl.lit(None, pl.Float64),
            n_best=lowest.sum(0),
            count=selection.counts,
            frequency=selection.counts / selection.counts.sum(),
            exceedance=selection.exceedance,
            protected_exceedance=selection.protected,
            omnibus_risk=selection.risk,
        )
        back = rows.argsort(axis=None)
        verdicts = {"best": lowest.flat[back], "probability": selection.attributions.flat[back]}
        tables = {"comparison": comparison, "evidence": evidence.with_columns(**verdicts)}
        fits = fits.with_columns(_usable=is_usable(self.statuses))
        tests = [ratio_tests(fits, nesting, self.by[nesting.smaller], clustering) for nesting in self.nestings]
        return tables | ({"ratio_tests": pl.concat(tests, how="diagonal_relaxed")} if tests else {})


def plan_comparison(config: Config, models: Mapping[str, Model], listed_in: str = "compare.models") -> Comparison:
    """Raises if the models cannot be compared. Errors' keys are relative to `compare`."""
    asked = config.compare or Compare()
    for name in asked.models or ():
        if name not in models:
            raise InputError(f"there is no model '{name}'. {suggest(name, models)}", ("models",))
    settings = {name: config.fit_of(name) for name in models if name in (asked.models or models)}
    if len(settings) < 2:
        raise InputError("there is only one model. Add another, or remove `compare`.")
    first, *others = settings
    for name in others:
        if reason := _difference(models[first], settings[first], models[name], settings[name]):
            raise InputError(
                f"{first} and {name} cannot be compared: {reason}. Make them agree, or list the models to compare in "
                f"{listed_in}."
            )
    method = settings[first].method
    if not (estimator := ESTIMATORS[method]).comparable:
        raise InputError(f"{method} gives no likelihood to compare. Use method: hierarchical or mle for that.")
    if asked.criterion == "held_out" and not estimator.held_out:
        message = f"held-out subjects are predicted by method: hierarchical, not {method}. Use that, or bic."
        raise InputError(message, ("criterion",))
    return Comparison(
        list(settings),
        "bic" if asked.criterion == "auto" else asked.criterion,
        asked.folds if asked.criterion == "held_out" else None,
        _nestings(asked, settings, models),
        {name: own.by for name, own in settings.items()},
        estimator.statuses,
    )


def _difference(one: Model, own: Fit, other: Model, others: Fit) -> str | None:
    if own.method != others.method:
        return f"{own.method} and {others.method} give different kinds of likelihood"
    if ESTIMATORS[own.method].integrates and (own.integration == "laplace") != (others.integration == "laplace"):
        return "only one uses Laplace's approximation, whose error would count as evidence"
    if (responses := _responses(one)) != _responses(other):
        return f"one scores {' and '.join(responses)}, and the other {' and '.join(_responses(other))}"
    if not _scored_rows(one).equals(_scored_rows(other)):
        return f"they score different rows or subjects ({one.n_obs:,} and {other.n_obs:,} trials)"
    return None


def _responses(model: Model) -> list[str]:
    return sorted(f"'{model.trials.columns[role]}'" for role in model.learner("simulate").scored_roles)


def _scored_rows(model: Model) -> pl.DataFrame:
    trials = model.trials
    rows = trials.coded.select("subject").hstack(trials.origin)
    return rows.filter(trials.coded["scored"]).sort(rows.columns)


def _nestings(asked: Compare, settings: Mapping[str, Fit], models: Mapping[str, Model]) -> list[Nesting]:
    testable = {
        name: _as_fitted(models[name], own)
        for name, own in settings.items()
        if _maximises_likelihood(models[name], own)
    }
    sizes, found = {name: count_quantities(model) for name, model in testable.items()}, {}
    for small, large in permutations(testable if len(testable) <= MAX_PAIRED else (), 2):
        if settings[small].by == settings[large].by and (reference := find_nesting(testable[small], testable[large])):
            found[small, large] = reference
    for index, pair in enumerate(asked.nested):
        key = ("nested", index)
        for name in pair:
            if name not in settings:
                raise InputError(f"'{name}' is not among the models compared. {suggest(name, settings)}", key)
        if not set(pair) <= set(testable) or settings[pair[0]].by != settings[pair[1]].by:
            message = "a likelihood-ratio test needs method: mle, or hierarchical without priors, and the same fit.by."
            raise InputError(message, key)
        n_small, n_large = (sizes[name] for name in pair)
        if n_small >= n_large:
            raise InputError(
                f"{pair[0]} has {n_small} estimates and {pair[1]} {n_large}. Write [smaller, larger].", key
            )
        found.setdefault(pair, "conservative")
    taken = DECLARED["ratio_tests"].names
    for name in (name for smaller, _ in found for name in settings[smaller].by if name in taken):
        raise InputError(
            f"the tests have their own column '{name}'. For fit.by, copy it to another name in data.derive."
        )
    return [
        Nesting(*pair, reference, added_terms(*map(models.__getitem__, pair)) if reference == "chi-square" else ())
        for pair, reference in found.items()
    ]


def _maximises_likelihood(model: Model, settings: Fit) -> bool:
    estimator = ESTIMATORS[settings.method]
    penalised = estimator.uses_priors and any(form.prior for form in model.spec.free.values())
    return estimator.maximises_likelihood and not penalised


def _as_fitted(model: Model, settings: Fit) -> Model:
    """Where subjects are fitted alone, subject effects count for nothing."""
    if not ESTIMATORS[settings.method].alone:
        return model
    parameters = {
        name: replace(form, formula=replace(form.formula, random=())) if isinstance(form, Free) else form
        for name, form in model.spec.parameters.items()
    }
    return Model(replace(model.spec, parameters=parameters), model.trials, model.backend)
