"""What the stages `fit` and `simulate` compute."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import polars as pl
import torch

from rlpipe.engine import Backend
from rlpipe.estimators.effort import Job
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.folder.saved_fits import SavedFits
from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import Results
from rlpipe.studies.fit.parts import stack
from rlpipe.studies.fit.tables import Tables, fitted_coefficients
from rlpipe.studies.replay.free_play import Fitted, replay_tables
from rlpipe.studies.replay.one_step import one_step_tables

ByModel = Iterator[tuple[str, Tables]]
Placer = Callable[[list[Job]], Backend]
"""Chooses the device for some work."""


def fit_stage(
    study: Study, plan: FitPlan, keys: Mapping[str, str], store: SavedFits, place: Placer, terminal: Terminal
) -> Tables:
    """`keys` are the models' fingerprints. Only the fits that `store` lacks are made, and each is saved as it ends."""
    tables = _over_models(_fit(plan, keys, store, place, terminal))
    tables |= _over_models(_one_step(study, tables))
    evidence = tables.pop("evidence", pl.DataFrame())
    return tables | (
        plan.comparison.tables(tables["fits"], evidence, tables.get("clustering")) if plan.comparison else {}
    )


def simulate_stage(study: Study, earlier: Results, terminal: Terminal) -> Tables:
    return _over_models(_simulate(study, earlier, terminal))


def _over_models(made: ByModel) -> Tables:
    def labelled(table: pl.DataFrame, model: str) -> pl.DataFrame:
        return table.drop("model", strict=False).select(pl.lit(model).alias("model"), pl.all())

    return stack({name: labelled(table, model) for name, table in tables.items()} for model, tables in made)


def _fit(plan: FitPlan, keys: Mapping[str, str], store: SavedFits, place: Placer, terminal: Terminal) -> ByModel:
    config = plan.config
    saved = {name: [store.load(f"{keys[name]}-{k}") for k in range(len(own))] for name, own in plan.parts.items()}
    missing = {name: [k for k, tables in enumerate(own) if not tables] for name, own in saved.items()}
    backend = place([(plan.parts[name][k].model, config.fit_of(name), 1) for name in missing for k in missing[name]])
    terminal.show_reused([name for name, own in missing.items() if not own])
    for name, title in _titles(plan.parts).items():
        if todo := missing[name]:
            with terminal.progress(f"Fitting {title}", len(todo) if len(todo) > 1 else None) as advance:
                for k in todo:
                    part = replace(plan.parts[name][k], model=plan.parts[name][k].model.on(backend))
                    saved[name][k] = tables = part.tables(config.fit_of(name), config.seed, plan.folds(name))
                    store.save(f"{keys[name]}-{k}", tables)
                    advance(1)
        yield from ((name, tables) for tables in saved[name] if tables)


def _titles(names: Collection[str]) -> dict[str, str]:
    return {name: f"{name} (model {k} of {len(names)})" if len(names) > 1 else name for k, name in enumerate(names, 1)}


def _simulate(study: Study, earlier: Results, terminal: Terminal) -> ByModel:
    # Its own seed, so that simulation n does not share its draws with recovery's replicate n.
    asked, seed = study.config.simulate, ~study.config.seed
    coefficients, posteriors = earlier.coefficients, earlier.posteriors if "posteriors" in earlier else None
    for name, title in _titles(study.models).items():
        fitted = _fitted(study, name, coefficients, posteriors)
        with terminal.progress(f"Simulating {title}", asked.n_sim) as advance:
            yield name, replay_tables(fitted, study.task_for(name), asked, seed, advance)


def _one_step(study: Study, tables: Tables) -> ByModel:
    for name in study.checked_one_step:
        fitted = _fitted(study, name, tables["coefficients"], tables.get("posteriors"))
        yield name, one_step_tables(fitted, study.config.simulate.by or (), ~study.config.seed)


def _fitted(study: Study, name: str, coefficients: pl.DataFrame, posteriors: pl.DataFrame | None) -> Fitted:
    model, draws = study.models[name], None
    if posteriors is not None and len(own := posteriors.filter(model=name)):
        draws = torch.tensor(own["value"].to_numpy()).view(len(model.subjects), len(model.predictors.effects), -1)
    return Fitted(model, fitted_coefficients(model, coefficients.filter(model=name)), draws)
