"""A family is one function for one trial of one learner, and a description of what it reads."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from rlpipe.config import ModelConfig, Section
from rlpipe.data import Cues, Layout, Needs, Trials
from rlpipe.errors import InputError
from rlpipe.families.parameters import Parameter, check_declared
from rlpipe.families.trial import Trial

State = SimpleNamespace
"""The learner's memory, by name. The function replaces the entries that change."""
Values = SimpleNamespace
"""This trial's parameters on their natural scale, the family's options, and `n_options`."""

Initial = Tensor | float | Sequence["Initial"]
Step = Callable[[State, Values, Trial], None]


@dataclass(frozen=True)
class Table:
    """State with a row for each value of a data column, such as values for each stimulus.

    The function sees this trial's row alone. If `by` is a role with a column for each slot, as `shown`
    is, it sees those rows stacked.
    """

    initial: Initial
    by: str

    def __post_init__(self) -> None:
        if not isinstance(self.by, str):
            raise InputError("a table goes by one column's name. To combine several, make one in `data.derive`.")


class Options(Section):
    """Subclass this to give a family settings."""

    def __hash__(self) -> int:
        """Kernels are cached by their options, which may hold lists. Equality tells them apart."""
        return hash(type(self))


@dataclass(frozen=True, eq=False)
class Family:
    step: Step
    parameters: Mapping[str, Parameter]
    state: Callable[[Values], Mapping[str, Initial | Table]]
    """The state at the start of a session."""
    options: type[Options] = Options
    responses: Mapping[str, int | None] = field(default_factory=lambda: {"choice": None})
    """The number of options of each response; None takes it from the data."""
    measures: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ("reward",)
    paid_by: tuple[str, ...] = ("choice",)
    """The responses that together pick the payoff column."""
    sees_unscored: bool = False
    """Whether the function also runs on missed and skipped trials, instead of closing over them."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    cues: Cues | None = None
    """Given if it learns about the elements of what is shown, which the data must then code."""
    configure: Callable[["Family", ModelConfig, Any, Path], "Family"] | None = None
    """Given itself, a model's config, its options and the config's folder, the variant that they ask for."""
    parts: tuple[Callable[..., Any], ...] = ()
    """Functions that `step` calls and a user may have written, so that they are guarded like a user's `step`."""
    check: Callable[[Trials, Any], None] | None = None
    """Given the trials and the options, raises `InputError` if they make the model meaningless."""
    starts: Callable[[Trials, Any], Mapping[str, float]] | None = None
    """Natural-scale starting values that the data decide, where a typical value might be impossible."""
    task: str = "bandit2arm"
    citation: str = ""
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """For each package that has the model, its name there and the map between the parameters."""
    alias: tuple[str, str] | None = None
    """A name and a first line of its own, for a family that borrows another's function."""

    def __post_init__(self) -> None:
        check_declared(self.parameters)
        if not callable(self.state):
            raise InputError("`state` must be a function, as in state=lambda p: {'q': [0, 0]}.")
        if not (isinstance(self.options, type) and issubclass(self.options, Options)):
            raise InputError("`options` must be a subclass of Options, with a field for each setting.")
        if not isinstance(self.responses, Mapping):
            raise InputError("`responses` must be a dict of each one's number of options, as in {'choice': 2}.")
        if not {"choice", *self.needs.paid_by} <= self.responses.keys():
            raise InputError("`responses` must hold 'choice', and every role in `paid_by`. Add what it lacks.")

    @property
    def name(self) -> str:
        return self.alias[0] if self.alias else self.step.__name__

    @property
    def description(self) -> str:
        brief, *equations = (inspect.getdoc(self.step) or "").partition("\n")
        return "".join([self.alias[1] if self.alias else brief, *equations])

    @property
    def needs(self) -> Needs:
        paid_by = ("choice",) if self.cues else self.paid_by  # the data give no slot: it follows from the choice
        return Needs(self.responses, self.measures, self.outcomes, paid_by, self.layouts, self.cues)


def family(**description: Any) -> Callable[[Step], Family]:
    """Make a `Family` of a function `(state, parameters, trial)`. The keywords are that class's fields."""
    return lambda step: Family(step, **description)
