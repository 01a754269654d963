"""`method: map`, which is `mle` with priors."""

from rlpipe.estimators.methods import mle
from rlpipe.estimators.methods.base import Account


def _describe(account: Account) -> str:
    return mle.describe(account, f"at the mode of the posterior, with no Jacobian and these priors: {account.priors}")


ESTIMATOR = mle.ESTIMATOR._replace(
    describe=_describe,
    facts=lambda fits: {"Log posterior": f"{fits['log_posterior'].sum():.2f} in all"},
    uses_priors=True,
    maximises_likelihood=False,
)
