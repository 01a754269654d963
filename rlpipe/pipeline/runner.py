"""Run a config's stages, and save what they make."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from rlpipe.config import Config, Stage
from rlpipe.engine import Backend
from rlpipe.errors import InputError
from rlpipe.estimators.effort import Job
from rlpipe.pipeline.devices import backend_for, plain_memory_errors
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.folder import FORMAT_VERSION, Files, commit, locked, open_results, snapshot
from rlpipe.pipeline.mistakes import every_mistake
from rlpipe.pipeline.plan import check_stages, fingerprint, fingerprints, with_prerequisites
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.replicates.chunks import Chunks, discard
from rlpipe.pipeline.replicates.stage import Work, missing_replicates, recovery_tables, run_replicates
from rlpipe.pipeline.stages import fit_stage, simulate_stage
from rlpipe.pipeline.study import Study
from rlpipe.pipeline.understood import describe
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import TABLES, Frame, Results
from rlpipe.studies.recovery import Case

NOTHING = Results({"stages": {}}, {})


def run_config(
    config: Config, asked: Sequence[Stage] | None, backend: Backend, terminal: Terminal, save: bool, work: Work
) -> Results:
    with _one_torch_thread(), plain_memory_errors():
        began = perf_counter()
        try:
            study = Study(config, backend)
            recovery = RecoveryPlan(study)
            stages, skipped = check_stages(study, recovery, asked)
            plan = FitPlan(study)
        except InputError as error:
            raise every_mistake(error, config, asked, backend) from None
        stages = plan.possible(stages, asked)
        skipped = plan.skipped | skipped
        if "recovery" not in skipped and (config.recovery.fit or "compare" not in skipped):
            skipped |= recovery.skipped
        record = _record(study, plan, skipped, perf_counter() - began)
        terminal.show_study(record, show_skipped=asked is None or stages == ["validate"])
        if stages == ["validate"]:
            return Results(record, {})
        folder = config.output or Path("results", config.name)
        run = Run(study, plan, recovery, record, terminal, work, folder if save else None)
        if not save:
            return run.stages(stages, NOTHING)[0]
        if work.shard:
            return run.shard(folder)
        with locked(folder) as before:
            earlier = open_results(folder) if before else NOTHING
            results, files = run.stages(stages, earlier)
            commit(folder, record, files)
            old, new = (own["stages"].get("recovery", {}).get("replicates") for own in (earlier.run, record))
            if old and new and old != new:
                discard(folder, old)
        terminal.show_saved(folder, record, stale=earlier.run["stages"].keys() - record["stages"].keys())
        return replace(results, folder=folder)


@dataclass(frozen=True)
class Run:
    study: Study
    plan: FitPlan
    recovery: RecoveryPlan
    record: dict[str, Any]
    terminal: Terminal
    work: Work
    folder: Path | None

    @cached_property
    def wanted(self) -> dict[str, str]:
        wanted = fingerprints(self.study)
        return wanted | {"fit": fingerprint([wanted["fit"], self.plan.inputs()])}

    def stages(self, stages: list[Stage], earlier: Results) -> tuple[Results, Files]:
        """The results that hold afterwards, and the new files among them."""
        wanted, done, before = self.wanted, self.record["stages"], earlier.run["stages"]

        def keep_if_fresh(stage: str) -> None:
            entry = before.get(stage)
            if (
                entry
                and entry["fingerprint"] == wanted[stage]
                and all((earlier.folder / name).exists() for name in entry["files"])
            ):
                done[stage] = entry

        for name in TABLES:
            keep_if_fresh(name)
        kept = (table for name in TABLES if name in done for table in TABLES[name] if table in earlier)
        tables = {table: earlier.tables[table] for table in kept}
        results = Results(self.record, tables)
        files: Files = {}
        possible = before.keys() - self.record["skipped"].keys()
        for stage in with_prerequisites(self.study, self.recovery, stages, possible, done):
            began = perf_counter()
            new: Files
            if stage == "validate":
                continue
            if stage == "report":
                from rlpipe.reporting.report import render_report  # its libraries are slow to import

                with self.terminal.progress("Writing the report"):
                    new = dict(render_report(results))
            else:
                made = self._tables(stage, results)
                for name in TABLES[stage]:
                    tables.pop(name, None)
                tables |= {name: table.clone for name, table in made.items()}
                new = {f"{name}.parquet": table for name, table in made.items()}
                if "gate" in made:
                    from rlpipe.reporting.gate import files_for_ci

                    new |= files_for_ci(results)
                self.terminal.show_stage(stage, results)
            files |= new
            done[stage] = {"fingerprint": wanted.get(stage), "seconds": perf_counter() - began, "files": list(new)}
            if stage == "recovery":
                done[stage]["replicates"] = wanted["replicates"]

        wanted["report"] = fingerprint(
            [self.record["config"]["report"], *(wanted[name] for name in TABLES if name in done)]
        )
        if "report" in done:
            done["report"]["fingerprint"] = wanted["report"]
        elif "gate.parquet" not in files:  # a baseline is not in the fingerprint
            keep_if_fresh("report")
        return results, files

    def shard(self, folder: Path) -> Results:
        """It only adds files of replicates, so it takes no lock, and any number of shards may share a folder."""
        fits = NOTHING
        if self.recovery.needs_fit:
            fits = snapshot(folder, ("fits", "estimates", "coefficients")) or NOTHING
            if fits.run["stages"].get("fit", {}).get("fingerprint") != self.wanted["fit"]:
                fits = self.stages(["fit"], NOTHING)[0]
        self._replicates(fits)
        self.terminal.show_shard(folder)
        return Results(self.record, {}, folder)

    def _tables(self, stage: str, results: Results) -> Mapping[str, Frame]:
        if stage == "fit":
            return fit_stage(self.study, self.plan, self._backend_for(self.plan.jobs), self.terminal)
        if stage == "simulate":
            return simulate_stage(self.study, results, self.terminal)
        return recovery_tables(self.recovery, *self._replicates(results), self.work.baseline)

    def _replicates(self, fits: Results) -> tuple[list[Case], Chunks]:
        """Run those that are missing."""
        cases, store = self.recovery.cases(fits), Chunks(self.folder, self.wanted["replicates"])
        gaps = missing_replicates(cases, self.recovery.asked.n_rep, store, self.work, self.terminal)
        jobs = [job for gap in gaps for job in cases[gap.case].jobs(len(gap.replicates))]
        backend = self._backend_for([] if self.work.scheduler else jobs)  # what this machine has says nothing of theirs
        cases = [case.on(backend) for case in cases]
        run_replicates(cases, gaps, store, self.work, self.terminal)
        return cases, store

    def _backend_for(self, jobs: list[Job]) -> Backend:
        if (backend := backend_for(self.study.backend, jobs)).device == "cuda":
            self.record["device"] = backend.device
        return backend


def _record(study: Study, plan: FitPlan, skipped: Mapping[str, str], seconds: float) -> dict[str, Any]:
    config, backend = study.config, study.backend
    return {
        "format_version": FORMAT_VERSION,
        "name": config.name,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": _versions(),
        "seed": config.seed,
        "engine": backend.engine,
        "device": backend.device,
        "threads": backend.threads,
        "config": config.resolved(),
        "simulated": config.data is None,
        "data_hash": study.table.digest or None,
        "notes": list(study.table.notes),
        "models": {name: describe(config, name, own, plan.parts[name][0].model) for name, own in study.models.items()},
        "skipped": dict(skipped),
        "stages": {"validate": {"fingerprint": None, "seconds": seconds, "files": []}},
    }


@cache
def _versions() -> dict[str, str]:
    packages = ("rlpipe", "torch", "llvmlite", "numpy", "scipy", "polars", "formulaic")
    return {"python": platform.python_version()} | {package: version(package) for package in packages}


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The threads are the kernel's. PyTorch's own would spin beside them, over arrays too small to share."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
