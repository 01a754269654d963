"""Data sets on one model's design, and their likelihood."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from rlpipe.engine import LANES, Engine, Sequences
from rlpipe.errors import InputError
from rlpipe.model.learner import Learner
from rlpipe.model.model import NO_LIKELIHOOD, Coded, Model
from rlpipe.model.predictors import Array
from rlpipe.numerics.tensors import each


@dataclass(frozen=True)
class Likelihood:
    """The likelihood of `n_sets` data sets. Each subject of each is one of its `units`.

    Nothing is compiled until it is needed, so an estimator that only simulates can read the data sets from it.
    """

    model: Model
    simulated: Coded = field(default_factory=dict)
    """Empty for the model's own trials."""

    @property
    def n_sets(self) -> int:
        return len(self.simulated["choice"]) if self.simulated else 1

    @cached_property
    def units(self) -> Tensor:
        """[data set, subject], on the model's device. An estimator keeps its state beside them."""
        n_subjects = len(self.model.subjects)
        return torch.arange(self.n_sets * n_subjects, device=self.model.backend.device).view(-1, n_subjects)

    @property
    def engine(self) -> Engine:
        return self._prepared[1]

    @property
    def data(self) -> Sequences:
        return self._prepared[2]

    def column(self, name: str) -> Array:
        """[data set, row]. A column that all the data sets share comes once."""
        if name in self.simulated:
            return self.simulated[name]
        return self.model.trials.coded[name].cast(pl.Float64).to_numpy()[None]

    @cached_property
    def _prepared(self) -> tuple[Learner, Engine, Sequences]:
        if self.simulated and (displays := self.model.trials.displays) and displays.sharing:
            raise InputError(NO_LIKELIHOOD.format("a simulated response may belong to several of the cues shown"))
        if self.model.why_no_likelihood:
            raise InputError(self.model.why_no_likelihood)
        with torch.inference_mode(False), torch.enable_grad():  # the tracer needs autograd
            return self.model.prepare("likelihood", self.n_sets, self.simulated)

    def __call__(self, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood [job, lane] and its gradient, at coefficients [job, coefficient, lane]."""
        return self.engine.likelihood(self.data, units, coefficients)

    def values(self, units: Tensor, coefficients: Tensor) -> Tensor:
        """The same without the gradient, which takes about half the time."""
        return self.engine.values(self.data, units, coefficients)

    def at_points(self, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """At points [point, coefficient]. Neighbours of one unit share a pass over its trials."""
        _, runs, counts = units.unique_consecutive(return_inverse=True, return_counts=True)
        rank = each(units) - (counts.cumsum(0) - counts)[runs]
        lane = rank % LANES
        first = lane == 0
        job = first.cumsum(0) - 1
        lanes = coefficients[first, :, None].repeat(1, 1, LANES)
        lanes[job, :, lane] = coefficients
        values, gradients = self(units[first], lanes)
        return values[job, lane], gradients[job, :, lane]
