"""A family's parameters: their ranges, links, starting values and typical values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from rlpipe.errors import InputError

LINEAR, CUBIC = 1.5976, 0.07056  # of Stan's Phi_approx, which is hBayesDM's link


@dataclass(frozen=True)
class Link:
    """The map between a parameter's natural range and the real line on which its formula lives."""

    kind: Literal["identity", "log", "logit", "probit", "probit_approx"]
    lower: float = -math.inf
    upper: float = math.inf

    def to_natural(self, predictor: Tensor) -> Tensor:
        if self.kind == "identity":
            return predictor
        if self.kind == "log":
            return self.lower + predictor.exp()
        if self.kind == "probit_approx":
            predictor = predictor * (LINEAR + CUBIC * predictor * predictor)
        share = torch.erfc(predictor / -math.sqrt(2)) / 2 if self.kind == "probit" else predictor.sigmoid()
        return self.lower + (self.upper - self.lower) * share

    def to_predictor(self, natural: Tensor) -> Tensor:
        if self.kind == "identity":
            return natural
        if self.kind == "log":
            return (natural - self.lower).log()
        share = (natural - self.lower) / (self.upper - self.lower)
        if self.kind == "probit_approx":  # the cubic's one real root
            reach = math.sqrt(LINEAR / (3 * CUBIC))
            return 2 * reach * ((1.5 * share.logit() / (LINEAR * reach)).asinh() / 3).sinh()
        return share.logit() if self.kind == "logit" else torch.special.ndtri(share)

    def __call__(self, natural: float) -> float:
        return float(self.to_predictor(torch.tensor(natural, dtype=torch.float64)))

    def __str__(self) -> str:
        plain = self.kind == "identity" or (self.lower == 0 and self.upper in (1, math.inf))
        return self.kind if plain else f"{self.kind} on ({self.lower:g}, {self.upper:g})"


@dataclass(frozen=True)
class Parameter:
    meaning: str
    typical: float
    """A usual population value, on the natural scale. Searches start around it."""
    sd: float = 0.5
    """A usual spread between subjects, on the link scale."""
    link: Link = Link("identity")
    payoff_power: int = 0
    """How it scales with the payoffs: 1 for a value, -1 for an inverse temperature."""
    default: float | str | None = None
    """Unless the config names the parameter, it is fixed at this number, or tied to this other parameter."""
    why_fixed: str = ""
    """Shown beside a default that is there because the usual task cannot identify the parameter."""
    when: str | None = None
    """An option without which the parameter keeps its default, and with which it is estimated."""


def check_declared(parameters: object) -> None:
    if not isinstance(parameters, Mapping):
        raise InputError("`parameters` must be a dict, as in {'alpha': rate('learning rate', 0.3)}.")
    for name, parameter in parameters.items():
        if not isinstance(parameter, Parameter):
            raise InputError(f"declare '{name}' with rate, positive, bounded or real: rate('meaning', 0.3).")


def rate(meaning: str, typical: float, sd: float = 0.5, **rest: Any) -> Parameter:
    """A parameter between 0 and 1. The keywords are the other fields of `Parameter`."""
    return bounded(meaning, typical, 0, 1, sd, **rest)


def bounded(meaning: str, typical: float, lower: float, upper: float, sd: float = 0.5, **rest: Any) -> Parameter:
    return Parameter(meaning, typical, sd, Link("logit", lower, upper), **rest)


def positive(meaning: str, typical: float, sd: float = 0.3, **rest: Any) -> Parameter:
    return Parameter(meaning, typical, sd, Link("log", 0), **rest)


def real(meaning: str, typical: float, sd: float = 0.5, **rest: Any) -> Parameter:
    return Parameter(meaning, typical, sd, Link("identity"), **rest)
