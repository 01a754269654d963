"""What the label of a spread stands for. Result tables and configs hold only the label."""

from typing import NamedTuple


class Component(NamedTuple):
    """`x` is a subject effect on x, `x | site` an effect of another group, and `s(x)` the wiggles of a smooth."""

    column: str
    group: str | None
    is_smooth: bool

    @classmethod
    def of(cls, label: str) -> "Component":
        column, _, group = label.partition(" | ")
        return cls(column, group or None, label.startswith("s("))

    @property
    def by_subject(self) -> bool:
        return not (self.group or self.is_smooth)
