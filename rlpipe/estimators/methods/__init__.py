"""One file for each name that `fit.method` takes. It gathers that estimator's parts as `ESTIMATOR`."""

from importlib import import_module
from typing import get_args

from rlpipe.config.models import Fit, Method
from rlpipe.estimators.methods.base import Estimator
from rlpipe.estimators.result import Estimates
from rlpipe.model import Likelihood, Model

# The list is the config's, since a config is checked before any numerical library is imported.
ESTIMATORS: dict[str, Estimator] = {name: import_module(f"{__name__}.{name}").ESTIMATOR for name in get_args(Method)}


def estimate(model: Model, likelihood: Likelihood, settings: Fit, seed: int) -> Estimates:
    """Fit each of the likelihood's data sets."""
    return ESTIMATORS[settings.method].fit(model, likelihood, settings, seed)
