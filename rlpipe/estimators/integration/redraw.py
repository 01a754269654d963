"""Draw subjects' points and evaluate them, a few subjects at a time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.integration.adapt import Effort, propose
from rlpipe.estimators.integration.measure import explore, measure
from rlpipe.estimators.integration.proposal import Proposal, Shifts
from rlpipe.estimators.integration.stored import VALUES_AT_ONCE, Population, Stored, chunks
from rlpipe.model import Likelihood
from rlpipe.numerics.lattice import lattice

EXPLORING_POINTS = {1: 64, 2: 128}
MOST_EXPLORING_POINTS = 256
ROOM = 8 * VALUES_AT_ONCE  # the kernel and the search for peaks gain from more subjects than the cache holds


class Subjects(NamedTuple):
    likelihood: Likelihood
    units: Tensor
    anchor: Population
    draws: Tensor
    """How often each one's problem has drawn before."""

    def among(self, some: slice) -> tuple[Likelihood, Tensor, Population]:
        return self.likelihood, self.units[some], self.anchor.among(some)

    def shifts(self, some: slice) -> Shifts:
        n_subjects = self.likelihood.units.shape[1]
        return Shifts.of(self.units[some] % n_subjects, n_subjects, self.anchor.factor.shape[1], self.draws[some])


def first_look(subjects: Subjects) -> Stored:
    """At points from the population alone, which should be a broad one, so that every bump is met."""
    q, parts = subjects.anchor.factor.shape[1], []
    block = lattice(q, subjects.units.device).block
    counts = torch.full_like(subjects.units, math.ceil(EXPLORING_POINTS.get(q, MOST_EXPLORING_POINTS) / block))
    for some in chunks(counts * block * subjects.anchor.mean.shape[1], ROOM):
        parts.append(
            explore(*subjects.among(some), Proposal.of_population(counts[some], q).draw(subjects.shifts(some)))
        )
    return Stored.joined(parts)


def redraw(subjects: Subjects, stored: Stored, slots: Tensor, own: Tensor, defence: Tensor) -> list[Stored]:
    """In runs of subjects. `slots` are their present places in `stored`, and the last two are numbers of blocks."""
    parts, n_others = [], subjects.anchor.mean.shape[1] - subjects.anchor.factor.shape[1]
    for some in chunks((own + defence + stored.counts[slots] + n_others) * stored.slopes[0].numel(), ROOM):
        likelihood, units, anchor = subjects.among(some)
        shifts = subjects.shifts(some)
        proposal = propose(
            likelihood, units, stored, slots[some], anchor, Effort(own[some], defence[some], shifts.starts())
        )
        parts.append(measure(likelihood, units, anchor, proposal.draw(shifts)))
    return parts
