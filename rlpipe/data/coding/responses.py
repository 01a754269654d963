"""Code what the subject did."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from rlpipe.config import Label
from rlpipe.data.cells import NUMBER_REMEDY, as_numbers, blanks, is_text
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import holding, some
from rlpipe.errors import InputError

MAX_OPTIONS = 1000


def meaning_of(label: Any) -> float | str:
    """What two spellings of a label share: the config's 1 is a file's `1`, `1.0` or `01`."""
    text = str(label)
    with suppress(ValueError):
        if "_" not in text:  # Python alone reads 1_2 as twelve
            return float(text)
    return text.lower() if text.lower() in ("true", "false") else text


def code_choices(
    frame: pl.DataFrame,
    name: str,
    role: Role,
    n_options: int | None,
    labels: Sequence[Label] | None,
    missing: Sequence[Label],
) -> tuple[pl.Series, list[Any]]:
    """Each row's option from 0 (null for no response), and the labels in the column's own type."""
    cells = frame[role.name]
    distinct = cells.drop_nulls().unique()
    if len(distinct) > MAX_OPTIONS or cells.dtype.is_nested():
        raise InputError(
            f"column '{role.name}' must hold the labels of at most {MAX_OPTIONS:,} options. Name another.",
            role.key,
        )
    misses = set(map(meaning_of, missing))
    seen = {value: meaning_of(value) for value in distinct.sort() if meaning_of(value) not in misses}
    if labels is not None and n_options not in (None, len(labels)):
        message = f"`{name}` has {n_options} options in this model, not {len(labels)}. List {n_options} labels."
        raise InputError(message, ("data", "choices"))
    # Count the values: by taking the largest, an undeclared code such as 99 would be an option.
    options = list(labels or range(1, (n_options or max(len(set(seen.values())), 2)) + 1))
    index = {meaning_of(label): k for k, label in enumerate(options)}
    if len(index) < len(options):
        raise InputError(f"two of {some(options)} are the same label. Remove one.", ("data", "choices"))
    if unknown := [value for value, meaning in seen.items() if meaning not in index]:
        form = "[first, second]" if name == "choice" else f"{{{name}: [first, second]}}"
        raise InputError(
            f"{holding(frame, role.name, cells.is_in(unknown).fill_null(False))}, but the options are "
            f"{some(options)}. List the labels in option order, as `choices: {form}`, and any codes for no "
            "response as `missing`. Correct any cells that are neither.",
            ("data", "choices") if labels else role.key,
        )
    if both := [label for label in options if meaning_of(label) in misses]:
        message = f"{some(both)} is also an option of `{name}`. Remove it here, or list the options as `choices`."
        raise InputError(message, ("data", "missing"))
    written = {meaning: value for value, meaning in seen.items()}
    native = [written.get(meaning, _like(cells, options[k])) for meaning, k in index.items()]
    if not seen:
        return blanks(len(cells), pl.Int64, name), native
    old, new = pl.Series(list(seen), dtype=cells.dtype), [index[meaning] for meaning in seen.values()]
    return cells.replace_strict(old, new, default=None, return_dtype=pl.Int64).alias(name), native


def _like(cells: pl.Series, label: Label) -> Any:
    """A label that nobody chose, as the column would have held it."""
    meaning = meaning_of(label)
    if is_text(cells):
        return str(label)
    if isinstance(meaning, float) and cells.dtype.is_numeric():
        return int(meaning) if cells.dtype.is_integer() and meaning.is_integer() else meaning
    return meaning == "true" if meaning in ("true", "false") else label


def unanswered(cells: pl.Series, missing: Sequence[Label]) -> pl.Series:
    """Where a measure is blank or holds a code for no response."""
    codes = [meaning_of(code) for code in missing]
    blank = cells.is_null() | as_numbers(cells).is_in([code for code in codes if isinstance(code, float)])
    if is_text(cells):
        blank |= cells.cast(pl.String).is_in([str(code) for code in missing])
    return blank.fill_null(False)


def code_measure(frame: pl.DataFrame, name: str, role: Role, absent: pl.Series, scored: pl.Series) -> pl.Series:
    values = as_numbers(frame[role.name])
    usable = (values > 0).fill_null(False) & ~absent
    if (bad := scored & ~usable).any():
        raise InputError(
            f"{holding(frame, role.name, bad)}, but `{name}` must be a positive number. {NUMBER_REMEDY}, "
            "or list codes for no response as `missing`.",
            role.key,
        )
    return values.set(~usable, None).alias(name)
