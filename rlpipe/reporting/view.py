"""One model's share of the results."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlpipe.estimators import ESTIMATORS
from rlpipe.results import Results, part_name

MAX_PARTS = 12


class View:
    def __init__(self, results: Results, name: str, part: Mapping[str, Any] | None = None) -> None:
        self.name, self.run, self.config = name, results.run, results.run["config"]
        self.about: dict[str, Any] = results.run["models"][name]
        self.method: str = self.about["fit"]["method"]
        self.alone = ESTIMATORS[self.method].alone
        self.by: list[str] = self.about["fit"].get("by", [])
        self.title = f"{name} ({part_name(part)})" if part else name
        self._results, self._part = results, dict(part or {})
        self._tables: dict[str, pl.DataFrame] = {}

    def __getitem__(self, table: str) -> pl.DataFrame:
        if table not in self._tables:
            rows = self._results.tables[table]().filter(model=self.name)
            # Beside other models' tables, a column may have changed its type.
            keys = (pl.col(name) == pl.lit(value).cast(rows.schema[name]) for name, value in self._part.items())
            self._tables[table] = rows.filter(*keys) if self._part and len(rows) else rows
        return self._tables[table]

    def __contains__(self, table: str) -> bool:
        return table in self._results and not self[table].is_empty()

    @property
    def parts(self) -> list["View"]:
        """The separate fits of `fit.by`, of which only so many can be shown. Subjects fitted alone stay together."""
        if not self.by or self.alone or "fits" not in self:
            return [self]
        return [View(self._results, self.name, keys) for keys in self["fits"][:MAX_PARTS, self.by].rows(named=True)]


def views(results: Results) -> list[View]:
    return [View(results, name) for name in results.run["models"]]
