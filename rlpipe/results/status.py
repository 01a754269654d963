"""How a fit ended, whether its answer may be used, and what to try next."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl


class Status(NamedTuple):
    """Each estimator lists its own, since one word can be an answer from one and a failure from another."""

    name: str
    advice: str = ""
    usable: bool = False
    """Whether the estimates and the likelihood stand, so that the fit may be reported and compared."""

    def explain(self, detail: str | None) -> str:
        """What a fit found, and what to do about it."""
        return " ".join(filter(None, [detail, self.advice]))


CONVERGED = Status("converged", usable=True)


def recorded_statuses(about: Mapping[str, Any]) -> list[Status]:
    """From a model's entry in run.json, so that a folder is always judged as it was when its fits were made."""
    return [Status(**status) for status in about.get("statuses", ())]


def status_named(name: str, statuses: Iterable[Status]) -> Status:
    return next((status for status in (CONVERGED, *statuses) if status.name == name), Status(name))


def is_usable(statuses: Iterable[Status]) -> pl.Expr:
    """For each row of a table with a `status`."""
    return pl.col("status").is_in([status.name for status in (CONVERGED, *statuses) if status.usable])
