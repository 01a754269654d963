"""The recovery stage: run the replicates that are missing, then sum them up."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from rlpipe.errors import InputError
from rlpipe.pipeline.folder import open_results
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.replicates.chunks import Chunk, Chunks
from rlpipe.pipeline.replicates.workers import n_workers, on_cluster, on_threads
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import Frame
from rlpipe.studies.fit.parts import stack
from rlpipe.studies.fit.tables import Tables
from rlpipe.studies.recovery.case import FIT, VALUES, Case
from rlpipe.studies.recovery.coverage import (
    confusion_table,
    coverage_table,
    status_table,
    subject_table,
    tradeoff_table,
    wins,
)
from rlpipe.studies.recovery.gate import JUDGED, gate_table

CHUNKS_AT_ONCE = 20
HELD_IN_MEMORY = 100_000  # rows; a longer table is read from disk when it is asked for


@dataclass(frozen=True)
class Work:
    """How the replicates are got, which does not change them; and what they are set against."""

    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    chunk_size: int | None = None
    merged: Sequence[Path] = ()
    baseline: Tables | None = None


def read_baseline(folder: str | Path) -> Tables:
    """At once, since the run may be about to replace it."""
    results = open_results(folder)
    if not all(name in results for name in JUDGED):
        raise InputError(f"--baseline: {folder} holds no recovery study. Name the results folder of one.")
    return {name: getattr(results, name) for name in JUDGED}


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard: cannot use '{text}'. Write I/N with I from 1 to N, as in 2/8.")
    return int(match[1]), int(match[2])


def missing_replicates(cases: Sequence[Case], n_rep: int, store: Chunks, work: Work, terminal: Terminal) -> list[Chunk]:
    for folder in work.merged:
        store.take_from(folder)
    wanted = [_share(n_rep, k, len(cases), *(work.shard or (1, 1))) for k in range(len(cases))]
    gaps = [gap for k, own in enumerate(wanted) for gap in store.missing(k, own)]
    n_wanted, n_missing = sum(map(len, wanted)), sum(len(gap.replicates) for gap in gaps)
    if work.merged and gaps:
        case, first, last = gaps[0]
        raise InputError(
            f"{n_missing:,} of {n_wanted:,} replicates are missing, among them {first} to {last} of "
            f"{cases[case].labels['generating']}. Name every shard's folder, and give the shards' --n-rep."
        )
    terminal.show_replicates(n_wanted, n_missing)
    return gaps


def run_replicates(cases: Sequence[Case], gaps: list[Chunk], store: Chunks, work: Work, terminal: Terminal) -> None:
    threads = n_workers(cases[0].population.model.backend)
    chunks = [chunk for gap in gaps for chunk in _split(gap, work.chunk_size or cases[gap.case].at_once, threads)]
    if store.place:
        store.place.mkdir(parents=True, exist_ok=True)  # so that merge knows even a shard with nothing to do
    if chunks:
        finished = on_cluster(cases, chunks, work.scheduler) if work.scheduler else on_threads(cases, chunks, threads)
        with closing(finished), terminal.progress("Recovering", sum(len(gap.replicates) for gap in gaps)) as advance:
            for chunk, rows in finished:
                store.save(chunk, rows)
                advance(len(chunk.replicates))


def recovery_tables(
    plan: RecoveryPlan, cases: Sequence[Case], store: Chunks, baseline: Tables | None
) -> dict[str, Frame]:
    wanted, summaries, everything = range(1, plan.asked.n_rep + 1), [], []
    for k, case in enumerate(cases):
        rows, labels = pl.concat(store.pieces(k, wanted)), _literals(case.labels)
        everything.append(rows.select("model", *labels, pl.exclude("model")))
        own = _summaries(plan, case, rows, store.pieces(k, wanted, CHUNKS_AT_ONCE))
        summaries.append({name: table.select("model", *labels, pl.exclude("model")) for name, table in own.items()})

    tables, design = stack(summaries), list(plan.asked.sweep.points[0])
    if "wins" in tables:
        tables["confusion"] = confusion_table(tables.pop("wins"), design, plan.criterion)
    if plan.asked.require.limits or baseline:
        tables["gate"] = gate_table(tables, plan.asked.require, baseline)
    rows, keys = pl.concat(everything), ["model", "generating", *design, "rep", "subject"]
    long = {
        "recovery": rows.filter(pl.col("kind") != FIT).select(*keys, "parameter", "term", "kind", *VALUES, "status"),
        "refits": rows.filter(kind=FIT).select(*keys, "loglik", "aic", "bic", "status", "detail"),
    }
    small = not store.place or rows.select(pl.len()).collect(engine="streaming").item() <= HELD_IN_MEMORY
    return {name: table.collect() if small else table for name, table in long.items()} | tables


def _summaries(plan: RecoveryPlan, case: Case, rows: pl.LazyFrame, pieces: Iterable[pl.LazyFrame]) -> Tables:
    n_rep, names = plan.asked.n_rep, [candidate.name for candidate in case.candidates]
    sizes = {candidate.name: len(candidate.model.subjects) for candidate in case.candidates}
    n_subjects = pl.col("model").replace_strict(sizes, return_dtype=pl.Int64)
    rivals = [candidate.name for candidate in case.candidates if candidate.truths is None]
    tables = {
        "coverage": coverage_table(rows, n_rep),
        "subject_recovery": subject_table(rows, n_rep * n_subjects),
        "tradeoffs": tradeoff_table(rows, n_rep),
        "statuses": status_table(rows).with_columns(subjects=n_subjects, rival=pl.col("model").is_in(rivals)),
    }
    if plan.asked.replay and (replays := list(case.replays(plan.config.simulate))):
        tables["recovery_replay"] = pl.concat(replays, how="diagonal_relaxed")
    if plan.judged and set(plan.judged) <= set(names):
        fits = (piece.filter(kind=FIT).collect() for piece in pieces)
        tables["wins"] = pl.concat(wins(own, plan.judged, plan.criterion) for own in fits)
    return tables


def _literals(labels: Mapping[str, Any]) -> list[pl.Expr]:
    return [pl.lit(value, pl.Int64 if isinstance(value, int) else None).alias(name) for name, value in labels.items()]


def _share(n_rep: int, case: int, n_cases: int, shard: int, n_shards: int) -> range:
    """The cases' first replicates in turn, then their second, and so on, are cut into equal runs."""
    start, stop = (-((case - n_rep * n_cases * k // n_shards) // n_cases) for k in (shard - 1, shard))
    return range(start + 1, stop + 1)


def _split(gap: Chunk, at_most: int, threads: int) -> list[Chunk]:
    """Into equal chunks, and if they take several rounds of the threads, so that the last round is full."""
    size = len(gap.replicates)
    count = -(-size // at_most)
    count = min(size, count + -count % threads) if count > threads else count
    ends = (gap.first + size * k // count for k in range(count + 1))
    return [Chunk(gap.case, first, after - 1) for first, after in pairwise(ends)]
