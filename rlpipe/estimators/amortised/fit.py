"""What `abc` and `rnn` share: learn a posterior once, from simulations of every subject's own trials, and read it off
for each subject of any number of data sets.

What is learned depends on the design and the seed alone, never on the responses that it is then applied to.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rlpipe.config import Fit
from rlpipe.draws import normal
from rlpipe.errors import InputError
from rlpipe.estimators.amortised.history import Features, Histories
from rlpipe.estimators.amortised.prior import SubjectPrior
from rlpipe.estimators.individual.cells import Cells, blank_unknowable, check_intervals, n_estimated, subject_designs
from rlpipe.estimators.individual.fit import cell_table, parameter_names, statuses, summarise_subjects
from rlpipe.estimators.intervals import percentile_ends
from rlpipe.estimators.result import Estimates, Quantity, long_table
from rlpipe.model import Likelihood, Model

TRAINING, HELD_OUT = 1 << 40, 1 << 41  # the first replicates, far from those of recovery
TRIALS_AT_ONCE = 250_000
N_HELD_OUT = 1000
MIN_SIMULATIONS = 1000
FLAT = 0.9  # a posterior this wide, against the prior, has learned next to nothing

Simulations = Iterable[tuple[Histories, Tensor]]
"""Simulated subjects, and the scores [subject, score] that each was made from."""
Posterior = Callable[[Histories], Tensor]
"""Draws [draw, subject, score]."""


class Method(NamedTuple):
    learn: Callable[[Simulations, Fit, int], Posterior]
    n_trials: int
    """To simulate by default, as far as `n_sim` allows."""
    n_sim: tuple[int, int]
    """The fewest and most subjects to simulate by default."""
    max_trials: int

    def replicates(self, model: Model, settings: Fit) -> int:
        """How often each subject's trials are simulated."""
        fewest, most = self.n_sim
        default = min(max(self.n_trials * len(model.subjects) // model.n_obs, fewest), most)
        return math.ceil((settings.n_sim or default) / len(model.subjects))

    def check(self, model: Model, settings: Fit) -> tuple[list[Cells], SubjectPrior]:
        name = settings.method
        check_intervals(settings)
        if model.why_no_simulation:
            raise InputError(
                f"{name} learns from simulations, and this model cannot be simulated: {model.why_no_simulation}"
            )
        if model.trials.no_schedule and not model.payoffs:
            raise InputError(
                f"{name} learns from simulations, and these data cannot be simulated: {model.trials.no_schedule}. "
                "Give each option a payoff column, or add a `task` that pays as the experiment did.",
                ("fit", "method"),
            )
        if settings.n_sim and settings.n_sim < MIN_SIMULATIONS:
            raise InputError(f"{name} cannot learn from so few. Use {MIN_SIMULATIONS:,} or more.", ("fit", "n_sim"))
        if (n_trials := self.replicates(model, settings) * model.n_obs) > self.max_trials:
            message = f"that comes to {n_trials:,} simulated trials, and the limit for {name} is {self.max_trials:,}."
            raise InputError(f"{message} Ask for fewer simulations.", ("fit", "n_sim"))
        designs = subject_designs(model, name)
        return designs, SubjectPrior.of(model, designs)

    def fit(self, model: Model, data: Likelihood, settings: Fit, seed: int) -> Estimates:
        designs, prior = self.check(model, settings)
        key = settings.method, settings.n_sim, settings.draws, seed, model.payoffs
        with _LEARNING:
            known = _LEARNED.setdefault(model.predictors, {})
            if key not in known:
                known[key] = self._learn(model, prior, settings, seed)
        return _estimates(model, designs, prior, known[key], data)

    def _learn(self, model: Model, prior: SubjectPrior, settings: Fit, seed: int) -> "Learned":
        if not prior.quantiles:
            return Learned(lambda x: torch.zeros(2, len(x.lengths), 0), lambda x: x.lengths < 0, prior.table, 0)
        count = self.replicates(model, settings)
        posterior = self.learn(simulations(model, prior, TRAINING, count, seed), settings, seed)
        parts, scores = zip(
            *simulations(model, prior, HELD_OUT, math.ceil(N_HELD_OUT / len(model.subjects)), seed), strict=True
        )
        held_out, truth = Histories.joined(parts), torch.cat(scores)
        estimate, lower, upper = _with_ends(draws := posterior(held_out), draws.quantile(0.5, 0)).unbind(-1)
        checks = prior.table.with_columns(
            coverage=((lower < truth) & (truth < upper)).double().mean(0).numpy(),
            correlation=torch.cosine_similarity(estimate - estimate.mean(0), truth - truth.mean(0), 0).numpy(),
        )
        return Learned(posterior, _outlier_test(held_out), checks, count * len(model.subjects))


@dataclass(frozen=True)
class Learned:
    posterior: Posterior
    is_unlike: Callable[[Histories], Tensor]
    priors: pl.DataFrame
    """With how well each score came back from fresh simulations."""
    n_sim: int


# Recovery fits replicates in chunks, on several threads, each with a copy of the model that shares its `predictors`.
_LEARNED = WeakIdKeyDictionary()
_LEARNING = Lock()


def simulations(
    model: Model, prior: SubjectPrior, first: int, count: int, seed: int
) -> Iterator[tuple[Histories, Tensor]]:
    """Every subject's trials, `count` times, each time with new values from the prior."""
    at_once = max(1, TRIALS_AT_ONCE // model.trials.coded.height)
    for start in range(first, first + count, at_once):
        replicates = range(start, min(start + at_once, first + count))
        keys = np.ix_(replicates, range(len(model.subjects)), range(len(prior.quantiles)))
        scores = normal(seed, "prior", *keys)
        schedule = model.payoffs(model.trials, replicates, seed) if model.payoffs else None
        simulated = model.simulate(prior.terms(scores) @ model.predictors.loadings[0].T, replicates, seed, schedule)
        yield Features(Likelihood(model, simulated)).histories(), scores.flatten(0, 1)


def _outlier_test(simulated: Histories) -> Callable[[Histories], Tensor]:
    """Whether any of a subject's mean signals lies beyond those of all the simulations, by over their spread."""

    def means(subjects: Histories) -> Tensor:
        signals = subjects.trials[:, : subjects.n_signals].float()
        return torch.segment_reduce(signals, "mean", lengths=subjects.lengths)

    usual = means(simulated)
    lowest, highest, margin = *usual.aminmax(dim=0), usual.std(0) + 1e-3
    return lambda subjects: (((own := means(subjects)) - own.clamp(lowest, highest)).abs() > margin).any(1)


def _estimates(
    model: Model, designs: list[Cells], prior: SubjectPrior, learned: Learned, data: Likelihood
) -> Estimates:
    predictors, sizes = model.predictors, [len(design.terms) for design in designs]
    loadings = predictors.loadings[0]
    averages = predictors.averages @ loadings
    observed = Features(data).histories()
    by_set = []
    for subjects in observed.split(data.n_sets):  # one at a time, so that not even rounding depends on the batch
        scores = learned.posterior(subjects)
        draws, estimate = prior.terms(scores), prior.terms(torch.from_numpy(np.median(scores.numpy(), 0)))
        means = [torch.einsum("spt,...st->...sp", averages, terms) for terms in (draws, estimate)]
        spreads = [torch.from_numpy(x.numpy().std(0)) for x in (draws, scores)]
        by_set.append((torch.stack([estimate, spreads[0]], 2), _with_ends(*means), spreads[1] > FLAT))
    terms, values, flat = map(torch.stack, zip(*by_set, strict=True))

    good = values.isfinite().flatten(2).all(2)
    subject_fits = _fit_rows(good.flatten()).with_columns(
        n_par=n_estimated(designs, *good.shape),
        at_bound=pl.lit(None, pl.String),  # a posterior median never is
        flat=pl.lit(parameter_names(designs, [own.any(1) for own in flat.flatten(0, 1).split(sizes, 1)]), pl.String),
        unlike_simulations=learned.is_unlike(observed).numpy(),
        n_sim=pl.lit(learned.n_sim, pl.Int64),
    )
    tables = {}
    if data.n_sets == 1 and designs:
        labels = pl.DataFrame({"subject": model.subjects}), pl.DataFrame({"parameter": list(model.spec.free)})
        numbers = pl.DataFrame({"kind": "subject", "draw": range(1, len(draws) + 1)})
        natural = model.to_natural(means[0]).permute(1, 2, 0)[..., None]
        tables = {"priors": learned.priors, "draws": long_table(natural, ["value"], *labels, numbers)}
        cells = [
            cell_table(model, design, _with_ends(own @ design.rows.T, centre @ design.rows.T))
            for design, own, centre in zip(designs, draws.split(sizes, 2), estimate.split(sizes, 1), strict=True)
            if design.labels and len(design.labels) > 1
        ]
        tables |= {"cells": pl.concat(cells)} if cells else {}
    known = blank_unknowable(designs, terms)
    return Estimates(
        _fit_rows(good.all(1)),
        [Quantity(*term, kind) for kind in ("fixed", "sd") for term in predictors.terms],
        summarise_subjects(known),
        model.to_natural(values),
        terms[..., 0] @ loadings.T,
        subject_fits=subject_fits,
        subject_terms=known,
        tables=tables,
    )


def _fit_rows(good: Tensor) -> pl.DataFrame:
    return pl.DataFrame({"status": statuses(good)}).with_columns(loglik=pl.lit(None, pl.Float64))


def _with_ends(draws: Tensor, estimate: Tensor) -> Tensor:
    """[..., (estimate, lower, upper)], from draws [draw, ...]."""
    return torch.cat([estimate[..., None], percentile_ends(draws)], -1)
