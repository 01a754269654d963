"""How fine a rule each subject needs.

Subjects' errors add up while standard errors shrink, so more subjects need finer rules. A search needs those only to
correct its course. It takes its many steps on *working* rules, as fine as a study of the usual size would need, and the
*final* rules give or correct all that is reported.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.numerics.optimise import information, probe


class Target(NamedTuple):
    """How much the next finer rule may change the log-likelihood, and any estimate in standard errors."""

    errors: tuple[float, float]
    cheap_nodes: int
    """Past this many, each digit costs dearly, so the target widens..."""
    slack: float
    """...up to this factor."""
    adding: float
    """The power of the number of subjects with which their errors add up."""


class Growth(NamedTuple):
    """Past this many subjects, a target's two errors grow with these powers of their number."""

    n_subjects: int
    powers: tuple[float, float]


TARGETS = {"quadrature": Target((0.02, 0.02), 64, 5, 1), "importance": Target((0.4, 0.1), 512, 2.5, 0.5)}
WORKING, FINAL = Growth(40, (1, 0.5)), Growth(100, (1, 0.25))


class Verdict(NamedTuple):
    error: Tensor
    """[problem, 2]: how far the finer rules moved the log-likelihood, and the estimates in standard errors."""
    climb: Tensor
    """[problem, subject]: who needs a finer rule."""
    accurate: Tensor


@dataclass
class Ascent:
    """Each subject's value and gradient [problem, subject, 1 + coordinate] at x, under its rung's rule and the next."""

    marginal: Marginal
    problems: Tensor
    x: Tensor
    inverse: Tensor
    """Of the information, which gives the standard errors."""
    rungs: Tensor
    coarse: Tensor
    fine: Tensor

    @classmethod
    def of(cls, marginal: Marginal, problems: Tensor, x: Tensor, inverse: Tensor) -> "Ascent":
        rungs = marginal.rungs[problems]
        if len(marginal.node_counts) == 1:
            return cls(marginal, problems, x, inverse, rungs, *[marginal.by_subject(problems, x, rungs)] * 2)
        both = marginal.by_subject(problems.repeat(2), x.repeat(2, 1), torch.cat([rungs, rungs + 1]))
        return cls(marginal, problems, x, inverse, rungs, *both.chunk(2))

    def among(self, some: Tensor) -> "Ascent":
        return Ascent(self.marginal, *(rows[some] for rows in vars(self).values() if isinstance(rows, Tensor)))

    def gradient(self) -> Tensor:
        """Of each problem, under the finer rules."""
        weights, extra = self.marginal.weights[self.problems, :, None], self.marginal.extra(self.problems, self.x)[2]
        return (self.fine[:, :, 1:] * weights).sum(1) + extra

    def judge(self, growth: Growth) -> Verdict:
        marginal, x, n_subjects = self.marginal, self.x, self.rungs.shape[1]
        target, change = TARGETS[marginal.method], self.fine - self.coarse
        moves = (change[:, :, 1:] * marginal.weights[self.problems, :, None]).bmm(self.inverse)
        parts = torch.cat([change[:, :, :1], moves * self.inverse.diagonal(0, 1, 2)[:, None].rsqrt()], 2)
        error = torch.maximum(parts.sum(1).abs(), parts.norm(dim=1))  # errors that happen to cancel show no accuracy

        excess_size = max(1, n_subjects / growth.n_subjects)
        in_value, in_moves = (e * excess_size**power for e, power in zip(target.errors, growth.powers, strict=True))
        tolerance = x.new_tensor([in_value] + [in_moves] * x.shape[1])
        blame, excess = (parts.abs() / tolerance).amax(2), (error / tolerance).amax(1)
        nodes = x.new_tensor(marginal.node_counts)[self.rungs].mean(1)
        slack = (nodes / target.cheap_nodes).sqrt().clamp(1, target.slack)
        share = torch.minimum(slack / n_subjects**target.adding, blame.mean(1)) * 0.8
        # However many others there are, each subject's own estimates rest on its own integral.
        alone = change[:, :, 0].abs() > target.errors[0] * slack[:, None]
        climb = alone | ((excess > slack)[:, None] & (blame > share[:, None]))
        climb &= self.rungs + 2 < len(marginal.node_counts)
        return Verdict(torch.stack([error[:, 0], error[:, 1:].amax(1)], 1), climb, excess <= target.slack)

    def sharpen(self) -> Verdict:
        """Move up the ladder until the final targets are met, and make those the marginal's final rules."""
        while (verdict := self.judge(FINAL)).climb.any():
            climb, live = verdict.climb, verdict.climb.any(1)
            self.rungs.add_(climb)
            finer = self.marginal.by_subject(self.problems[live], self.x[live], ((self.rungs + 1) * climb)[live])
            self.coarse[climb], self.fine[climb] = self.fine[climb], finer[climb[live]]
        self.marginal.finer[self.problems] = self.rungs - self.marginal.rungs[self.problems]
        return verdict


def final_information(marginal: Marginal, problems: Tensor, x: Tensor, steps: Tensor) -> Tensor:
    """Only many subjects need finer final rules. Their likelihood is so nearly quadratic that one side will do."""
    found, apart = torch.diag_embed(steps), marginal.finer[problems].any(1)
    if not apart.all():
        found[~apart] = information(marginal, problems[~apart], x[~apart], steps[~apart])
    if apart.any():
        found[apart] = probe(marginal.final(), problems[apart], x[apart], steps[apart] / 3)[2]
    return found.nan_to_num(0, 0, 0)


class Corrected:
    """The working rules' objective, plus a plane.

    The plane gives it the final rules' value and gradient at the first point after each `anchor`.
    """

    def __init__(self, marginal: Marginal, n_coordinates: int) -> None:
        self.marginal = marginal
        self.heights = marginal.weights.new_zeros(len(marginal.units))
        self.slopes = marginal.weights.new_zeros(len(marginal.units), n_coordinates)
        self.due = torch.zeros_like(self.heights, dtype=torch.bool)

    def anchor(self, problems: Tensor, x: Tensor) -> None:
        self.marginal.anchor(problems, x)
        self.due[problems] = self.marginal.finer[problems].any(1)

    def __call__(self, problems: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.marginal(problems, x)
        if (due := self.due[problems]).any():
            some = problems[due]
            final_value, final_gradient = self.marginal.final()(some, x[due])
            self.slopes[some] = final_gradient - gradient[due]
            self.heights[some] = final_value - value[due] - (self.slopes[some] * x[due]).sum(1)
            self.due[some] = False
        slopes = self.slopes[problems]
        return value + self.heights[problems] + (slopes * x).sum(1), gradient + slopes
