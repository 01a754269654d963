"""What there is to say, apart from how it looks. The terminal, the report and the docs each draw these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Tone = Literal["plain", "aside", "good", "caution", "bad"]


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Verbatim:
    """Text whose line breaks matter, such as equations."""

    text: str


@dataclass(frozen=True)
class Facts:
    items: Mapping[str, str]


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """A row whose first cell is indented restates the one above."""
    n_labels: int = 1
    """The leading columns that hold words, and may wrap. The others hold numbers, which never do."""
    folded: str = ""
    """If given, the report hides the table behind this title."""

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, str]]) -> "Grid":
        """From rows whose keys are the headings."""
        return cls(list(rows[0]), [list(row.values()) for row in rows])


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    spec: Mapping[str, Any]
    """Vega-Lite."""


@dataclass(frozen=True)
class Verdict:
    answer: str
    reason: str
    tone: Tone

    def to(self, question: str) -> Note:
        return Note(f"{question} {self.answer}. {self.reason}", self.tone)


Block = Heading | Note | Verbatim | Facts | Grid | Figure
