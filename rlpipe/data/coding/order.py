"""Put trials in the order in which they were learned from, and cut them into sequences."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data.cells import as_numbers, as_text, blanks, is_text, numbers
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import Problems, holding, places
from rlpipe.errors import InputError

Codes = NDArray[np.int64]


def arrange(
    frame: pl.DataFrame, roles: dict[str, Role], session: Role | None, session_order: str | None
) -> tuple[pl.DataFrame, Codes | None]:
    """Subject, session, trial, unit and sequence in learning order, and that order (None if the file's).

    `session` orders the rows even when it is not among the roles, and so restarts nothing.
    """
    trial, problems = roles.get("trial"), Problems()
    for role in filter(None, (roles["subject"], session)):
        with problems.noted():
            _require_labels(frame, role)
    with problems.noted():
        times = numbers(frame, trial.name, None, trial.key, "a trial number").to_numpy() if trial else None
    problems.raise_any()
    time: NDArray[Any] = np.arange(frame.height) if times is None else times

    subjects, unit = _by_appearance(frame[roles["subject"].name])
    sitting, rank = unit, np.zeros_like(unit)
    if session:
        sessions, label = _by_appearance(frame[session.name])
        sitting = _by_appearance(pl.Series(unit * len(sessions) + label))[1]
        restarts = _numbers_repeat(unit, time) if trial else np.ones(frame.height, bool)
        by_label = _label_ranks(sessions)
        if session_order == "sorted" and by_label is None:
            raise InputError(f"the labels in '{session.name}' have no order. Number them.", ("data", "session_order"))
        if "session" not in roles and not session_order and by_label is not None:
            _refuse_two_orders(frame, session, unit, sitting, np.where(restarts, by_label[label], 0), time)
        is_counted = by_label is not None and (sessions.dtype != pl.String or not as_numbers(sessions).has_nulls())
        if by_label is not None and (session_order == "sorted" or (not session_order and trial and is_counted)):
            rank = restarts * by_label[label]
        elif trial:
            if "session" not in roles:
                _refuse_interleaved(frame, session, _resumed(sitting) & restarts)
            rank = restarts * sitting
    order = _order(unit, rank, time)
    rows = slice(None) if order is None else order
    _check(frame, roles, session, sitting, time, rows)

    starts = _starts((sitting if "session" in roles else unit)[rows])
    sequence = np.cumsum(starts) - 1
    if trial:
        number = _whole_if_possible(time[rows])
    else:
        number = np.arange(1, frame.height + 1) - np.flatnonzero(starts)[sequence]
    keys = {
        "subject": as_text(subjects).gather(unit[rows]),
        "session": as_text(sessions).gather(label[rows]) if "session" in roles else blanks(frame.height, pl.String),
        "trial": number,
        "unit": unit[rows],
        "sequence": sequence,
    }
    return pl.DataFrame(keys), order


def _whole_if_possible(values: NDArray[Any]) -> NDArray[Any]:
    whole = np.abs(values).max() < 2**53 and (values == np.floor(values)).all()
    return values.astype(np.int64) if whole else values


def _require_labels(frame: pl.DataFrame, role: Role) -> None:
    cells = frame[role.name]
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        raise InputError(f"column '{role.name}' holds {cells.dtype}. Use text or numbers.", role.key)
    if cells.has_nulls():
        raise InputError(
            f"{holding(frame, role.name, cells.is_null())}, so the trial has no place in a sequence. "
            "Fill it in (NA counts as blank), or drop the rows with `data.filter`.",
            role.key,
        )


def _by_appearance(cells: pl.Series) -> tuple[pl.Series, Codes]:
    """The distinct values in order of first appearance, and each row's index among them."""
    lengths, values = cells.rle().struct.unnest()
    distinct = values.unique(maintain_order=True)
    index = np.arange(len(distinct))
    if len(distinct) < len(values):
        index = values.replace_strict(distinct, pl.Series(index)).to_numpy()
    return distinct, np.repeat(index, lengths.to_numpy())


def _starts(codes: NDArray[Any]) -> NDArray[np.bool_]:
    return np.concatenate(([True], codes[1:] != codes[:-1]))


def _resumed(codes: Codes) -> NDArray[np.bool_]:
    """The rows where a code comes back after another."""
    starts = _starts(codes)
    starts[starts] = ~pl.Series(codes[starts]).is_first_distinct().to_numpy()
    return starts


def _numbers_repeat(unit: Codes, time: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row, whether its subject uses a trial number twice. If not, the numbers order the sessions."""
    repeats = (pl.col("time").n_unique() < pl.len()).over("unit")
    return pl.DataFrame({"unit": unit, "time": time}).select(repeats).to_series().to_numpy()


def _label_ranks(labels: pl.Series) -> Codes | None:
    """If they have an order: numbers, dates, an enum, or text such as `day 2` that differs in a number alone."""
    if is_text(labels) and labels.dtype != pl.Enum:
        text, labels = labels.cast(pl.String), as_numbers(labels)
        if text.str.contains(r"^\d{4}-\d\d-\d\d").all():
            labels = text
        elif labels.has_nulls() and text.str.replace(r"\d+", "0").n_unique() == 1:
            labels = as_numbers(text.str.extract(r"(\d+)"))
    return None if labels.has_nulls() else labels.rank("ordinal").to_numpy().astype(np.int64)


def _refuse_two_orders(
    frame: pl.DataFrame, session: Role, unit: Codes, sitting: Codes, rank: Codes, time: NDArray[Any]
) -> None:
    """Blocks may be numbered by their kind and not their turn. Only rows that look like a log can say so."""
    file = frame["_file"].rle_id().to_numpy() if "_file" in frame.columns else np.zeros_like(unit)
    rows = pl.DataFrame({"unit": unit, "sitting": sitting, "rank": rank, "time": time, "file": file})
    runs_on = pl.col("sitting").rle_id().max() + 1 == pl.col("sitting").n_unique()
    counts_up = ((pl.col("time").diff() > 0) | (pl.col("sitting").diff() != 0)).all()
    back = (pl.col("rank").diff() < 0) & (pl.col("file").diff() == 0) & runs_on & counts_up
    if (earlier := rows.select(back.over("unit").fill_null(False)).to_series()).any():
        raise InputError(
            f"{holding(frame, session.name, earlier)}, after a session with a later label. Values carry across "
            "sessions here, so their order changes the fit. Write `session_order: file` under `data` if they came in "
            "the order of the rows, or `session_order: sorted` if in that of their labels.",
            ("data", "session_order"),
        )


def _refuse_interleaved(frame: pl.DataFrame, session: Role, rows: NDArray[np.bool_]) -> None:
    if rows.any():
        raise InputError(
            f"{places(frame, pl.Series(rows))}: sessions are interleaved, and the labels in "
            f"'{session.name}' do not say which came first. Sort the file, or number the sessions.",
            session.key,
        )


def _order(unit: Codes, rank: Codes, time: NDArray[Any]) -> Codes | None:
    d_unit, d_rank, d_time = np.diff(unit), np.diff(rank), np.diff(time)
    if (np.where(d_unit != 0, d_unit, np.where(d_rank != 0, d_rank, d_time)) >= 0).all():
        return None
    return np.lexsort((time, rank, unit))


def _check(
    frame: pl.DataFrame,
    roles: dict[str, Role],
    session: Role | None,
    sitting: Codes,
    time: NDArray[Any],
    rows: Codes | slice,
) -> None:
    """Refuse rows that have no single order. `rows` puts the other arguments in learning order."""

    def describe(positions: list[int]) -> str:
        chosen = np.arange(frame.height)[rows][positions]
        mask = pl.Series(np.isin(np.arange(frame.height), chosen))
        named = {"subject": roles["subject"], "session": session}
        who = [f"{word} '{as_text(frame[role.name][chosen])[0]}'" for word, role in named.items() if role]
        return f"{places(frame, mask)}: {', '.join(who)}"

    continues = ~_starts(sitting[rows])
    if "trial" in roles and (repeats := continues & ~_starts(time[rows])).any():
        first, others = int(repeats.argmax()), int(repeats.sum()) - 1
        raise InputError(
            f"{describe([first - 1, first])} has trial {time[rows][first]:.15g} twice"
            f"{f' ({others:,} more rows repeat a number)' if others else ''}. If numbers restart, name "
            "the column that says when as `columns.session`; otherwise remove the repeated rows or file.",
            roles["trial"].key,
        )
    if session and (resumed := _resumed(sitting[rows])).any():
        raise InputError(
            f"{describe([int(resumed.argmax())])} comes back after another session. Give each visit its own "
            "label, or name the trial column if the rows are out of order.",
            session.key,
        )
    several_files = "trial" not in roles and "_file" in frame.columns
    if several_files and (crossed := continues & _starts(frame["_file"].rle_id().to_numpy()[rows])).any():
        first = int(crossed.argmax())
        raise InputError(
            f"{describe([first - 1, first])} is in two files, with no trial numbers to order them. Name "
            "`columns.trial`, write `session: _file` if each file is a session, or remove the copy.",
            ("data", "path"),
        )
