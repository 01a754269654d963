"""The rows of a task, before anything is paid: laid out by its counts, or read from the user's own table."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe import config as settings
from rlpipe.config import Columns, Data
from rlpipe.data import Needs, Trials, bind, load_table
from rlpipe.data.names import matching
from rlpipe.errors import InputError

MAX_TRIALS = 50_000_000
SOURCE_COLUMNS = ("_file", "_row", "_line")


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    """In learning order."""
    roles: dict[str, str | list[str]]
    digest: str = ""
    skip: str | None = None


def counted_rows(config: settings.Task, n_subjects: int, n_trials: int, observed: Trials | None) -> Rows:
    """The columns take their names from `observed`."""
    shape = n_subjects, config.n_sessions or 1, config.n_trials or n_trials
    check_size(shape[0] * shape[1] * shape[2])
    names = {"subject": "id", "session": "session", "trial": "trial"}
    names |= {role: str(observed.columns[role]) for role in names if observed and role in observed.columns}
    return Rows(pl.DataFrame(np.indices(shape).reshape(3, -1) + 1, list(names.values()), orient="col"), {**names})


def own_rows(data: Data, folder: Path, n_subjects: int | None, usual: int) -> Rows:
    """A table that names no subject column is one subject's trials, and is given to `usual` subjects by default."""
    try:
        table = load_table(data, folder)
        columns = data.columns.model_dump(exclude_none=True) | {"choice": "_choice"}
        frame = table.frame.with_columns(_choice=1)
        if "subject" not in columns:
            if found := matching("subject", frame.columns) or matching("id", frame.columns):
                raise InputError(f"the table has a column '{found[0]}'. Name it as `subject`.", ("data", "columns"))
            frame, columns["subject"], n_subjects = frame.with_columns(id=1), "id", n_subjects or usual
        needs = Needs({"choice": 2}, outcomes=())
        plain = Data(path=data.path, columns=Columns(**columns), skip=data.skip)
        trials = bind(replace(table, frame=frame), plain, Columns(), needs, "")
    except InputError as error:
        raise InputError(str(error), ("trials", *error.key[1:])) from None
    frame = trials.table
    if n_subjects not in (None, count_subjects(trials)):
        trials = _copies(trials, np.arange(n_subjects or 0) % count_subjects(trials))
        frame = trials.table.with_columns((trials.coded["unit"] + 1).alias(str(trials.columns["subject"])))
    roles = {role: names for role, names in trials.columns.items() if role != "choice"}
    return Rows(frame.drop("_choice", *SOURCE_COLUMNS, strict=False), roles, table.digest, data.skip)


def with_subjects(trials: Trials, count: int) -> Trials:
    """The trials of `count` subjects, who are copies of the real ones."""
    return _copies(trials, representatives(subject_traits(trials), count))


def subject_traits(trials: Trials) -> pl.DataFrame:
    """A row for each subject who has a scored trial, with the columns that never change within one."""
    subject = str(trials.columns["subject"])
    by_subject = trials.table.filter(trials.coded["scored"]).group_by(subject, maintain_order=True)
    varies = by_subject.n_unique().drop(subject).max()
    return by_subject.first().select(subject, *(column.name for column in varies if column[0] == 1))


def representatives(traits: pl.DataFrame, count: int) -> NDArray[np.int64]:
    """Every subject as often as fits, and then some spread evenly over the traits.

    Files often list one group after another, so the first few subjects would not be a fair sample.
    """
    rounds, extra = divmod(count, traits.height)
    keys = sorted(
        (c for c in traits[:, 1:] if c.name not in SOURCE_COLUMNS and not c.dtype.is_nested()), key=pl.Series.n_unique
    )
    ranks = [key.rank("dense").fill_null(0).to_numpy() for key in reversed(keys)]
    order = np.lexsort([np.arange(traits.height), *ranks])
    spread = order[(2 * np.arange(extra) + 1) * traits.height // (2 * extra or 1)]
    return np.concatenate([np.tile(np.arange(traits.height), rounds), np.sort(spread)])


def _copies(trials: Trials, subjects: NDArray[np.int64]) -> Trials:
    """`subjects` count among those who have a scored trial."""
    coded = trials.coded.with_row_index("_place")
    units = coded.filter("scored")["unit"].unique().sort()
    check_size(coded.height * len(subjects) // len(units))
    turns = pl.DataFrame({"unit": units.gather(subjects), "_new": np.arange(len(subjects))})
    coded = turns.join(coded, "unit").sort("_new", "_place")
    renumbered = coded.with_columns(
        unit="_new",
        original="unit",
        subject=(pl.col("_new") + 1).cast(pl.String),
        sequence=pl.struct("_new", "sequence").rle_id().cast(pl.Int64),
    )
    return replace(trials, table=trials.table[coded["_place"]], coded=renumbered.drop("_new", "_place"))


def count_subjects(trials: Trials) -> int:
    return trials.coded["unit"].filter(trials.coded["scored"]).n_unique()


def check_size(n_trials: int, limit: int = MAX_TRIALS) -> None:
    if n_trials > limit:
        raise InputError(f"that comes to {n_trials:,} simulated trials, and the limit is {limit:,}. Ask for fewer.")
