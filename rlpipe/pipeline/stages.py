"""What the stages `fit` and `simulate` compute."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rlpipe.engine import Backend
from rlpipe.estimators import ESTIMATORS
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import Results
from rlpipe.studies.fitting import Tables, fitted_coefficients
from rlpipe.studies.one_step import one_step_tables
from rlpipe.studies.parts import stack
from rlpipe.studies.replay import Fitted, replay_tables

ByModel = Iterator[tuple[str, Tables]]


def fit_stage(study: Study, plan: FitPlan, backend: Backend, terminal: Terminal) -> Tables:
    tables = _over_models(_fit(plan, backend, terminal))
    tables |= _over_models(_one_step(study, tables))
    evidence = tables.pop("evidence", pl.DataFrame())
    return tables | (plan.comparison.tables(tables["fits"], evidence) if plan.comparison else {})


def simulate_stage(study: Study, earlier: Results, terminal: Terminal) -> Tables:
    return _over_models(_simulate(study, earlier, terminal))


def _over_models(made: ByModel) -> Tables:
    def labelled(table: pl.DataFrame, model: str) -> pl.DataFrame:
        return table.drop("model", strict=False).select(pl.lit(model).alias("model"), pl.all())

    return stack({name: labelled(table, model) for name, table in tables.items()} for model, tables in made)


def _fit(plan: FitPlan, backend: Backend, terminal: Terminal) -> ByModel:
    for name, parts in plan.parts.items():
        with terminal.progress(f"Fitting {name}", len(parts) if len(parts) > 1 else None) as advance:
            for part in parts:
                placed = replace(part, model=part.model.on(backend))
                yield name, placed.tables(plan.config.fit_of(name), plan.config.seed, plan.folds(name))
                advance(1)


def _simulate(study: Study, earlier: Results, terminal: Terminal) -> ByModel:
    # Its own seed, so that simulation n does not share its draws with recovery's replicate n.
    asked, seed = study.config.simulate, ~study.config.seed
    for name in study.models:
        fitted = _fitted(study, name, earlier.coefficients, earlier.estimates)
        with terminal.progress(f"Simulating {name}", asked.n_sim) as advance:
            yield name, replay_tables(fitted, study.task_for(name), asked, seed, advance)


def _one_step(study: Study, tables: Tables) -> ByModel:
    for name in study.checked_one_step:
        fitted = _fitted(study, name, tables["coefficients"], tables["estimates"])
        yield name, one_step_tables(fitted, study.config.simulate.by or (), ~study.config.seed)


def _fitted(study: Study, name: str, coefficients: pl.DataFrame, estimates: pl.DataFrame) -> Fitted:
    model, alone = study.models[name], ESTIMATORS[study.config.fit_of(name).method].alone
    own = fitted_coefficients(model, coefficients.filter(model=name))
    return Fitted(model, own, None if alone else estimates.filter(model=name))
