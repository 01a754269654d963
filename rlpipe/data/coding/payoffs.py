"""Code what was received, and what each option would have paid."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data.cells import NUMBER_REMEDY, as_numbers, numbers
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import Problems, holding, places, some
from rlpipe.errors import InputError

ENOUGH = 10  # payoffs received, for it to be no accident that none was ever forgone


def code_payoffs(
    frame: pl.DataFrame, name: str, role: Role, option: pl.Series, n_options: int, flags: pl.DataFrame
) -> list[pl.Series]:
    """The payoff received, then each option's if the data have them. `option` is null on a missed trial."""
    paid, option = flags["played"] & flags["with_feedback"], option.set(~flags["with_feedback"], None)
    if len(role.names) == 1:
        if (frame[role.name].is_null() & paid).any():
            bad = as_numbers(frame[role.name]).is_null() & paid
            raise InputError(
                f"{holding(frame, role.name, bad)}, but the {name} received must be a number. {NUMBER_REMEDY}. "
                "If no outcome was shown there, name a column that says so as `columns.feedback`.",
                role.key,
            )
        received = numbers(frame, role.name, paid, role.key, f"the {name} received")
        return [_where_chosen(received, option).alias(name)]
    if len(role.names) != n_options:
        raise InputError(
            f"`{name}` has {len(role.names)} columns for {n_options} options. Name one for each option, or "
            "one that holds what was received.",
            role.key,
        )
    columns = [as_numbers(frame[column]).alias(f"{name}_{k}") for k, column in enumerate(role.names)]
    received = pl.concat(columns).gather(option * frame.height + pl.int_range(frame.height, eager=True))
    if (received.is_null() & paid).any():
        problems = Problems()
        for k, column in enumerate(role.names):
            with problems.noted():
                numbers(frame, column, paid & option.eq_missing(k), role.key, "the chosen option's payoff")
        problems.raise_any()
    return [received.alias(name), *columns]


def code_forgone(
    frame: pl.DataFrame, role: Role, payoffs: list[pl.Series], option: pl.Series, n_options: int, flags: pl.DataFrame
) -> list[pl.Series]:
    """`payoffs`, as `code_payoffs` gave them, with each option's filled in, and then where the others were shown."""
    if len(role.names) not in (n_options - 1, n_options):
        raise InputError(
            f"`forgone` has {len(role.names)} column(s) for {n_options} options. Name one for each option, or one for "
            "each option that was not chosen, in their order.",
            role.key,
        )
    paid = flags["played"] & flags["with_feedback"]
    cells = [
        numbers(frame, name, paid & frame[name].is_not_null(), role.key, "a forgone outcome") for name in role.names
    ]
    chosen, options = option.fill_null(0).to_numpy()[:, None], np.arange(n_options)
    column = options if len(cells) == n_options else (options - (options > chosen)).clip(max=len(cells) - 1)
    values = np.column_stack(cells)[np.arange(frame.height)[:, None], column]
    values = np.where(options == chosen, payoffs[0].to_numpy()[:, None], values)
    n_shown = pl.Series((~np.isnan(values) & (options != chosen)).sum(1))
    shown = (paid & (n_shown > 0)).alias("with_forgone")
    if (partly := shown & (n_shown < n_options - 1)).any():
        raise InputError(
            f"{places(frame, partly)}: some of the options not chosen have a forgone outcome, and some are blank. "
            "Give all of a trial's, or none.",
            role.key,
        )
    if len(payoffs) == 1:
        values[~paid.to_numpy()] = np.nan
        return [*payoffs, *(pl.Series(f"reward_{k}", own, nan_to_null=True) for k, own in enumerate(values.T)), shown]
    differ = shown & pl.Series(~np.isclose(values, np.column_stack(payoffs[1:])).all(1))
    if "_row" in frame and differ.any():  # a task's table only marks where they are shown
        raise InputError(
            f"{places(frame, differ)}: the forgone outcome is not what `reward` says that the option paid. Check the "
            "order of the columns, or name only the outcome received as `reward`.",
            role.key,
        )
    return [*payoffs, shown]


def _where_chosen(values: pl.Series, option: pl.Series) -> pl.Series:
    return values.set(option.is_null(), None) if option.has_nulls() else values


def why_no_schedule(frame: pl.DataFrame, coded: pl.DataFrame, outcomes: dict[str, Role]) -> str | None:
    """Why a simulated subject who chose differently could not be paid from these data."""
    rows, differ = coded["played"] & coded["with_feedback"], False
    for name, role in outcomes.items():
        if len(role.names) == 1 and name == "reward" and "with_forgone" in coded:
            if (blank := rows & ~coded["with_forgone"]).any():
                return f"the forgone outcome is not always known ({places(frame, blank)})"
            differ = True
            continue
        if len(role.names) == 1:
            return f"column '{role.name}' holds only the outcome received, not what each option would pay"
        for k, column in enumerate(role.names):
            payoff = coded[f"{name}_{k}"]
            if payoff.has_nulls() and (blank := payoff.is_null() & rows).any():
                return f"an option that was not chosen has no payoff ({holding(frame, column, blank)})"
            differ = differ or ((payoff != coded[name]) & rows).any()
        payoffs = coded.filter(rows).select(f"{name}_{k}" for k in range(len(role.names))).to_numpy()
        if (filler := _filler(payoffs, coded[name].filter(rows).to_numpy())) is not None:
            return (
                f"the payoff columns {some(role.names, 8)} are {filler:g} wherever the option was not chosen, so they "
                "hold only the outcome received"
            )
    if outcomes and not differ:
        names = some([column for role in outcomes.values() for column in role.names], 8)
        return f"the payoff columns {names} are equal on every row, so they hold only the outcome received"
    return None


def _filler(payoffs: NDArray[np.float64], received: NDArray[np.float64]) -> float | None:
    """The number, such as 0, that a log writes for every option not chosen, if it does."""
    for filler in np.unique(payoffs[0])[:2]:
        paid = payoffs != filler
        if (paid.sum(1) == (received != filler)).all() and paid.sum() >= ENOUGH and paid.any(0).sum() > 1:
            return float(filler)
    return None
