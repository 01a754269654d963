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

from rlpipe.config import STAGES, Config, Stage
from rlpipe.engine import Backend
from rlpipe.errors import InputError
from rlpipe.estimators.effort import Job
from rlpipe.pipeline.devices import backend_for, plain_memory_errors
from rlpipe.pipeline.fingerprints import Fingerprints, fingerprint, report_fingerprint
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.folder import FORMAT_VERSION, Files, commit, is_whole, locked, open_results, read_record
from rlpipe.pipeline.folder.origin import origin_of, refuse_anothers
from rlpipe.pipeline.folder.saved_fits import SavedFits
from rlpipe.pipeline.mistakes import every_mistake
from rlpipe.pipeline.model_record import describe
from rlpipe.pipeline.plan import check_stages, with_prerequisites
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.replicates.chunks import Chunks
from rlpipe.pipeline.replicates.stage import Work, missing_replicates, recovery_tables, run_replicates
from rlpipe.pipeline.saved_report import drawn_report, inputs_of, report_saved
from rlpipe.pipeline.stages import fit_stage, simulate_stage
from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import TABLES, Frame, Results
from rlpipe.studies.recovery.case import Case

NOTHING = Results({"stages": {}}, {})


def run_config(
    config: Config, asked: Sequence[Stage] | None, backend: Backend, terminal: Terminal, save: bool, work: Work
) -> Results:
    folder = config.output or Path("results", config.name)
    with _one_torch_thread(), plain_memory_errors():
        if save and asked == ["report"] and read_record(folder):
            return report_saved(config, backend, folder, terminal)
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
        record = _record(study, plan, asked, skipped, folder, perf_counter() - began)
        terminal.show_study(record, show_skipped=asked is None or stages == ["validate"])
        if stages == ["validate"]:
            return Results(record, {})
        run = Run(study, plan, recovery, record, terminal, work, folder if save else None)
        if not save:
            results = run.tables(stages, NOTHING)[0]
            if "report" in stages:
                drawn_report(results, terminal)
            return results
        return run.shard(folder) if work.shard else run.saved(stages, folder)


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
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.study, self.plan)

    def saved(self, stages: list[Stage], folder: Path) -> Results:
        """The tables are safe in the folder before any figure is drawn."""
        record = self.record
        with locked(folder) as before:
            refuse_anothers(folder, before, self.study.config, record["data_hash"])
            results, files = self.tables(stages, open_results(folder) if before else NOTHING)
            report = before.get("stages", {}).get("report")
            # A baseline is not in the fingerprint, so new checks need a new report.
            if report and report["fingerprint"] == report_fingerprint(record) and "gate.parquet" not in files:
                record["stages"]["report"] = report
            stale = commit(folder, record, files)
            if "report" in stages:
                commit(folder, record, drawn_report(results, self.terminal))
        self.terminal.show_saved(folder, record, stale)
        return replace(results, folder=folder)

    def tables(self, stages: list[Stage], earlier: Results) -> tuple[Results, Files]:
        """The results that hold afterwards, and the new files among them."""
        done = self.record["stages"]
        wanted = self._keep_what_is_fresh(stages, earlier)
        kept = (table for name in TABLES if name in done for table in TABLES[name] if table in earlier)
        tables = {table: earlier.tables[table] for table in kept}
        results = Results(self.record, tables)
        files: Files = {}
        for stage in with_prerequisites(self.study, self.recovery, stages, done):
            if stage not in TABLES:
                continue
            began = perf_counter()
            if made := self._tables(stage, results):
                for name in TABLES[stage]:
                    tables.pop(name, None)
                tables |= {name: table.clone for name, table in made.items()}
                new: Files = {f"{name}.parquet": table for name, table in made.items()}
                if "gate" in made:
                    from rlpipe.reporting.recovery.gate import files_for_ci

                    new |= files_for_ci(results)
                self.terminal.show_stage(stage, results)
                files |= new
                done[stage] = {"fingerprint": wanted[stage], "seconds": perf_counter() - began, "files": list(new)}
        self.record["stages"] = {stage: done[stage] for stage in STAGES if stage in done}
        return results, files

    def shard(self, folder: Path) -> Results:
        """It only adds files of fits and replicates, so it takes no lock, and many shards may share a folder."""
        self._replicates(self.tables(["fit"], NOTHING)[0] if self.recovery.needs_fit else NOTHING)
        self.terminal.show_shard(folder)
        return Results(self.record, {}, folder)

    def _keep_what_is_fresh(self, stages: list[Stage], earlier: Results) -> dict[str, str]:
        """Enter those stages in the record, and give every stage's fingerprint.

        A stage that is not asked for keeps the settings of its own section, as from `recover --n-rep 30`, provided
        that the other stages do not depend on them.
        """
        before, wanted = earlier.run["stages"], self.fingerprints.stages()
        for stage in (stage for stage in TABLES if stage in before):
            own = {} if stage == "fit" or stage in stages else {stage: earlier.run["config"][stage]}
            found = self.fingerprints.stages(**own)
            apart = all(found[other] == wanted[other] for other in TABLES if other != stage)
            assert earlier.folder
            if apart and found[stage] == before[stage]["fingerprint"] and is_whole(earlier.folder, earlier.run, stage):
                self.record["stages"][stage] = before[stage]
                self.record["config"] |= own
                if stage == "recovery":
                    self.record["not_recovered"] = earlier.run["not_recovered"]
        return wanted

    def _tables(self, stage: str, results: Results) -> Mapping[str, Frame]:
        if stage == "fit":
            backend = self.study.backend
            keys = {name: f"{key}-{backend.engine}-{backend.device}" for name, key in self.fingerprints.fits.items()}
            return fit_stage(self.study, self.plan, keys, SavedFits(self.folder), self._backend_for, self.terminal)
        if stage == "simulate":
            return simulate_stage(self.study, results, self.terminal)
        cases, store = self._replicates(results)
        return recovery_tables(self.recovery, cases, store, self.work.baseline) if cases else {}

    def _replicates(self, fits: Results) -> tuple[list[Case], Chunks]:
        """Run those that are missing."""
        self.record["not_recovered"] = left_out = self.recovery.without_truth(fits)
        self.terminal.show_not_recovered(left_out)
        cases = self.recovery.cases(fits)
        store = Chunks(self.folder, fingerprint([self.fingerprints.stages()["replicates"], list(left_out)]))
        if not cases:
            return [], store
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


def _record(
    study: Study, plan: FitPlan, asked: Sequence[Stage] | None, skipped: Mapping[str, str], folder: Path, seconds: float
) -> dict[str, Any]:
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
        "overridden": [list(key) for key in config.overridden],
        "simulated": config.data is None,
        "origin": origin_of(config, folder),
        "data_hash": study.table.digest or None,
        "inputs": inputs_of(study),
        "notes": list(study.table.notes),
        "models": {name: describe(config, name, own, plan.parts[name][0].model) for name, own in study.models.items()},
        "asked": asked and list(asked),
        "skipped": dict(skipped),
        "not_recovered": {},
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
