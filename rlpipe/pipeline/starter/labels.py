"""Which of a response's labels are options, in what order, and which mean no response."""

from collections import Counter
from typing import Any
from unicodedata import normalize

import polars as pl

from rlpipe.data.cells import as_numbers
from rlpipe.data.coding.responses import meaning_of
from rlpipe.data.messages import some
from rlpipe.data.usual_names import candidates, option_columns, plain
from rlpipe.pipeline.starter.draft import Draft

NO_RESPONSE = ("none", "timeout", "miss", "missed", "missing", "noresponse", "noresp", "tooslow", "late", "")
MAX_LABELS = 32
RARE = 0.1  # of the trials: a code that is commoner may well be an option
STRAY = 0.002  # a label that is rarer, or is there only once, may well be a slip


def find_labels(draft: Draft, role: str) -> list[Any]:
    """A response's labels, sorted. Codes for no response go to `missing`."""
    cells = draft.cells(draft.columns[role])
    labels = cells.drop_nulls().unique().sort().to_list()
    if cells.null_count() > len(cells) / 3 and not draft.given.filter:
        raise draft.ask(f"which rows are trials, as '{cells.name}' is often blank", 'filter="CONDITION"')
    if not 2 <= len(labels) <= MAX_LABELS:
        raise draft.ask(f"where the choice is: '{cells.name}' has {len(labels):,} value(s)", f"columns.{role}=NAME")
    if listed := draft.given.labels_of(role):
        if "missing" not in draft.given.model_fields_set:
            words = (label for label in labels if isinstance(meaning_of(label), str) and label not in listed)
            _take_as_missing(draft, cells, [word for word in words if plain(word) in NO_RESPONSE])
        return listed
    if "missing" in draft.given.model_fields_set:
        misses = set(map(meaning_of, draft.given.missing))
        return _checked(draft, cells, [label for label in labels if meaning_of(label) not in misses])
    numbers = [label for label in labels if not isinstance(meaning_of(label), str)]
    codes = [label for label in labels if label not in numbers and plain(label) in NO_RESPONSE]
    odd = [label for label in numbers if float(label) <= 0 or float(label) in (99, 999, 9999)]
    if len(labels) - len(codes) - len(odd) < 2:  # as with options coded 0 and 1
        odd = [label for label in odd if float(label) != 0]
    if odd and len(labels) - len(codes) - len(odd) >= 2:
        if cells.is_in(odd).sum() > RARE * len(cells):
            raise draft.ask(
                f"whether {some(odd)} in '{cells.name}' means no response", "missing=[CODES], or [] for none"
            )
        codes += odd
    _take_as_missing(draft, cells, codes)
    return _checked(draft, cells, [label for label in labels if label not in codes])


def in_order_of(draft: Draft, role: str, labels: list[Any]) -> list[Any]:
    """The labels in the order of a role's columns, which their names or the payoffs received must tell."""
    columns = draft.columns[role]
    if draft.given.choices or set(map(meaning_of, labels)) <= set(range(1, len(columns) + 1)):
        return draft.given.labels_of("choice") or list(range(1, len(columns) + 1))
    keys = {column: key for key, column in option_columns("shown" if role == "shown" else "reward", columns).items()}
    received, choice = candidates("reward", draft.frame.columns), draft.cells(draft.columns["choice"])

    def belongs(label: Any, column: str) -> bool:
        if received and role == "reward":
            same = as_numbers(draft.cells(column)) == as_numbers(draft.frame[received[0]])
            return bool(same.filter(choice == label).all())
        key, name = keys.get(column, ""), plain(label).removeprefix("arrow")
        return name == key or (name in ("l", "r", "left", "right") and name[0] == key[:1])

    matches = [[label for label in labels if belongs(label, column)] for column in columns]
    ordered = [own[0] for own in matches if len(own) == 1]
    if not len(set(ordered)) == len(columns) == len(labels):
        raise draft.ask(f"which of {some(labels)} goes with each of {some(columns)}", "choices=[FIRST,SECOND]")
    return ordered


def state_labels(draft: Draft, role: str, labels: list[Any]) -> None:
    """Under `choices`, unless they are 1, 2 and so on."""
    if not draft.given.labels_of(role) and list(map(meaning_of, labels)) != list(range(1, len(labels) + 1)):
        listed = draft.data.get("choices") or {}
        listed = (listed if isinstance(listed, dict) else {"choice": listed}) | {role: labels}
        draft.data["choices"] = labels if list(listed) == ["choice"] else listed


def _take_as_missing(draft: Draft, cells: pl.Series, codes: list[Any]) -> None:
    if codes:
        draft.data["missing"] = list(dict.fromkeys([*draft.data.get("missing", ()), *codes]))
        where = f"{cells.is_in(codes).sum():,} of {len(cells):,} rows of '{cells.name}'"
        draft.doubts.setdefault("missing", f"{some(codes)} is taken as no response, on {where}")


def _checked(draft: Draft, cells: pl.Series, labels: list[Any]) -> list[Any]:
    """A misspelt label must not become one more option."""
    alike = Counter(plain(normalize("NFKC", label)) or label for label in labels if isinstance(label, str))
    rare = [label for label in labels if (cells == label).sum() <= max(1, STRAY * len(cells))]
    if len(labels) > 2 and (rare or max(alike.values(), default=1) > 1):
        what = f"whether all of {some(labels, 12)} in '{cells.name}' are options, as some are rare or alike"
        raise draft.ask(what, "choices=[LABELS], and correct any others or list them as data.missing")
    return labels
