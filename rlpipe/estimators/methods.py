"""The estimators, by the name that `fit.method` gives them."""

from collections.abc import Callable
from typing import NamedTuple

from rlpipe.config import Fit
from rlpipe.estimators.amortised.abc import check_abc, fit_abc
from rlpipe.estimators.amortised.rnn import check_rnn, fit_rnn
from rlpipe.estimators.bayes.fit import check_bayes, fit_bayes
from rlpipe.estimators.em import check_em, fit_em
from rlpipe.estimators.hierarchical.fit import check_hierarchical, fit_hierarchical
from rlpipe.estimators.individual.fit import fit_alone, prepare_alone
from rlpipe.estimators.result import Estimates
from rlpipe.model import Likelihood, Model
from rlpipe.results import Status


class Estimator(NamedTuple):
    fit: Callable[[Model, Likelihood, Fit, int], Estimates]
    check: Callable[[Model, Fit], object]
    """To be called before any fit. It raises for whatever `fit` cannot do, with keys relative to the model."""
    statuses: tuple[Status, ...] = ()
    """The ways in which a fit can end, other than `converged`."""
    alone: bool = False
    """Whether each subject is fitted without regard to the others."""
    comparable: bool = False
    """Whether it gives `subject_logliks` to which AIC and BIC apply."""
    random: bool = False
    """Whether its results always depend on the seed."""
    simulates: bool = False
    """Whether it learns from simulations, and so needs no likelihood."""


UNSETTLED = Status("not_converged", "The search did not settle. Try fewer subject effects, or other starting values.")
FLAT = Status("flat", "The data cannot tell some values apart. Fix or tie a parameter, or drop a term.")
HIERARCHICAL = (
    UNSETTLED,
    Status("at_bound", "A parameter has run to the end of its range. Fix it there, or widen its bounds.", usable=True),
    FLAT._replace(usable=True),
    Status("collinear", "The data can hardly tell those terms' effects apart. Drop one."),
    Status("imprecise", "The finest rule left the integrals unsettled. Try fewer subject effects."),
)
ALONE = (Status("not_converged", "The search did not settle. Raise fit.starts."),)
SIMULATED = (Status("not_converged", "Narrow the priors."),)
ESTIMATORS = {
    "hierarchical": Estimator(fit_hierarchical, check_hierarchical, HIERARCHICAL, comparable=True),
    "mle": Estimator(fit_alone, prepare_alone, ALONE, alone=True, comparable=True),
    "map": Estimator(fit_alone, prepare_alone, ALONE, alone=True, comparable=True),
    "em": Estimator(fit_em, check_em, (UNSETTLED, FLAT), comparable=True),
    "bayes": Estimator(fit_bayes, check_bayes, random=True),
    "abc": Estimator(fit_abc, check_abc, SIMULATED, alone=True, random=True, simulates=True),
    "rnn": Estimator(fit_rnn, check_rnn, SIMULATED, alone=True, random=True, simulates=True),
}


def estimate(model: Model, likelihood: Likelihood, settings: Fit, seed: int) -> Estimates:
    """Fit each of the likelihood's data sets."""
    return ESTIMATORS[settings.method].fit(model, likelihood, settings, seed)
