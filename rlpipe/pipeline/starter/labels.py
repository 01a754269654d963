"""Which of a response's labels are options, in what order, and which mean no response."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from unicodedata import normalize

import polars as pl

from rlpipe.data.checks.labels import RARE, too_rare
from rlpipe.data.checks.pairing import is_outcome, named_columns, outcome_columns, paying_columns
from rlpipe.data.coding.responses import meaning_of
from rlpipe.data.messages import some
from rlpipe.data.usual_names import plain
from rlpipe.pipeline.starter.draft import Draft

NO_RESPONSE = ("none", "timeout", "miss", "missed", "missing", "noresponse", "noresp", "tooslow", "late", "")
MAX_LABELS = 32
STRAY = 0.002  # a label that is rarer, or is there only once, may well be a slip


def find_labels(draft: Draft, role: str) -> list[Any]:
    """A response's labels, sorted. Codes for no response go to `missing`."""
    cells = draft.cells(draft.columns[role])
    labels = cells.drop_nulls().unique().sort().to_list()
    if cells.null_count() > len(cells) / 3 and not draft.data.get("filter"):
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
    """The labels in the order of a role's columns, which the payoffs received or their names must tell."""
    columns = draft.columns[role]
    if given := draft.given.labels_of("choice"):
        return given
    numbered = set(map(meaning_of, labels)) <= set(range(1, len(columns) + 1))
    if numbered and draft.given.columns.names_of(role):
        return list(range(1, len(columns) + 1))
    labels = list(range(1, len(columns) + 1)) if numbered and len(labels) < len(columns) else labels
    if len(labels) == len(columns):
        for places in (_by_outcomes(draft, role, labels), named_columns(labels, columns)):
            if set(places) == set(range(len(columns))):
                return [labels[places.index(k)] for k in range(len(columns))]
    raise draft.ask(f"which of {some(labels)} goes with each of {some(columns)}", "choices=[FIRST,SECOND]")


def _by_outcomes(draft: Draft, role: str, labels: list[Any]) -> Sequence[int | None]:
    """For each label, the place of the column that pays it."""
    if role == "shown":
        return []
    choice, places = draft.cells(draft.columns["choice"]), {meaning_of(label): k for k, label in enumerate(labels)}
    option = choice.replace_strict(
        {cell: places.get(meaning_of(cell)) for cell in choice.drop_nulls().unique()},
        default=None,
        return_dtype=pl.Int64,
    )
    rows = draft.frame.filter(option.is_not_null())
    payoffs = draft.payoffs(draft.columns[role])[option.is_not_null().to_numpy()]
    outcomes = outcome_columns(rows, list(filter(is_outcome, draft.spare)), payoffs).values()
    orders = (paying_columns(option.drop_nulls().to_numpy(), payoffs, outcome) for outcome in outcomes)
    return next(filter(None, orders), [])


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
    """A misspelt label, or a code for no response, must not become one more option."""
    if len(labels) < 3:
        return labels
    alike = Counter(plain(normalize("NFKC", label)) or label for label in labels if isinstance(label, str))
    outcome = draft.name("reward")
    received = draft.cells(outcome) if isinstance(outcome, str) else None

    def is_rare(label: Any) -> bool:
        chosen = cells.eq_missing(label)
        bar = RARE * 3 / len(labels) if _is_out_of_step(label, labels) else STRAY
        return chosen.sum() <= max(1, bar * len(cells)) or too_rare(chosen, len(labels), received)

    if any(map(is_rare, labels)) or max(alike.values(), default=1) > 1:
        what = f"whether all of {some(labels, 12)} in '{cells.name}' are options, as some are rare or alike"
        raise draft.ask(what, "missing=[CODES] for those that mean no response, or data.choices=[LABELS]")
    return labels


def _is_out_of_step(label: Any, labels: list[Any]) -> bool:
    """As 9 is beside 1 and 2, or 1.5, or a word: the others count up without it, and not with it."""

    def count_up(some_labels: list[Any]) -> bool:
        numbers = sorted(number for number in map(meaning_of, some_labels) if isinstance(number, float))
        return len(numbers) == len(some_labels) and all(b - a == 1 for a, b in pairwise(numbers))

    return count_up([other for other in labels if other != label]) and not count_up(labels)
