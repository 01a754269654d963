"""Try a user's model on the data before any fit, for the mistakes that only numbers show."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rlpipe.data.messages import places
from rlpipe.engine import Eager, Sequences
from rlpipe.errors import InputError
from rlpipe.formula import INTERCEPT
from rlpipe.model.likelihood import Likelihood
from rlpipe.model.model import Model
from rlpipe.model.user_code.guards import OwnCode

STEP = 1e-6
TRIALS_COMPARED = 8


def audit(model: Model, code: OwnCode) -> None:
    start = _start(model)
    # Near the start, so that a kink which happens to lie at a round number is not taken for a mistake.
    nudges = torch.rand(2, *start.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 0.5
    points = [start, *(start + 0.1 * nudge * _units(model) for nudge in nudges)]
    _check_repeatable(model, code, points[1])
    _check_probabilities(model, points[1])
    for point in points:
        _check_finite(model, code, point)
    _check_gradient(model, code, points[1:])
    if model.spec.family.sees_unscored:
        _check_idle_terms(model, points[1], model.trials.coded["played"], "missed or skipped trials")


def check_kinds(model: Model) -> None:
    """No temperature can be estimated from forced trials, and no learning rate from trials without feedback."""
    trials = model.trials
    if not (model.spec.free and (trials.kinds.forced or trials.kinds.feedback)):
        return
    point = _start(model) + 0.05 * _units(model)
    if trials.kinds.forced:
        _check_idle_terms(model, point, trials.coded["scored"], "forced trials")
    if trials.kinds.feedback:
        _check_idle_terms(model, point, trials.coded["with_feedback"], "trials without feedback")


def _start(model: Model) -> Tensor:
    """[subject, coefficient]"""
    levels = [
        model.scales[name].start if column == INTERCEPT else 0.0 for name, column in model.predictors.coefficients
    ]
    return torch.tensor(levels, dtype=torch.float64).repeat(len(model.subjects), 1)


def _units(model: Model) -> Tensor:
    """A modest change in each coefficient, whatever the scale of its parameter and column."""
    columns = model.predictors.columns
    sizes = [
        model.scales[name].sd / (1 if column == INTERCEPT else np.abs(columns[column]).max() or 1)
        for name, column in model.predictors.coefficients
    ]
    return torch.tensor(sizes, dtype=torch.float64)


def _alone(rows: Tensor) -> Sequences:
    return Sequences(rows, torch.tensor([0, len(rows)]), torch.tensor([0, 1]))


def _surroundings(code: OwnCode) -> dict[str, str]:
    """The values that the functions can reach outside their arguments."""
    kinds = int, float, list, dict, set, Tensor, np.ndarray
    return {
        name: repr(value)
        for function in code.functions
        for name, value in {**function.__globals__, **inspect.getclosurevars(function).nonlocals}.items()
        if isinstance(value, kinds) and not name.startswith("__")
    }


def _trial(model: Model, row: int) -> str:
    return places(model.trials.table, pl.Series(np.arange(model.trials.table.height) == model.layout.rows[row]))


def _check_repeatable(model: Model, code: OwnCode, point: Tensor) -> None:
    before = _surroundings(code)
    _, engine, data = model.prepare("likelihood")
    opening = data.rows[: min(TRIALS_COMPARED, int(data.sequence_starts[1]))]
    short = _alone(opening), torch.arange(1), point[:1, :, None]
    found, expected = engine.likelihood(*short)[0], Eager(engine.program).likelihood(*short)[0]
    if changed := [name for name, value in _surroundings(code).items() if before.get(name) != value]:
        raise InputError(
            f"{code.definition}: the model changes '{changed[0]}', which lies outside it. The function is not called "
            "once for each trial, so keep whatever it must remember in `state`."
        )
    if not torch.allclose(found, expected, rtol=1e-8, atol=1e-8, equal_nan=True):
        raise InputError(
            f"{code.definition}: two runs on the same trials disagree. Use no random numbers, and keep whatever the "
            "model must remember in `state`."
        )


def _check_probabilities(model: Model, point: Tensor) -> None:
    if not model.learner("audit").outputs:
        return
    learner, engine, data = model.prepare("audit")
    for label, totals in zip(learner.outputs, engine.outputs(data, point).T[1:], strict=True):
        if len(wrong := ((totals - 1).abs() > 1e-9).nonzero()):
            total = float(totals[wrong[0, 0]])
            raise InputError(
                f"{label} {'include' if total < 0 else 'sum to'} {total:.10g} on a trial "
                f"({_trial(model, int(wrong[0, 0]))}). They must be positive and sum to 1: divide by their sum, "
                "or use Softmax."
            )


def _check_finite(model: Model, code: OwnCode, point: Tensor) -> None:
    _, engine, data = model.prepare("likelihood")
    values, gradient = engine.likelihood(data, torch.arange(len(point)), point[:, :, None])
    sound = values[:, 0].isfinite() & gradient.isfinite().all(1)[:, 0]
    if sound.all():
        return
    unit = int(sound.int().argmin())
    watch = _Watch(code)

    def step(*inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with watch:
            return engine.program.step(*inputs)

    plain = Eager(replace(engine.program, step=step), batched=False)
    for sequence in range(*data.unit_starts[unit : unit + 2].tolist()):
        first, end = data.sequence_starts[sequence : sequence + 2].tolist()
        trials = plain.trials(_alone(data.rows[first:end]), torch.arange(1), point[unit][None, None])
        for row in range(first, end):
            if "NaN" not in watch.found:
                watch.row = row
                next(trials)
    what = "gradient" if values[unit].isfinite() else "log-likelihood"
    problem = f"the {what} of subject '{model.subjects[unit]}' is not finite at the starting values"
    for kind in ("NaN", "an infinity"):
        if kind in watch.found:
            where, row = watch.found[kind]
            raise InputError(
                f"{where}: this gives {kind} on a trial ({_trial(model, row)}), so {problem}. Keep the arguments of "
                "log, sqrt, powers and divisions in range, in both branches of torch.where too, as with x.abs() or "
                "x.clamp(min=1e-12). An index counts from 0, and must lie within its tensor."
            )
    raise InputError(f"{code.definition}: {problem}. Check the first state, and the parameters' typical values.")


class _Watch(TorchFunctionMode):
    """Notes the user's lines that first make a NaN and an infinity."""

    def __init__(self, code: OwnCode) -> None:
        super().__init__()
        self.code, self.row = code, 0
        self.found: dict[str, tuple[str, int]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and not result.isfinite().all():
            given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, float)]
            if np.isfinite(given).all():  # a mask of -inf is meant
                self.found.setdefault("NaN" if result.isnan().any() else "an infinity", (self.code.here(), self.row))
        return result


