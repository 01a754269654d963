"""`method: em`."""

from rlpipe.engine import LANES
from rlpipe.estimators.em import check_em, fit_em
from rlpipe.estimators.methods.base import Account, Effort, Estimator
from rlpipe.estimators.methods.hierarchical import UNSETTLED
from rlpipe.results import Status
from rlpipe.wording import sentences


def _describe(account: Account) -> str:
    return sentences(
        "Subjects' coefficients were normal on the link scale, with means and spreads estimated by "
        "expectation-maximisation (Huys et al., 2011). Each subject's posterior was taken as normal around its mode, "
        "which is their estimate, and the marginal likelihood is Laplace's approximation.",
        account.outcome,
        "Subjects' 95% intervals are Wald intervals under the same approximation, and include the uncertainty of the "
        "population's means. The population's values have no intervals, since these would cover too seldom.",
    )


ESTIMATOR = Estimator(
    fit_em,
    _describe,
    check_em,
    effort=lambda model, settings: Effort(150, LANES, 2e-7),
    facts=lambda fits: {"Method": "expectation-maximisation, with Laplace's approximation for each subject"},
    statuses=(UNSETTLED, Status("flat", "The data cannot tell some values apart. Fix or tie a parameter.")),
    uses_priors=False,
    comparable=True,
)
