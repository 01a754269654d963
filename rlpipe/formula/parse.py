"""Split a formula into its fixed part, and the `(terms | group)` and `s(x)` parts, which formulaic does not know."""

import re
from dataclasses import dataclass

from rlpipe.errors import InputError

MAX_LENGTH = 1000
MAX_KNOTS = 40
QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")
NAME = re.compile(r"`[^`]+`|[^\W\d][\w.]*")


@dataclass(frozen=True)
class RandomTerm:
    terms: str
    group: str
    """A column, or several joined by colons."""
    key: str | None = None
    """Terms that share a key and a group are correlated, across parameters too."""
    correlated: bool = True


@dataclass(frozen=True)
class Smooth:
    variable: str
    k: int = 10
    """The number of basis functions, which bounds how much it can wiggle."""
    by: str | None = None
    """A factor with a curve for each level."""


@dataclass(frozen=True)
class Formula:
    text: str
    fixed: str
    """With each smooth's straight line, which is not penalised."""
    random: tuple[RandomTerm, ...]
    smooths: tuple[Smooth, ...] = ()


def parse_formula(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH} characters. Compute terms in data.derive.")
    fixed, random, smooths = [], [], []
    for part in _split(text.strip().removeprefix("~"), "+"):
        if not part:
            raise InputError(f"'{text}' lacks a term beside a + or after the ~. For a constant, write '~ 1'.")
        if "|" in QUOTED.sub("", part):
            random += _random_terms(part)
        elif re.search(r"(?<![\w.])s\s*\(", QUOTED.sub("", part)):
            smooths.append(_smooth(part))
        else:
            fixed.append(part)
    for smooth in smooths:
        if smooth.by:
            fixed += [f"factor(`{smooth.by}`)", f"factor(`{smooth.by}`):center(`{smooth.variable}`)"]
            fixed = [part for part in fixed if part.strip("`") != smooth.by]
        else:
            fixed.append(f"center(`{smooth.variable}`)")
        fixed = [part for part in fixed if part.strip("`") != smooth.variable]
    return Formula(text, " + ".join(fixed) or "1", tuple(random), tuple(smooths))


def _random_terms(part: str) -> list[RandomTerm]:
    """a/b stands for two terms: one by a, and one by b within a."""
    match _split(part[1:-1], "|") if part[0] + part[-1] == "()" else []:
        case [terms, group] if terms and group:
            key, correlated = None, True
        case [terms, key, group] if terms and group:
            key, correlated = key or None, bool(key)
        case _:
            raise InputError(f"cannot read '{part}'. Write subject effects as (1 | subject) or (1 | p | subject).")
    nested = [":".join(name.strip("`") for name in _split(step, ":")) for step in _split(group, "/")]
    return [RandomTerm(terms, ":".join(nested[: depth + 1]), key, correlated) for depth in range(len(nested))]


def _smooth(part: str) -> Smooth:
    call = re.fullmatch(r"s\s*\((.*)\)", part)
    variable, *written = _split(call[1], ",") if call and ")" not in QUOTED.sub("", call[1]) else [""]
    settings = {name.strip(): value.strip() for name, _, value in (setting.partition("=") for setting in written)}
    k, by = settings.pop("k", "10"), settings.pop("by", None)
    if settings or not all(NAME.fullmatch(name) for name in (variable, by or variable)):
        raise InputError(f"cannot read '{part}'. Write a smooth as a term of its own: s(x), or s(x, k=6, by=group).")
    if not (k.isdecimal() and 4 <= int(k) <= MAX_KNOTS):
        raise InputError(f"in '{part}', k is out of range. Use a whole number from 4 to {MAX_KNOTS}.")
    return Smooth(variable.strip("`"), int(k), by and by.strip("`"))


def _split(text: str, separator: str) -> list[str]:
    """Split at the separators that lie outside all brackets and quotes."""
    parts, start, depth = [], 0, 0
    for position, character in enumerate(QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)):
        depth += (character in "([") - (character in ")]")
        if depth < 0:
            break
        if character == separator and depth == 0:
            parts.append(text[start:position].strip())
            start = position + 1
    if depth:
        raise InputError(f"the brackets of '{text.strip()}' do not match. Add or remove one.")
    return [*parts, text[start:].strip()]
