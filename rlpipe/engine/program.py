"""What an engine runs: a step function, over sequences of rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from torch import Tensor

Result = Literal["gradient", "values", "outputs"]
"""What a kernel gives: each lane's log-likelihood with its gradient, that alone, or every row's outputs."""


@dataclass(frozen=True)
class Lookup:
    """State kept in a table. Each trial sees the rows whose numbers stand in the data columns `keys`.

    Where two keys name the same row, the first one's update stands.
    """

    width: int
    n_rows: int
    keys: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Two PyTorch functions of flat float64 vectors, for one learner.

    `initial(coefficients, first_row)` gives the plain state, then one starting row for each lookup.
    `step(state, coefficients, row)` gives the next state, the log-likelihood and any outputs. Its state is
    the plain state, then each lookup's rows in the order of its keys.
    """

    initial: Callable[[Tensor, Tensor], Tensor]
    step: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
    n_coefficients: int
    n_columns: int
    n_plain: int
    lookups: tuple[Lookup, ...] = ()

    @property
    def n_state(self) -> int:
        return self.n_plain + sum(lookup.width * len(lookup.keys) for lookup in self.lookups)


@dataclass(frozen=True)
class Sequences:
    """Rows in learning order. The state restarts with each sequence; a unit's sequences share coefficients."""

    rows: Tensor  # [row, column]
    sequence_starts: Tensor  # [sequence + 1], into rows
    unit_starts: Tensor  # [unit + 1], into sequences
    _copies: dict[str, list[Tensor]] = field(default_factory=dict, init=False)

    def on(self, device: str) -> list[Tensor]:
        """The arrays in the order in which a kernel takes them, copied to the device once."""
        if device not in self._copies:
            self._copies[device] = [
                x.to(device).contiguous() for x in (self.unit_starts, self.sequence_starts, self.rows)
            ]
        return self._copies[device]

    @cached_property
    def longest(self) -> int:
        return int(self.sequence_starts.diff().max())

    @cached_property
    def most_rows(self) -> int:
        """Of a unit."""
        return int(self.sequence_starts[self.unit_starts].diff().max())

    @property
    def mean_rows(self) -> float:
        """Of a unit."""
        return len(self.rows) / (len(self.unit_starts) - 1)


@dataclass(frozen=True)
class Backend:
    engine: Literal["fused", "eager"] = "fused"
    device: Literal["cpu", "cuda"] = "cpu"
    threads: int = 1
    may_move: bool = False
    """Whether work that a GPU would do faster may go to one."""


class Engine(Protocol):
    name: str
    compile_seconds: float
    """So far. A kernel for large calls is compiled when the first one comes."""
    program: Program

    def likelihood(self, data: Sequences, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood [job, lane] and its gradient, for coefficients [job, coefficient, lane].

        Job j runs over the sequences of `units[j]`.
        """

    def values(self, data: Sequences, units: Tensor, coefficients: Tensor) -> Tensor:
        """The same log-likelihood, without the gradient."""

    def outputs(self, data: Sequences, coefficients: Tensor) -> Tensor:
        """Each row's log-likelihood and then its outputs [row, 1 + output], at [unit, coefficient]."""
