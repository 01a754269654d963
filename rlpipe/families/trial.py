"""What a family's function sees of one trial. The same calls score data and simulate it."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import reduce
from typing import Literal

import torch
from torch import Tensor

from rlpipe.families.rules import Rule

Source = Literal["coded", "data", "draw", "design", "key"]
Read = Callable[[Source, str], Tensor]


def one_hot(index: Tensor, size: int) -> Tensor:
    """All zeros if the index is out of range, as a missing response's is."""
    return (index == torch.arange(size, device=index.device)).to(torch.float64)


class Trial:
    def __init__(
        self,
        read: Read,
        sizes: Mapping[str, int],
        paid_by: tuple[str, ...],
        *,
        simulating: bool,
        always_scored: bool,
    ) -> None:
        self._read, self._sizes, self._paid_by = read, sizes, paid_by
        self._simulating, self._always_scored = simulating, always_scored
        self._n_draws = 0
        self.responses: dict[str, Tensor] = {}
        self.log_probs: list[Tensor] = []
        self.scored_roles: list[str] = []
        self.records: dict[str, Tensor] = {}

    def __getitem__(self, column: str) -> Tensor:
        """This trial's value in any numeric column of the data."""
        return self._read("data", column)

    @property
    def scored(self) -> Tensor:
        """False on a missed or skipped trial. Only a family with `sees_unscored` meets one."""
        return self._read("coded", "scored") > 0

    def choose(self, rule: Rule, role: str = "choice") -> Tensor:
        """The option chosen, one-hot: scored when fitting, drawn when simulating. Zeros if unscored."""
        chosen = self.observe(rule, role)
        # An unscored trial is given a stand-in, since a masked NaN would still poison the gradient.
        scorable = self._if_scored(chosen, one_hot(chosen.new_zeros(()), len(chosen)))
        measures = (self._if_scored(self.responses[measure], 1.0) for measure in rule.measures)
        self.log_probs.append(self._if_scored(rule.log_prob(scorable, *measures), 0.0))
        self.scored_roles = [*self.scored_roles, role, *rule.measures]  # a new list, which no copy of the trial shares
        return chosen

    def observe(self, rule: Rule, role: str) -> Tensor:
        """Like `choose`, for an event that the task decides, so that it adds nothing to the likelihood."""
        roles = (role, *rule.measures)
        values = rule.sample(self._uniform) if self._simulating else [self._read("coded", r) for r in roles]
        self.responses.update(zip(roles, values, strict=True))
        return self._if_scored(one_hot(self.responses[role], self._sizes[role]), 0.0)

    def response(self, role: str = "choice") -> Tensor:
        """The response made, one-hot, on a skipped trial too. Zeros on a missed one."""
        made = one_hot(self.responses[role], self._sizes[role])
        return made if self._always_scored else made * (1 - self._read("coded", "missed"))

    def reward(self, role: str = "reward") -> Tensor:
        """The payoff of the option chosen. Zero if unscored."""
        if not self._simulating:
            return self._if_scored(self._read("coded", role), 0.0)
        option = reduce(lambda a, b: torch.outer(a, b).flatten(), map(self.response, self._paid_by))
        payoffs = torch.stack([self._read("coded", f"{role}_{k}") for k in range(len(option))])
        return self._if_scored(payoffs @ option, 0.0)

    def record(self, **values: Tensor) -> None:
        """Add columns to the trace, beside the state, which is always there."""
        self.records.update(values)

    def _uniform(self) -> Tensor:
        self._n_draws += 1
        return self._read("draw", str(self._n_draws))

    def _if_scored(self, value: Tensor, otherwise: Tensor | float) -> Tensor:
        return value if self._always_scored else torch.where(self.scored, value, otherwise)


def imagine(trial: Trial) -> Trial:
    """A copy on which responses are drawn. What a step learns from it is to be thrown away, so any payoff will do."""
    imagined = copy(trial)
    imagined._simulating, imagined.responses, imagined.log_probs, imagined.records = True, {}, [], {}
    vars(imagined)["reward"] = lambda role="reward": trial.scored.double()
    return imagined
