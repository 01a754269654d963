"""Summaries of what subjects do, which are the same function of real and of simulated trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.model import Coded, Model
from rlpipe.studies.replay.splits import split_trials

Codes = NDArray[np.int64]

MAX_BINS = 25
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
LABELS = dict.fromkeys(("statistic", "level", "split"), pl.String) | dict.fromkeys(("trial", "block"), pl.Float64)


@dataclass(frozen=True)
class Axis:
    """What a summary is followed along."""

    name: str
    bins: Codes
    centres: list[float | None]


@dataclass(frozen=True)
class Summary:
    statistic: str
    levels: Sequence[str | None]
    axis: Axis
    values: np.ndarray
    """[data set, split, level, bin]. The first split is all trials."""
    counts: np.ndarray
    """Of the trials behind each value. It broadcasts against them."""


class Behaviour:
    """`worth` [option, row] ranks the options, if the task tells. `one_step` leaves out what needs a payoff."""

    def __init__(
        self, model: Model, by: Sequence[str] = (), worth: np.ndarray | None = None, one_step: bool = False
    ) -> None:
        self.trials, self.family, self.one_step = model.trials, model.spec.family, one_step
        coded = self.trials.coded
        played = coded["played"].to_numpy()[model.layout.rows]
        self.rows = model.layout.rows[played]
        # A forced trial is in no summary, but it comes before the next.
        self.free, self.with_feedback = (coded[name].to_numpy()[self.rows] for name in ("scored", "with_feedback"))
        self.splits, places = split_trials(self.trials, by)
        self.split = places[self.rows]
        self.worth = None if worth is None else worth[:, self.rows]

        self.whole = Axis("trial", np.zeros_like(self.rows), [None])
        self.curves = [self._axis("trial", coded.select(pl.int_range(pl.len()).over("sequence")))]
        if "block" in self.trials.columns:
            blocks = coded.select("unit", "sequence", block=self.trials.table[str(self.trials.columns["block"])])
            axis = self._axis("block", blocks.select(pl.struct("sequence", "block").rle_id().over("unit")))
            if len(axis.centres) > 1:
                self.curves.append(axis)

        self.shown, display = self._displays(model)
        order = np.lexsort((display, model.layout.sequences[played]))
        follows = (np.diff(display[order]) == 0) & (np.diff(model.layout.sequences[played][order]) == 0)
        self.previous = np.full_like(self.rows, -1)
        """The last played trial with the same stimuli, in the same sequence."""
        self.previous[order[1:][follows]] = order[:-1][follows]

        self.observed = self._as_observed()
        data = self._played(self.observed)
        # What was received is unknown where a response fits several of the cues shown.
        self.paid = bool(self.family.outcomes) and not np.isnan(self._payoff(data)[:, self.with_feedback]).any()
        self.names_slot = (data.get("slot", data["choice"]) == data["choice"]).all()
        if self.paid:
            totals = np.bincount(display, np.nan_to_num(self._payoff(data)[0]))
            self.usual_payoff = _ratio(totals, np.bincount(display, self.with_feedback))[display]
        if "state2" in data:
            stages = "choice", "state2"
            transitions = np.zeros([len(self.trials.labels[role]) for role in stages])
            np.add.at(transitions, tuple(data[role][0].astype(np.int64) for role in stages), 1)
            self.common_state = transitions.argmax(1)

    def labels(self) -> pl.DataFrame:
        """A row for each column of `summarise`, with the number of the data's trials that it sums up."""
        summaries = list(self._summaries(self.observed))
        counts = np.concatenate([np.broadcast_to(own.counts, own.values.shape).ravel() for own in summaries])
        rows = [
            {"statistic": summary.statistic, "level": level, "split": split, summary.axis.name: centre}
            for summary in summaries
            for split, level, centre in product([None, *self.splits], summary.levels, summary.axis.centres)
        ]
        return pl.DataFrame(rows, LABELS).with_columns(n_obs=pl.Series(counts, dtype=pl.Int64))

    def summarise(self, data: Coded) -> np.ndarray:
        """[data set, summary], with NaN where no trial counts. Payoffs not in `data` are the trials' own."""
        return np.concatenate([s.values.reshape(len(s.values), -1) for s in self._summaries(data)], 1)

    def _summaries(self, given: Coded) -> Iterator[Summary]:
        data = self._played({**self.observed, **given})
        options = list(map(str, self.trials.labels["choice"]))
        choice, best = data["choice"].astype(np.int64), self._best(data)
        for axis in self.curves:
            suffix = "" if axis.name == "trial" else " by block"
            counts = self._totals(axis, len(options), choice)
            shown = options[:1] if len(options) == 2 else options
            totals = counts.sum(2, keepdims=True)
            yield Summary(f"choice share{suffix}", shown, axis, _ratio(counts[:, :, : len(shown)], totals), totals)
            if best:
                statistic, is_best, counted = best
                yield self._mean(statistic + suffix, [None], axis, is_best, np.where(counted, 0, -1))
        if self.paid and not self.one_step:
            yield self._mean("payoff", [None], self.curves[0], self._payoff(data), np.where(self.with_feedback, 0, -1))
        yield from self._stays(data, self._played(self.observed) if self.one_step else data)
        for measure in self.family.measures:
            yield self._mean(measure, [None], self.curves[0], data[measure])
            yield self._quantiles(measure, data[measure], choice, options)

    def _stays(self, now: Coded, history: Coded) -> Iterator[Summary]:
        stayed = self._picked(now) == self._picked(history)[:, self.previous]

        def after(levels: Sequence[str | None], level: Codes) -> Summary:
            of_previous = np.where(self.previous < 0, -1, level[:, self.previous])
            return self._mean("stay", levels, self.whole, stayed, of_previous)

        levels: Sequence[str | None] = [None]
        level = np.zeros(history["choice"].shape, np.int64)
        if self.paid:
            levels = ["after a payoff above the mean", "after any other"]
            level += self._payoff(history) <= self.usual_payoff + 1e-9 * abs(self.usual_payoff)
        if self.paid and not self.with_feedback.all():
            yield after([*levels, "after no feedback"], np.where(self.with_feedback, level, 2))
        else:
            yield after(levels, level)
        if "state2" in history and self.paid:
            levels = [f"after a {pay}, {kind} transition" for pay, kind in product(("win", "loss"), ("common", "rare"))]
            rare = history["state2"] != self.common_state[history["choice"].astype(np.int64)]
            yield after(levels, np.where(self.with_feedback, 2 * level + rare, -1))

    def _best(self, data: Coded) -> tuple[str, np.ndarray, np.ndarray] | None:
        """Its name, whether the best option was taken, and the trials on which the options differed."""
        if len(self.family.paid_by) > 1 or not self.paid:
            return None
        role = self.family.paid_by[0]
        if self.worth is not None:
            statistic, values = "better option", self.worth[:, None]
        elif self.trials.no_schedule:
            return None
        else:
            payoffs = [self._payoff(data, f"_{k}") for k in range(len(self.trials.labels[role]))]
            statistic, values = "best-paying option", np.stack(payoffs)
        taken = np.take_along_axis(values, data[role].astype(np.int64)[None], 0)[0]
        return statistic, taken == values.max(0), values.max(0) > values.min(0)

    def _quantiles(self, measure: str, values: np.ndarray, choice: Codes, options: list[str]) -> Summary:
        found = np.full((len(values), 1 + len(self.splits), len(options), len(QUANTILES)), np.nan)
        groups = [np.arange(len(self.rows)), *(np.flatnonzero(self.split == k) for k in range(len(self.splits)))]
        for (g, rows), k in product(enumerate(groups), range(len(options))):
            own = np.where((choice[:, rows] == k) & self.free[rows], values[:, rows], np.nan)
            some = ~np.isnan(own).all(1)
            found[some, g, k] = np.nanquantile(own[some], QUANTILES, 1).T.reshape(-1, len(QUANTILES))
        levels = [f"{share:.0%}, choice '{option}'" for option, share in product(options, QUANTILES)]
        counts = self._totals(self.whole, len(options), choice).repeat(len(QUANTILES), 2)
        return Summary(f"{measure} quantile", levels, self.whole, found.reshape(counts.shape), counts)

    def _mean(
        self, statistic: str, levels: Sequence[str | None], axis: Axis, values: np.ndarray, level: Codes | int = 0
    ) -> Summary:
        level = np.broadcast_to(level, values.shape)
        sums, counts = (self._totals(axis, len(levels), level, weights) for weights in (values.ravel(), None))
        return Summary(statistic, levels, axis, _ratio(sums, counts), counts)

    def _totals(self, axis: Axis, n_levels: int, level: Codes, weights: np.ndarray | None = None) -> np.ndarray:
        """[data set, split, level, bin]. A trial of level -1 is left out, and so is a forced one."""
        level = level if self.free.all() else np.where(self.free, level, -1)
        shape = len(level), max(1, len(self.splits)), n_levels + 1, len(axis.centres)
        cell = ((np.arange(shape[0])[:, None] * shape[1] + self.split) * shape[2] + level + 1) * shape[3] + axis.bins
        totals = np.bincount(cell.ravel(), weights, int(np.prod(shape))).reshape(shape)[:, :, 1:]
        return np.concatenate([totals.sum(1, keepdims=True), totals], 1) if self.splits else totals

    def _picked(self, data: Coded) -> np.ndarray:
        """What repeating a choice repeats: the stimulus if the response only says where it was."""
        if self.shown is None or not self.names_slot:
            return data["choice"]
        return np.asarray(self.shown[data["choice"].astype(np.int64), np.arange(len(self.rows))])

    def _payoff(self, data: Coded, suffix: str = "") -> np.ndarray:
        parts = (-abs(data[role + suffix]) if role == "loss" else data[role + suffix] for role in self.family.outcomes)
        return np.asarray(sum(parts))

    def _displays(self, model: Model) -> tuple[Codes | None, Codes]:
        """What is in each slot [slot, trial], and a number for each set of stimuli, however they are placed."""
        table, shown, keys = self.trials.table, None, [np.zeros_like(self.rows)]
        if isinstance(names := self.trials.columns.get("shown"), list):
            labels = pl.concat(table[name].gather(self.rows).cast(pl.String) for name in names)
            shown = labels.rank("dense").fill_null(0).to_numpy().astype(np.int64).reshape(len(names), -1)
            keys += list(np.sort(shown, 0))
        for by in sorted(set(model.learner("likelihood").tables.values()) - {"shown"}):
            column = self.trials.column(str(self.trials.columns.get(by, by)))
            keys.append(column.gather(self.rows).rank("dense").to_numpy())
        ranks = pl.DataFrame(np.stack(keys, 1)).select(pl.struct(pl.all()).rank("dense") - 1)
        return shown, ranks.to_series().to_numpy().astype(np.int64)

    def _axis(self, name: str, places: pl.DataFrame) -> Axis:
        """`places` counts from 0, over all rows."""
        place = places.to_series().to_numpy().astype(np.int64)[self.rows]
        bins = place // ceil((place.max() + 1) / MAX_BINS)
        return Axis(name, bins, (np.bincount(bins, place + 1) / np.bincount(bins).clip(1)).tolist())

    def _as_observed(self) -> Coded:
        family, coded = self.family, self.trials.coded
        roles = {"choice", *family.responses, *family.paid_by, *family.measures, *family.outcomes}
        if not self.trials.no_schedule:
            roles |= {name for name in coded.columns if name.rpartition("_")[0] in family.outcomes}
        return {role: coded[role].cast(pl.Float64).to_numpy()[None] for role in roles}

    def _played(self, data: Coded) -> Coded:
        return {role: data[role][:, self.rows] for role in self.observed}


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.asarray(sums / np.where(counts, counts, np.nan))
