"""Simulate data sets from a known truth, fit each, and see how often the intervals hold it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace

import polars as pl
import torch

from rlpipe.config import Fit
from rlpipe.estimators import estimate, long_table, quantity_labels
from rlpipe.estimators.intervals import Z
from rlpipe.model import Model
from rlpipe.studies.design import draw_schedule
from rlpipe.studies.fitting import Tables, subject_labels
from rlpipe.studies.truth import Truth
from rlpipe.tasks import Task

# Enough in a chunk to outweigh Python's overhead, and few enough to bound memory and keep threads busy.
SUBJECTS_AT_ONCE = 1000
TRIALS_AT_ONCE = 1_000_000
VALUES = ["truth", "estimate", "lower", "upper"]


def recovery_tables(
    model: Model,
    truth: Truth,
    task: Task | None,
    settings: Fit,
    n_rep: int,
    seed: int,
    advance: Callable[[int], None],
) -> Tables:
    """`task` draws new payoffs for each replicate. Without one, all meet those of the model's trials."""
    threads = model.backend.threads
    at_once = max(1, min(SUBJECTS_AT_ONCE // len(model.subjects), TRIALS_AT_ONCE // len(model.rows)))
    chunks = [range(first, min(first + at_once, n_rep + 1)) for first in range(1, n_rep + 1, at_once)]
    model = copy(model)
    model.backend = replace(model.backend, threads=max(1, threads // len(chunks)))

    def run(replicates: range) -> pl.DataFrame:
        table = _replicates(model, truth, task, settings, replicates, seed)
        advance(len(replicates))
        return table

    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        recovery = pl.concat(list(pool.map(run, chunks)))
    return {"recovery": recovery, "coverage": coverage_table(recovery)}


def _replicates(
    model: Model, truth: Truth, task: Task | None, settings: Fit, replicates: range, seed: int
) -> pl.DataFrame:
    coefficients = truth.draw(replicates, seed)
    schedule = draw_schedule(task, truth.model.trials, replicates, seed) if task else None
    simulated = truth.model.simulate(coefficients, replicates, seed, schedule)
    found = estimate(model, model.likelihood(simulated), settings, seed)

    reps = pl.DataFrame({"rep": replicates, "status": found.fits["status"]})
    population = found.population.clone()
    population[:, :, 1] = population[:, :, 0]
    population[:, :, 0] = population.new_tensor([truth.of(quantity) for quantity in found.quantities])
    true_values = truth.model.subject_values(coefficients)
    subjects = torch.cat(
        [torch.stack([true_values[name] for name in model.spec.free], 2)[..., None], found.subjects], 3
    )
    parts = [
        long_table(population, VALUES, reps, quantity_labels(found.quantities)),
        long_table(subjects, VALUES, reps, *subject_labels(model)).with_columns(kind=pl.lit("subject")),
    ]
    table = pl.concat(parts, how="diagonal").sort("rep", maintain_order=True)
    return table.select("rep", "subject", "parameter", "term", "kind", *VALUES, "status")


def coverage_table(recovery: pl.DataFrame) -> pl.DataFrame:
    """Over the replicates that converged. The others are counted in `n_failed`."""
    good = pl.col("status") == "converged"
    truth, estimate, lower, upper = (pl.col(name).filter(good) for name in VALUES)
    n, share = pl.col("n_rep") - pl.col("n_failed"), pl.col("coverage")
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * (share * (1 - share) / n + (Z / (2 * n)) ** 2).sqrt() / (1 + Z**2 / n)
    return (
        recovery.filter(pl.col("subject").is_null())
        .group_by("parameter", "term", "kind", maintain_order=True)
        .agg(
            truth=pl.col("truth").first(),
            mean=estimate.mean(),
            bias=(estimate - truth).mean(),
            mcse=estimate.std() / good.sum().sqrt(),
            rmse=((estimate - truth) ** 2).mean().sqrt(),
            coverage=truth.is_between(lower, upper).mean(),
            n_rep=pl.len().cast(pl.Int64),
            n_failed=(~good).sum().cast(pl.Int64),
        )
        .with_columns(wilson_lower=(centre - reach).clip(0, 1), wilson_upper=(centre + reach).clip(0, 1))
        .select(pl.exclude("n_rep", "n_failed"), "n_rep", "n_failed")
    )
