"""The stages as Python calls. Importing this is quick; the numerical libraries load once a config is sound."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from rlpipe.config import Config, Stage, load_config
from rlpipe.errors import InputError

if TYPE_CHECKING:
    from rlpipe.results import Results

Source = str | Path | Mapping[str, Any] | Config
"""A YAML file, or the same keys as a mapping."""


class RunOptions(TypedDict, total=False):
    """The keywords of every call. They mean what the command line's options do."""

    out: str | Path | None
    seed: int | None
    device: Literal["auto", "cpu", "cuda"]
    engine: Literal["fused", "eager"]
    threads: int | None
    overrides: Sequence[str]
    """Each `key.path=value`, as `--set` takes it."""
    quiet: bool
    """True by default."""
    save: bool
    """False leaves the results folder alone: nothing is read from it or written to it."""


def run(config: Source, **options: Unpack[RunOptions]) -> Results:
    """Run the config's `stages`; by default, all that its data allow."""
    return _run(config, None, options)


def validate(config: Source, **options: Unpack[RunOptions]) -> Results:
    """Check the config and its data. `.run["models"]` says what was understood."""
    return _run(config, "validate", options)


def fit(config: Source, **options: Unpack[RunOptions]) -> Results:
    """Fit each model: `.fits`, `.estimates`, `.subjects`, `.coefficients` and `.trace`."""
    return _run(config, "fit", options)


def simulate(config: Source, **options: Unpack[RunOptions]) -> Results:
    """Simulate from each fit: `.simulations` and `.replay`."""
    return _run(config, "simulate", options)


def recover(
    config: Source,
    *,
    baseline: str | Path | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    chunk_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Results:
    """Run the recovery study: `.recovery`, `.coverage`, `.subject_recovery`, `.confusion` and `.gate`.

    A `shard`, such as "2/8", only saves its replicates, for `merge`.
    """
    if shard and (baseline or not options.get("save", True)):
        raise InputError("a shard only saves its replicates. Let it save, and give any --baseline to merge.")
    if chunk_size is not None and chunk_size < 1:
        raise InputError(f"--chunk-size: cannot use {chunk_size}. Give a number of replicates, from 1.")
    return _run(config, "recovery", options, baseline, shard, scheduler=scheduler, chunk_size=chunk_size)


def merge(
    config: Source, folders: Sequence[str | Path], *, baseline: str | Path | None = None, **options: Unpack[RunOptions]
) -> Results:
    """Finish a recovery study from the replicates that its shards saved in `folders`."""
    if not folders or isinstance(folders, str | Path):
        raise InputError("there is nothing to merge. List the folders that the shards wrote to.")
    merged: list[Path] = []
    for name in map(str, folders):  # on Windows, no shell has expanded a glob
        merged += map(Path, [name] if Path(name).exists() else sorted(glob(name)) or [name])
    return _run(config, "recovery", options, baseline, merged=merged)


def report(config: Source, **options: Unpack[RunOptions]) -> Results:
    """Write report.html into the results folder, which is `.folder`."""
    return _run(config, "report", options)


def open_results(folder: str | Path) -> Results:
    """The results that an earlier run saved."""
    from rlpipe.pipeline.folder import open_results

    return open_results(folder)


def family_study(family: str) -> dict[str, Any]:
    """The config of a recovery study on a family's own task and typical values."""
    from rlpipe.families import find_family

    found = find_family(family)
    models = {found.name: {"family": family}}
    return {"models": models, "task": {"name": found.task}, "output": Path("results", found.name)}


def read_config(source: Source, overrides: Sequence[str]) -> Config:
    """From Python, `family` may be the object itself."""
    if not isinstance(source, Mapping) or not isinstance(source.get("models"), Mapping):
        return load_config(source, overrides)
    models = dict(source["models"])
    for name, model in models.items():
        if isinstance(model, Mapping) and hasattr(model.get("family"), "step"):
            from rlpipe.families import adopt

            models[name] = {**model, "family": adopt(model["family"])}
    return load_config({**source, "models": models}, overrides)


def _run(
    source: Source,
    stage: Stage | None,
    options: RunOptions,
    baseline: str | Path | None = None,
    shard: str | None = None,
    **how: Any,
) -> Results:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    seed = [] if options.get("seed") is None else [f"seed={options['seed']}"]
    config = read_config(source, [*options.get("overrides", ()), *seed])
    if out := options.get("out"):
        config = config.model_copy(update={"output": Path(out).expanduser()})

    with _without_garbage_collection():
        from rlpipe.pipeline.devices import choose_backend
        from rlpipe.pipeline.replicates.stage import Work, parse_shard, read_baseline
        from rlpipe.pipeline.runner import run_config
        from rlpipe.reporting.terminal import Terminal

    backend = choose_backend(options.get("engine", "fused"), options.get("device", "auto"), options.get("threads"))
    terminal = Terminal(quiet=options.get("quiet", True))
    work = Work(parse_shard(shard) if shard else None, baseline=read_baseline(baseline) if baseline else None, **how)
    stages = [stage] if stage else config.stages
    try:
        return run_config(config, stages, backend, terminal, options.get("save", True), work)
    except InputError as error:
        raise config.locate(error) from None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Importing PyTorch makes a million objects and next to no garbage. Searching them takes a third of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
