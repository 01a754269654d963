"""Pieces that several families share."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rlpipe.data import Layout
from rlpipe.families.base import State, Values
from rlpipe.families.parameters import Parameter, positive, rate, real
from rlpipe.families.trial import Trial

Q0 = real("initial value", 0.5, 0.2, payoff_power=1, default=0)
LEARNING_RATE = rate("learning rate", 0.35)
LAPSE = rate("share of choices made at random", 0.1)


def inverse_temperature(typical: float) -> Parameter:
    return positive("inverse temperature", typical, payoff_power=-1)


def initial_values(p: Values) -> dict[str, list[Tensor]]:
    return {"q": [p.q0] * p.n_options}


def delta_rule(s: State, trial: Trial, chosen: Tensor, target: Tensor, step_size: Tensor) -> None:
    """Move the chosen option's value, in `s.q`, towards the target."""
    pe = target - s.q @ chosen
    trial.record(pe=pe)
    s.q = s.q + step_size * pe * chosen


def by_sign(signed: Tensor, at_least_zero: Tensor, negative: Tensor) -> Tensor:
    return torch.where(signed >= 0, at_least_zero, negative)


def hbayesdm(
    labels: list[Any] | None = None, derive: Mapping[str, str] | None = None, **roles: Any
) -> dict[str, Layout]:
    """That package's layout. `labels` are those of the choice, in option order."""
    columns = {"subject": "subjID", "choice": "choice", **roles}
    return {"hbayesdm": Layout(columns, {"choice": labels} if labels else {}, derive or {})}


OUTCOME_LAYOUT = hbayesdm(reward="outcome")
NET_LAYOUT = hbayesdm(reward="net", derive={"net": "gain - ABS(loss)"})
SAME_IN_HBAYESDM = {"hBayesDM": "the same name and parameters"}
SAME_IN_FRMTMB = {"frmtmb.learn": "the same name and parameters"}
