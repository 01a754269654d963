"""The tables of a run, and what failed in it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpipe.errors import InputError, listing
from rlpipe.results.arviz import posterior_tree
from rlpipe.results.display import Displayed
from rlpipe.results.status import recorded_statuses, status_named
from rlpipe.results.tables import DECLARED

if TYPE_CHECKING:
    from xarray import DataTree

Frame = pl.DataFrame | pl.LazyFrame

MODEL_RECOVERY = "model recovery"
"""Its name among what a run skipped."""


def part_name(keys: Mapping[str, object]) -> str:
    """One of the separate fits of `fit.by`."""
    return ", ".join(f"{name} = {value}" for name, value in keys.items())


@dataclass(frozen=True, repr=False)
class Results(Displayed):
    """Each table is an attribute, such as `results.estimates`; `"coverage" in results` asks for one."""

    run: Mapping[str, Any]
    """What run.json holds."""
    tables: Mapping[str, Callable[[], Frame]]
    folder: Path | None = None

    def __getattr__(self, name: str) -> pl.DataFrame:
        table = self._table(name)
        return table.collect() if isinstance(table, pl.LazyFrame) else table

    def scan(self, name: str) -> pl.LazyFrame:
        """A table that may be too long for memory."""
        return self._table(name).lazy()

    def _table(self, name: str) -> Frame:
        if name not in DECLARED or name not in self.tables:
            remedy = f": run the {DECLARED[name].stage} stage" if name in DECLARED else ""
            raise AttributeError(f"these results have no '{name}'{remedy}")
        return self.tables[name]()

    def to_arviz(self, model: str | None = None, **part: object) -> "DataTree":
        """The posterior of a fit by `bayes`. Name the model if there are several, and any value of `fit.by`."""
        draws = self.scan("draws") if "draws" in self else pl.LazyFrame()
        if "chain" not in draws.collect_schema():
            raise InputError("these results hold no Markov chains. Fit with `method: bayes`.")
        draws = draws.drop_nulls("chain")
        by = (key for about in self.run["models"].values() for key in about["fit"].get("by", ()))
        fits = draws.select(*dict.fromkeys(["model", *(key for key in by if key in draws.collect_schema())]))
        labels = [
            {key: value for key, value in row.items() if value is not None}
            for row in fits.unique(maintain_order=True).collect().to_dicts()
        ]
        asked = part if model is None else {"model": model, **part}
        if len(found := [own for own in labels if asked.items() <= own.items()]) != 1:
            calls = [", ".join(f"{key}={value!r}" for key, value in own.items()) for own in labels]
            raise InputError(f"name one of the Bayesian fits: {listing([f'to_arviz({call})' for call in calls])}.")
        return posterior_tree(draws.filter(**found[0]).collect())

    @property
    def failures(self) -> list[str]:
        """A sentence for each fit that cannot be trusted, and each recovery study that raised or missed its limits."""
        failures = [*self._failed_fits(), *self._failed_replicates(), *self._missing_studies()]
        if "gate" in self and (missed := self.gate["passed"].not_().sum()):
            failures.append(f"the recovery study missed {missed:,} of its {len(self.gate):,} checks.")
        return failures

    def _failed_fits(self) -> Iterator[str]:
        if "fits" not in self:
            return
        for failed in self.fits.partition_by("model", "status"):
            fit = failed.row(0, named=True)
            about = self.run["models"][fit["model"]]
            if (status := status_named(fit["status"], recorded_statuses(about))).usable:
                continue
            keys = [*about["fit"].get("by", ()), "subject"]
            where = part_name({key: fit[key] for key in keys if fit[key] is not None})
            if len(failed) > 1:
                where += f", and {len(failed) - 1:,} more"
            name = f"{fit['model']} ({where})" if where else fit["model"]
            yield f"the fit of {name} is {status.name}. {status.explain(fit.get('detail'))}".rstrip()

    def _failed_replicates(self) -> Iterator[str]:
        if "statuses" not in self:
            return
        for (model,), own in self.statuses.group_by("model", maintain_order=True):
            if len(raised := own.filter(status="error")):
                first = raised.row(0, named=True)
                yield (
                    f"fitting {model} raised an error in {raised['n_fits'].sum():,} of its replicates, first in "
                    f"number {first['rep']} of {first['generating']}: {first['detail']}"
                )
            elif "converged" not in own["status"] and not own["rival"].all():
                yield f"no replicate of {model} converged."

    def _missing_studies(self) -> Iterator[str]:
        """A study that was skipped fails if it was all that the command asked for, or if it was to be a test."""
        for model, reason in self.run.get("not_recovered", {}).items():
            require = self.run["config"]["recovery"]["require"]
            is_test = "gate" in self or any(require[key] is not None for key in require.keys() - {"models", "level"})
            if is_test or self.run["asked"] == ["recovery"]:
                yield f"the recovery of {model} was skipped: {reason}"

    def __contains__(self, name: str) -> bool:
        return name in self.tables

    def _summary(self) -> list[str | pl.DataFrame]:
        models = listing([f"{name} ({about['fit']['method']})" for name, about in self.run["models"].items()])
        parts: list[str | pl.DataFrame] = [f"Results of {models}" + (f", in {self.folder}" if self.folder else "")]
        if "estimates" in self and self.estimates.height:
            parts += ["Estimates on the link scale; `natural` is on the parameter's own:"]
            parts += [self.estimates.drop("se", "natural_lower", "natural_upper", strict=False)]
        parts += [f"Failure: {failure}" for failure in self.failures]
        return [*parts, f"Tables: {', '.join(self.tables)}." if self.tables else "There are no tables."]
