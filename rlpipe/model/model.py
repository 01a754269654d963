"""A family bound to trials and formulas."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlpipe.config.fields import listed
from rlpipe.data import Trials
from rlpipe.data.names import matching
from rlpipe.draws import uniform
from rlpipe.engine import Backend, Engine, Sequences, capacity, engine_for
from rlpipe.errors import InputError
from rlpipe.families.trial import Source
from rlpipe.model.audit import audit
from rlpipe.model.learner import Learner, Structure, Task, learner_for
from rlpipe.model.likelihood import NO_LIKELIHOOD, Coded, Likelihood
from rlpipe.model.predictors import Array, build_predictors
from rlpipe.model.spec import Free, Spec

Payoffs = Callable[[Trials, Sequence[int], int], Coded]
"""Draws a schedule on some trials, for each of some replicates, from a seed."""

# Enough in a batch to outweigh Python's overhead, and few enough to bound memory.
SUBJECTS_AT_ONCE = 5000
TRIALS_AT_ONCE = 1_000_000


class Model:
    def __init__(self, spec: Spec, trials: Trials, backend: Backend, payoffs: Payoffs | None = None) -> None:
        self.spec, self.trials, self.backend = spec, trials, backend
        self.payoffs = payoffs
        """What pays in an estimator's own simulations, if not the trials' payoff columns."""
        scored, unit = (trials.coded[name].to_numpy() for name in ("scored", "unit"))
        self.n_obs = int(scored.sum())
        seen = (np.bincount(unit, scored) > 0)[unit] if spec.family.sees_unscored else scored
        self._seen = pl.Series(seen)
        self.reads: set[str] = set()
        """The columns of the data that it has asked for."""
        self.rows = np.flatnonzero(seen)
        """The rows of the trials that the family runs on, in the order in which it does."""

        # Contexts share no state, so each is a sequence of its own.
        sequence = trials.coded["sequence"].to_numpy()
        if "context" in trials.columns:
            context = self._column(str(trials.columns["context"])).rank("dense").to_numpy().astype(int)
            split = sequence[self.rows] * (context.max() + 1) + context
            order = np.argsort(split, kind="stable")
            self.rows, self.sequences = self.rows[order], split[order]
        else:
            self.sequences = sequence[self.rows]
        self._sequence_starts, self.subject_starts = _run_starts(self.sequences), _run_starts(unit[self.rows])
        self._unit_starts = np.searchsorted(self._sequence_starts, self.subject_starts)
        self.subjects: list[str] = trials.coded["subject"].gather(self.rows[self.subject_starts[:-1]]).to_list()

        subject_column = str(trials.columns["subject"])
        originals = trials.coded.get_column("original", default=trials.coded["unit"]).to_numpy()[self.rows]
        self.predictors = build_predictors(spec.free, self._column, self.subject_starts, subject_column, originals)
        self._in_design = sorted(self.reads)
        """The columns behind the contexts and the formulas, with their groups, slopes and smooths."""
        self._structure = Structure(
            spec.family,
            spec.options,
            tuple((name, form.link if isinstance(form, Free) else form) for name, form in spec.parameters.items()),
            self.predictors.coefficients,
            (*((role, len(labels)) for role, labels in trials.labels.items()), *trials.counts.items()),
            trials.counts.get("candidate", len(trials.columns.get("shown", ()))),
        )

    def on(self, backend: Backend) -> "Model":
        moved = copy(self)
        moved.backend = backend
        return moved

    @property
    def sets_at_once(self) -> int:
        """How many simulated data sets there is room for in one batch."""
        room = capacity(self.backend.device)
        return max(1, min(room * SUBJECTS_AT_ONCE // len(self.subjects), room * TRIALS_AT_ONCE // len(self.rows)))

    def typical(self, name: str) -> float:
        """A usual value of a parameter for payoffs of this size, on the natural scale."""
        parameter = self.spec.family.parameters[name]
        return parameter.typical * self.payoff_scale**parameter.payoff_power

    def typical_sd(self, name: str) -> float:
        """A usual spread of a free parameter between subjects, on its link scale."""
        parameter, link = self.spec.family.parameters[name], self.spec.free[name].link
        in_payoff_units = link.kind == "identity" and parameter.payoff_power
        return parameter.sd * (self.payoff_scale**parameter.payoff_power if in_payoff_units else 1)

    def typical_predictor(self, name: str) -> float:
        link, value = self.spec.free[name].link, self.typical(name)
        return link(value) if link.lower < value < link.upper else 0.0

    def unit(self, name: str) -> float:
        """A large change in a free parameter's predictor."""
        return 2 * self.typical_sd(name) if self.spec.free[name].link.kind == "identity" else 1.0

    def start(self, name: str) -> float:
        return self.starts.get(name, self.typical_predictor(name))

    @cached_property
    def starts(self) -> dict[str, float]:
        """The predictors' starting values, where the config or the family states one."""
        family, free = self.spec.family, self.spec.free
        stated = dict(family.starts(self.trials, self.spec.options)) if family.starts else {}
        stated |= {name: form.start for name, form in free.items() if form.start is not None}
        inside = (
            name for name in stated if name in free and free[name].link.lower < stated[name] < free[name].link.upper
        )
        return {name: free[name].link(stated[name]) for name in inside}

    def to_natural(self, predictors: Tensor) -> Tensor:
        """Predictors [data set, subject, free parameter, ...] on the natural scale."""
        natural = predictors.clone()
        for k, form in enumerate(self.spec.free.values()):
            natural[:, :, k] = form.link.to_natural(predictors[:, :, k])
        return natural

    def subject_values(self, coefficients: Tensor) -> dict[str, Tensor]:
        """Every parameter [data set, subject], its predictor averaged over the subject's trials."""
        natural = self.to_natural(torch.einsum("spc,nsc->nsp", self.predictors.averages, coefficients))
        values = dict(zip(self.spec.free, natural.unbind(2), strict=True))
        return {
            name: natural.new_full(natural.shape[:2], form)
            if isinstance(form, float)
            else values[form if isinstance(form, str) else name]
            for name, form in self.spec.parameters.items()
        }

    @cached_property
    def payoff_scale(self) -> float:
        """1 for payoffs of 0 and 1 or of -1 and 1, and otherwise the median size of those that are not 0."""
        received = [np.abs(self._coded(role)) for role in self.spec.family.outcomes]
        sizes = np.concatenate([np.zeros(0), *(size[size > 0] for size in received)])
        return float(np.median(sizes)) if len(sizes) else 1.0

    def likelihood(self, simulated: Coded | None = None) -> Likelihood:
        """Of the trials themselves, or of simulated data sets on their design."""
        if not simulated:
            self.require_likelihood()
        return Likelihood(self, simulated or {})

    @property
    def chance_loglik(self) -> Array:
        """Of guessing, on each row of the trials. A density of response times has no level of chance, so NaN."""
        if self.spec.family.measures:
            return np.full(self.trials.coded.height, math.nan)
        return self.trials.chance(self.learner("simulate").scored_roles)

    @cached_property
    def keys(self) -> dict[str, NDArray[np.int64]]:
        """For each column or role that the family keeps a table by, its rows there [key, row]."""
        return {by: self._table_rows(by) for by in self.learner("likelihood").tables.values()}

    @property
    def covariates(self) -> list[Array]:
        """The columns that the formulas and the family read, but for payoffs and the coding of cues."""
        read = (name for name in self._data_columns if not name.startswith("_") and not self._payoff_named(name))
        return [*self.predictors.columns.values(), *(self._values("data", name) for name in read)]

    @property
    def reads_payoffs(self) -> bool:
        """Whether the family also sees what the options not chosen would have paid."""
        return any(map(self._payoff_named, self._data_columns))

    def check(self, *tasks: Task) -> None:
        """Raise now whatever the columns that the family reads would raise later."""
        if self.spec.family.check:
            self.spec.family.check(self.trials, self.spec.options)
        for task in tasks:
            learner = self.learner(task)
            for source, name in learner.columns:
                if source == "data":
                    self._values(source, name)
            for by in learner.tables.values():
                self._table_rows(by)
            if "shown" in self.trials.columns and "shown" not in learner.tables.values() and not self.trials.counts:
                raise InputError("this family keeps a value for each slot, so it cannot use `shown`. Remove that role.")
            if task == "likelihood" and learner.code and not self.why_no_likelihood:
                audit(self.on(replace(self.backend, device="cpu")), learner.code)

    @property
    def why_no_likelihood(self) -> str | None:
        return self.trials.no_likelihood and NO_LIKELIHOOD.format(self.trials.no_likelihood)

    @cached_property
    def why_no_simulation(self) -> str | None:
        tables = self.learner("simulate").tables.values()
        for name in (*self._data_columns, *self._in_design, *(str(self.trials.columns.get(by, by)) for by in tables)):
            if not self.trials.behaviour.isdisjoint(matching(name, self.trials.table.columns)):
                return (
                    f"it reads column '{name}', which holds what the real subject did or received. In a model of your "
                    "own, take that from trial.choose and trial.reward, and keep earlier trials in the state."
                )
        return None

    def trace(self, coefficients: Tensor) -> pl.DataFrame:
        """One row for each trial, at coefficients [subject, coefficient]. Unscored trials have no `p`."""
        self.require_likelihood()
        values = self.run("trace", coefficients[None])
        frame = pl.DataFrame([pl.Series(name, own[0], nan_to_null=True) for name, own in values.items()])
        loglik = pl.when(self.trials.coded["scored"]).then("loglik")
        return frame.select(pl.exclude("loglik"), p=loglik.exp(), loglik=loglik)

    def simulate(
        self, coefficients: Tensor, replicates: Sequence[int], seed: int, schedule: Coded | None = None
    ) -> Coded:
        """Responses and received payoffs at coefficients [replicate, subject, coefficient].

        A `schedule` gives each replicate its own payoffs. Trials that the data leave unscored stay so.
        """
        if self.why_no_simulation:
            raise InputError(f"{self.spec.family.name} cannot be simulated: {self.why_no_simulation}")
        unit = self.trials.coded["unit"].to_numpy()
        keys = np.asarray(replicates)[:, None], unit, np.arange(len(unit)) - _run_starts(unit)[unit]
        columns = self.learner("simulate").columns
        draws = {name: uniform(seed, f"response {name}", *keys) for source, name in columns if source == "draw"}
        simulated = self.run("simulate", coefficients, {**(schedule or {}), **draws})
        del simulated["loglik"]
        missed = self.trials.coded["missed"].arg_true().to_numpy()
        for values in simulated.values():
            values[:, missed] = math.nan
        # The schedule goes along, so that a refit sees the same payoffs.
        return dict(schedule or {}) | simulated

    def run(self, task: Task, coefficients: Tensor, given: Coded | None = None) -> dict[str, Array]:
        """`loglik` and the task's outputs [data set, row], at coefficients [data set, subject, coefficient].

        They are NaN on the rows that the family does not see.
        """
        learner, engine, data = self.prepare(task, len(coefficients), given)
        values = engine.outputs(data, coefficients.flatten(0, 1)).unflatten(0, (len(coefficients), -1)).numpy()
        if not isinstance(self._selection, slice):
            seen, values = values, np.full((len(values), self.trials.coded.height, values.shape[2]), math.nan)
            values[:, self.rows] = seen
        return {name: values[:, :, k] for k, name in enumerate(["loglik", *learner.outputs])}

    def learner(self, task: Task) -> Learner:
        return learner_for(self._structure, task)

    def prepare(self, task: Task, n_sets: int = 1, given: Coded | None = None) -> tuple[Learner, Engine, Sequences]:
        """`given` replaces columns of the trials."""
        learner, given = self.learner(task), given or {}
        keys = {
            name: key for by, own in self.keys.items() for name, key in zip(learner.key_names(by), own, strict=True)
        }
        device, shape = self.backend.device, (n_sets, len(self.rows), len(learner.columns))
        rows = torch.empty(shape, dtype=torch.float64, device=device)
        for k, (source, name) in enumerate(learner.columns):
            coded = self._payoff_named(name) if source == "data" else name if source in ("coded", "draw") else None
            if coded and coded in given:
                rows[:, :, k] = torch.tensor(given[coded][:, self._selection], device=device).nan_to_num_(-1)
            else:
                rows[:, :, k] = rows.new_tensor(keys[name] if source == "key" else self._values(source, name))
        data = Sequences(rows.flatten(0, 1), _tile(self._sequence_starts, n_sets), _tile(self._unit_starts, n_sets))
        return learner, self.engine(task), data

    def engine(self, task: Task) -> Engine:
        # Rounded up, so that data sets share kernels.
        sizes = {by: 1 << int(codes.max()).bit_length() for by, codes in self.keys.items()}
        return engine_for(self.learner(task).program(sizes), self.backend, differentiate=task == "likelihood")

    def require_likelihood(self) -> None:
        if self.why_no_likelihood:
            raise InputError(self.why_no_likelihood)

    @property
    def _data_columns(self) -> list[str]:
        return [name for source, name in self.learner("simulate").columns if source == "data"]

    def _payoff_named(self, column: str) -> str | None:
        """What a schedule calls this column, if it holds an option's payoff."""
        found = matching(column, self.trials.table.columns)
        for role in self.spec.family.outcomes:
            if isinstance(names := self.trials.columns[role], list) and found and found[0] in names:
                return f"{role}_{names.index(found[0])}"
        return None

    def _values(self, source: Source, name: str) -> Array:
        if source == "design":
            return self.predictors.columns[name]
        if source == "data" and not (name.startswith("_") and name in self.trials.coded):
            return self._column(name, numeric=True).cast(pl.Float64).to_numpy()
        return np.nan_to_num(self._coded(name), nan=-1)  # only on unscored trials, where it is masked

    def _coded(self, name: str) -> Array:
        return self.trials.coded[name].cast(pl.Float64).to_numpy()[self.rows]

    def _column(self, name: str, numeric: bool = False) -> pl.Series:
        self.reads.add(name)
        return self.trials.column(name, numeric=numeric, rows=self._seen).gather(self.rows)

    def _table_rows(self, by: str) -> NDArray[np.int64]:
        """[key, row]: the labels in a role's columns, or in one column, numbered within each sequence."""
        names = self.trials.columns.get(by, by)
        if by == "shown" and self.trials.counts:
            labels = [pl.Series(self._coded(f"_cue_{k}")) for k in range(self._structure.n_slots)]
        else:
            labels = [self._column(name).cast(pl.String) for name in listed(names)]
        stacked = pl.DataFrame({"label": pl.concat(labels), "sequence": np.tile(self.sequences, len(labels))})
        codes = stacked.select(pl.col("label").rank("dense").over("sequence") - 1).to_series().to_numpy()
        return codes.astype(np.int64).reshape(len(labels), -1)

    @cached_property
    def _selection(self) -> NDArray[np.int64] | slice:
        """`rows`, as a slice if it is all of them in order, which saves copying each simulated column."""
        return slice(None) if np.array_equal(self.rows, np.arange(self.trials.coded.height)) else self.rows


def _run_starts(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each run of equal labels begins, and then where the last one ends."""
    return np.concatenate([[0], np.flatnonzero(np.diff(labels)) + 1, [len(labels)]])


def _tile(starts: NDArray[np.int64], count: int) -> Tensor:
    shifted = starts[:-1] + starts[-1] * np.arange(count)[:, None]
    return torch.from_numpy(np.append(shifted, starts[-1] * count))
