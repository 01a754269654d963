"""Split a formula into its fixed part and its `(terms | group)` parts, which formulaic does not know."""

import re
from dataclasses import dataclass

from rlpipe.errors import InputError

MAX_LENGTH = 1000
QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True)
class RandomTerm:
    terms: str
    group: str
    key: str | None = None
    """Terms that share a key are correlated, across parameters too."""
    correlated: bool = True


@dataclass(frozen=True)
class Formula:
    text: str
    fixed: str
    random: tuple[RandomTerm, ...]


def parse_formula(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH} characters. Compute terms in data.derive.")
    fixed, random = [], []
    for part in _split(text.strip().removeprefix("~"), "+"):
        if not part:
            raise InputError(f"'{text}' lacks a term beside a + or after the ~. For a constant, write '~ 1'.")
        if "|" in QUOTED.sub("", part):
            random.append(_random_term(part))
        else:
            fixed.append(part)
    return Formula(text, " + ".join(fixed) or "1", tuple(random))


def _random_term(part: str) -> RandomTerm:
    match _split(part[1:-1], "|") if part[0] + part[-1] == "()" else []:
        case [terms, group] if terms and group:
            return RandomTerm(terms, group.strip("`"))
        case [terms, key, group] if terms and group:
            return RandomTerm(terms, group.strip("`"), key or None, correlated=bool(key))
    raise InputError(f"cannot read '{part}'. Write subject effects as (1 | subject) or (1 | p | subject).")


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
