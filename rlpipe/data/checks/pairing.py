"""Does each option have the right payoff column? The outcomes received may tell, and so may the columns' names."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data.cells import as_numbers
from rlpipe.data.checks.reading import Reading, if_meant
from rlpipe.data.messages import places, some
from rlpipe.data.usual_names import plain, words
from rlpipe.errors import InputError

Array = NDArray[np.float64]

RECEIVED = re.compile(
    r"^(r|fb)$|reward|outcome|feedback|payoff|points|^pay$|^w[io]n|received|obtained|earn|^gain|^score"
)
NOT_RECEIVED = re.compile(
    r"fore?gone|other|unchosen|counterfact|^alt|^cf|^non?|miss|error|incorrect|wrong|los[st]|punish"
)
NEARLY_ALL = 0.98  # of the rows, which leaves room for slips in a log
CROSSED = 0.1  # of a subject's rows
ENOUGH = 10  # rows
SIDE_WORDS = {
    "l": "left",
    "r": "right",
    "arrowleft": "left",
    "leftarrow": "left",
    "arrowright": "right",
    "rightarrow": "right",
}


def named_columns(labels: Sequence[Any], columns: Sequence[str]) -> list[int | None]:
    """For each label, the one column that its name points to, as `left` does to pay_L."""
    keys = _keys(columns)
    owners: dict[str, set[int]] = {}
    for k, own in enumerate(keys):
        for key in (*own, "".join(own)):
            owners.setdefault(key, set()).add(k)
    names = [plain(str(label).removesuffix(".0")) for label in labels]
    found = [owners.get(SIDE_WORDS.get(name, name), set()) for name in names]
    # Options 0 and 1 may well be paid by pay1 and pay2, so numbers count only if all are found.
    if any(name.isdecimal() for name in names) and not all(found):
        return [None] * len(labels)
    return [min(own) if len(own) == 1 else None for own in found]


def _keys(columns: Sequence[str]) -> list[list[str]]:
    """The words that set each name apart from the rest."""
    split = [words(column) for column in columns]
    common = set.intersection(*map(set, split))
    if all(len(own) == 1 for own in split):  # as in payleft and payright
        stem = len(
            list(takewhile(lambda letters: len(set(letters)) == 1, zip(*(own[0] for own in split), strict=False)))
        )
        split = [[own[0][stem:]] if stem > 1 else own for own in split]
    return [[SIDE_WORDS.get(word, word) for word in own if word not in common] for own in split]


def outcome_columns(table: pl.DataFrame, names: Sequence[str], payoffs: Array) -> dict[str, Array]:
    """Those that hold one of each row's `payoffs` [row, option], in the payoffs' own units."""
    levels, found = np.unique(payoffs[~np.isnan(payoffs)]), {}
    for name in names:
        values = as_numbers(table[name])
        if NOT_RECEIVED.search(plain(name)) or not 1 < values.drop_nulls().n_unique() <= 2 * len(levels) + ENOUGH:
            continue
        readings = [values.to_numpy()]
        if not values.has_nulls() and values.n_unique() == len(levels):  # such as 0 and 10 points for 0 and 1
            readings.append(levels[values.rank("dense").to_numpy().astype(int) - 1])
        for outcome in readings:
            same = np.isclose(payoffs, outcome[:, None])
            # One that follows a single column says which option paid, and not what was received.
            if same.any(1).sum() >= NEARLY_ALL * values.count() > same.sum(0).max():
                found[name] = outcome
                break
    return found


def paying_columns(option: NDArray[np.int64], payoffs: Array, outcome: Array) -> list[int] | None:
    """For each option, the column that nearly always holds what it paid, if each has one of its own."""
    known = ~np.isnan(outcome)
    agreements = np.zeros((payoffs.shape[1],) * 2)
    np.add.at(agreements, option[known], np.isclose(payoffs, outcome[:, None])[known])
    fits = agreements >= NEARLY_ALL * np.bincount(option[known], minlength=len(agreements))[:, None]
    order = agreements.argmax(1)
    is_clear = fits.any(1).all() and ((agreements == agreements.max(1, keepdims=True)).sum(1) == 1).all()
    return order.tolist() if is_clear and len(set(order)) == len(order) else None


def is_outcome(name: str) -> bool:
    return bool(RECEIVED.search(plain(name))) and not NOT_RECEIVED.search(plain(name))


def check_pairing(reading: Reading) -> None:
    trials, shown = reading.trials, reading.names("shown")
    options = None if "state2" in trials.labels else trials.labels.get("slot", trials.labels["choice"])
    if options and len(shown) == len(options) and not trials.displays:
        _check_names(options, shown, "shown")
    for role in reading.outcomes:
        columns = reading.names(role)
        if len(columns) < 2 or (role == reading.outcomes[0] and _outcomes_confirm(reading, role)) or not options:
            continue
        _check_names(options, columns, role)
        if len(shown) == len(columns):
            _check_names(["".join(key) for key in _keys(shown)], columns, role)
    if len(reading.names("gain")) == len(reading.names("loss")) > 1:
        _check_names(["".join(key) for key in _keys(reading.names("gain"))], reading.names("loss"), "loss")


def _check_names(labels: Sequence[Any], columns: list[str], role: str) -> None:
    for k, own in enumerate(named_columns(labels, columns)):
        if own not in (None, k):
            raise InputError(
                f"'{labels[k]}' goes with '{columns[k]}', as both come in place {k + 1}, but by its name it belongs "
                f"with '{columns[own or 0]}'. List `choices` and `columns.{role}` in the same order. "
                f"{if_meant('pairing')}",
                ("data", "columns", role),
            )


def _outcomes_confirm(reading: Reading, role: str) -> bool:
    """Whether a column of outcomes agrees with the pairing. One that contradicts it is an error."""
    coded, columns = reading.coded, reading.names(role)
    payoffs, received = coded.select(f"{role}_{k}" for k in range(len(columns))).to_numpy(), coded[role].to_numpy()
    outcomes = outcome_columns(reading.table, reading.spare, payoffs)
    unit, known = coded["unit"].to_numpy(), coded["with_feedback"].to_numpy()
    telling = known & ~np.isclose(payoffs, received[:, None]).all(1)
    objections = []
    for name, outcome in outcomes.items():
        crossed = known & ~np.isclose(outcome, received) & np.isclose(payoffs, outcome[:, None]).any(1)
        by_subject = np.bincount(unit, crossed)
        if crossed.sum() < ENOUGH or not (by_subject >= np.maximum(3, CROSSED * np.bincount(unit))).any():
            if crossed.sum() <= (1 - NEARLY_ALL) * telling.sum():
                return True
        elif is_outcome(name) or crossed.sum() >= NEARLY_ALL * telling.sum():
            objections.append((name, crossed))
    _refuse_chances(reading, role, payoffs)
    for name, crossed in objections[:1]:
        order = paying_columns(_option(reading), payoffs, outcomes[name])
        remedy = "If the keys or sides differ between subjects, recode the choice in `data.derive`."
        if order and order != sorted(order):
            remedy = f"To agree with it and with `choices`, write `{role}: [{', '.join(columns[k] for k in order)}]`."
        raise InputError(
            f"{places(reading.table, pl.Series(crossed))}: column '{name}' holds the payoff of an option that was "
            f"not chosen, going by the order of `choices` and `columns.{role}`. {remedy} {if_meant('pairing')}",
            ("data", "columns", role),
        )
    return False


def _option(reading: Reading) -> NDArray[np.int64]:
    """The payoff column that each trial takes."""
    coded = reading.coded
    if "state2" in reading.trials.labels:
        return (coded["state2"] * len(reading.trials.labels["choice2"]) + coded["choice2"]).to_numpy()
    return coded.get_column("slot", default=coded["choice"]).to_numpy()


def are_chances(payoffs: Array, outcome: pl.Series) -> bool:
    """Whether columns of fractions lie beside outcomes that are only ever a win or a loss."""
    return bool(((payoffs > 0) & (payoffs < 1)).mean() > 0.5) and as_numbers(outcome).drop_nulls().n_unique() == 2


def _refuse_chances(reading: Reading, role: str, payoffs: Array) -> None:
    for name in filter(is_outcome, reading.spare):
        if are_chances(payoffs, reading.table[name]):
            won = as_numbers(reading.table[name]).rank("dense") == 2
            after_wins, after_losses = (
                reading.coded[role].filter(rows).drop_nulls().to_numpy() for rows in (won, ~won)
            )
            if after_wins.min() <= after_losses.max() and after_losses.min() <= after_wins.max():
                raise InputError(
                    f"{some(reading.names(role))} look like chances of a reward, and '{name}' like what was "
                    f"received. Write `{role}: {name}` under `columns`. {if_meant('pairing')}",
                    ("data", "columns", role),
                )
