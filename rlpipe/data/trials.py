"""Checked trials, ready for one model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data.cells import NUMBER_REMEDY, as_numbers, numbers
from rlpipe.data.echoes import echoes_behaviour
from rlpipe.data.messages import holding
from rlpipe.data.names import find, matching
from rlpipe.errors import InputError, Key
from rlpipe.results import ROW_KEYS


class Displays(NamedTuple):
    """What is shown to a family that learns about cues. Its function finds these in `p.sizes`."""

    cue: int
    """The number of cues in all."""
    candidate: int
    """The most that one trial shows."""
    fewest: int
    """The fewest that a played trial shows."""
    sharing: bool
    """Whether two cues of one trial ever have the same response."""


class Kinds(NamedTuple):
    """The kinds of trial that the data tell apart. A kernel has code for these alone."""

    forced: bool = False
    feedback: bool = False
    forgone: bool = False
    sometimes_blank: tuple[str, ...] = ()
    """The responses that some trials go without."""


@dataclass(frozen=True)
class Trials:
    table: pl.DataFrame
    """The source columns. Every row is here, missed and skipped ones too, in learning order."""
    coded: pl.DataFrame
    """The same rows: subject, session, trial, unit, sequence, each response from 0, each measure, each outcome
    received and, as `reward_0`, `reward_1`..., what each option would pay. Copies of subjects also have the
    `original` unit. The flags are `missed`, `played` (neither missed nor skipped), `scored` (played and not forced),
    `with_feedback` and, as `kinds` needs them, `with_forgone` and `with_` each response that is sometimes blank."""
    columns: dict[str, str | list[str]]
    """The columns of `table` that play each role in force."""
    labels: dict[str, list[Any]]
    """Each response's labels in option order, in the source column's own type."""
    no_schedule: str | None
    """Why these data cannot be simulated, if they cannot."""
    behaviour: frozenset[str] = frozenset()
    """The columns of `table` that hold what the subject did or received, or were derived from such columns."""
    no_likelihood: str | None = None
    """Why the responses do not tell what was learned from, if they do not."""
    displays: Displays | None = None
    raw_behaviour: frozenset[str] = frozenset()
    """The part of `behaviour` that a simulation leaves out, such as what a response or a payoff was computed from."""
    kinds: Kinds = field(default_factory=Kinds)

    @property
    def paid(self) -> pl.Series:
        """The rows with an outcome to learn from."""
        return self.coded["played"] & self.coded["with_feedback"]

    def is_behaviour(self, name: str) -> bool:
        """Whether a column holds what the real subject did or received, by the config or by its own values."""
        found = matching(name, self.table.columns)
        if not found or found[0] in self.behaviour:
            return bool(found)
        by_option = (names for names in self.columns.values() if isinstance(names, list))
        return not any(found[0] in names for names in by_option) and self.echoes(self.table[found[0]])

    def echoes(self, cells: pl.Series) -> bool:
        is_real = "_row" in self.table  # a task's table holds placeholders for responses
        shown = [self.table[name] for name in self.columns.get("shown", ())]
        return is_real and not cells.dtype.is_nested() and echoes_behaviour(cells, self.coded, shown)

    @property
    def origin(self) -> list[pl.Series]:
        """Where in the data each row stood. A task's trials have none."""
        return [self.table[name] for name in ROW_KEYS if name in self.table]

    def chance(self, roles: Iterable[str]) -> NDArray[np.float64]:
        """Each row's log-likelihood under guessing among the options on offer for these responses."""
        if self.displays:
            return -self.coded["n_responses"].log().to_numpy()
        guesses = (-math.log(len(self.labels[role])) * self.coded[role].is_not_null().to_numpy() for role in roles)
        return sum(guesses, np.zeros(self.coded.height))

    def column(self, name: str, key: Key = (), *, numeric: bool = False, rows: pl.Series | None = None) -> pl.Series:
        """A covariate over all rows, which must have a value on `rows` (default: those played)."""
        rows = self.coded["played"] if rows is None else rows
        subject = str(self.columns["subject"])
        name = subject if name.casefold() == "subject" else find(name, self.table.columns, key)
        cells = self.table[name]
        if numeric or cells.dtype.is_numeric():
            values = numbers(self.table, name, rows, key, "a covariate")
            return cells if cells.dtype.is_integer() and not numeric else values
        if (blank := cells.is_null() & rows).any():
            raise InputError(f"{holding(self.table, name, blank)}, but the model reads it. {NUMBER_REMEDY}.", key)
        is_label = name in (subject, self.columns.get("session")) or cells.dtype != pl.String
        return cells if is_label else self._factor_or_numbers(cells, key, rows)

    def _factor_or_numbers(self, cells: pl.Series, key: Key, rows: pl.Series) -> pl.Series:
        """A typing slip must not turn a slope into a factor with a level for every number."""
        values = as_numbers(cells)
        stray = values.is_null() & cells.is_not_null()
        # Numbers with a decimal comma, a unit or a typeset minus count as numbers here.
        numeric = cells.filter(rows).str.contains(r"^[-+\u2212$€£]?[\d.,' \u00a0\u202f]*\d([eE][-+]?\d+)? ?[%€]?$")
        if not stray.any() or numeric.sum() * 2 < len(numeric):
            return cells
        if not (stray & rows).any():
            return values
        raise InputError(
            f"{holding(self.table, cells.name, stray & rows)}, among cells that look like numbers. "
            f"{NUMBER_REMEDY}. If it is a factor, derive it as text: 'level ' || \"{cells.name}\".",
            key,
        )
