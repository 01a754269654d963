"""Let the fitted subjects play their trials again, freely, and set what they do against the data."""

from collections.abc import Callable

import numpy as np
import polars as pl
from torch import Tensor

from rlpipe.model import Coded, Model
from rlpipe.studies.design import draw_schedule, simulated_table
from rlpipe.studies.fitting import Tables
from rlpipe.tasks import Task

TRIALS_AT_ONCE = 1_000_000
MAX_BINS = 25


def replay_tables(
    model: Model,
    coefficients: Tensor,
    task: Task | None,
    n_sim: int,
    seed: int,
    advance: Callable[[int], None],
) -> Tables:
    """`task` supplies the payoffs if the data do not."""
    trials = model.trials
    at_once = max(1, TRIALS_AT_ONCE // trials.coded.height)
    tables, summaries = [], []
    for first in range(1, n_sim + 1, at_once):
        sims = range(first, min(first + at_once, n_sim + 1))
        schedule = draw_schedule(task, trials, sims, seed) if task else {}
        simulated = model.simulate(coefficients.expand(len(sims), -1, -1), sims, seed, schedule)
        for index, sim in enumerate(sims):
            table = simulated_table(trials, {**schedule, **simulated}, index).drop("sim", strict=False)
            tables.append(table.select(pl.lit(sim, pl.Int32).alias("sim"), pl.all()))
        summaries.append(_behaviour(model, simulated)[1])
        advance(len(sims))

    roles = ("choice", *model.spec.family.outcomes)
    labels, observed = _behaviour(model, {r: trials.coded[r].cast(pl.Float64).to_numpy()[None] for r in roles})
    draws = pl.Series(np.concatenate(summaries).T).cast(pl.List(pl.Float64)).list.eval(pl.element().drop_nans())
    replay = labels.with_columns(
        observed=pl.Series(observed[0], nan_to_null=True),
        mean=draws.list.mean(),
        lower=draws.list.agg(pl.element().quantile(0.025, "linear")),
        upper=draws.list.agg(pl.element().quantile(0.975, "linear")),
    )
    # Left in chunks, the simulations share the memory of the columns that they do not change.
    return {"simulations": pl.concat(tables, rechunk=False), "replay": replay.drop_nulls("observed")}


def _behaviour(model: Model, data: Coded) -> tuple[pl.DataFrame, np.ndarray]:
    """Labels, and summaries [data set, summary] of the scored trials."""
    coded = model.trials.coded
    position = coded.select(pl.int_range(pl.len()).over("sequence")).to_series().to_numpy()
    rows = model.rows[coded["scored"].to_numpy()[model.rows]]
    width = -(-(position.max() + 1) // MAX_BINS)
    bins, choice = position[rows] // width, data["choice"][:, rows]
    centres = np.bincount(bins, position[rows] + 1) / np.bincount(bins).clip(1)
    labels: list[tuple[str, str | None, float | None]] = []
    summaries = []

    def add(statistic: str, level: str | None, values: np.ndarray, counted: np.ndarray | bool = True) -> None:
        by_trial = counted is True
        groups = bins if by_trial else np.zeros(values.shape[1], int)
        weights = np.broadcast_to(counted, values.shape)
        sums, counts = (np.stack([np.bincount(groups, x, 1) for x in part]) for part in (values * weights, weights))
        labels.extend((statistic, level, trial) for trial in (centres.tolist() if by_trial else [None]))
        summaries.append(sums / np.where(counts, counts, np.nan))

    options = model.trials.labels["choice"]
    for k, label in enumerate(options[:1] if len(options) == 2 else options):
        add("choice share", str(label), choice == k)
    if outcomes := model.spec.family.outcomes:
        payoff = sum(-abs(data[role]) if role == "loss" else data[role] for role in outcomes)
        payoff = np.asarray(payoff)[:, rows]
        add("payoff", None, payoff)
        follows = np.diff(model.sequences[np.isin(model.rows, rows)]) == 0
        stayed, above = np.diff(choice) == 0, (payoff > payoff.mean(1, keepdims=True))[:, :-1]
        add("stay", "after a payoff above the mean", stayed, follows & above)
        add("stay", "after any other", stayed, follows & ~above)
    schema = {"statistic": pl.String, "level": pl.String, "trial": pl.Float64}
    return pl.DataFrame(labels, schema, orient="row"), np.concatenate(summaries, 1)
