"""What an estimator consists of."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.estimators.result import Estimates
from rlpipe.model import Likelihood, Model
from rlpipe.results import Status
from rlpipe.wording import Row


class Effort(NamedTuple):
    calls: float = 0
    """Of the kernel, by one batch."""
    lanes: float = 0
    """For each subject in each call."""
    lane_seconds: float = 0
    """What the estimator's own arithmetic adds for each subject and lane."""


class Account(NamedTuple):
    """What a results folder says of one model, from which its estimation is described."""

    about: Row
    """The model's entry in run.json."""
    fits: pl.DataFrame
    """Empty if the model was fitted only in a recovery study."""
    kinds: list[str]
    """The `kind` of each population quantity."""
    priors: str
    """Those in force, in words."""

    @property
    def settings(self) -> Row:
        return self.about["fit"]

    @property
    def only_fit(self) -> Row | None:
        return self.fits.row(0, named=True) if len(self.fits) == 1 else None

    @property
    def outcome(self) -> str:
        if len(self.fits) > 1:
            return f"Of {len(self.fits):,} fits, {(self.fits['status'] == 'converged').sum():,} converged."
        return f"The fit's status was {self.only_fit['status']}." if self.only_fit else ""


def stated_priors(model: Model, settings: Fit) -> list[Row]:
    return [
        {"parameter": name, "term": term, "prior": str(prior), "scale": "link" if term else "natural"}
        for name, form in model.spec.free.items()
        for term, prior in (form.prior if isinstance(form.prior, dict) else {None: form.prior}).items()
        if prior
    ]


class Estimator(NamedTuple):
    fit: Callable[[Model, Likelihood, Fit, int], Estimates]
    """Fits each of the likelihood's data sets, with a seed."""
    describe: Callable[[Account], str]
    """Its sentences in the methods paragraph."""
    check: Callable[[Model, Fit], object] = lambda model, settings: None
    """Raises before any fit for whatever `fit` cannot do, with keys relative to the model."""
    priors: Callable[[Model, Fit], list[Row]] = stated_priors
    """Those that the config states, and any that the estimator supplies."""
    effort: Callable[[Model, Fit], Effort] = lambda model, settings: Effort()
    """A rough forecast, by which batches are sized and a device is chosen."""
    facts: Callable[[pl.DataFrame], dict[str, str]] = lambda fits: {}
    """Lines to show above the estimates, from its own columns of `fits`."""
    statuses: tuple[Status, ...] = ()
    """The ways in which a fit can end, other than `converged`."""

    alone: bool = False
    """Whether each subject is fitted without regard to the others."""
    uses_priors: bool = True
    posterior: bool = False
    """Whether its estimates sum up draws from a posterior."""
    simulates: bool = False
    """Whether it learns from simulations, and so needs no likelihood."""
    integrates: bool = False
    """Whether its likelihood depends on `fit.integration`."""
    random: bool = False
    """Whether its results always depend on the seed."""
    batches: bool = True
    """Whether it gains from fitting many data sets at once."""

    comparable: bool = False
    """Whether it gives `subject_logliks` to which AIC and BIC apply."""
    maximises_likelihood: bool = False
    """Whether it does so where it uses no priors, as a likelihood-ratio test needs."""
    held_out: Callable[[Model, Fit, Tensor], tuple[Tensor, Tensor]] | None = None
    """Its predictive likelihood, if it has one. From a mask [fold, subject] of those to leave out of each fit, it gives
    every subject's log-likelihood [fold, subject], and whether each fold's fit is usable."""
