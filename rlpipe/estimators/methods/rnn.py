"""`method: rnn`, which differs from `abc` only in what learns."""

from functools import partial

from rlpipe.estimators.amortised.rnn import check_rnn, fit_rnn
from rlpipe.estimators.methods import abc

LEARNER = (
    "a recurrent network (an LSTM) that read the choices and outcomes and gave a mixture of normal densities. "
    "It was trained on nine tenths of the simulations, and kept as it was when it did best on the rest"
)
ESTIMATOR = abc.ESTIMATOR._replace(fit=fit_rnn, check=check_rnn, describe=partial(abc.describe, learner=LEARNER))
