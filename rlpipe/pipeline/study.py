"""A config made ready to run: its data loaded, its models bound, and every mistake found before any fit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial

import polars as pl

from rlpipe.config import Config, Data, TaskConfig
from rlpipe.config.fields import listed
from rlpipe.data import Table, Trials, bind, load_table
from rlpipe.design.schedule import draw_schedule, simulated_table, with_subjects
from rlpipe.design.task import make_task
from rlpipe.design.task_table import task_table
from rlpipe.engine import Backend
from rlpipe.errors import InputError, under
from rlpipe.estimators import ESTIMATORS, Quantity
from rlpipe.model import Model, Spec, check_model, specify
from rlpipe.pipeline.reading import check_readings
from rlpipe.studies.population import Population
from rlpipe.studies.recovery.truth import is_complete, make_truth
from rlpipe.tasks import Task

OBSERVED = 0  # the replicate that stands in for data; recovery counts from 1


class Study:
    def __init__(self, config: Config, backend: Backend) -> None:
        self.config, self.backend = config, backend
        self.specs = {}
        for name, model in config.models.items():
            with under("models", name):
                self.specs[name] = specify(model, config.folder)
        if config.data:
            data = config.data
            self.table = load_table(data, config.folder, column_names(config, self.specs.values()))
        else:
            assert config.task
            self.table, data = self._simulated_data(config.task)
        self.models = {name: self._model(name, self._bind(name, self.table, data)) for name in self.specs}
        if config.data:
            self.table = replace(self.table, notes=(*self.table.notes, *check_readings(config, self.models)))

    @cached_property
    def task_digest(self) -> str | None:
        """Of the task's own table of trials, if it has one."""
        if not (self.config.task and self.config.task.trials):
            return None
        try:
            return load_table(self.config.task.trials, self.config.folder).digest
        except InputError as error:
            raise InputError(str(error), ("task", "trials", *error.key[1:])) from None

    def task_for(self, name: str) -> Task | None:
        if not self.config.task:
            return None
        return make_task(self.config.task, self.models[name].trials if self.config.data else None)

    def why_not_simulated(self, names: Iterable[str] = ()) -> str | None:
        """The reason, and its remedy. By default it asks of every model."""
        for name in names or self.models:
            model = self.models[name]
            if model.trials.no_schedule and not self.config.task:
                remedy = "Add a `task`, or give each option a payoff column"
                return f"these data cannot be simulated: {model.trials.no_schedule}. {remedy}."
            if model.why_no_simulation:
                return f"{name} cannot be simulated: {model.why_no_simulation}"
        return None

    @property
    def checked_one_step(self) -> list[str]:
        """The models whose fit is checked a trial at a time, for want of payoffs to replay it with."""
        unpaid = (name for name, model in self.models.items() if model.trials.no_schedule and not self.config.task)
        return [name for name in unpaid if not self.config.fit_of(name).by]

    def truth_needs_fit(self, name: str) -> bool:
        return bool(self.config.data) and not is_complete(self.config.models[name], self.specs[name])

    def recovery_models(self, names: Iterable[str], n_subjects: int | None, n_trials: int | None) -> dict[str, Model]:
        """On the trials that recovery uses: the data's own, unless the task says how many. The first generates."""
        config, models = self.config, {name: self.models[name] for name in names}
        generating = next(iter(models.values()))
        n_subjects = n_subjects or config.recovery.n_subjects or (config.task.n_subjects if config.task else None)
        design = None
        if config.task:
            sized = config.task.model_copy(
                update={"n_subjects": n_subjects, "n_trials": n_trials or config.task.n_trials}
            )
            if not config.data and sized != config.task:
                design = self._simulated_data(sized)
            elif config.data and sized.lays_out_trials:
                design = task_table(sized, generating.spec.family.needs, config.folder, generating.trials)
        if design:
            return {name: self._model(name, self._bind(name, *design)) for name in models}
        if not n_subjects or n_subjects == len(generating.subjects):
            return models
        with under("recovery", "n_subjects"):
            resized = {name: with_subjects(own.trials, n_subjects) for name, own in models.items()}
        return {name: self._model(name, trials) for name, trials in resized.items()}

    def truth(
        self, name: str, model: Model, fitted: Mapping[Quantity, float], subjects: pl.DataFrame | None = None
    ) -> Population:
        with under("models", name):
            return make_truth(model, self.config.models[name], fitted, subjects)

    def _simulated_data(self, sized: TaskConfig) -> tuple[Table, Data]:
        """Without data, the first model plays the task once."""
        config, name = self.config, next(iter(self.specs))
        table, data = task_table(sized, self.specs[name].family.needs, config.folder)
        trials = self._bind(name, table, data)
        truth = self.truth(name, self._model(name, trials), {})
        schedule = draw_schedule(make_task(sized), trials, [OBSERVED], config.seed)
        simulated = truth.model.simulate(truth.draw([OBSERVED], config.seed), [OBSERVED], config.seed, schedule)
        return Table(simulated_table(trials, simulated, 0), "", ()), data

    def _bind(self, name: str, table: Table, data: Data) -> Trials:
        return bind(table, data, self.config.models[name].columns, self.specs[name].family.needs, name)

    def _model(self, name: str, trials: Trials) -> Model:
        config, payoffs = self.config, None
        if config.task and ESTIMATORS[config.fit_of(name).method].simulates and trials.no_schedule:
            payoffs = partial(draw_schedule, make_task(config.task, trials))
        with under("models", name):
            model = Model(self.specs[name], trials, self.backend, payoffs)
            check_model(model)
        return model


def column_names(config: Config, specs: Iterable[Spec]) -> list[str]:
    """Those that the layout and the models' own roles name. They help to find the header."""
    assert config.data
    layouts = (spec.family.layouts.get(config.data.layout or "") for spec in specs)
    named = [names for layout in layouts if layout for names in layout.columns.values()]
    named += [names for model in config.models.values() for _, names in model.columns if names]
    return [name for names in named for name in listed(names)]
