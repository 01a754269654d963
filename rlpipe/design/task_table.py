"""A task's trials as a table that can be read like data."""

from math import prod
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.config import Data, TaskConfig
from rlpipe.config.fields import listed
from rlpipe.data import Needs, Table, Trials
from rlpipe.data.names import find, matching
from rlpipe.design.copies import count_subjects, representatives, subject_traits
from rlpipe.design.factors import Numbers, added_columns
from rlpipe.design.grid import make_grid, run_position
from rlpipe.design.rows import counted_rows, own_rows, unused
from rlpipe.design.task import check_options, make_task
from rlpipe.draws import uniform
from rlpipe.errors import InputError, under
from rlpipe.tasks import Grid, Task


def task_table(config: TaskConfig, needs: Needs, folder: Path, observed: Trials | None = None) -> tuple[Table, Data]:
    """With placeholder responses. Subjects take their covariates from `observed`."""
    task = make_task(config, observed)
    with under("task"):
        return _table(task, config, needs, folder, observed)


def _table(task: Task, config: TaskConfig, needs: Needs, folder: Path, observed: Trials | None) -> tuple[Table, Data]:
    usual = count_subjects(observed) if observed else task.n_subjects
    if config.trials:
        rows = own_rows(config.trials, folder, config.n_subjects, usual)
    else:
        rows = counted_rows(config, config.n_subjects or usual, task.n_trials, observed)
    responses = *needs.responses, *needs.measures
    frame = rows.frame.drop(name for name in rows.frame.columns if name.casefold() in responses)
    roles = task.roles() | rows.roles | {role: role for role in responses}
    frame, numbers = _with_blocks(frame, roles, config.block_length or task.block_length)
    position = run_position(numbers["subject"], numbers["session"])
    grid = make_grid(
        position,
        run_position(numbers["subject"], numbers.get("block", numbers["session"])) == 0,
        lambda purpose: uniform(0, purpose, numbers["subject"], numbers["session"], position)[None],
        lambda role: [frame[find(name, frame.columns)] for name in listed(roles.get(role, role))],
    )
    # Stimuli belong together, so a user's table has all of the task's or none.
    stimuli = task.covariates(grid)
    if not any(matching(name, frame.columns) for name in (*(c.name for c in stimuli), *rows.roles.get("shown", ()))):
        frame = frame.hstack(stimuli)
    frame = frame.hstack(added_columns(config, numbers, ["subject", *frame.columns, *responses]))
    if observed:
        frame = _with_traits(frame, observed, numbers["subject"])

    frame, payoffs = _with_placeholders(frame, task, grid, needs)
    if rows.forced is not None:
        if len(responses) > 1:
            message = "a task can force a choice, but not the other responses that this model makes. Remove `forced`."
            raise InputError(message, ("trials", "columns", "forced"))
        frame = frame.with_columns(choice=(rows.forced + 1).fill_null(frame["choice"]))
    data = Data.model_validate({"path": frame, "columns": roles | payoffs, "skip": rows.skip})
    return Table(frame, rows.digest, ()), data


def _with_placeholders(
    frame: pl.DataFrame, task: Task, grid: Grid, needs: Needs
) -> tuple[pl.DataFrame, dict[str, list[str]]]:
    """Adds responses and a first draw of the payoffs, and names the columns of each kind of payoff."""
    schedule, roles = task.schedule(grid), {}
    n_paid = max(map(len, schedule.values()))
    columns: dict[str, np.ndarray] = {role: np.ones_like(grid.position) for role in (*needs.responses, *needs.measures)}
    if needs.responses["choice"] is None:  # the number of options is then read from the choices
        columns["choice"] = np.arange(frame.height) % n_paid + 1
    for role in needs.outcomes or schedule:
        payoffs = schedule.get(role, [])
        check_options(task, role, len(payoffs), prod(needs.responses[name] or n_paid for name in needs.paid_by))
        names = [f"{'pay' if role == 'reward' else role}{k + 1}" for k in range(len(payoffs))]
        while any(matching(name, frame.columns) for name in names):  # the task may read those
            names = [f"{name}_drawn" for name in names]
        roles[role] = names
        columns |= {name: payoff[0] for name, payoff in zip(names, payoffs, strict=True)}
    return frame.with_columns(**columns), roles


def _with_blocks(
    frame: pl.DataFrame, roles: dict[str, str | list[str]], block_length: int | None
) -> tuple[pl.DataFrame, Numbers]:
    """Numbers each row. A column of blocks that has to be made is added to `roles`."""
    subject = frame[str(roles["subject"])].rle_id().to_numpy().astype(np.int64)

    def counted(*parts: str) -> NDArray[np.int64]:
        names = {str(roles[role]) for role in ("subject", *parts) if role in roles}
        runs = frame.select(pl.struct(names).rle_id())
        run = runs.to_series().to_numpy().astype(np.int64)
        return np.asarray(run - run[np.searchsorted(subject, subject)])

    numbers = {"subject": subject, "session": counted("session")}
    if block_length and "block" not in roles:
        roles["block"] = name = unused("block", frame.columns)
        frame = frame.with_columns(pl.Series(name, run_position(*numbers.values()) // block_length + 1))
    if "block" in roles:
        numbers["block"] = counted("session", "block")
    return frame, numbers | {"trial": run_position(subject)}


def _with_traits(frame: pl.DataFrame, observed: Trials, subject: NDArray[np.int64]) -> pl.DataFrame:
    traits = subject_traits(observed)
    copied = traits[representatives(traits, int(subject[-1]) + 1)[subject]]
    frame = frame.with_columns(column for column in copied if not matching(column.name, frame.columns))
    # The fit named its terms after the data's reference levels, which are alphabetical.
    as_text = [name for name, kind in observed.table.schema.items() if kind == pl.String and name in frame]
    return frame.with_columns(pl.col(as_text).cast(pl.String))
