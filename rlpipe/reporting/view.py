"""One model's share of the results."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpipe.config import Sweep
from rlpipe.estimators import ESTIMATORS
from rlpipe.results import Results, part_name
from rlpipe.results.status import recorded_statuses

MAX_PARTS = 12


class View:
    """`view["fits"]` is its rows of a table. A `part` narrows them: by `fit.by`, `generating`, or what is swept."""

    def __init__(self, results: Results, name: str, part: Mapping[str, Any] | None = None) -> None:
        self.name, self.run, self.config = name, results.run, results.run["config"]
        self.about: dict[str, Any] = results.run["models"][name]
        self.method: str = self.about["fit"]["method"]
        self.estimator = ESTIMATORS[self.method]
        self.alone = self.estimator.alone
        self.statuses = recorded_statuses(self.about)
        self.by: list[str] = self.about["fit"].get("by", [])
        self._results, self._part = results, dict(part or {})
        self.generating: str = self._part.get("generating", name)
        keys = {key: value for key, value in self._part.items() if key != "generating"}
        self.title = within(pair_name(name, self.generating), keys)
        self._tables: dict[str, pl.DataFrame] = {}

    def __getitem__(self, table: str) -> pl.DataFrame:
        if table not in self._tables:
            self._tables[table] = self.scan(table).collect()
        return self._tables[table]

    def scan(self, table: str) -> pl.LazyFrame:
        rows = self._results.scan(table)
        schema = rows.collect_schema()
        # Beside other models' tables, a column may have changed its type.
        keys = (
            pl.col(name) == pl.lit(value).cast(schema[name]) for name, value in self._part.items() if name in schema
        )
        return rows.filter(*keys, model=self.name)

    def __contains__(self, table: str) -> bool:
        return table in self._results and not self[table].is_empty()

    @property
    def has_free_parameters(self) -> bool:
        return any("formula" in form for form in self.about["parameters"].values())

    @property
    def has_posterior(self) -> bool:
        return self.estimator.posterior and self.has_free_parameters

    @property
    def facts(self) -> dict[str, str]:
        """What the estimator itself says of the fits."""
        return self.estimator.facts(self["fits"]) if self.has_free_parameters else {}

    @property
    def parts(self) -> list["View"]:
        """The separate fits of `fit.by`, of which only so many can be shown. Subjects fitted alone stay together."""
        if not self.by or self.alone or "fits" not in self:
            return [self]
        return [View(self._results, self.name, keys) for keys in self["fits"][:MAX_PARTS, self.by].rows(named=True)]

    @property
    def pairs(self) -> list["View"]:
        """In a recovery study, this model's fits to the data of each model that generated, its own first."""
        generating = self["statuses"].filter(~pl.col("rival"))["generating"] if "statuses" in self else pl.Series()
        names = sorted(generating.unique(maintain_order=True), key=lambda name: name != self.name)
        return [View(self._results, self.name, {"generating": name}) for name in names]

    @property
    def is_crossed(self) -> bool:
        """Whether this pair is a model on another's data, although it has data of its own to be judged on."""
        return self.generating != self.name and self.name in self._results.statuses["generating"]

    @property
    def swept(self) -> list[str]:
        return [name for name in Sweep.model_fields if self.config["recovery"]["sweep"][name]]

    @property
    def designs(self) -> list[tuple[dict[str, Any], "View"]]:
        """Of a pair, each point of the sweep."""
        points = self["statuses"].select(self.swept).unique(maintain_order=True).rows(named=True)
        return [(point, View(self._results, self.name, self._part | point)) for point in points]


def within(name: str, part: Mapping[str, Any]) -> str:
    """`tau (day = 2)`, or the bare name if nothing is split."""
    return f"{name} ({part_name(part)})" if part else name


def pair_name(fitted: str, generating: str) -> str:
    return fitted if fitted == generating else f"{fitted} on data from {generating}"


def views(results: Results) -> list[View]:
    return [View(results, name) for name in results.run["models"]]
