"""Draw subjects' points and evaluate them, a few subjects at a time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.integration.adapt import Effort, propose
from rlpipe.estimators.integration.measure import explore, measure
from rlpipe.estimators.integration.proposal import Proposal, Shifts
from rlpipe.estimators.integration.refine import Plan
from rlpipe.estimators.integration.stored import VALUES_AT_ONCE, Population, Stored, chunks
from rlpipe.model import Likelihood
from rlpipe.numerics.lattice import lattice

EXPLORING_POINTS = {1: 64, 2: 128}
MOST_EXPLORING_POINTS = 256
N_PEERS = 48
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


def redraw(subjects: Subjects, stored: Stored, slots: Tensor, wanted: Plan) -> list[Stored]:
    """The stale ones among `slots` [problem, subject] of `stored`, in runs. `subjects` are those."""
    (rows, columns), peers, slots = wanted.stale.nonzero().T, slots, slots[wanted.stale]
    own, defence = wanted.own[wanted.stale], wanted.defence[wanted.stale]
    parts, n_others = [], subjects.anchor.mean.shape[1] - subjects.anchor.factor.shape[1]
    for some in chunks((own + defence + stored.counts[slots] + n_others) * stored.slopes[0].numel(), ROOM):
        likelihood, units, anchor = subjects.among(some)
        shifts = subjects.shifts(some)

        def guesses(few: Tensor, some: slice = some, anchor: Population = anchor, shifts: Shifts = shifts) -> Tensor:
            """Where other subjects are, since a ridge that one lies on is often everyone's; then anywhere."""
            first = columns[some][few] + N_PEERS * subjects.draws[some][few]
            others = peers[
                rows[some][few, None], (first[:, None] + torch.arange(N_PEERS, device=few.device)) % peers.shape[1]
            ]
            offsets = (stored.centre[others] - stored.anchor[others])[:, :, : anchor.factor.shape[1]]
            standard = torch.linalg.solve_triangular(anchor.factor[few], offsets.mT, upper=False).mT
            return torch.cat([standard, shifts.starts()[few]], 1)

        proposal = propose(likelihood, units, stored, slots[some], anchor, Effort(own[some], defence[some], guesses))
        parts.append(measure(likelihood, units, anchor, proposal.draw(shifts)))
    return parts
