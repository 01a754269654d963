"""The trials that a simulation runs on, and the payoffs it meets there."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from rlpipe import config as settings
from rlpipe.config import Data, validated
from rlpipe.data import Needs, Table, Trials
from rlpipe.data.names import find, matching
from rlpipe.draws import uniform
from rlpipe.errors import InputError, suggest, under
from rlpipe.families.checks import usual_size
from rlpipe.model import Coded
from rlpipe.model.distributions import parse_distribution
from rlpipe.studies.factors import Numbers, added_columns
from rlpipe.studies.rows import (
    SOURCE_COLUMNS,
    check_size,
    count_subjects,
    counted_rows,
    own_rows,
    representatives,
    subject_traits,
    with_subjects,
)
from rlpipe.tasks import TASKS, Grid, Task
from rlpipe.tasks.base import Array

__all__ = [
    "check_size",
    "count_subjects",
    "draw_schedule",
    "make_task",
    "option_worth",
    "simulated_table",
    "task_table",
    "with_subjects",
]

SAME_SCALE = 3  # the factor by which a task's payoffs may differ in size from the data's


def make_task(config: settings.Task, observed: Trials | None = None) -> Task:
    """Beside data, a task must pay on their scale, or the fitted parameters would mean something else in it."""
    if config.name not in TASKS:
        raise InputError(f"there is no task '{config.name}'. {suggest(config.name, TASKS)}", ("task", "name"))
    kind, options = TASKS[config.name], dict(config.options)
    if config.trials and (config.n_trials or config.n_sessions):
        message = "this table says how many trials there are. Remove it, or `n_trials` and `n_sessions`."
        raise InputError(message, ("task", "trials"))
    for key in ("groups", "covariates", "block_length"):
        if observed and getattr(config, key) and not config.lays_out_trials:
            message = "this has no effect on the data's own trials. Remove it, or give `n_trials` to use the task's."
            raise InputError(message, ("task", key))
    needs_amounts = "payoffs" in kind.model_fields and options.keys().isdisjoint({"payoffs", "means"})
    if observed and needs_amounts and "reward" in observed.coded:
        amounts = observed.coded.filter("scored")["reward"].unique().sort().to_list()
        if len(amounts) != 2:
            raise InputError(
                f"this task pays two amounts, but the data hold {len(amounts)}, from {amounts[0]:g} to "
                f"{amounts[-1]:g}. Say what it should pay on that scale, as payoffs: [loss, win].",
                ("task",),
            )
        options["payoffs"] = amounts
    with under("task"):
        task = validated(kind, options)
        task._session_column = config.session_column
        if observed:
            _check_beside(task, observed, trust_size=bool(config.options))
    return task


def _check_beside(task: Task, observed: Trials, *, trust_size: bool) -> None:
    schedule, scored = draw_schedule(task, observed, [0], 0), observed.coded["scored"]
    for role in sorted({"reward", "gain", "loss"} & observed.columns.keys()):
        offered = [payoff[0] for name, payoff in schedule.items() if name.startswith(f"{role}_")]
        # In a task of two stages, the later responses pick the payoff.
        later = [len(labels) for name, labels in observed.labels.items() if name != "choice"]
        _check_options(task, role, len(offered), prod(later or [len(observed.labels["choice"])]))
        paid = usual_size(pl.Series(np.concatenate(offered)).drop_nans())
        real = usual_size(observed.coded[role].filter(scored))
        if not trust_size and real and paid and not 1 / SAME_SCALE <= paid / real <= SAME_SCALE:
            raise InputError(
                f"this task's payoffs are about {paid:.3g} in size, but those in the data about {real:.3g}. Put it "
                f"on their scale with its options: {', '.join(type(task).model_fields)}."
            )


def _check_options(task: Task, role: str, n_offered: int, n_needed: int) -> None:
    if not n_offered:
        raise InputError(f"the {task.name} task has no `{role}`, which the model needs. Name another.", ("name",))
    if n_offered != n_needed:
        message = f"the {task.name} task pays {n_offered} options, but the model has {n_needed}. Name another."
        raise InputError(message, ("name",))


def task_table(
    task: Task,
    config: settings.Task,
    n_subjects: int | None,
    needs: Needs,
    observed: Trials | None = None,
    folder: Path = Path(),
) -> tuple[Table, Data]:
    """The task's trials with placeholder responses. Subjects take their covariates from `observed`."""
    n_subjects, usual = n_subjects or config.n_subjects, count_subjects(observed) if observed else task.n_subjects
    if config.trials:
        rows = own_rows(config.trials, folder, n_subjects, usual)
    else:
        rows = counted_rows(config, n_subjects or usual, task.n_trials, observed)
    responses = *needs.responses, *needs.measures
    frame = rows.frame.drop(name for name in rows.frame.columns if name.casefold() in responses)
    roles = task.roles() | rows.roles | {role: role for role in responses}
    frame, numbers = _with_blocks(frame, roles, config.block_length or task.block_length)
    position = _position(numbers["subject"], numbers["session"])
    grid = _grid(
        position,
        _position(numbers["subject"], numbers.get("block", numbers["session"])) == 0,
        lambda purpose: uniform(0, purpose, numbers["subject"], numbers["session"], position)[None],
        lambda role: [frame[find(name, frame.columns)] for name in _playing(role, roles)],
    )
    # Stimuli belong together, so a user's table has all of the task's or none.
    stimuli = task.covariates(grid)
    if not any(matching(name, frame.columns) for name in (*(c.name for c in stimuli), *rows.roles.get("shown", ()))):
        frame = frame.hstack(stimuli)
    frame = frame.hstack(added_columns(config, numbers, ["subject", *frame.columns, *responses]))
    if observed:
        frame = _with_traits(frame, observed, numbers["subject"])

    schedule = task.schedule(grid)
    n_paid = max(map(len, schedule.values()))
    columns: dict[str, np.ndarray] = {role: np.ones_like(position) for role in responses}
    if needs.responses["choice"] is None:  # the number of options is then read from the choices
        columns["choice"] = np.arange(frame.height) % n_paid + 1
    for role in needs.outcomes or schedule:
        payoffs = schedule.get(role, [])
        _check_options(task, role, len(payoffs), prod(needs.responses[name] or n_paid for name in needs.paid_by))
        names = [f"{'pay' if role == 'reward' else role}{k + 1}" for k in range(len(payoffs))]
        while any(matching(name, frame.columns) for name in names):  # the task may read those
            names = [f"{name}_drawn" for name in names]
        roles[role] = names
        columns |= {name: payoff[0] for name, payoff in zip(names, payoffs, strict=True)}
    frame = frame.with_columns(**columns)
    return Table(frame, rows.digest, ()), Data.model_validate({"path": frame, "columns": roles, "skip": rows.skip})


