"""What a family asks of the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Layout:
    """Another package's file format for one family."""

    columns: Mapping[str, str | list[str]]
    """Role to column. A name ending in `*` means every column with that prefix, in file order."""
    labels: Mapping[str, list[Any]] = field(default_factory=dict)
    """Response role to its labels, in option order."""
    derive: Mapping[str, str] = field(default_factory=dict)
    """Columns to compute first, in SQL."""


@dataclass(frozen=True)
class Cues:
    """How to read the objects in `shown`."""

    cues: tuple[str, ...] | None = None
    action: Literal["auto", "object", "slot"] = "auto"


@dataclass(frozen=True)
class Needs:
    """The roles that a family reads."""

    responses: Mapping[str, int | None]
    """Categorical response to its number of options; None takes that from the data."""
    measures: tuple[str, ...] = ()
    """Positive real responses."""
    outcomes: tuple[str, ...] = ("reward",)
    """Payoff roles."""
    paid_by: tuple[str, ...] = ("choice",)
    """The responses that pick the payoff column, the first most significant."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    cues: Cues | None = None
    """For a family that learns about the elements of what is shown."""

    @property
    def asides(self) -> list[str]:
        """The responses, such as a rating, that the trial's course does not hang on, so that it stands without them."""
        return [name for name in self.responses if name not in ("choice", "choice2", "state2", *self.paid_by)]
