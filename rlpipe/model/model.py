"""A family bound to trials and formulas."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.config.fields import listed
from rlpipe.data import Trials
from rlpipe.draws import uniform
from rlpipe.engine import Backend, Engine, Sequences, capacity, engine_for
from rlpipe.errors import InputError
from rlpipe.model.groups import Codes
from rlpipe.model.layout import TrialLayout, run_starts
from rlpipe.model.learner import Learner, Mode, Structure, learner_for
from rlpipe.model.predictors import Array, build_predictors
from rlpipe.model.scales import Scale, scale_of
from rlpipe.model.spec import Free, Spec

Coded = Mapping[str, Array]
"""Columns of `Trials.coded` for many data sets that share one design, each [data set, row]."""
Payoffs = Callable[[Trials, Sequence[int], int], Coded]
"""Draws a schedule on some trials, for each of some replicates, from a seed."""
NO_LIKELIHOOD = "{}, so this model has no exact likelihood. Fit it with `method: abc` or `rnn`."

# Enough in a batch to outweigh Python's overhead, and few enough to bound memory.
SUBJECTS_AT_ONCE = 5000
TRIALS_AT_ONCE = 1_000_000


class Model:
    def __init__(self, spec: Spec, trials: Trials, backend: Backend, payoffs: Payoffs | None = None) -> None:
        self.spec, self.trials, self.backend = spec, trials, backend
        self.payoffs = payoffs
        """What pays in an estimator's own simulations, if not the trials' payoff columns."""
        self.layout = layout = TrialLayout(trials, spec.family)
        self.n_obs = int(trials.coded["scored"].sum())
        self.subjects: list[str] = trials.coded["subject"].gather(layout.rows[layout.subject_starts[:-1]]).to_list()
        subject_column = str(trials.columns["subject"])
        originals = trials.coded.get_column("original", default=trials.coded["unit"]).to_numpy()[layout.rows]
        self.predictors = build_predictors(spec.free, layout.column, layout.subject_starts, subject_column, originals)
        self._in_design = sorted(layout.reads)
        """The columns behind the contexts and the formulas, with their groups, slopes and smooths."""
        sizes = {role: len(labels) for role, labels in trials.labels.items()}
        self._structure = Structure(
            spec.family,
            spec.options,
            tuple((name, form.link if isinstance(form, Free) else form) for name, form in spec.parameters.items()),
            self.predictors.coefficients,
            tuple((sizes | (trials.displays._asdict() if trials.displays else {})).items()),
            trials.displays.candidate if trials.displays else len(trials.columns.get("shown", ())),
            trials.kinds,
            layout.outcome_columns,
        )

    def on(self, backend: Backend) -> "Model":
        moved = copy(self)
        moved.backend = backend
        return moved

    @property
    def sets_at_once(self) -> int:
        """How many simulated data sets there is room for in one batch."""
        room = capacity(self.backend.device)
        n_subjects, n_rows = len(self.subjects), len(self.layout.rows)
        return max(1, min(room * SUBJECTS_AT_ONCE // n_subjects, room * TRIALS_AT_ONCE // n_rows))

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """Of each free parameter."""
        family, payoff_scale = self.spec.family, self.layout.payoff_scale
        starts = family.starts(self.trials, self.spec.options) if family.starts else {}
        free = self.spec.free.items()
        return {name: scale_of(family.parameters[name], form, payoff_scale, starts.get(name)) for name, form in free}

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

    @property
    def chance_loglik(self) -> Array:
        """Of guessing, on each row of the trials. A density of response times has no level of chance, so NaN."""
        if self.spec.family.measures:
            return np.full(self.trials.coded.height, math.nan)
        return self.trials.chance(self.learner("simulate").scored_roles)

    @cached_property
    def keys(self) -> dict[str, Codes]:
        """For each column or role that the family keeps a table by, its rows there [key, row]."""
        return {by: self.layout.table_keys(by) for by in self.learner("likelihood").tables.values()}

    @property
    def why_no_likelihood(self) -> str | None:
        return self.trials.no_likelihood and NO_LIKELIHOOD.format(self.trials.no_likelihood)

    @cached_property
    def why_no_simulation(self) -> str | None:
        learner = self.learner("simulate")
        tables = (str(self.trials.columns.get(by, by)) for by in learner.tables.values())
        for name in (*learner.named("data"), *self._in_design, *tables):
            if self.trials.is_behaviour(name):
                return (
                    f"it reads column '{name}', which holds what the real subject did or received. In a model of your "
                    "own, take that from trial.choose, trial.reward and trial.payoffs, and keep earlier trials in the "
                    "state."
                )
        trials, kinds = self.trials, self.trials.kinds
        for role in ("forced", "feedback"):
            if getattr(kinds, role) and trials.is_behaviour(name := str(trials.columns[role])):
                return (
                    f"`{role}` comes from column '{name}', which follows from what the real subject did or received. "
                    "Take it from a part of the design, such as the phase."
                )
        if kinds.forgone and trials.echoes(trials.coded["with_forgone"].alias("shown")):
            return "whether the forgone outcome was shown follows from what the real subject did or received."
        return None

    def trace(self, coefficients: Tensor) -> pl.DataFrame:
        """One row for each trial, at coefficients [subject, coefficient]. Unscored trials have no `p`."""
        if self.why_no_likelihood:
            raise InputError(self.why_no_likelihood)
        values = self.run("trace", coefficients[None])
        frame = pl.DataFrame([pl.Series(name, own[0], nan_to_null=True) for name, own in values.items()])
        loglik = pl.when(self.trials.coded["scored"]).then("loglik")
        return frame.select(pl.exclude("loglik"), p=loglik.exp(), loglik=loglik)

    def simulate(
        self, coefficients: Tensor, replicates: Sequence[int], seed: int, schedule: Coded | None = None
    ) -> Coded:
        """Responses and received payoffs at coefficients [replicate, subject, coefficient].

        A `schedule` gives each replicate its own payoffs. Trials keep their kind, and forced ones their responses.
        """
        if self.why_no_simulation:
            raise InputError(f"{self.spec.family.name} cannot be simulated: {self.why_no_simulation}")
        unit = self.trials.coded["unit"].to_numpy()
        keys = np.asarray(replicates)[:, None], unit, np.arange(len(unit)) - run_starts(unit)[unit]
        draws = {name: uniform(seed, f"response {name}", *keys) for name in self.learner("simulate").named("draw")}
        simulated = self.run("simulate", coefficients, {**(schedule or {}), **draws})
        del simulated["loglik"]
        for role, values in simulated.items():
            values[:, self._blank(role).arg_true().to_numpy()] = math.nan
        # The schedule goes along, so that a refit sees the same payoffs.
        simulated = dict(schedule or {}) | simulated
        return simulated | self._forgone(simulated)

    def option_taken(self, data: Coded) -> tuple[Array, int]:
        """The number of the option that pays [data set, row], and how many there are."""
        option, n_options = np.zeros_like(data["choice"]), 1
        for response in self.spec.family.paid_by:
            option = option * len(self.trials.labels[response]) + data[response]
            n_options *= len(self.trials.labels[response])
        return option, n_options

    def each_payoff(self, data: Coded, role: str, n_options: int) -> list[Array]:
        """Those that `data` lacks are the trials' own."""
        names, coded = [f"{role}_{k}" for k in range(n_options)], self.trials.coded
        return [data[name] if name in data else coded[name].cast(pl.Float64).to_numpy() for name in names]

    def _blank(self, role: str) -> pl.Series:
        """The rows on which a simulation has no such response or outcome."""
        coded = self.trials.coded
        if role in self.spec.family.outcomes:
            return coded["missed"] | ~coded["with_feedback"]
        kept = coded["played"] & ~coded["scored"] | (role in self.trials.kinds.sometimes_blank)
        return coded["missed"] | (kept & coded[role].is_null())

    def _forgone(self, simulated: Coded) -> dict[str, Array]:
        """The columns of that role, as they follow from the simulated choices."""
        columns = self.trials.columns
        if not self.trials.kinds.forgone or set(listed(columns["forgone"])) <= set(listed(columns["reward"])):
            return {}
        option, n_options = self.option_taken(simulated)
        payoffs = self.each_payoff(simulated, "reward", n_options)
        if len(listed(columns["forgone"])) < n_options:
            payoffs = [np.where(k < option, payoffs[k], payoffs[k + 1]) for k in range(n_options - 1)]
        shown = self.trials.coded["with_forgone"].to_numpy() & ~np.isnan(option)
        names = ["forgone"] if len(payoffs) == 1 else [f"forgone_{k}" for k in range(len(payoffs))]
        return {name: np.where(shown, payoff, math.nan) for name, payoff in zip(names, payoffs, strict=True)}

    def run(self, mode: Mode, coefficients: Tensor, given: Coded | None = None) -> dict[str, Array]:
        """`loglik` and the mode's outputs [data set, row], at coefficients [data set, subject, coefficient].

        They are NaN on the rows that the family does not see.
        """
        learner, engine, data = self.prepare(mode, len(coefficients), given)
        values = engine.outputs(data, coefficients.flatten(0, 1)).unflatten(0, (len(coefficients), -1)).numpy()
        values = self.layout.scatter(values)
        return {name: values[:, :, k] for k, name in enumerate(["loglik", *learner.outputs])}

    def learner(self, mode: Mode) -> Learner:
        return learner_for(self._structure, mode)

    def prepare(self, mode: Mode, n_sets: int = 1, given: Coded | None = None) -> tuple[Learner, Engine, Sequences]:
        """`given` replaces columns of the trials."""
        learner, given = self.learner(mode), given or {}
        keys = {
            name: key for by, own in self.keys.items() for name, key in zip(learner.key_names(by), own, strict=True)
        }
        layout, device = self.layout, self.backend.device
        made: dict[str, Mapping[str, Array | Codes]] = {"design": self.predictors.columns, "key": keys}
        rows = torch.empty(n_sets, len(layout.rows), len(learner.columns), dtype=torch.float64, device=device)
        for k, (source, name) in enumerate(learner.columns):
            coded = layout.payoff_named(name) if source == "data" else name if source in ("coded", "draw") else None
            if coded and coded in given:
                rows[:, :, k] = torch.tensor(layout.gather(given[coded]), device=device).nan_to_num_(-1)
            elif source in made:
                rows[:, :, k] = rows.new_tensor(made[source][name])
            else:
                rows[:, :, k] = rows.new_tensor(layout.numbers(name) if source == "data" else layout.coded(name))
        return learner, self.engine(mode), layout.packed(rows)

    def engine(self, mode: Mode) -> Engine:
        # Rounded up, so that data sets share kernels.
        sizes = {by: 1 << int(codes.max()).bit_length() for by, codes in self.keys.items()}
        return engine_for(self.learner(mode).program(sizes), self.backend, differentiate=mode == "likelihood")
