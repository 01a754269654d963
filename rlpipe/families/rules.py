"""Choice rules: each scores an observed response and draws a new one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

Uniform = Callable[[], Tensor]
TINY = 1e-300  # keeps a logarithm or a root, and its derivative, finite at zero


class Rule:
    """A distribution over options, and perhaps over measures, such as a response time, that come with one."""

    measures: ClassVar[tuple[str, ...]] = ()

    def log_prob(self, chosen: Tensor, /) -> Tensor:
        """The log probability of the one-hot `chosen`. A rule with measures takes those next."""
        raise NotImplementedError

    def probabilities(self) -> Tensor:
        raise NotImplementedError

    def sample(self, uniform: Uniform) -> tuple[Tensor, ...]:
        """The index of the option drawn, then the measures."""
        return ((self.probabilities().cumsum(0)[:-1] < uniform()).sum(dtype=torch.float64),)


class TensorRule(Rule):
    """One whose fields are all tensors. A plain number, or a list, may be given for any."""

    def __post_init__(self) -> None:
        vars(self).update({name: _as_tensor(value) for name, value in vars(self).items()})


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, list | tuple):
        return torch.stack([_as_tensor(item) for item in value])
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


@dataclass
class Softmax(TensorRule):
    """Each option's probability is proportional to the exponential of its utility."""

    utilities: Tensor

    def log_prob(self, chosen: Tensor, /) -> Tensor:
        # Written out so that the value and its derivative share their exponentials.
        if len(self.utilities) == 2:
            regret = (self.utilities[1] - self.utilities[0]) * (chosen[0] - chosen[1])
            worse = regret > 0
            return -torch.where(worse, regret, 0) - (1 + torch.where(worse, -regret, regret).exp()).log()
        shifted = self.utilities - self.utilities.detach().amax()
        return torch.where(chosen > 0, shifted, 0).sum() - shifted.exp().sum().log()

    def probabilities(self) -> Tensor:
        return self.utilities.softmax(0)


@dataclass
class Lapsing(TensorRule):
    """A softmax, except that a share `lapse` of choices are made at random."""

    utilities: Tensor
    lapse: Tensor

    def log_prob(self, chosen: Tensor, /) -> Tensor:
        if len(self.utilities) == 2:
            intended = ((self.utilities[1] - self.utilities[0]) * (chosen[1] - chosen[0])).sigmoid()
        else:
            weights = (self.utilities - self.utilities.detach().amax()).exp()
            intended = weights @ chosen * weights.sum().reciprocal()
        return self._mixed(intended).log()

    def probabilities(self) -> Tensor:
        return self._mixed(self.utilities.softmax(0))

    def _mixed(self, intended: Tensor) -> Tensor:
        return (1 - self.lapse) * intended + (self.lapse / len(self.utilities) + TINY)


@dataclass
class Categorical(TensorRule):
    """Options with the given probabilities."""

    shares: Tensor

    def log_prob(self, chosen: Tensor, /) -> Tensor:
        return (self.shares @ chosen).log()

    def probabilities(self) -> Tensor:
        return self.shares