def _with_blocks(
    frame: pl.DataFrame, roles: dict[str, str | list[str]], block_length: int | None
) -> tuple[pl.DataFrame, Numbers]:
    """Adds the role, and numbers each row."""
    subject = frame[str(roles["subject"])].rle_id().to_numpy().astype(np.int64)

    def counted(*parts: str) -> NDArray[np.int64]:
        runs = frame.select(pl.struct(roles[role] for role in ("subject", *parts) if role in roles).rle_id())
        run = runs.to_series().to_numpy().astype(np.int64)
        return np.asarray(run - run[np.searchsorted(subject, subject)])

    numbers = {"subject": subject, "session": counted("session")}
    if block_length and "block" not in roles:
        frame, roles["block"] = frame.with_columns(block=_position(*numbers.values()) // block_length + 1), "block"
    if "block" in roles:
        numbers["block"] = counted("session", "block")
    return frame, numbers | {"trial": _position(subject)}


def _with_traits(frame: pl.DataFrame, observed: Trials, subject: NDArray[np.int64]) -> pl.DataFrame:
    traits = subject_traits(observed)
    copied = traits[representatives(traits, int(subject[-1]) + 1)[subject]]
    frame = frame.with_columns(column for column in copied if not matching(column.name, frame.columns))
    # The fit named its terms after the data's reference levels, which are alphabetical.
    as_text = [name for name, kind in observed.table.schema.items() if kind == pl.String and name in frame]
    return frame.with_columns(pl.col(as_text).cast(pl.String))


def draw_schedule(task: Task, trials: Trials, replicates: Sequence[int], seed: int) -> Coded:
    """The task's payoffs on these trials, under the names that `Trials.coded` gives them."""
    schedule = task.schedule(_grid_on(task, trials, replicates, seed))
    return {f"{role}_{k}": x for role in schedule if role in trials.columns for k, x in enumerate(schedule[role])}


def option_worth(task: Task, trials: Trials) -> np.ndarray | None:
    """[option, row]: higher for an option that is expected to pay more, if the task tells."""
    if "_row" in trials.table and not trials.no_schedule:  # real data, whose own payoffs need not follow the task
        return None
    worth = task.worth(_grid_on(task, trials, [0], 0))
    return np.stack(worth) if worth else None


def _grid_on(task: Task, trials: Trials, replicates: Sequence[int], seed: int) -> Grid:
    def column(name: str) -> pl.Series:
        if not trials.behaviour.isdisjoint(matching(name, trials.table.columns)):
            raise InputError(f"column '{name}' holds what the real subject did or received. Name another.")
        return trials.column(name)

    def runs(name: str | list[str] | None) -> list[np.ndarray]:
        found = matching(str(name), trials.table.columns) if name else []
        return [labels.rle_id().to_numpy() for labels in trials.table.select(found)]

    unit, sequence, trial = (trials.coded[name].to_numpy() for name in ("unit", "sequence", "trial"))
    # A model that carries values across sessions still meets the task anew in each.
    session = sequence, np.cumsum(np.diff(trial, prepend=trial[0]) <= 0), *runs(task._session_column)
    keys = np.asarray(replicates)[:, None], unit, _position(unit)
    return _grid(
        _position(*session),
        _position(*session, *runs(trials.columns.get("block"))) == 0,
        lambda purpose: uniform(seed, f"task {purpose}", *keys),
        lambda role: [column(name) for name in _playing(role, trials.columns)],
    )


def _grid(
    position: NDArray[np.int64],
    opens_block: NDArray[np.bool_],
    draw: Callable[[str], Array],
    columns: Callable[[str], list[pl.Series]],
) -> Grid:
    def quantile(text: str, shares: Array, lowest: float, highest: float) -> Array:
        distribution = parse_distribution(text)
        if max(lowest, distribution.support[0]) >= min(highest, distribution.support[1]):
            raise InputError(f"{text} has no values between {lowest:g} and {highest:g}. Write another.")
        return distribution.quantile(torch.from_numpy(shares), lowest, highest).numpy()

    session = np.cumsum(position == 0)
    return Grid(position, np.bincount(session)[session], opens_block, quantile, draw, columns)


def _position(*labels: np.ndarray) -> NDArray[np.int64]:
    """From 0, within each run of rows on which no label changes."""
    row = np.arange(len(labels[0]))
    changes = np.any([np.diff(label, prepend=label[0]) != 0 for label in labels], 0)
    return row - np.maximum.accumulate(row * changes)


def simulated_table(trials: Trials, simulated: Coded, index: int) -> pl.DataFrame:
    """One simulated data set in the data's own columns and labels.

    Columns that the responses or payoffs were computed from are left out: a refit would take the real ones from them.
    """
    columns = []
    for role, names in trials.columns.items():
        for k, name in enumerate([names] if isinstance(names, str) else names):
            if (key := role if isinstance(names, str) else f"{role}_{k}") in simulated:
                values = pl.Series(name, simulated[key][index], nan_to_null=True)
                if role in trials.labels:
                    values = pl.Series(name, trials.labels[role]).gather(values.cast(pl.Int64))
                columns.append(values)
    return trials.table.drop(*SOURCE_COLUMNS, *trials.raw_behaviour, strict=False).with_columns(columns)


def _playing(role: str, columns: Mapping[str, str | list[str]]) -> list[str]:
    names = columns.get(role, role)
    return [names] if isinstance(names, str) else names
