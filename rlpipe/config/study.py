"""The config as a whole."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rlpipe.config.data import Data, is_frame
from rlpipe.config.factors import Covariates, Factors, TrialTable
from rlpipe.config.fields import MAX_COUNT, NOT_BOOL, Count, NameList, PlainMapping, Section, Seed, Text
from rlpipe.config.models import Fit, ModelConfig
from rlpipe.config.problems import Origin
from rlpipe.config.recovery import Recovery
from rlpipe.errors import InputError, Key

Stage = Literal["validate", "fit", "simulate", "recovery", "report"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class TaskConfig(Section):
    """A simulated design that stands in for, or beside, `data`. Other keys are the task's own options."""

    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})

    name: Text
    """A built-in task, or `custom`."""
    trials: TrialTable | None = None
    """Your own table of trials, without responses, in place of `n_trials` and `n_sessions`."""
    n_subjects: Count | None = None
    """The number of subjects."""
    n_trials: Count | None = None
    """The number of trials in each session."""
    n_sessions: Count | None = None
    """The number of sessions for each subject."""
    block_length: Count | None = None
    """The number of trials with one label in the column `block`."""
    groups: Factors = Field(default_factory=dict)
    """Factors, each as its levels. They take turns over subjects, unless `by` says otherwise."""
    covariates: Covariates = Field(default_factory=dict)
    """Numbers, each as a distribution. Each subject has one value, unless `by` says otherwise."""
    options: PlainMapping = Field(default_factory=dict)
    """The task's own options, which may also be written beside `name`."""

    _session: str | None = PrivateAttr(default=None)

    @property
    def lays_out_trials(self) -> bool:
        """Whether, beside data, recovery runs on the task's trials instead of the data's."""
        return bool(self.trials or self.n_trials or self.n_sessions)

    @property
    def session_column(self) -> str | None:
        """Where the task starts anew, even for a model that has removed the role."""
        return (self.trials.columns.session if self.trials else None) or self._session

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or not isinstance(values.get("options") or {}, Mapping):
            return values
        known = {key: value for key, value in values.items() if key in cls.model_fields}
        others = {key: value for key, value in values.items() if key not in known}
        return known | {"options": {**(known.get("options") or {}), **others}}


class Simulate(Section):
    """Simulation from each model."""

    n_sim: Count = 100
    """The number of simulated data sets."""
    by: NameList | None = None
    """Columns that split each summary of behaviour. One of numbers with many values is cut into thirds."""
    keep: Count | None = None
    """How many of the data sets to save. Default: as many as make 10 million trials."""


class Compare(Section):
    """Comparison of the models."""

    criterion: Literal["auto", "aic", "bic", "held_out"] = "auto"
    """What ranks the models. `auto` is `bic`; `held_out` cross-validates over subjects."""
    folds: Annotated[int, Field(ge=2, le=MAX_COUNT), NOT_BOOL] = 5
    """The number of groups of subjects that `held_out` leaves out in turn."""
    models: list[Text] | None = Field(default=None, min_length=2)
    """The models to compare. Default: all."""
    nested: list[tuple[Text, Text]] = Field(default_factory=list)
    """Pairs [smaller, larger] for likelihood-ratio tests. Those within one family are found without this."""


class Report(Section):
    """What the report shows."""

    subjects: Annotated[NameList, Field(max_length=12)] | None = None
    """Whose value traces to draw. Default: the subject whose log-likelihood per trial is the median."""


class Config(Section):
    """An rlpipe study."""

    data: Data | None = None
    """The trials to fit."""
    models: dict[Text, ModelConfig] = Field(min_length=1)
    """One or more models, by name."""
    fit: Fit = Field(default_factory=Fit)
    """How to estimate."""
    task: TaskConfig | None = Field(default=None, validate_default=True)
    """A simulated design that stands in for, or beside, `data`."""
    simulate: Simulate = Field(default_factory=Simulate)
    """Simulation from each model."""
    recovery: Recovery = Field(default_factory=Recovery)
    """The recovery study."""
    compare: Compare | None = None
    """Comparison of the models. If this is given, models that cannot be compared are an error."""
    report: Report = Field(default_factory=Report)
    """What the report shows."""
    stages: list[Stage] | None = Field(default=None, min_length=1)
    """What `rlpipe run` does. Default: every stage that the data allow."""
    seed: Seed = 1
    """The seed of every random draw."""
    output: Path | None = None
    """The results folder, relative to the working directory. Default: results/<config name>."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @field_validator("task")
    @classmethod
    def _data_or_task(cls, task: TaskConfig | None, info: ValidationInfo) -> TaskConfig | None:
        # `data` is absent from `info` when it was given but is invalid.
        if task is None and info.data.get("data", ...) is None:
            raise ValueError("there are no trials. Add `data` to fit a file, or `task` to simulate one.")
        if task and (data := info.data.get("data")):
            task = task.model_copy()
            task._session = data.columns.session
        return task

    @property
    def file(self) -> Path | None:
        return self._origin.file

    @property
    def name(self) -> str:
        return self.file.stem if self.file else "study"

    @property
    def overridden(self) -> tuple[Key, ...]:
        """The entries that `--set` and `--seed` changed."""
        return self._origin.overridden

    @property
    def folder(self) -> Path:
        """What the paths in the config are relative to."""
        return self._origin.folder

    def fit_of(self, model_name: str) -> Fit:
        own = self.models[model_name].fit
        return self.fit.model_copy(update=own.model_dump(exclude_unset=True) if own else None)

    def locate(self, *errors: InputError) -> InputError:
        """One error with a line for each that differs, which starts with the file and line of its key."""
        origin = self._origin
        in_order = sorted(errors, key=lambda error: origin.line(error.key))
        lines = (origin.blame(error.key, str(error)) if error.key else str(error) for error in in_order)
        return InputError("\n".join(dict.fromkeys(lines)))

    def resolved(self) -> dict[str, Any]:
        """Plain values with the defaults filled in, which mean the same when loaded from any folder."""
        paths: Any = {"path": True, "join": {"__all__": {"path"}}}
        values = self.model_dump(mode="json", exclude={"data": paths, "task": {"trials": paths}})
        if self.data:
            values["data"] = self._with_paths(values["data"], self.data)
        if self.task and self.task.trials:
            values["task"]["trials"] = self._with_paths(values["task"]["trials"], self.task.trials)
        for model in values["models"].values():
            model["family"] = self._anchored_code(model["family"])
            if isinstance(parts := model["options"].get("parts"), dict):  # the cue learner's
                model["options"]["parts"] = {name: self._anchored_code(part) for name, part in parts.items()}
        return values

    def _anchored_code(self, value: Any) -> Any:
        names_file = isinstance(value, str) and ".py:" in value
        return str(self.folder / os.path.expanduser(value)) if names_file else value

    def _with_paths(self, values: dict[str, Any], data: Data) -> dict[str, Any]:
        for entry, join in zip(values["join"], data.join, strict=True):
            entry["path"] = anchored(join.path, self.folder)
        return {"path": anchored(data.path, self.folder)} | values


def anchored(source: Any, folder: Path) -> Any:
    """A path, a glob or a list of them that is relative to `folder`, so that it means the same anywhere."""
    if is_frame(source):
        return f"<frame of {source.shape[0]} rows>"
    if isinstance(source, list):
        return [anchored(path, folder) for path in source]
    path = os.path.expanduser(source)
    return os.path.join(folder if os.path.exists(folder / path) else glob.escape(str(folder)), path)


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Config.model_json_schema()
