"""Add a second table's columns without losing, repeating or reordering a trial."""

import polars as pl

from rlpipe.config import Data, Join
from rlpipe.data import sql
from rlpipe.data.cells import as_text
from rlpipe.data.messages import PROVENANCE, places, some
from rlpipe.data.names import find, matching, squash
from rlpipe.data.spellings import unspelled_ids
from rlpipe.errors import InputError


def join_keys(join: Join, data: Data, frame: pl.DataFrame) -> pl.DataFrame:
    """The trials' columns to match on. One that the files lack may come from `derive`."""
    hint = "Set `by` to a column of both files, or make one in `derive`."
    if not join.by and not data.columns.subject and data.layout == "hbayesdm":
        return frame.select(find("subjID", frame.columns, ("by",), squash, hint))
    names = join.by or [data.columns.subject or "subject"]
    steps = sql.steps_behind([name for name in names if not matching(name, frame.columns)], data.derive)
    try:
        derived = sql.derived(frame, steps)
    except InputError as error:
        raise InputError(f"cannot derive '{error.key[0]}' for the key: {error}", ("by",)) from None
    available = derived.with_columns(frame)
    return pl.DataFrame([available[find(name, available.columns, ("by",), hint=hint)] for name in names])


def joined(
    frame: pl.DataFrame, other: pl.DataFrame, keys: pl.DataFrame, select: list[str] | None, check_spelling: bool
) -> tuple[pl.DataFrame, pl.Series]:
    """The wider frame, and the key of each row that found no match (null for the rest)."""
    by = keys.columns
    hint = "The joined file must have it too, under the same name."
    theirs = [find(name, other.columns, ("by",), hint=hint) for name in by]
    chosen = [find(name, other.columns, ("select",)) for name in select] if select else other.columns
    added = [name for name in dict.fromkeys(chosen) if name not in (*theirs, *PROVENANCE)]
    if clashes := [name for name in added if matching(name, frame.columns)]:
        raise InputError(f"both tables have {some(clashes)}. List only the new columns in `select`.", ("select",))
    other = other.with_columns(_key=_key(other, theirs)).drop_nulls("_key")
    other = other.unique(["_key", *added], keep="first", maintain_order=True)
    if (repeated := other["_key"].is_duplicated()).any():
        twice = other["_key"].filter(repeated).unique(maintain_order=True)
        raise InputError(
            f"{places(other, repeated)}: rows differ for the same {', '.join(by)}: {some(twice)}. "
            "Keep one row for each, or add to `by` the column that tells them apart.",
            ("by",),
        )
    key = _key(keys, by)
    columns = key.to_frame("_key").join(other.select("_key", *added), on="_key", how="left", maintain_order="left")
    found = key.is_in(other["_key"].implode()).fill_null(False)
    if check_spelling:
        _refuse_near_misses(
            key.filter(~found).unique(maintain_order=True), other["_key"].filter(~other["_key"].is_in(key.implode()))
        )
    return frame.with_columns(columns[name] for name in added), key.fill_null("").set(found, None).alias(", ".join(by))


def _refuse_near_misses(ours: pl.Series, theirs: pl.Series) -> None:
    """Between keys that found no match. A filter on a joined column would drop those subjects as unknown."""
    spelling = dict(zip(unspelled_ids(theirs), theirs, strict=True))
    pairs = zip(ours, unspelled_ids(ours), strict=True)
    if near := {label: spelling[key] for label, key in pairs if key in spelling}:
        raise InputError(
            f"the trials have {some(list(near))} where the joined file has {some(list(near.values()))}. Spell them "
            "alike, or make the key in `derive`. If they do differ, write `confirmed: [spellings]` under `data`.",
            ("by",),
        )


def _key(frame: pl.DataFrame, names: list[str]) -> pl.Series:
    """Keys are compared as text, so that it does not matter how each file stores them."""
    return pl.select(pl.concat_str([as_text(frame[name]) for name in names], separator=" | ")).to_series()


def require_matches(frame: pl.DataFrame, unmatched: pl.Series, rows: pl.Series) -> None:
    if (absent := unmatched.is_not_null() & rows).any():
        keys = unmatched.filter(absent).unique(maintain_order=True)
        raise InputError(
            f"the joined file has no row for {unmatched.name} {some(keys)} ({places(frame, absent)}). "
            "Add them, spelled as in the data, or drop them with `data.filter`."
        )
