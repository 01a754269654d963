"""The commands that run stages."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from rlpipe import pipeline
from rlpipe.cli.app import app, plain_errors
from rlpipe.errors import InputError
from rlpipe.wording import printable

CONFIG = Argument(metavar="CONFIG", help="A YAML file.", show_default=False)
ConfigFile = Annotated[Path, CONFIG]
Replicates = Annotated[int | None, Option(min=1, help="The number of data sets. Default: the config's, or 200.")]
Baseline = Annotated[
    Path | None, Option(metavar="DIR", help="Fail if the results are worse than this earlier study's.")
]


def _shared_options(
    out: Annotated[Path | None, Option(help="The results folder. Default: results/<config name>.")] = None,
    seed: Annotated[int | None, Option(help="Overrides the config's seed.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU if that is faster.")] = "auto",
    engine: Annotated[Literal["fused", "eager"], Option(help="Compiled, or plain PyTorch.")] = "fused",
    threads: Annotated[int | None, Option(help="Default: one for each core.")] = None,
    overrides: Annotated[list[str], Option("--set", metavar="KEY.PATH=VALUE", help="Change a config entry.")] = [],  # noqa: B006
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print errors only.")] = False,
) -> None:
    """Only its signature is used."""


def _stage(command: Callable[..., Any]) -> None:
    """Register a command that takes the shared options as keywords and returns results."""

    @wraps(command)
    def run_and_judge(**arguments: Any) -> None:
        with plain_errors():
            results = command(**arguments)
        if arguments["quiet"] and "gate" in results:
            from rlpipe.reporting.recovery import gate
            from rlpipe.reporting.render import console

            console.show(gate.misses(results))
        failures = results.failures
        for failure in failures:
            typer.echo(f"Failed: {printable(failure)}", err=True)
        raise typer.Exit(1 if failures else 0)

    own = list(inspect.signature(command).parameters.values())[:-1]
    signature = inspect.Signature([*own, *inspect.signature(_shared_options).parameters.values()])
    run_and_judge.__signature__ = signature  # type: ignore[attr-defined]
    run_and_judge.__annotations__ = {name: value.annotation for name, value in signature.parameters.items()}
    app.command()(run_and_judge)


@_stage
def run(config: ConfigFile, **options: Any) -> Any:
    """Run the config's stages, by default all of them."""
    return pipeline.run(config, **options)


@_stage
def validate(config: ConfigFile, **options: Any) -> Any:
    """Check the config and data, and show what was understood."""
    return pipeline.validate(config, **options)


@_stage
def fit(config: ConfigFile, **options: Any) -> Any:
    """Fit each model."""
    return pipeline.fit(config, **options)


@_stage
def simulate(config: ConfigFile, **options: Any) -> Any:
    """Simulate data from each fitted model."""
    return pipeline.simulate(config, **options)


@_stage
def recover(
    config: Annotated[Path | None, CONFIG] = None,
    family: Annotated[str | None, Option(help="With no config: this family, on its own task.")] = None,
    n_rep: Replicates = None,
    baseline: Baseline = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only this share, for `rlpipe merge`.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    chunk_size: Annotated[int | None, Option(min=1, help="The most replicates in memory on each thread.")] = None,
    **options: Any,
) -> Any:
    """See how well simulated data give back their parameters.

    For example: rlpipe recover --family bandit2arm_dual --n-rep 200
    """
    if (config is None) == (family is None):
        raise InputError("give either a config or --family, as in: rlpipe recover --family bandit2arm_dual")
    source = config or pipeline.family_study(str(family))
    options = _with_replicates(options, n_rep)
    return pipeline.recover(
        source, baseline=baseline, shard=shard, scheduler=scheduler, chunk_size=chunk_size, **options
    )


@_stage
def merge(
    config: ConfigFile,
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Where the shards wrote.", show_default=False)],
    n_rep: Replicates = None,
    baseline: Baseline = None,
    **options: Any,
) -> Any:
    """Finish a recovery study from its shards.

    For example: rlpipe merge study.yaml shards/1 shards/2 --out results/study
    """
    return pipeline.merge(config, folders, baseline=baseline, **_with_replicates(options, n_rep))


def _with_replicates(options: dict[str, Any], n_rep: int | None) -> dict[str, Any]:
    return options | {"overrides": [*options["overrides"], f"recovery.n_rep={n_rep}"]} if n_rep else options


@_stage
def report(config: ConfigFile, **options: Any) -> Any:
    """Write report.html and its figures."""
    return pipeline.report(config, **options)
