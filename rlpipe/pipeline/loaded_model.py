"""One model of a study, held in Python and run at values of the caller's choosing."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rlpipe.design.schedule import draw_schedule, simulated_table
from rlpipe.errors import InputError, listing, suggest
from rlpipe.families import Link
from rlpipe.formula import parse_formula
from rlpipe.model import Free, Likelihood, Model
from rlpipe.pipeline import Source, read_config
from rlpipe.pipeline.devices import choose_backend
from rlpipe.pipeline.study import Study
from rlpipe.results.display import Displayed
from rlpipe.studies.fit.tables import trace_table
from rlpipe.wording import count

Value = Tensor | ArrayLike
"""On the natural scale: a number, or an array that broadcasts against [..., subject]."""


def load_model(
    config: Source,
    name: str | None = None,
    *,
    overrides: Sequence[str] = (),
    engine: Literal["fused", "eager"] = "fused",
    device: Literal["cpu", "cuda"] = "cpu",
    threads: int | None = None,
) -> "LoadedModel":
    """A config's model on its data, read and checked as for a fit. `name` may be left out if there is only one."""
    settings = read_config(config, overrides)
    if name is None and len(settings.models) > 1:
        raise InputError(f"this config has several models: {listing(list(settings.models))}. Name one after it.")
    if name is not None and name not in settings.models:
        raise InputError(f"this config has no model '{name}'. {suggest(name, settings.models)}")
    backend = choose_backend(engine, device, threads)
    try:
        return LoadedModel(Study(settings, backend), name or next(iter(settings.models)))
    except InputError as error:
        raise settings.locate(error) from None


