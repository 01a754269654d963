"""Fit reinforcement-learning models to trial-by-trial choices, and check that the fit can be trusted."""

from rlpipe.errors import InputError
from rlpipe.pipeline import family_study, fit, merge, open_results, recover, report, run, simulate, validate

__all__ = [
    "InputError",
    "family_study",
    "fit",
    "merge",
    "open_results",
    "recover",
    "report",
    "run",
    "simulate",
    "validate",
]
