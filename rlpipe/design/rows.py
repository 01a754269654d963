"""The rows of a task, before anything is paid: laid out by its counts, or read from the user's own table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np
import polars as pl

from rlpipe.config import Columns, Data, TaskConfig
from rlpipe.data import Needs, Trials, bind, load_table
from rlpipe.data.cells import as_numbers
from rlpipe.data.coding.kinds import is_forced
from rlpipe.data.coding.responses import MAX_OPTIONS
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import PROVENANCE, holding
from rlpipe.data.names import find, matching
from rlpipe.design.copies import check_size, copies, count_subjects
from rlpipe.errors import InputError


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    """In learning order."""
    roles: dict[str, str | list[str]]
    digest: str = ""
    skip: str | None = None
    forced: pl.Series | None = None
    """The option, from 0, on each trial that is forced."""


def counted_rows(config: TaskConfig, n_subjects: int, n_trials: int, observed: Trials | None) -> Rows:
    """The columns take their names from `observed`."""
    shape = n_subjects, config.n_sessions or 1, config.n_trials or n_trials
    check_size(prod(shape))
    names = {"subject": "id", "session": "session", "trial": "trial"}
    theirs = {role: str(observed.columns[role]) for role in names if observed and role in observed.columns}
    names = {role: theirs.get(role) or unused(name, [*theirs.values()]) for role, name in names.items()}
    return Rows(pl.DataFrame(np.indices(shape).reshape(3, -1) + 1, list(names.values()), orient="col"), {**names})


def unused(name: str, taken: Sequence[str]) -> str:
    """For a column that the task adds, which must not replace one of the user's."""
    return unused(f"task_{name}", taken) if matching(name, taken) else name


def own_rows(data: Data, folder: Path, n_subjects: int | None, usual: int) -> Rows:
    """A table that names no subject column is one subject's trials, and is given to `usual` subjects by default."""
    try:
        table = load_table(data, folder)
        columns = data.columns.model_dump(exclude_none=True) | {"choice": "_choice"}
        frame = table.frame.with_columns(_choice=_forced_choices(table.frame, data))
        if "subject" not in columns:
            if found := matching("subject", frame.columns) or matching("id", frame.columns):
                raise InputError(f"the table has a column '{found[0]}'. Name it as `subject`.", ("data", "columns"))
            frame, columns["subject"], n_subjects = frame.with_columns(id=1), "id", n_subjects or usual
        needs = Needs({"choice": MAX_OPTIONS}, outcomes=())
        plain = Data(path=data.path, columns=Columns(**columns), skip=data.skip)
        trials = bind(replace(table, frame=frame), plain, Columns(), needs, "")
    except InputError as error:
        raise InputError(str(error), ("trials", *error.key[1:])) from None
    frame = trials.table
    if n_subjects and n_subjects != count_subjects(trials):
        trials = copies(trials, np.arange(n_subjects) % count_subjects(trials))
        frame = trials.table.with_columns((trials.coded["unit"] + 1).alias(str(trials.columns["subject"])))
    roles = {role: names for role, names in trials.columns.items() if role != "choice"}
    forced = trials.coded["choice"].set(trials.coded["scored"], None) if trials.kinds.forced else None
    return Rows(frame.drop("_choice", *PROVENANCE, strict=False), roles, table.digest, data.skip, forced)


def _forced_choices(frame: pl.DataFrame, data: Data) -> pl.Series | int:
    """Each forced trial's option, and a placeholder on the others."""
    if not data.columns.forced:
        return 1
    key = "data", "columns", "choice"
    if not data.columns.choice:
        raise InputError("a forced trial needs its option. Name the column that numbers it from 1, as `choice`.", key)
    flag = find(data.columns.forced, frame.columns, ("data", "columns", "forced"))
    forced, name = is_forced(frame, {"forced": Role([flag], key)}), find(data.columns.choice, frame.columns, key)
    options = as_numbers(frame[name]).set(~forced, 1)
    if (bad := ~options.is_between(1, MAX_OPTIONS).fill_null(False) | (options % 1 != 0)).any():
        raise InputError(f"{holding(frame, name, bad)}, but a forced option is numbered from 1. Correct it.", key)
    return options