class LoadedModel(Displayed):
    """Its methods take each free parameter by name. A value holds on all of a subject's trials."""

    def __init__(self, study: Study, name: str) -> None:
        self.name, self._study, fitted = name, study, study.models[name]
        self._spec = spec = fitted.spec
        # With no link, a value at the end of its range, such as a rate of 0, is as good as any other.
        natural = dict.fromkeys(spec.free, Free(parse_formula("~ 1"), Link("identity")))
        self._model = Model(replace(spec, parameters={**spec.parameters, **natural}), fitted.trials, fitted.backend)
        self._likelihood = Likelihood(self._model)
        self._units = torch.arange(len(fitted.subjects))

    @property
    def subjects(self) -> list[str]:
        """In the order of the last axis. Those with no scored trial are left out."""
        return [self._model.subjects[unit] for unit in self._units.tolist()]

    @property
    def parameters(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of each free parameter."""
        return {name: (form.link.lower, form.link.upper) for name, form in self._spec.free.items()}

    def select(self, *subjects: str | int) -> "LoadedModel":
        """The same model on the subjects with these labels, in this order."""
        units, labels = dict(zip(self.subjects, self._units.tolist(), strict=True)), list(map(str, subjects))
        if unknown := [label for label in labels if label not in units]:
            raise InputError(f"there is no subject '{unknown[0]}' with a scored trial. {suggest(unknown[0], units)}")
        if not labels or len(set(labels)) < len(labels):
            raise InputError(f"name one or more subjects, each once, as in select({self.subjects[0]!r}).")
        selected = copy(self)
        selected._units = torch.tensor([units[label] for label in labels])
        return selected

    def loglik(self, /, **values: Value) -> Tensor:
        """Each subject's log-likelihood [..., subject]. It carries gradients to the values that require them."""
        points, shape = self._points(values)
        lanes = points.permute(1, 2, 0)
        if lanes.requires_grad:
            return _Loglik.apply(lanes, self._likelihood, self._units).T.reshape(shape)
        return self._likelihood.values(self._units, lanes).T.reshape(shape)

    def simulate(self, /, *, seed: int | None = None, **values: Value) -> pl.DataFrame:
        """The trials played freely, in the data's own columns. `seed` is the config's unless given.

        Values with leading axes give one data set for each of their cells, numbered in `sim`.
        """
        study, trials = self._study, self._model.trials
        if reason := study.why_not_simulated([self.name]):
            raise InputError(reason)
        points, shape = self._points(values)
        sims, seed = range(1, len(points) + 1), ~(study.config.seed if seed is None else seed)  # as replay draws
        task = study.task_for(self.name) if trials.no_schedule else None
        schedule = draw_schedule(task, trials, sims, seed) if task else {}
        simulated = self._model.simulate(self._for_everyone(points), sims, seed, schedule)
        return self._stacked([simulated_table(trials, simulated, k) for k in range(len(points))], "sim", shape)

    def trace(self, /, **values: Value) -> pl.DataFrame:
        """The learner's state on each real trial, and the probability `p` of the response that was made.

        Values with leading axes give one trace for each of their cells, numbered in `point`.
        """
        points, shape = self._points(values)
        return self._stacked([trace_table(self._model, own) for own in self._for_everyone(points)], "point", shape)

    def _points(self, values: Mapping[str, Value]) -> tuple[Tensor, tuple[int, ...]]:
        """The values as [point, subject, free parameter], and the shape to which they broadcast."""
        tensors = {name: self._checked(name, value) for name, value in values.items()}
        if missing := [name for name in self._spec.free if name not in tensors]:
            raise InputError(f"{self.name} needs a value for {listing(missing)}. Give each by name.")
        n_subjects = len(self._units)
        try:
            shape = np.broadcast_shapes((n_subjects,), *(x.shape for x in tensors.values()))
        except ValueError:
            given = listing([f"{name} {list(x.shape)}" for name, x in tensors.items()])
            raise InputError(
                f"the shapes of {given} do not broadcast against [..., {n_subjects} subjects]. The last axis is the "
                "subjects': give a grid axes of its own, as in alpha[:, None, None] and tau[:, None]."
            ) from None
        columns = (tensors[name].expand(shape).reshape(-1, n_subjects, 1) for name in self._spec.free)
        nothing = torch.zeros(math.prod(shape) // n_subjects, n_subjects, 0, dtype=torch.float64)
        return torch.cat([nothing, *columns], 2), shape

    def _checked(self, name: str, value: Value) -> Tensor:
        form = self._spec.parameters.get(name)
        if form is None:
            raise InputError(f"{self.name} has no parameter '{name}'. {suggest(name, self._spec.free)}")
        if not isinstance(form, Free):
            raise InputError(
                f"{name} is {_held(form)} in this model. Leave it out, or give it a formula in the config."
            )
        try:
            tensor = (value if isinstance(value, Tensor) else torch.tensor(np.array(value, float))).cpu().double()
        except (TypeError, ValueError):
            tensor = torch.zeros(0)
        if not tensor.numel():
            raise InputError(f"cannot use {name} = {value!r}. Give a number, or an array of numbers.")
        lower, upper = self.parameters[name]
        if len(outside := tensor.detach()[~(tensor.isfinite() & (tensor >= lower) & (tensor <= upper))]):
            raise InputError(
                f"{name} = {outside[0]:.10g} is out of range. Use a value between {lower:g} and {upper:g}."
            )
        return tensor

    def _for_everyone(self, points: Tensor) -> Tensor:
        """Those not selected run too, and are then dropped, so that no subject's draws depend on the selection."""
        points = points.detach()
        return points[:, :1].repeat(1, len(self._model.subjects), 1).index_copy_(1, self._units, points)

    def _stacked(self, tables: list[pl.DataFrame], counter: str, shape: tuple[int, ...]) -> pl.DataFrame:
        selected = self._model.trials.coded["subject"].is_in(self.subjects)
        if len(shape) == 1 and len(tables) == 1:
            return tables[0].filter(selected)
        return pl.concat(
            table.filter(selected).select(pl.lit(k, pl.Int32).alias(counter), pl.exclude(counter))
            for k, table in enumerate(tables, 1)
        )

    def _summary(self) -> list[str | pl.DataFrame]:
        coded, family = self._model.trials.coded, self._spec.family
        n_scored = coded.filter(pl.col("subject").is_in(self.subjects))["scored"].sum()
        size = f"{count(len(self._units), 'subject')} and {count(int(n_scored), 'scored trial')}"
        rows = [
            (name, family.parameters[name].meaning, _range(form) if isinstance(form, Free) else _held(form))
            for name, form in self._spec.parameters.items()
        ]
        return [
            f"Model {self.name}, of the family {family.name}, on {size}.",
            pl.DataFrame(rows, ["parameter", "meaning", "value"], orient="row"),
            *([] if self._study.config.data else ["The config has no data, so its first model simulated these."]),
            *(f"Caution: {note}" for note in self._study.table.notes),
        ]


def _range(form: Free) -> str:
    return f"free, from {form.link.lower:g} to {form.link.upper:g}"


def _held(form: float | str) -> str:
    return f"tied to {form}" if isinstance(form, str) else f"fixed at {form:.10g}"


class _Loglik(torch.autograd.Function):
    """Hands the kernel's own gradient to autograd. Lanes are [subject, free parameter, point]."""

    @staticmethod
    def forward(ctx: Any, lanes: Tensor, likelihood: Likelihood, units: Tensor) -> Tensor:
        values, gradient = likelihood(units, lanes.detach())
        ctx.save_for_backward(gradient)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():  # autograd would take the gradient for a constant, and give a wrong Hessian
            raise NotImplementedError("loglik has no second derivatives. Take finite differences of its gradient.")
        # A point that the result does not depend on adds nothing, even if its own gradient is not finite.
        weight = weights[0][:, None]
        return torch.where(weight == 0, 0, weight * ctx.saved_tensors[0]), None, None
