"""Run a config's stages, and save what they make."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import polars as pl
import torch

from rlpipe.config import Config, Stage
from rlpipe.engine import Backend
from rlpipe.errors import InputError
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.folder import FORMAT_VERSION, commit, locked, open_results
from rlpipe.pipeline.plan import check_stages, fingerprint, fingerprints, with_prerequisites
from rlpipe.pipeline.stages import run_stage
from rlpipe.pipeline.study import Study
from rlpipe.reporting.terminal import Terminal
from rlpipe.results import TABLES, Results


def run_config(
    config: Config, asked: Sequence[Stage] | None, backend: Backend, terminal: Terminal, save: bool
) -> Results:
    with _one_torch_thread():
        began = perf_counter()
        study = Study(config, backend)
        stages, skipped = check_stages(study, asked)
        plan = FitPlan(study)
        stages = plan.possible(stages, asked)
        record = _record(study, plan.skipped | skipped, perf_counter() - began)
        terminal.show_study(record, show_skipped=asked is None or stages == ["validate"])
        if stages == ["validate"]:
            return Results(record, {})
        nothing = Results({"stages": {}}, {})
        if not save:
            return _run_stages(study, plan, stages, record, nothing, terminal)[0]
        folder = config.output or Path("results", config.name)
        with locked(folder) as before:
            earlier = open_results(folder) if before else nothing
            results, files = _run_stages(study, plan, stages, record, earlier, terminal)
            commit(folder, record, files)
        terminal.show_saved(folder, record, stale=earlier.run["stages"].keys() - record["stages"].keys())
        return replace(results, folder=folder)


def _run_stages(
    study: Study, plan: FitPlan, stages: list[Stage], record: dict[str, Any], earlier: Results, terminal: Terminal
) -> tuple[Results, dict[str, pl.DataFrame | bytes]]:
    """The results that hold afterwards, and the new files among them."""
    wanted, done, before = fingerprints(study), record["stages"], earlier.run["stages"]
    wanted["fit"] = fingerprint([wanted["fit"], plan.inputs()])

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
    results = Results(record, tables)
    files: dict[str, pl.DataFrame | bytes] = {}
    possible = before.keys() - record["skipped"].keys()
    for stage in with_prerequisites(study, stages, possible, done):
        began = perf_counter()
        new: dict[str, pl.DataFrame | bytes]
        if stage == "validate":
            continue
        if stage == "report":
            from rlpipe.reporting.report import render_report  # its libraries are slow to import

            with terminal.progress("Writing the report"):
                new = dict(render_report(results))
        else:
            made = run_stage(stage, study, plan, results, terminal)
            tables |= {name: table.clone for name, table in made.items()}
            new = {f"{name}.parquet": table for name, table in made.items()}
            terminal.show_stage(stage, results)
        files |= new
        done[stage] = {
            "fingerprint": wanted.get(stage),
            "seconds": perf_counter() - began,
            "files": list(new),
        }

    wanted["report"] = fingerprint([wanted[name] for name in TABLES if name in done])
    if "report" in done:
        done["report"]["fingerprint"] = wanted["report"]
    else:
        keep_if_fresh("report")
    return results, files


def _record(study: Study, skipped: Mapping[str, str], seconds: float) -> dict[str, Any]:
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
        "models": study.describe(),
        "skipped": dict(skipped),
        "stages": {"validate": {"fingerprint": None, "seconds": seconds, "files": []}},
    }


@cache
def _versions() -> dict[str, str]:
    packages = ("rlpipe", "torch", "llvmlite", "numpy", "scipy", "polars", "formulaic")
    return {"python": platform.python_version()} | {package: version(package) for package in packages}


def choose_backend(engine: str, device: str, threads: int | None) -> Backend:
    if engine not in ("fused", "eager"):
        raise InputError(f"there is no engine '{engine}'. Choose fused or eager.")
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"there is no device '{device}'. Choose auto, cpu or cuda.")
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no GPU here. Use --device cpu, or a CUDA build of PyTorch.")
    if device == "cuda" and engine == "fused" and not (find_spec("cuda") and find_spec("cuda.bindings")):
        raise InputError("--device cuda needs the package cuda-bindings. Install rlpipe with its `cuda` extra.")
    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"cannot use {threads} threads. Choose from 1 to 1024.")
    return Backend(engine, "cuda" if device == "cuda" else "cpu", threads or torch.get_num_threads())  # type: ignore[arg-type]


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The threads are the kernel's. PyTorch's own would spin beside them, over arrays too small to share."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
