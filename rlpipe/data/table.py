"""Read, join, derive and filter: the steps that every model of a study shares."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from rlpipe.config import Columns, Data, Join
from rlpipe.data import sql
from rlpipe.data.cells import as_text, typed
from rlpipe.data.joins import join_keys, joined, require_matches
from rlpipe.data.messages import places, some
from rlpipe.data.names import Expected, matching, squash
from rlpipe.data.readers.files import read
from rlpipe.data.usual_names import candidates
from rlpipe.errors import InputError, under


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    """The rows in file order, with `_file`, `_row` and `_line`."""
    digest: str
    """A hash of everything read."""
    notes: tuple[str, ...]
    """What the user should be told."""


def load_table(data: Data, folder: Path, wanted: Collection[str] = ()) -> Table:
    """`wanted` names the columns of layouts and models, which help to find the header."""
    expected = _expectations(data, wanted)
    unsure = frozenset(map(squash, wanted)) - set(map(squash, _named(data.columns)))
    with under("data", "path"):
        source = read(data.path, folder, expected)
    frame = _typed(source.frame, source.untyped, expected.labels, unsure)
    digests, absences, notes = [source.digest], [], list[str]()
    for index, join in enumerate(data.join):
        with under("data", "join", index):
            keys = join_keys(join, data, frame)
            other, digest = _read_joined(join, keys.columns, folder, expected)
            frame, unmatched = joined(frame, other, keys, join.select, "spellings" not in data.confirmed)
        absences.append(unmatched)
        digests.append(digest)
    with under("data", "derive"):
        frame = sql.derived(frame, data.derive)
    with under("data", "filter"):
        keep = sql.condition(frame, data.filter) if data.filter else pl.repeat(True, frame.height, eager=True)
    if not keep.any():
        raise InputError("no row meets this condition. Check its spelling and case.", ("data", "filter"))
    for index, unmatched in enumerate(absences):
        with under("data", "join", index):
            require_matches(frame, unmatched, keep.fill_null(False))
    if data.filter:
        notes += _dropped(frame, data, keep, absences)
        # The rows dropped, such as instructions, may have been all that kept a column from being numbers.
        untouched = [name for name in source.untyped if not matching(name, list(data.derive))]
        frame = _typed(frame.filter(keep), untouched, expected.labels, unsure)
    notes += _unnamed(frame, data, unsure)
    return Table(frame, hashlib.sha256("".join(digests).encode()).hexdigest(), tuple(notes))


def _dropped(frame: pl.DataFrame, data: Data, keep: pl.Series, absences: list[pl.Series]) -> Iterator[str]:
    """What the filter took away, with every subject who is gone."""
    kept, undecided, gone = keep.fill_null(False), keep.is_null(), ""
    named = matching(data.columns.subject, frame.columns) if data.columns.subject else []
    for name in (named or candidates("subject", frame.columns))[:1]:
        subjects = as_text(frame[name]).drop_nulls().unique(maintain_order=True)
        if len(lost := subjects.filter(~subjects.is_in(as_text(frame[name]).filter(kept).implode()))):
            gone = f", and with them {len(lost):,} whole subject(s): {some(lost, len(lost))}"
    yield f"The filter dropped {(~kept).sum():,} of {frame.height:,} rows{gone}."
    for unmatched in absences:
        if len(keys := unmatched.filter(undecided).drop_nulls().unique(maintain_order=True)):
            yield f"It dropped {unmatched.name} {some(keys, len(keys))} for want of a row in the joined file."
            undecided &= unmatched.is_null()
    if undecided.any():
        yield f"It dropped {undecided.sum():,} row(s) because of a blank: {places(frame, undecided)}."


def _unnamed(frame: pl.DataFrame, data: Data, claimed: Collection[str]) -> Iterator[str]:
    """What is valid, but more often a slip than meant."""
    for role, effect in (("trial", "rows are taken in file order"), ("session", "values never restart")):
        if role not in {*data.columns.model_fields_set, *claimed} and (found := matching(role, frame.columns)):
            yield f"Column '{found[0]}' is not named as `columns.{role}`, so {effect}."


def _named(columns: Columns) -> list[str]:
    return [name for role in columns.model_fields_set for name in columns.names_of(role)]


def _expectations(data: Data, wanted: Collection[str]) -> Expected:
    keys = [name for join in data.join for name in join.by or ()]
    defaults = [role for role in ("subject", "choice", "reward") if role not in data.columns.model_fields_set]
    roles = {*_named(data.columns), *wanted, *keys, *defaults}
    expressions = [*data.derive.values(), data.filter or "", data.skip or ""]
    labels = [data.columns.subject or "subject", data.columns.session or "session", "subjID", *keys]
    return Expected(
        names=frozenset(map(squash, roles.union(*map(sql.mentioned, expressions)))),
        roles=frozenset(map(squash, roles)) - set(map(squash, data.derive)),
        labels=frozenset(map(squash, labels)),
        sheet=data.sheet,
        decimal=data.decimal,
        short_rows="short_rows" in data.confirmed,
    )


def _read_joined(join: Join, by: list[str], folder: Path, main: Expected) -> tuple[pl.DataFrame, str]:
    keys = frozenset(map(squash, by))
    names = keys | set(map(squash, join.select or ()))
    with under("path"):
        source = read(join.path, folder, replace(main, names=names, roles=names, sheet=join.sheet))
    return _typed(source.frame, source.untyped, main.labels | keys), source.digest


def _typed(
    frame: pl.DataFrame, names: Collection[str], labels: Collection[str], unsure: Collection[str] = ()
) -> pl.DataFrame:
    """Give text columns their types.

    A label stays text unless it reads back as written. A column that may be a label for some model stays
    text if it is padded with zeros, or if two of its spellings would become one number.
    """
    columns = []
    for text in frame.select(pl.selectors.string() & pl.selectors.by_name(names, require_all=False)):
        values = typed(text)
        if squash(text.name) in labels and not values.cast(pl.String).eq_missing(text).all():
            continue
        if squash(text.name) in unsure:
            spellings = text.filter(values.is_not_null()).unique()
            if spellings.str.contains(r"^0\d").any() or len(spellings) > values.drop_nulls().n_unique():
                continue
        columns.append(values)
    return frame.with_columns(columns)
