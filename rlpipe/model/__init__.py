"""A family bound to trials and formulas."""

from rlpipe.model.checks import check_model
from rlpipe.model.likelihood import Likelihood
from rlpipe.model.model import Coded, Model
from rlpipe.model.predictors import Predictors, Term
from rlpipe.model.spec import Free, Spec, specify

__all__ = ["Coded", "Free", "Likelihood", "Model", "Predictors", "Spec", "Term", "check_model", "specify"]