def _check_gradient(model: Model, code: OwnCode, points: list[Tensor]) -> None:
    """Against differences. One point might lie beside a jump, so both must disagree."""
    terms, units = model.predictors.coefficients, _units(model)
    steps = torch.cat([units[:, None] * 0, STEP * units.diag(), -STEP * units.diag()], 1)
    wrong, idle = torch.tensor(True), torch.tensor(True)
    for point in points:
        values, gradient = Likelihood(model)(torch.arange(len(point)), point[:, :, None] + steps)
        slope = (values[:, 1 : 1 + len(terms)] - values[:, 1 + len(terms) :]) / (2 * STEP)
        derivative = gradient[:, :, 0] * units
        wrong = wrong & ((derivative - slope).abs() > 1e-4 * slope.abs() + 1e-7 * (1 + values[:, :1].abs()))
        idle = idle & (derivative == 0).all(0)
    for name in model.spec.free:
        own = [k for k, term in enumerate(terms) if term[0] == name]
        if wrong[:, own].any():
            raise InputError(
                f"{code.definition}: the gradient for '{name}' is not the likelihood's slope. Remove any .detach() or "
                "no_grad, and write a tie in abs, clamp, max or relu as a torch.where."
            )
        if idle[own].all():
            raise InputError(
                f"{code.definition}: small changes in '{name}' do not change the likelihood, so it cannot be "
                "estimated. Use it in the model, replace a hard threshold with a sigmoid, or fix it at a number."
            )


def _check_idle_terms(model: Model, point: Tensor, usual: pl.Series, others: str) -> None:
    """A level that no `usual` trial has is a term like any other, but its parameter may do nothing on the `others`."""
    predictors, rows = model.predictors, usual.to_numpy()[model.layout.rows]
    gradient = Likelihood(model)(torch.arange(len(point)), point[:, :, None])[1]
    by_term = (gradient * predictors.loadings).sum(1).numpy()
    for name, design in predictors.designs.items():
        own = [k for k, term in enumerate(predictors.terms) if term[0] == name]
        basis = predictors.basis[own][:, own].numpy()
        whitened, slopes = np.stack(list(design.columns.values()), 1)[rows] @ basis, by_term[:, own] @ basis
        sizes, directions = np.linalg.eigh(whitened.T @ whitened)
        along = np.abs(slopes @ directions[:, sizes < 1e-10 * sizes[-1]])
        if (along.max(0) < 1e-9 * np.abs(slopes).max()).any():
            raise InputError(
                f"a level or value of {' or '.join(design.variables)} occurs only on {others}, where "
                f"{name} changes nothing, so it cannot be estimated. Give those trials another in `data.derive`.",
                ("parameters", name),
            )
