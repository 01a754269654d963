"""Once a study has been refused, look for its other mistakes, so that one run lists them all.

Each part is checked apart from the rest. One that is at fault gets a harmless stand-in, or else hides the checks that
would only repeat its complaint.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import polars as pl

from rlpipe.config import Config, Data, ParameterConfig, Require, Stage
from rlpipe.data import Table, Trials, bind, load_table
from rlpipe.data.messages import Problems
from rlpipe.data.names import find
from rlpipe.design.task import make_task
from rlpipe.design.task_table import task_table
from rlpipe.engine import Backend
from rlpipe.errors import InputError, under
from rlpipe.formula import design_matrix, parse_formula
from rlpipe.model import Free, Model, Spec, specify
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.plan import check_stages, check_subjects
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.study import Study, column_names
from rlpipe.studies.fit.parts import parts_of
from rlpipe.studies.recovery.truth import make_truth
from rlpipe.studies.replay.splits import split_trials

CONSTANT = "~ 1"


def every_mistake(first: InputError, config: Config, asked: Collection[Stage] | None, backend: Backend) -> InputError:
    """One error that lists them in the order of the config's lines."""
    search = _Search(config, asked, backend)
    search.everything()
    return config.locate(first, *search.errors)


class _Search(Problems):
    def __init__(self, config: Config, asked: Collection[Stage] | None, backend: Backend) -> None:
        super().__init__()
        self.config, self.asked, self.backend = config, asked, backend
        self.faulty: set[tuple[str, str]] = set()
        """Each model and parameter that has a stand-in."""

    def everything(self) -> None:
        config, specs = self.config, {}
        for name in config.models:
            with self.noted(), under("models", name):
                specs[name] = self._spec(name)
        if config.task:
            with self.noted():
                make_task(config.task)
        if specs or config.data:
            with self.noted():
                source = self._source(specs.values())
                for name, spec in specs.items():
                    self._model(name, spec, *source)
        self._plans(config)

    def _spec(self, name: str) -> Spec:
        """Parameters stay named while they stand in, since naming one can switch on a part of a family."""
        model = self.config.models[name]

        def with_only(parameters: dict[str, ParameterConfig], truth: str | None = None) -> Spec:
            changes = {"parameters": parameters, "truth": {truth: model.truth[truth]} if truth else {}}
            return specify(model.model_copy(update=changes), self.config.folder)

        plain = dict.fromkeys(model.parameters, ParameterConfig(formula=CONSTANT))
        while True:
            try:
                with_only(plain)
                break
            except InputError as error:
                if len(error.key) < 2 or error.key[0] != "parameters" or error.key[1] not in plain:
                    raise
                self._blame(name, str(error.key[1]), error)
                del plain[str(error.key[1])]
        sound = dict(plain)
        for parameter in plain:
            try:
                with_only(sound | {parameter: model.parameters[parameter]})
                sound[parameter] = model.parameters[parameter]
            except InputError as error:
                self._blame(name, parameter, error)
        for parameter in model.truth:
            try:
                with_only(sound, parameter)
            except InputError as error:
                self._blame(name, parameter, error)
        return with_only(sound)

    def _blame(self, name: str, parameter: str, error: InputError) -> None:
        self.faulty.add((name, parameter))
        self.errors.append(InputError(str(error), ("models", name, *error.key)))

    def _source(self, specs: Collection[Spec]) -> tuple[Table, Data]:
        config = self.config
        if config.data:
            return load_table(config.data, config.folder, column_names(config, specs)), config.data
        assert config.task
        return task_table(config.task, next(iter(specs)).family.needs, config.folder)

    def _model(self, name: str, spec: Spec, table: Table, data: Data) -> None:
        config, model = self.config, self.config.models[name]
        try:
            trials = bind(table, data, model.columns, spec.family.needs, name)
        except InputError as error:
            self.errors.append(error)
            for parameter, form in spec.free.items():
                self._columns(form, table, ("models", name, "parameters", parameter))
            return
        with self.noted():
            split_trials(trials, config.simulate.by or ())
        with self.noted():
            check_subjects(config, trials.coded["subject"])
        sound = []
        for parameter in spec.free:
            with self.noted(), under("models", name):
                alone = self._with_formulas([parameter], spec, trials)
                if (name, parameter) not in self.faulty:
                    sound.append(parameter)
                    if truth := model.truth.get(parameter):
                        make_truth(alone, model.model_copy(update={"truth": {parameter: truth}, "truth_cor": []}), {})
        try:
            parts_of(self._with_formulas(sound, spec, trials), config.fit_of(name))
        except InputError as error:
            if error.key[:2] in [("parameters", parameter) for parameter in sound]:  # others may be a stand-in's doing
                self._blame(name, str(error.key[1]), error)
        if len(config.models) > 1:
            recovery = config.recovery.model_copy(update={"generate": None, "fit": None, "require": Require()})
            self._plans(config.model_copy(update={"models": {name: model}, "compare": None, "recovery": recovery}))

    def _with_formulas(self, kept: Collection[str], spec: Spec, trials: Trials) -> Model:
        constant = parse_formula(CONSTANT)
        others = {name: replace(form, formula=constant) for name, form in spec.free.items() if name not in kept}
        return Model(replace(spec, parameters={**spec.parameters, **others}), trials, self.backend)

    def _columns(self, form: Free, table: Table, key: tuple[str, ...]) -> None:
        """Without sound trials, a formula's columns can only be looked for."""

        def column(name: str) -> pl.Series:
            if name.casefold() != "subject":
                with self.noted():
                    find(name, table.frame.columns, key)
            return pl.Series([1.0, 2.0])

        for terms in (form.formula.fixed, *(part.terms for part in form.formula.random)):
            with suppress(InputError):
                design_matrix(terms, column, 2)

    def _plans(self, config: Config) -> None:
        with self.noted():
            study = Study(config, self.backend)
            with self.noted():
                check_stages(study, RecoveryPlan(study), self.asked)
            FitPlan(study)
