"""A family's parameters: their ranges, links, starting values and typical values."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Link:
    """The map between a parameter's natural range and the real line on which its formula lives."""

    kind: Literal["identity", "log", "logit", "probit"]
    lower: float = -math.inf
    upper: float = math.inf

    def to_natural(self, predictor: Tensor) -> Tensor:
        if self.kind == "identity":
            return predictor
        if self.kind == "log":
            return self.lower + predictor.exp()
        share = predictor.sigmoid() if self.kind == "logit" else torch.erfc(predictor / -math.sqrt(2)) / 2
        return self.lower + (self.upper - self.lower) * share

    def to_predictor(self, natural: Tensor) -> Tensor:
        if self.kind == "identity":
            return natural
        if self.kind == "log":
            return (natural - self.lower).log()
        share = (natural - self.lower) / (self.upper - self.lower)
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


def rate(meaning: str, typical: float, sd: float = 0.5) -> Parameter:
    """A parameter between 0 and 1."""
    return Parameter(meaning, typical, sd, Link("logit", 0, 1))


def positive(meaning: str, typical: float, sd: float = 0.3, payoff_power: int = 0) -> Parameter:
    return Parameter(meaning, typical, sd, Link("log", 0), payoff_power)


def real(meaning: str, typical: float, sd: float = 0.5, payoff_power: int = 0) -> Parameter:
    return Parameter(meaning, typical, sd, Link("identity"), payoff_power)
