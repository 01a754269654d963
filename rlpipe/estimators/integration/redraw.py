"""Draw subjects' points and evaluate them, a few subjects at a time."""

import math
from functools import partial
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
N_PEERS = 64
MIDDLE = 2.5  # the spread of guesses around zero on a link scale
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
    (rows, columns), own, defence = wanted.stale.nonzero().T, wanted.own[wanted.stale], wanted.defence[wanted.stale]
    places, parts = slots[rows, columns], []
    n_others = subjects.anchor.mean.shape[1] - subjects.anchor.factor.shape[1]
    for some in chunks((own + defence + stored.counts[places] + n_others) * stored.slopes[0].numel(), ROOM):
        (likelihood, units, anchor), shifts = subjects.among(some), subjects.shifts(some)
        turn = (columns + N_PEERS * subjects.draws)[some, None] + torch.arange(N_PEERS, device=slots.device)
        guesses = partial(_guesses, stored, slots[rows[some, None], turn % slots.shape[1]], anchor, shifts)
        proposal = propose(likelihood, units, stored, places[some], anchor, Effort(own[some], defence[some], guesses))
        parts.append(measure(likelihood, units, anchor, proposal.draw(shifts)))
    return parts


def _guesses(stored: Stored, peers: Tensor, anchor: Population, shifts: Shifts, few: Tensor) -> Tensor:
    """Where a few subjects may have further peaks [subject, kind, guess, effect], in the population's standard units.

    A ridge that one subject lies on is often everyone's, so the first kind is their `peers`' places, and the second is
    anywhere. A vast population has few points in the middle of a link's range, so the other two are moved there.
    """
    q, anchor, anywhere = anchor.factor.shape[1], anchor.among(few), shifts.starts()[few]
    anywhere, mean = torch.cat([anywhere, -anywhere], 1), anchor.mean[:, None, :q]
    theirs, more = (stored.centre[peers[few]] - stored.anchor[peers[few]])[:, :, :q].chunk(2, 1)
    scattered, middle = anywhere.bmm(anchor.factor.mT), MIDDLE * anywhere.roll(1, 1) - mean
    kinds = (
        theirs,
        scattered,
        middle.where(anchor.vast[:, None], more),
        middle.where(anchor.vast[:, None], scattered / 2),
    )
    return torch.linalg.solve_triangular(anchor.factor[:, None], torch.stack(kinds, 1).mT, upper=False).mT
