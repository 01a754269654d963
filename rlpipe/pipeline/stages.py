"""What the stages `fit` and `simulate` compute."""

from collections.abc import Iterator

import polars as pl

from rlpipe.estimators import ESTIMATORS
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import Results
from rlpipe.studies.fitting import Tables, fitted_coefficients
from rlpipe.studies.parts import stack
from rlpipe.studies.replay import replay_tables

ByModel = Iterator[tuple[str, Tables]]


def run_stage(stage: str, study: Study, plan: FitPlan, earlier: Results, terminal: Terminal) -> Tables:
    """Each of the stage's tables, over all models."""
    if stage == "simulate":
        return _over_models(_simulate(study, earlier, terminal))
    tables = _over_models(_fit(plan, terminal))
    evidence = tables.pop("evidence", pl.DataFrame())
    return tables | (plan.comparison.tables(tables["fits"], evidence) if plan.comparison else {})


def _over_models(made: ByModel) -> Tables:
    def labelled(table: pl.DataFrame, model: str) -> pl.DataFrame:
        return table.drop("model", strict=False).select(pl.lit(model).alias("model"), pl.all())

    return stack({name: labelled(table, model) for name, table in tables.items()} for model, tables in made)


def _fit(plan: FitPlan, terminal: Terminal) -> ByModel:
    for name, parts in plan.parts.items():
        with terminal.progress(f"Fitting {name}", len(parts) if len(parts) > 1 else None) as advance:
            for part in parts:
                yield name, part.tables(plan.config.fit_of(name), plan.config.seed, plan.folds(name))
                advance(1)


def _simulate(study: Study, earlier: Results, terminal: Terminal) -> ByModel:
    config = study.config
    for name, model in study.models.items():
        coefficients = fitted_coefficients(model, earlier.coefficients.filter(model=name))
        alone = ESTIMATORS[config.fit_of(name).method].alone
        estimates = None if alone else earlier.estimates.filter(model=name)
        task, asked = study.task_for(name), config.simulate
        with terminal.progress(f"Simulating {name}", asked.n_sim) as advance:
            # Its own seed, so that simulation n does not share its draws with recovery's replicate n.
            yield (
                name,
                replay_tables(
                    model, coefficients, task, asked.n_sim, ~config.seed, advance, asked.by or (), estimates, asked.keep
                ),
            )
