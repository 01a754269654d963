"""What a task is shown of the trials that it pays on."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from rlpipe.config.fields import listed
from rlpipe.data import Trials
from rlpipe.data.names import matching
from rlpipe.draws import uniform
from rlpipe.errors import InputError
from rlpipe.model.distributions import parse_distribution
from rlpipe.tasks import Grid, Task
from rlpipe.tasks.base import Array


def grid_on(task: Task, trials: Trials, replicates: Sequence[int], seed: int) -> Grid:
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
    keys = np.asarray(replicates)[:, None], unit, run_position(unit)
    return make_grid(
        run_position(*session),
        run_position(*session, *runs(trials.columns.get("block"))) == 0,
        lambda purpose: uniform(seed, f"task {purpose}", *keys),
        lambda role: [column(name) for name in listed(trials.columns.get(role, role))],
    )


def make_grid(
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


def run_position(*labels: np.ndarray) -> NDArray[np.int64]:
    """From 0, within each run of rows on which no label changes."""
    row = np.arange(len(labels[0]))
    changes = np.any([np.diff(label, prepend=label[0]) != 0 for label in labels], 0)
    return row - np.maximum.accumulate(row * changes)
