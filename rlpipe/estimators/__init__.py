"""Estimators. They see a model's likelihood and gradient, and nothing of files or tasks."""

from rlpipe.estimators.hierarchical.fit import choose_integration, fit_hierarchical
from rlpipe.estimators.methods import ESTIMATORS, estimate
from rlpipe.estimators.result import Estimates, Quantity, correlation_of, long_table, quantity_labels

__all__ = [
    "ESTIMATORS",
    "Estimates",
    "Quantity",
    "choose_integration",
    "correlation_of",
    "estimate",
    "fit_hierarchical",
    "long_table",
    "quantity_labels",
]
