"""The trials that a simulation runs on: with its number of subjects, its payoffs, and at last its responses."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rlpipe.data import Trials
from rlpipe.data.messages import PROVENANCE
from rlpipe.design.copies import copies, representatives, subject_traits
from rlpipe.design.grid import grid_on
from rlpipe.model import Coded
from rlpipe.tasks import Task


def with_subjects(trials: Trials, count: int) -> Trials:
    """The trials of `count` subjects, who are copies of the real ones."""
    return copies(trials, representatives(subject_traits(trials), count))


def draw_schedule(task: Task, trials: Trials, replicates: Sequence[int], seed: int) -> Coded:
    """The task's payoffs on these trials, under the names that `Trials.coded` gives them.

    All kinds are drawn, since a rival may read one that the model of these trials does not.
    """
    schedule = task.schedule(grid_on(task, trials, replicates, seed))
    return {f"{role}_{k}": x for role in schedule for k, x in enumerate(schedule[role])}


def option_worth(task: Task, trials: Trials) -> np.ndarray | None:
    """[option, row]: higher for an option that is expected to pay more, if the task tells."""
    if "_row" in trials.table and not trials.no_schedule:  # real data, whose own payoffs need not follow the task
        return None
    worth = task.worth(grid_on(task, trials, [0], 0))
    return np.stack(worth) if worth else None


def simulated_table(trials: Trials, simulated: Coded, index: int) -> pl.DataFrame:
    """One simulated data set in the data's own columns and labels.

    Columns that the responses or payoffs were computed from are left out: a refit would take the real ones from them.
    """
    columns = []
    for role, names in trials.columns.items():
        by_key = {role: names} if isinstance(names, str) else {f"{role}_{k}": name for k, name in enumerate(names)}
        for key, name in by_key.items():
            if key in simulated:
                values = pl.Series(name, simulated[key][index], nan_to_null=True)
                if role in trials.labels:
                    values = pl.Series(name, trials.labels[role]).gather(values.cast(pl.Int64))
                columns.append(values)
    # Where each file is a subject or a session, nothing else tells them apart.
    sources = [name for name in PROVENANCE if name != "_file" or name not in trials.columns.values()]
    return trials.table.drop(*sources, *trials.raw_behaviour, strict=False).with_columns(columns)
