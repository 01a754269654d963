"""Numbers and names, written the same way everywhere."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]

MISSING = "n/a"
# Control codes can drive a terminal or break an SVG; the direction overrides can reorder a row of numbers.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def number(value: float | None, beside: float | None = None) -> str:
    """Three decimals, or more if it takes more to show two digits of `beside`, by default the value itself."""
    if value is None or math.isnan(value):
        return MISSING
    size = abs(beside if beside and math.isfinite(beside) else value)
    if abs(value) >= 1e6 or 0 < size < 1e-5:
        return f"{value:.2g}"
    return f"{value:z.{max(3, 1 - math.floor(math.log10(size or 1)))}f}"


def interval(lower: float | None, upper: float | None) -> str:
    if lower is None and upper is None:
        return MISSING
    size = max((abs(end) for end in (lower, upper) if end is not None and abs(end) < 1e6), default=None)

    def written(end: float | None) -> str:
        # An end that merely rounded to zero would hide on which side of zero it lies.
        text = number(end, size)
        return f"{end:.1g}" if end and text != MISSING and not float(text) else text

    return f"[{written(lower)}, {written(upper)}]"


def with_interval(value: float | None, lower: float | None, upper: float | None) -> str:
    return number(value) if lower is None and upper is None else f"{number(value)} {interval(lower, upper)}"


def percent(share: float | None) -> str:
    """Without the sign, which a column's heading gives."""
    return MISSING if share is None else f"{100 * share:.1f}"


def p_value(p: float | None) -> str:
    if p is None:
        return MISSING
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def share_range(shares: Collection[float]) -> str:
    lowest, highest = f"{min(shares):.0%}", f"{max(shares):.0%}"
    return lowest if lowest == highest else f"{lowest} to {highest}"


def count(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def cut_remark(most: int, n: int, nouns: str) -> str:
    """To add to a caption, if there was not room for all."""
    return f" Shown are the first {most} of {n:,} {nouns}." if n > most else ""


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentences(*texts: str) -> str:
    """Those that are not empty, as a paragraph."""
    return " ".join(filter(None, texts))


def column_roles(columns: Mapping[str, str | Sequence[str]]) -> str:
    return settings({role: names if isinstance(names, str) else " & ".join(names) for role, names in columns.items()})


def settings(values: Mapping[str, Any]) -> str:
    """As a config would have them, without those that are unset."""
    return ", ".join(f"{key}: {_written(value)}" for key, value in values.items() if value not in (None, {}, []))


def _written(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{settings(value)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def quantity(row: Row) -> str:
    """The name of a population quantity: `alpha Intercept`, `sd(alpha)`, `cor(alpha, tau)`."""
    if row["kind"] == "fixed":
        return f"{row['parameter']} {row['term']}"
    return f"{row['kind']}({row['parameter']}{'' if row['term'] == 'Intercept' else ': ' + row['term']})"
