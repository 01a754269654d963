"""Estimators. They see a model's likelihood and gradient, and nothing of files or tasks."""

from rlpipe.estimators.hierarchical import choose_integration, fit_hierarchical
from rlpipe.estimators.result import ADVICE, Estimates, Quantity, long_table

__all__ = ["ADVICE", "Estimates", "Quantity", "choose_integration", "fit_hierarchical", "long_table"]
