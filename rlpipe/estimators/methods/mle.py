"""`method: mle`, and what it shares with `map`."""

import polars as pl

from rlpipe.config import Fit
from rlpipe.estimators.individual.fit import fit_alone, prepare_alone
from rlpipe.estimators.methods.base import Account, Effort, Estimator, stated_priors
from rlpipe.model import Model
from rlpipe.numerics.multistart import default_starts
from rlpipe.results import Status
from rlpipe.wording import Row, count

SUBJECT_INTERVALS = {
    "auto": "are Wald intervals on the link scale, or profiles where an estimate was on a bound or undetermined",
    "wald": "are Wald intervals on the link scale",
    "profile": "are profiles of the function maximised",
}
ALONE = "Each subject was fitted alone, so that subject effects in the formulas played no part"
MEDIAN = "The population is described by the median of the estimates that the data determine."


def describe(account: Account, aim: str = "by maximum likelihood") -> str:
    settings, fits = account.settings, account.fits
    n_terms = fits.select(pl.max("n_par")).item() if len(fits) else account.kinds.count("fixed")
    text = (
        f"{ALONE}, {aim}. The search was by BFGS from {count(settings['starts'] or default_starts(n_terms), 'start')}, "
        "and where those ended differently, from further sets of starts until one gained nothing. The 95% intervals "
        f"{SUBJECT_INTERVALS[settings['intervals']]}. {MEDIAN}"
    )
    if fits.is_empty():
        return text
    return (
        f"{text} Of {count(len(fits), 'fit')}, {(fits['status'] == 'converged').sum():,} converged and "
        f"{fits['at_bound'].count():,} had an estimate on a bound."
    )


def _priors(model: Model, settings: Fit) -> list[Row]:
    return [row for row in stated_priors(model, settings) if row["term"] != "sd"]


def _effort(model: Model, settings: Fit) -> Effort:
    return Effort(150, (settings.starts or default_starts(len(model.predictors.terms))) / 5, 3e-7)


ESTIMATOR = Estimator(
    fit_alone,
    describe,
    prepare_alone,
    _priors,
    _effort,
    statuses=(Status("not_converged", "The search did not settle. Raise fit.starts."),),
    alone=True,
    uses_priors=False,
    comparable=True,
    maximises_likelihood=True,
)
