"""One model's share of the results."""

from typing import Any

import polars as pl

from rlpipe.results import Results


class View:
    def __init__(self, results: Results, name: str) -> None:
        self.name, self.run, self.config = name, results.run, results.run["config"]
        self.about: dict[str, Any] = results.run["models"][name]
        self._results = results
        self._tables: dict[str, pl.DataFrame] = {}

    def __getitem__(self, table: str) -> pl.DataFrame:
        if table not in self._tables:
            self._tables[table] = self._results.tables[table]().filter(model=self.name)
        return self._tables[table]

    def __contains__(self, table: str) -> bool:
        return table in self._results and not self[table].is_empty()


def views(results: Results) -> list[View]:
    return [View(results, name) for name in results.run["models"]]
