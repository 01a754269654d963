"""Features of each trial for simulation-based inference, in a form that is the same for every family.

A bank of plain learners, none of them the model, watches the choices and outcomes. Each holds a weighted mean of an
option's earlier outcomes or choices, and gives one *signal* a trial: how far it favoured the option chosen. Only what
real data show is read, so the cue behind a shared response stays hidden in simulations too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlpipe.model import Likelihood

OUTCOME, SIGN, LOSS, CHOICE = range(4)
# What each learner follows; its rates after good and bad news; and how fast it forgets the options not chosen.
BANK = (
    *((OUTCOME, rate, rate, 0) for rate in (0.25, 0.03, 0.1, 0.5, 1)),
    (OUTCOME, 0.6, 0.1, 0),
    (OUTCOME, 0.1, 0.6, 0),
    (OUTCOME, 0.3, 0.3, 0.3),
    (SIGN, 0.25, 0.25, 0),
    (LOSS, 0.25, 0.25, 0),
    (CHOICE, 1, 1, 1),
    (CHOICE, 0.2, 0.2, 0.2),
    (CHOICE, 0.2, 0.2, 0),
)
MAX_OPTIONS = 8  # that get a signal of their own
TRIALS_IN_BATCH = 50_000


@dataclass(frozen=True)
class Histories:
    """The played trials of many real or simulated subjects, one after another."""

    trials: Tensor
    """[trial, feature]: the signals, then the circumstances, such as covariates."""
    lengths: Tensor
    n_signals: int

    @classmethod
    def joined(cls, parts: Sequence["Histories"]) -> "Histories":
        return cls(torch.cat([p.trials for p in parts]), torch.cat([p.lengths for p in parts]), parts[0].n_signals)

    def split(self, count: int) -> list["Histories"]:
        """Into that many data sets."""
        parts = zip(self.trials.chunk(count), self.lengths.chunk(count), strict=True)
        return [Histories(trials, lengths, self.n_signals) for trials, lengths in parts]

    def batches(self, order: Tensor | None = None, size: int = TRIALS_IN_BATCH) -> Iterator[Tensor]:
        """The subjects in `order`, in groups of about `size` trials whose lengths differ by under a quarter."""
        order = torch.arange(len(self.lengths)) if order is None else order
        bands = (4 * self.lengths[order].log2()).floor()
        for band in bands.unique():
            members = order[bands == band]
            yield from members.tensor_split(min(len(members), -(-int(self.lengths[members].sum()) // size)))

    def padded(self, subjects: Tensor) -> tuple[Tensor, Tensor]:
        """Trials [subject, trial, feature], the last repeated to fill up; and weights that average the real ones."""
        lengths = self.lengths[subjects, None]
        steps, firsts = torch.arange(int(lengths.max())), self.lengths.cumsum(0)[subjects, None] - lengths
        return self.trials[firsts + torch.minimum(steps, lengths - 1)].float(), ((steps < lengths) / lengths)[..., None]


class ChoiceSet(NamedTuple):
    """One way to see each trial as a choice among items. Each field is [data set or 1, row, option or 1]."""

    items: Tensor
    offered: Tensor
    chosen: Tensor
    credited: Tensor
    """What the outcome is put down to."""
    paid: Tensor


class Features:
    """Reads the played rows of some data sets. Its arrays are [data set or 1, row, ...]."""

    def __init__(self, data: Likelihood) -> None:
        self.data, self.model, self.family = data, data.model, data.model.spec.family
        self.played = self.model.trials.coded["played"].to_numpy()[self.model.layout.rows]
        self.sequences = torch.from_numpy(np.unique(self.model.layout.sequences[self.played], return_inverse=True)[1])
        self.position = torch.arange(len(self.sequences)) - torch.searchsorted(self.sequences, self.sequences)
        self.reads = [name for name in self.model.learner("simulate").named("data") if not name.startswith("_")]
        """The columns of the data that the family reads, but for the coding of cues."""

    def histories(self) -> Histories:
        displays = (trials := self.model.trials).displays
        views, habits = self._among_cues(displays.candidate) if displays else self._among_options()
        favours, prospects = zip(*map(self._watch, views), strict=True)
        outcome = (views[0].chosen * views[0].paid).sum(2, keepdim=True)
        measures = [self._column(role).clamp(min=1e-6).log() for role in self.family.measures]
        free, layout = self._column("scored"), self.model.layout
        signals = [x * free for x in (*favours, *habits, outcome, *measures)]
        kinds = (layout.coded(name) for name in ("scored", "with_feedback", "with_forgone") if name in trials.coded)
        read = (layout.numbers(name) for name in self.reads if not layout.payoff_named(name))
        columns = *self.model.predictors.columns.values(), *read, *kinds
        covariates = (torch.from_numpy(x[None, self.played, None]) for x in columns)
        scaled = (((x - x.mean()) / x.std()).float() for x in covariates if x.max() > x.min())
        circumstances = [10 / (10 + self.position[None, :, None]), prospects[0], *measures, *scaled]
        rows = torch.cat([x.expand(self.data.n_sets, -1, -1) for x in (*signals, *circumstances)], 2)
        lengths = self._column("unit").unique(return_counts=True)[1].repeat(self.data.n_sets)
        return Histories(rows.flatten(0, 1).clamp(-50, 50).half(), lengths, sum(x.shape[2] for x in signals))

    def _among_options(self) -> tuple[list[ChoiceSet], list[Tensor]]:
        """The ways to see a trial, and signals of which responses were made."""
        labels, paid = self.model.trials.labels, self._net()
        made = [(self._column(role) == torch.arange(len(labels[role]))).float() for role in self.family.responses]
        first, count = made[0], made[0].shape[2]
        items = [torch.arange(count)[None, None]] if not self.model.keys else []
        for by, codes in self.model.keys.items():
            keys = torch.from_numpy(codes.T[None, self.played])
            items.append(keys if by == "shown" and len(codes) == count else keys[..., :1] * count + torch.arange(count))
        views = [ChoiceSet(own, torch.ones(1, 1, count), first, first, paid) for own in items]
        if any(map(self.model.layout.payoff_named, self.reads)) and len(made) == 1:
            views.append(views[0]._replace(credited=views[0].offered, paid=self._payoffs(count)))
        elif "with_forgone" in self.model.learner("simulate").named("coded") and len(made) == 1:
            seen = torch.maximum(first, self._column("with_forgone"))
            views.append(views[0]._replace(credited=seen, paid=self._payoffs(count)))
        # A model-based learner credits the first choice that usually leads to where the outcome came from.
        views += [views[0]._replace(credited=later) for later in made[1:-1] if later.shape[2] == count]
        if len(made) > 1:
            before, last = made[-2:]
            offered = before.repeat_interleave(last.shape[2], 2)
            both = offered * last.repeat(1, 1, before.shape[2])
            views.append(ChoiceSet(torch.arange(both.shape[2])[None, None], offered, both, both, paid))
        return views, [x[..., 1 : MAX_OPTIONS + 1] - 1 / x.shape[2] for x in made]

    def _among_cues(self, n_candidates: int) -> tuple[list[ChoiceSet], list[Tensor]]:
        """Cues that share the response made share the credit, each for what its own slot pays."""
        trials = self.model.trials
        cues, slots, responses = (
            torch.cat([self._column(f"_{field}_{k}") for k in range(n_candidates)], 2).long()
            for field in ("cue", "slot", "response")
        )
        fits = responses == self._column("choice")
        chosen, offered = fits / fits.sum(2, keepdim=True), (cues >= 0).float()
        if "reward_0" in trials.coded:
            paid = self._payoffs(len(trials.labels["slot"])).take_along_dim(slots.clamp(min=0), 2)
        else:
            paid = self._net()
        excess = chosen - offered / offered.sum(2, keepdim=True)
        repeats = (
            torch.einsum("nrk,rkj,nrj->nr", excess, (x[:, :, None] == x.roll(1, 0)[:, None]).float(), chosen.roll(1, 1))
            for x in (slots[0], responses[0])
        )
        habits = [excess[..., 1 : MAX_OPTIONS + 1], *((x * (self.position > 0))[..., None] for x in repeats)]
        return [ChoiceSet(cues + 1, offered, chosen, chosen, paid)], habits

    def _watch(self, view: ChoiceSet) -> tuple[Tensor, Tensor]:
        """Each learner's value of the option chosen, less its mean over those offered; and the first one's mean."""
        follows, up, down, decay = torch.tensor(BANK).T
        n_sets, n_rows = self.data.n_sets, len(self.position)
        n_items = view.items[0].amax(1).expand(n_rows) + 1
        sizes = n_items.new_zeros(int(self.sequences[-1]) + 1).scatter_reduce(0, self.sequences, n_items, "amax")
        places = view.items[0] + (sizes.cumsum(0) - sizes)[self.sequences, None]
        even = view.offered / view.offered.sum(2, keepdim=True)
        paid = view.paid.expand(-1, n_rows, -1)
        targets = torch.stack([paid, paid.sign(), paid.clamp(max=0), torch.ones_like(paid)], 3)
        ignored = view.offered - view.credited
        weights = torch.stack(torch.broadcast_tensors(view.chosen - even, even, view.credited, ignored), 3)

        learns = (self._column("with_feedback")[..., None] > 0) | (follows == CHOICE)

        values, seen = torch.zeros(n_sets, int(sizes.sum()), len(BANK)), torch.empty(n_sets, n_rows, len(BANK) + 1)
        for rows in self.position.argsort(stable=True).split(self.position.bincount().tolist()):
            held, (excess, share, credited, passed) = values[:, places[rows]], weights[:, rows].split(1, 3)
            seen[:, rows] = torch.cat([(excess * held).sum(2), (share * held[..., :1]).sum(2)], 2)
            news = targets[:, rows][..., follows.long()] - held
            after = held + credited * news * torch.where(news > 0, up, down) - passed * decay * held
            values[:, places[rows]] = torch.where(learns[:, rows], after, held)
        return seen[..., :-1], seen[..., -1:]

    def _payoffs(self, count: int) -> Tensor:
        return torch.cat([self._net(f"_{k}") for k in range(count)], 2) * self._column("with_feedback")

    def _net(self, suffix: str = "") -> Tensor:
        """Gains less losses, with rare large amounts drawn in."""
        amounts = {role: self._column(role + suffix) for role in self.family.outcomes}
        net = sum((-x.abs() if role == "loss" else x for role, x in amounts.items()), torch.zeros(1, 1, 1))
        return (net / self.model.layout.payoff_scale).asinh()

    def _column(self, name: str) -> Tensor:
        rows = self.model.layout.rows[self.played]
        return torch.from_numpy(self.data.column(name)[:, rows, None]).float().nan_to_num()
