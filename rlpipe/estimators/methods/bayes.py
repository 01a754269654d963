"""`method: bayes`. A failed fit has its advice in `detail`, so there are no statuses to list."""

import polars as pl

from rlpipe.config import Fit
from rlpipe.estimators.bayes.fit import MIN_DRAWS, POPULATION_LIMITS, SUBJECT_LIMITS, WARMUP, check_bayes, fit_bayes
from rlpipe.estimators.bayes.priors import Priors
from rlpipe.estimators.methods.base import Account, Effort, Estimator
from rlpipe.estimators.result import quantities
from rlpipe.model import Model
from rlpipe.model.coordinates import Coordinates
from rlpipe.wording import Row, sentences


def _describe(account: Account) -> str:
    settings = account.settings
    if fitted := account.only_fit:
        chains = f"There were {_chains(fitted)}; {mixed(fitted)}."
    else:
        warmup = settings["warmup"] or WARMUP
        chains = f"There were {settings['chains']} chains, with {warmup:,} warm-up iterations each."
    effects = ", with random effects normal on the link scale" if "sd" in account.kinds else ""
    limits = "an R-hat of at most {} and effective sample sizes of at least {}".format
    return sentences(
        f"The posterior was sampled by Hamiltonian Monte Carlo{effects}.",
        f"The priors{' of the first fit' if settings.get('by') else ''} were: {account.priors}.",
        chains,
        account.outcome,
        f"On split chains and ranks, convergence required {limits(*POPULATION_LIMITS)} for the population's "
        f"quantities, and {limits(*SUBJECT_LIMITS)} for subjects' values. Estimates are posterior means, with central "
        "95% credible intervals. A subject's value is its linear predictor, averaged over its trials and put on the "
        "natural scale, in each draw.",
    )


def _chains(fit: Row) -> str:
    return f"{fit['chains']} chains of {fit['draws']:,} draws, each after {fit['warmup']:,} warm-up iterations"


def mixed(fit: Row) -> str:
    return (
        f"the largest R-hat was {fit['max_rhat']:.3f} and the smallest effective sample size {fit['min_ess']:,.0f} "
        f"({fit['min_ess_tail']:,.0f} in the tails)"
    )


def _facts(fits: pl.DataFrame) -> dict[str, str]:
    fit = fits.row(0, named=True)
    return {"Draws": f"{_chains(fit)}; {fit['divergent']:.1%} of the moves diverged"}


def _priors(model: Model, settings: Fit) -> list[Row]:
    if not model.spec.free:
        return []
    estimated = quantities(model.predictors, Coordinates.of(model).pairs)
    return [*Priors(model).table([quantity for quantity in estimated if quantity.kind == "cor"]).to_dicts()]


def _effort(model: Model, settings: Fit) -> Effort:
    return Effort(10 * ((settings.warmup or WARMUP) + (settings.draws or MIN_DRAWS)), settings.chains, 6e-7)


ESTIMATOR = Estimator(
    fit_bayes, _describe, check_bayes, _priors, _effort, _facts, posterior=True, random=True, batches=False
)
