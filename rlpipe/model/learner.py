"""A family with its links and predictors, as the flat program that an engine runs."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Literal

import torch
from torch import Tensor

from rlpipe.data import Kinds
from rlpipe.engine import Lookup, Program
from rlpipe.errors import InputError
from rlpipe.families import Family, Link, Options, Table, Trial
from rlpipe.families.base import Initial
from rlpipe.families.loading import model_defaults
from rlpipe.families.trial import Read, Source
from rlpipe.formula import INTERCEPT
from rlpipe.model.feedback import OUTCOME, Dependence, learned_from_outcomes
from rlpipe.model.predictors import Term
from rlpipe.model.user_code.guards import Memory, Parameters, StrictTrial, own_code

Mode = Literal["likelihood", "trace", "simulate", "audit"]
Copy = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Structure:
    """Everything that decides a kernel's code. Models that agree on it share their kernels."""

    family: Family
    options: Options
    parameters: tuple[tuple[str, Link | float | str], ...]
    coefficients: tuple[Term, ...]
    sizes: tuple[tuple[str, int], ...]
    """The number of options of each response, and the trials' other counts."""
    n_slots: int
    """The number of rows that a table by `shown` gives."""
    kinds: Kinds
    outcome_columns: frozenset[str]
    """Those of the data, in lower case, that a trial without feedback does not show."""


