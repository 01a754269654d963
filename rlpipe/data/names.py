"""Find a column by name, whatever its case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlpipe.data.messages import PROVENANCE, some
from rlpipe.errors import InputError, Key, suggest

Fold = Callable[[str], str]


def squash(name: str) -> str:
    """A name without its case or underscores, which is how hBayesDM compares them."""
    return name.casefold().replace("_", "") if name not in PROVENANCE else name


def matching(name: str, columns: Sequence[str], fold: Fold = str.casefold) -> list[str]:
    return [name] if name in columns else [column for column in columns if fold(column) == fold(name)]


def find(name: str, columns: Sequence[str], key: Key = (), fold: Fold = str.casefold, hint: str = "") -> str:
    found = matching(name, columns, fold)
    if len(found) > 1:
        raise InputError(f"'{name}' could be any of the columns {some(found)}. Spell it exactly.", key)
    if not found:
        offer = suggest(name, (column for column in columns if column not in PROVENANCE))
        raise InputError(f"there is no column '{name}'. {offer} {hint}".rstrip(), key)
    return found[0]


@dataclass(frozen=True)
class Expected:
    """What the config leads a reader to expect of a file. Names are squashed."""

    names: frozenset[str]
    """Every column mentioned. The header is the row that holds most of them."""
    roles: frozenset[str]
    """Those that play a role, which no file may lack."""
    labels: frozenset[str]
    """Those that identify something, so that their spelling matters."""
    sheet: str | None
    decimal: str | None
    short_rows: bool
    """Whether a row may end early."""
