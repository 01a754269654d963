"""Let the fitted subjects play their trials again, freely, and set what they do against the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from torch import Tensor

from rlpipe.config import Simulate
from rlpipe.design.schedule import draw_schedule, option_worth, simulated_table
from rlpipe.draws import uniform
from rlpipe.model import Coded, Model
from rlpipe.studies.fit.tables import Tables
from rlpipe.studies.replay.behaviour import Behaviour
from rlpipe.tasks import Task

TRIALS_AT_ONCE = 250_000
TRIALS_KEPT = 10_000_000


@dataclass(frozen=True)
class Fitted:
    """The subjects who play."""

    model: Model
    coefficients: Tensor
    """[subject, coefficient]"""
    posteriors: Tensor | None = None
    """[subject, effect, draw], unless they were fitted alone."""

    def draw(self, sims: Sequence[int], seed: int) -> Tensor:
        """Coefficients [simulation, subject, coefficient].

        A population's fit pulls its estimates together. Subjects who played at them would be more alike than the real
        ones, and would on average behave differently. Draws from each one's posterior restore the spread.
        """
        coefficients = self.coefficients.repeat(len(sims), 1, 1)
        if self.posteriors is not None:
            n_subjects, n_effects, n_draws = self.posteriors.shape
            picks = (uniform(seed, "posterior", *np.ix_(sims, range(n_subjects))) * n_draws).astype(int)
            coefficients[:, :, :n_effects] = self.posteriors[np.arange(n_subjects), :, picks]
        return coefficients


def replay_tables(
    fitted: Fitted, task: Task | None, asked: Simulate, seed: int, advance: Callable[[int], None] = lambda _: None
) -> Tables:
    """`task` says which option is better, and pays if the data do not."""
    model, trials = fitted.model, fitted.model.trials
    keep = asked.keep or max(1, TRIALS_KEPT // trials.coded.height)
    behaviour = Behaviour(model, asked.by or (), option_worth(task, trials) if task else None)
    tables, summaries = [], []
    for sims in batches(model, asked.n_sim):
        schedule = draw_schedule(task, trials, sims, seed) if task and trials.no_schedule else {}
        simulated = model.simulate(fitted.draw(sims, seed), sims, seed, schedule)
        for index, sim in enumerate(range(sims.start, min(sims.stop, keep + 1))):
            table = simulated_table(trials, simulated, index).drop("sim", strict=False)
            tables.append(table.select(pl.lit(sim, pl.Int32).alias("sim"), pl.all()))
        summaries.append(behaviour.summarise(simulated))
        advance(len(sims))
    # Left in chunks, the simulations share the memory of the columns that they do not change.
    return {"simulations": pl.concat(tables, rechunk=False), "replay": against_data(behaviour, summaries)}


def replay_replicate(fitted: Fitted, replicate: Coded, task: Task | None, asked: Simulate, seed: int) -> pl.DataFrame:
    """The table `replay` for one data set of a recovery study, at the coefficients recovered from it.

    `replicate` holds that data set alone: its schedule, if a task drew one, and what `Model.simulate` returned.
    """
    model, trials = fitted.model, fitted.model.trials
    columns = (pl.Series(name, values[0], nan_to_null=True) for name, values in replicate.items())
    coded = trials.coded.with_columns(
        column.cast(trials.coded.schema.get(column.name, pl.Float64)) for column in columns
    )
    table = simulated_table(trials, replicate, 0).with_columns(c for c in trials.origin if c.name in model.layout.reads)
    played = replace(trials, table=table, coded=coded, no_schedule=None)
    refitted = replace(fitted, model=Model(model.spec, played, model.backend))
    return replay_tables(refitted, task, asked.model_copy(update={"keep": 1}), seed)["replay"]


def batches(model: Model, n_sim: int) -> Iterator[range]:
    at_once = max(1, TRIALS_AT_ONCE // model.trials.coded.height)
    return (range(first, min(first + at_once, n_sim + 1)) for first in range(1, n_sim + 1, at_once))


def against_data(behaviour: Behaviour, summaries: Sequence[np.ndarray]) -> pl.DataFrame:
    """Each summary of the data, with the mean and the middle 95% of its simulated values."""
    draws = pl.Series(np.concatenate(summaries).T).cast(pl.List(pl.Float64)).list.eval(pl.element().drop_nans())
    table = behaviour.labels().with_columns(
        observed=pl.Series(behaviour.summarise(behaviour.observed)[0], nan_to_null=True),
        mean=draws.list.mean(),
        lower=draws.list.agg(pl.element().quantile(0.025, "linear")),
        upper=draws.list.agg(pl.element().quantile(0.975, "linear")),
        n_sim=draws.list.len().cast(pl.Int64),
    )
    return table.drop_nulls("observed")