class Learner:
    """Runs the family once on zeros to find what it reads and writes; `program` then packs those in vectors."""

    def __init__(self, structure: Structure, mode: Mode) -> None:
        self.structure, self.mode = structure, mode
        self.code = own_code(structure.family)
        self.columns: list[tuple[Source, str]] = []
        self.scored_roles: list[str] = []
        """The responses that the likelihood is of. A cue learner's candidate is its choice."""
        self._programs: dict[tuple[int, ...], Program] = {}

        def note(source: Source, name: str) -> Tensor:
            if (source, name) not in self.columns:
                self.columns.append((source, name))
            return torch.zeros((), dtype=torch.float64)

        coefficients = torch.zeros(len(structure.coefficients), dtype=torch.float64)
        first, self.tables = self._first(coefficients, note)
        if "shown" in self.tables.values() and not structure.n_slots:
            raise InputError("this model keeps a table by `shown`. Name each slot's column, as `columns.shown`.")
        state = {name: self._as_seen(name, value) for name, value in first.items()}
        self._widths = {name: value.numel() for name, value in first.items()}
        self._shapes = {name: value.shape for name, value in state.items()}
        self.held, self._blanked = self._need_feedback(state, coefficients)
        """The entries of the state that a trial without feedback leaves as they were, and the records it lacks."""
        self.outputs = list(self._run(state, coefficients, note)[2])
        self._keys = {name: self.key_names(by) for name, by in self.tables.items()}
        for key in (key for keys in self._keys.values() for key in keys):
            note("key", key)

    def named(self, source: Source) -> list[str]:
        """The columns that it reads from one source."""
        return [name for own, name in self.columns if own == source]

    def key_names(self, by: str) -> list[str]:
        return [f"{by}_{slot}" for slot in range(self.structure.n_slots)] if by == "shown" else [by]

    def program(self, table_sizes: Mapping[str, int]) -> Program:
        """`table_sizes` gives the number of rows of the tables by each column."""
        sizes = tuple(table_sizes[by] for by in self.tables.values())
        if sizes not in self._programs:
            lookups = tuple(
                Lookup(self._widths[name], size, tuple(self.columns.index(("key", key)) for key in keys))
                for (name, keys), size in zip(self._keys.items(), sizes, strict=True)
            )
            n_plain = sum(width for name, width in self._widths.items() if name not in self.tables)
            counts = len(self.structure.coefficients), len(self.columns), n_plain
            self._programs[sizes] = Program(self._initial, self._step, *counts, lookups)
        return self._programs[sizes]

    def _initial(self, coefficients: Tensor, row: Tensor) -> Tensor:
        return _pack(self._first(coefficients, self._reader(row))[0], row)

    def _step(self, flat: Tensor, coefficients: Tensor, row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parts = flat.split([shape.numel() for shape in self._shapes.values()]) if self._shapes else ()
        state = {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}
        after, loglik, outputs = self._run(state, coefficients, self._reader(row))
        return _pack(after, row), loglik, _pack(outputs, row)

    def _run(
        self, state: dict[str, Tensor], coefficients: Tensor, read: Read
    ) -> tuple[dict[str, Tensor], Tensor, dict[str, Tensor]]:
        after, trial = self._play(state, coefficients, read, simulating=self.mode == "simulate")
        if self.held or self._blanked:
            shown = read("coded", "with_feedback") > 0
            after |= {name: torch.where(shown, after[name], state[name]) for name in self.held}
            for name in self._blanked:
                trial.records[name] = torch.where(shown, _tensor(trial.records[name], coefficients), math.nan)
        with self._running(coefficients, SimpleNamespace()):
            return after, torch.stack(trial.log_probs).sum(), self._outputs(trial, state, coefficients)

    def _need_feedback(self, state: dict[str, Tensor], coefficients: Tensor) -> tuple[list[str], list[str]]:
        """The entries of the state and the records that do, unless the family sees to that itself."""
        if not self.structure.kinds.feedback:
            return [], []
        outcomes, dependence = self.structure.family.outcomes, Dependence()

        def read(source: Source, name: str) -> Tensor:
            is_outcome = source == "coded" and (name in outcomes or name.rpartition("_")[0] in outcomes)
            # A family that declares no outcome may be reading one from any column.
            is_outcome |= source == "data" and (name.casefold() in self.structure.outcome_columns or not outcomes)
            return dependence.marked(torch.zeros((), dtype=torch.float64), *[OUTCOME] * is_outcome)

        marked = {name: dependence.marked(value.clone(), name) for name, value in state.items()}
        with dependence:
            after, trial = self._play(marked, coefficients, read, simulating=False)
        if trial.minds_feedback:
            return [], []
        held = learned_from_outcomes({name: dependence.of(value) for name, value in after.items()})
        return sorted(held), [name for name, value in trial.records.items() if OUTCOME in dependence.of(value)]

    def _play(
        self, state: dict[str, Tensor], coefficients: Tensor, read: Read, *, simulating: bool
    ) -> tuple[dict[str, Tensor], Trial]:
        family, values = self.structure.family, self._values(coefficients, read)
        with self._running(coefficients, values) as copy:
            trial = (partial(StrictTrial, self.code, family) if self.code else Trial)(
                lambda source, name: copy(read(source, name)),
                dict(self.structure.sizes),
                family.paid_by,
                self.structure.kinds,
                simulating=simulating,
                always_played=not family.sees_unscored,
            )
            memory = (Memory if self.code else SimpleNamespace)(**{name: copy(x.clone()) for name, x in state.items()})
            returned = family.step(memory, values, trial)  # type: ignore[func-returns-value]
            if isinstance(trial, StrictTrial):
                trial.finish(returned)
            self.scored_roles = ["choice" if role == "candidate" else role for role in trial.scored_roles]
            return {name: _tensor(getattr(memory, name), coefficients) for name in state}, trial

    def _outputs(self, trial: Trial, state: dict[str, Tensor], like: Tensor) -> dict[str, Tensor]:
        """What the mode asks for, beside the log-likelihood."""
        if self.mode == "simulate":
            return trial.responses | {role: trial.reward(role) for role in self.structure.family.outcomes}
        if self.mode == "audit" and isinstance(trial, StrictTrial):
            return trial.totals()
        outputs: dict[str, Tensor] = {}
        if self.mode == "trace":
            for name, value in (state | trial.records).items():
                outputs |= _spread(name, _tensor(value, like))
        return outputs

    def _first(self, coefficients: Tensor, read: Read) -> tuple[dict[str, Tensor], dict[str, str]]:
        """The first state, with the tables last; and what each table goes by."""
        values = self._values(coefficients, read)
        with self._running(coefficients, values):
            declared = self.structure.family.state(values)
            if not isinstance(declared, Mapping):
                raise InputError("`state` must return a dict, as in state=lambda p: {'q': [0, 0]}.")
            tables = {name: entry for name, entry in declared.items() if isinstance(entry, Table)}
            entries = {name: entry for name, entry in declared.items() if not isinstance(entry, Table)}
            entries |= {name: table.initial for name, table in tables.items()}
            first = {name: _tensor(entry, coefficients) for name, entry in entries.items()}
        return first, {name: table.by for name, table in tables.items()}

    @contextmanager
    def _running(self, coefficients: Tensor, values: SimpleNamespace) -> Iterator[Copy]:
        """Only a user's code is guarded, and handed copies."""
        with model_defaults(), self.code.running(coefficients) if self.code else nullcontext(lambda x: x) as copy:
            vars(values).update({name: copy(x) for name, x in vars(values).items() if isinstance(x, Tensor)})
            yield copy

    def _as_seen(self, name: str, row: Tensor) -> Tensor:
        return torch.stack([row] * self.structure.n_slots) if self.tables.get(name) == "shown" else row

    def _values(self, coefficients: Tensor, read: Read) -> SimpleNamespace:
        structure = self.structure
        predictors: dict[str, Tensor] = {}
        for (name, column), coefficient in zip(structure.coefficients, coefficients.unbind(), strict=True):
            part = coefficient if column == INTERCEPT else coefficient * read("design", column)
            predictors[name] = predictors[name] + part if name in predictors else part
        values = {
            name: form.to_natural(predictors[name]) if isinstance(form, Link) else _tensor(form, coefficients)
            for name, form in structure.parameters
            if not isinstance(form, str)
        }
        values |= {name: values[form] for name, form in structure.parameters if isinstance(form, str)}
        sizes = dict(structure.sizes)
        about = {"n_options": sizes["choice"], "sizes": sizes, "_kinds": structure.kinds}
        return Parameters(**dict(structure.options) | values | about)

    def _reader(self, row: Tensor) -> Read:
        return lambda source, name: row[self.columns.index((source, name))]


learner_for = lru_cache(maxsize=256)(Learner)


def _tensor(value: Initial, like: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(like.device, torch.float64)
    if isinstance(value, int | float):
        return torch.full((), value, dtype=torch.float64, device=like.device)
    if isinstance(value, str):
        raise InputError(f"cannot keep or record the text '{value}'. Use numbers.")
    return torch.stack([_tensor(part, like) for part in value])


def _pack(values: Mapping[str, Tensor], row: Tensor) -> Tensor:
    return torch.cat([row[:0], *(value.reshape(-1) for value in values.values())])


def _spread(name: str, value: Tensor) -> dict[str, Tensor]:
    """Trace columns: q becomes q1, q2; q2 becomes q2_1, q2_2; a name that starts with _ is left out."""
    if name.startswith("_"):
        return {}
    if value.ndim == 0:
        return {name: value}
    stem = name + "_" * name[-1].isdigit()
    return {f"{stem}{k}": part for k, part in enumerate(value.reshape(-1).unbind(), 1)}
