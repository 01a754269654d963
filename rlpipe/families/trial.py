"""What a family's function sees of one trial. The same calls score data and simulate it."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import reduce
from typing import Literal

import torch
from torch import Tensor

from rlpipe.data import Kinds
from rlpipe.errors import InputError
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
        kinds: Kinds,
        *,
        simulating: bool,
        always_played: bool,
    ) -> None:
        self._read, self._sizes, self._paid_by, self._kinds = read, sizes, paid_by, kinds
        self._simulating, self._always_played = simulating, always_played
        self.minds_feedback = False
        """Whether the family has asked for `feedback`, and so decides for itself what happens without it."""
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
        return self._flag("played")

    @property
    def forced(self) -> Tensor:
        """True where the choice was forced. `choose` then gives that choice, and adds nothing to the likelihood."""
        return self._flag("played") & ~self._flag("scored") if self._kinds.forced else torch.tensor(False)

    @property
    def feedback(self) -> Tensor:
        """False where no outcome was shown. A family that never asks has its values held there for it."""
        self.minds_feedback = True
        return self._flag("with_feedback") if self._kinds.feedback else torch.tensor(True)

    def choose(self, rule: Rule, role: str = "choice") -> Tensor:
        """The option chosen, one-hot: scored when fitting, drawn when simulating. Zeros if unscored."""
        chosen = self.observe(rule, role)
        # An unscored trial is given a stand-in, since a masked NaN would still poison the gradient.
        scorable = self._if_counted(role, chosen, one_hot(chosen.new_zeros(()), len(chosen)))
        measures = (self._if_counted(role, self.responses[measure], 1.0) for measure in rule.measures)
        self.log_probs.append(self._if_counted(role, rule.log_prob(scorable, *measures), 0.0))
        self.scored_roles = [*self.scored_roles, role, *rule.measures]  # a new list, which no copy of the trial shares
        return chosen

    def observe(self, rule: Rule, role: str) -> Tensor:
        """Like `choose`, for an event that the task decides, so that it adds nothing to the likelihood."""
        roles = (role, *rule.measures)
        if self._simulating:
            self.responses.update(zip(roles, map(self._unless_given, roles, rule.sample(self._uniform)), strict=True))
        else:
            self.responses.update({name: self._read("coded", name) for name in roles})
        return self._if_played(one_hot(self.responses[role], self._sizes[role]), 0.0)

    def response(self, role: str = "choice") -> Tensor:
        """The response made, one-hot, on a skipped trial too. Zeros on a missed one."""
        made = one_hot(self.responses[role], self._sizes[role])
        return made if self._always_played else made * (1 - self._read("coded", "missed"))

    def reward(self, role: str = "reward") -> Tensor:
        """The payoff of the option chosen. Zero if unscored, or without feedback."""
        if not self._simulating:
            return self._if_paid(self._read("coded", role))
        option = self._option()
        return self._if_paid(self._each_payoff(role, len(option)) @ option)

    def payoffs(self) -> tuple[Tensor, Tensor]:
        """Every option's reward, and 1 for each that was seen. Both are zero for one that was not."""
        if not self._kinds.forgone:
            raise InputError(
                "this model learns from the options not chosen. Name what they were seen to pay as `columns.forgone`, "
                "which may list the same columns as `reward`."
            )
        option = self._option()
        seen = self._if_paid(torch.where(self._flag("with_forgone"), 1.0, option))
        return seen * torch.where(option > 0, self.reward(), self._each_payoff("reward", len(option))), seen

    def record(self, **values: Tensor) -> None:
        """Add columns to the trace, beside the state, which is always there."""
        self.records.update(values)

    def _uniform(self) -> Tensor:
        self._n_draws += 1
        return self._read("draw", str(self._n_draws))

    def _flag(self, name: str) -> Tensor:
        return self._read("coded", name) > 0

    def _option(self) -> Tensor:
        """The one that pays, one-hot."""
        return reduce(lambda a, b: torch.outer(a, b).flatten(), map(self.response, self._paid_by))

    def _each_payoff(self, role: str, n_options: int) -> Tensor:
        return torch.stack([self._read("coded", f"{role}_{k}") for k in range(n_options)])

    def _unless_given(self, role: str, drawn: Tensor) -> Tensor:
        """A simulation keeps a forced response, and leaves a blank one blank."""
        if role in self._kinds.sometimes_blank:
            drawn = torch.where(self._flag(f"with_{role}"), drawn, -1.0)
        return torch.where(self.forced, self._read("coded", role), drawn) if self._kinds.forced else drawn

    def _if_played(self, value: Tensor, otherwise: Tensor | float) -> Tensor:
        return value if self._always_played else torch.where(self._flag("played"), value, otherwise)

    def _if_counted(self, role: str, value: Tensor, otherwise: Tensor | float) -> Tensor:
        if role in self._kinds.sometimes_blank:
            value = torch.where(self._flag(f"with_{role}"), value, otherwise)
        if self._kinds.forced:
            return torch.where(self._flag("scored"), value, otherwise)
        return self._if_played(value, otherwise)

    def _if_paid(self, value: Tensor) -> Tensor:
        value = self._if_played(value, 0.0)
        return torch.where(self._flag("with_feedback"), value, 0.0) if self._kinds.feedback else value


def imagine(trial: Trial) -> Trial:
    """A copy on which responses are drawn. What a step learns from it is to be thrown away, so any payoff will do."""
    imagined = copy(trial)
    imagined._simulating, imagined.responses, imagined.log_probs, imagined.records = True, {}, [], {}
    vars(imagined)["reward"] = lambda role="reward": trial.scored.double()
    return imagined
