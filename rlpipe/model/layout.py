"""The trials as an engine meets them: which rows a family runs on, in what order, and what they hold."""

import math
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.config.fields import listed
from rlpipe.data import Trials
from rlpipe.data.names import matching
from rlpipe.engine import Sequences
from rlpipe.families import Family
from rlpipe.families.checks import usual_size
from rlpipe.model.groups import Array, Codes


class TrialLayout:
    def __init__(self, trials: Trials, family: Family) -> None:
        self._trials, self._outcomes = trials, family.outcomes
        scored, played, unit = (trials.coded[name].to_numpy() for name in ("scored", "played", "unit"))
        seen = (np.bincount(unit, scored) > 0)[unit] & (played | family.sees_unscored)
        self._seen = pl.Series(seen)
        self.reads: set[str] = set()
        """The columns of the data that have been asked for."""
        self.rows = np.flatnonzero(seen)
        """The rows of the trials that the family runs on, in the order in which it does."""
        self.sequences = trials.coded["sequence"].to_numpy()[self.rows]
        if "context" in trials.columns:  # contexts share no state, so each is a sequence of its own
            context = self.column(str(trials.columns["context"])).rank("dense").to_numpy().astype(int)
            split = self.sequences * (context.max() + 1) + context
            order = np.argsort(split, kind="stable")
            self.rows, self.sequences = self.rows[order], split[order]
        self._sequence_starts, self.subject_starts = run_starts(self.sequences), run_starts(unit[self.rows])
        self._is_whole = np.array_equal(self.rows, np.arange(len(seen)))  # which saves copying each simulated column

    def column(self, name: str, numeric: bool = False) -> pl.Series:
        self.reads.add(name)
        return self._trials.column(name, numeric=numeric, rows=self._seen).gather(self.rows)

    def coded(self, name: str) -> Array:
        """A blank, which no family uses, becomes -1."""
        return np.nan_to_num(self._trials.coded[name].cast(pl.Float64).to_numpy()[self.rows], nan=-1)

    def numbers(self, name: str) -> Array:
        """What `trial[name]` gives."""
        if name.startswith("_") and name in self._trials.coded:
            return self.coded(name)
        if name.casefold() in self.outcome_columns:
            self.reads.add(name)
            shown = self._seen & self._trials.coded["with_feedback"]
            return self._trials.column(name, numeric=True, rows=shown).fill_null(0).gather(self.rows).to_numpy()
        return self.column(name, numeric=True).cast(pl.Float64).to_numpy()

    @cached_property
    def outcome_columns(self) -> frozenset[str]:
        """Those, in lower case, that a trial without feedback does not show, if there are such trials."""
        trials = self._trials
        names = (name for role in (*self._outcomes, "forgone") for name in listed(trials.columns.get(role, [])))
        return frozenset(map(str.casefold, names) if trials.kinds.feedback else ())

    @cached_property
    def payoff_scale(self) -> float:
        """1 for payoffs of 0 and 1 or of -1 and 1, and otherwise the median size of those that are not 0."""
        received = (self._trials.coded[role].cast(pl.Float64).gather(self.rows) for role in self._outcomes)
        return usual_size(pl.concat([pl.Series(dtype=pl.Float64), *received]).drop_nans()) or 1.0

    def payoff_named(self, column: str) -> str | None:
        """What a schedule calls this column, if it holds an option's payoff."""
        found = matching(column, self._trials.table.columns)
        for role in self._outcomes:
            if isinstance(names := self._trials.columns[role], list) and found and found[0] in names:
                return f"{role}_{names.index(found[0])}"
        return None

    def table_keys(self, by: str) -> Codes:
        """[key, row]: the labels in a role's columns, or in one column, numbered within each sequence."""
        if by == "shown" and self._trials.displays:
            labels = [pl.Series(self.coded(f"_cue_{k}")) for k in range(self._trials.displays.candidate)]
        else:
            labels = [self.column(name).cast(pl.String) for name in listed(self._trials.columns.get(by, by))]
        stacked = pl.DataFrame({"label": pl.concat(labels), "sequence": np.tile(self.sequences, len(labels))})
        codes = stacked.select(pl.col("label").rank("dense").over("sequence") - 1).to_series().to_numpy()
        return codes.astype(np.int64).reshape(len(labels), -1)

    def gather(self, values: Array) -> Array:
        """Values [data set, trial] on `rows`."""
        return values if self._is_whole else values[:, self.rows]

    def scatter(self, values: Array) -> Array:
        """Values [data set, row, ...] back on all the trials, with NaN on those that the family does not see."""
        if self._is_whole:
            return values
        whole = np.full((len(values), len(self._seen), *values.shape[2:]), math.nan)
        whole[:, self.rows] = values
        return whole

    def packed(self, values: Tensor) -> Sequences:
        """Values [data set, row, column], with each subject of each data set as one unit."""
        unit_starts = np.searchsorted(self._sequence_starts, self.subject_starts)
        return Sequences(values.flatten(0, 1), *(_tile(x, len(values)) for x in (self._sequence_starts, unit_starts)))


def run_starts(labels: Codes) -> Codes:
    """Where each run of equal labels begins, and then where the last one ends."""
    return np.concatenate([[0], np.flatnonzero(np.diff(labels)) + 1, [len(labels)]])


def _tile(starts: Codes, count: int) -> Tensor:
    shifted = starts[:-1] + starts[-1] * np.arange(count)[:, None]
    return torch.from_numpy(np.append(shifted, starts[-1] * count))
