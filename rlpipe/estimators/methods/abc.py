"""`method: abc`, and what it shares with `rnn`."""

from rlpipe.config import Fit
from rlpipe.estimators.amortised.abc import check_abc, fit_abc
from rlpipe.estimators.amortised.prior import SubjectPrior
from rlpipe.estimators.individual.cells import subject_designs
from rlpipe.estimators.methods.base import Account, Estimator
from rlpipe.estimators.methods.mle import ALONE, MEDIAN
from rlpipe.model import Model
from rlpipe.results import Status
from rlpipe.wording import Row

LEARNER = (
    "approximate Bayesian computation. Summaries of how choices followed earlier outcomes and choices were "
    "reduced by regression to one for each estimate, and the nearest simulations were kept and adjusted by local "
    "linear regression"
)


def describe(account: Account, learner: str = LEARNER) -> str:
    size = f"{account.fits['n_sim'][0]:,} " if len(account.fits) else ""
    return (
        f"{ALONE}, and without a likelihood, by {learner}. The {size}simulations were shared equally "
        "among the subjects' own trials, and drew their values from these priors, cut off at the bounds: "
        f"{account.priors}. Estimates are posterior medians, with central 95% intervals. {MEDIAN}"
    )


def _priors(model: Model, settings: Fit) -> list[Row]:
    return [*SubjectPrior.of(model, subject_designs(model, settings.method)).table.to_dicts()]


ESTIMATOR = Estimator(
    fit_abc,
    describe,
    check_abc,
    _priors,
    statuses=(Status("not_converged", "Narrow the priors."),),
    alone=True,
    posterior=True,
    simulates=True,
    random=True,
)
