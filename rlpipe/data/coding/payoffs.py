"""Code what was received, and what each option would have paid."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data.cells import as_numbers, numbers
from rlpipe.data.coding.roles import Role
from rlpipe.data.messages import Problems, holding, some
from rlpipe.errors import InputError

ENOUGH = 10  # payoffs received, for it to be no accident that none was ever forgone


def code_payoffs(
    frame: pl.DataFrame, name: str, role: Role, option: pl.Series, n_options: int, scored: pl.Series
) -> list[pl.Series]:
    """The payoff received, then each option's if the data have them. `option` is null on a missed trial."""
    if len(role.names) == 1:
        received = numbers(frame, role.name, scored, role.key, f"the {name} received")
        return [_where_chosen(received, option).alias(name)]
    if len(role.names) != n_options:
        raise InputError(
            f"`{name}` has {len(role.names)} columns for {n_options} options. Name one for each option, or "
            "one that holds what was received.",
            role.key,
        )
    columns = [as_numbers(frame[column]).alias(f"{name}_{k}") for k, column in enumerate(role.names)]
    received = pl.concat(columns).gather(option * frame.height + pl.int_range(frame.height, eager=True))
    if (received.is_null() & scored).any():
        problems = Problems()
        for k, column in enumerate(role.names):
            with problems.noted():
                numbers(frame, column, scored & option.eq_missing(k), role.key, "the chosen option's payoff")
        problems.raise_any()
    return [received.alias(name), *columns]


def _where_chosen(values: pl.Series, option: pl.Series) -> pl.Series:
    return values.set(option.is_null(), None) if option.has_nulls() else values


def why_no_schedule(frame: pl.DataFrame, coded: pl.DataFrame, outcomes: dict[str, Role]) -> str | None:
    """Why a simulated subject who chose differently could not be paid from these data."""
    scored, differ = coded["scored"], False
    for name, role in outcomes.items():
        if len(role.names) == 1:
            return f"column '{role.name}' holds only the outcome received, not what each option would pay"
        for k, column in enumerate(role.names):
            payoff = coded[f"{name}_{k}"]
            if payoff.has_nulls() and (blank := payoff.is_null() & scored).any():
                return f"an option that was not chosen has no payoff ({holding(frame, column, blank)})"
            differ = differ or ((payoff != coded[name]) & scored).any()
        payoffs = coded.filter(scored).select(f"{name}_{k}" for k in range(len(role.names))).to_numpy()
        if (filler := _filler(payoffs, coded[name].filter(scored).to_numpy())) is not None:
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
