"""What each stage computes."""

from collections.abc import Callable, Iterator

import polars as pl

from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import Results
from rlpipe.studies.fitting import Tables, fit_tables, fitted_coefficients, fitted_population
from rlpipe.studies.recovery import recovery_tables
from rlpipe.studies.replay import replay_tables

ByModel = Iterator[tuple[str, Tables]]


def run_stage(stage: str, study: Study, earlier: Results, terminal: Terminal) -> Tables:
    """Each of the stage's tables, over all models."""
    parts: dict[str, list[pl.DataFrame]] = {}
    for model, tables in _STAGES[stage](study, earlier, terminal):
        for name, table in tables.items():
            labelled = table.drop("model", strict=False).select(pl.lit(model).alias("model"), pl.all())
            parts.setdefault(name, []).append(labelled)
    return {name: pl.concat(tables, how="diagonal_relaxed", rechunk=False) for name, tables in parts.items()}


def _fit(study: Study, earlier: Results, terminal: Terminal) -> ByModel:
    for name, model in study.models.items():
        with terminal.progress(f"Fitting {name}"):
            yield name, fit_tables(model, study.config.fit_of(name), study.config.seed)


def _simulate(study: Study, earlier: Results, terminal: Terminal) -> ByModel:
    config = study.config
    for name, model in study.models.items():
        coefficients = fitted_coefficients(model, earlier.coefficients.filter(model=name))
        task = study.task_for(name) if model.trials.no_schedule else None
        with terminal.progress(f"Simulating {name}", config.simulate.n_sim) as advance:
            # Its own seed, so that simulation n does not share its draws with recovery's replicate n.
            yield name, replay_tables(model, coefficients, task, config.simulate.n_sim, ~config.seed, advance)


def _recovery(study: Study, earlier: Results, terminal: Terminal) -> ByModel:
    config, n_rep = study.config, study.config.recovery.n_rep
    for name in (name for name, spec in study.specs.items() if spec.free):
        model = study.recovery_model(name)
        fitted = fitted_population(earlier.estimates.filter(model=name)) if study.truth_needs_fit(name) else {}
        truth, task = study.truth(name, model, fitted), study.task_for(name)
        with terminal.progress(f"Recovering {name}", n_rep) as advance:
            yield name, recovery_tables(model, truth, task, config.fit_of(name), n_rep, config.seed, advance)


_STAGES: dict[str, Callable[[Study, Results, Terminal], ByModel]] = {
    "fit": _fit,
    "simulate": _simulate,
    "recovery": _recovery,
}
