"""Fit reinforcement-learning models to trial-by-trial choices, and check that the fit can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING

from rlpipe.errors import InputError
from rlpipe.pipeline import family_study, fit, merge, open_results, recover, report, run, simulate, validate

if TYPE_CHECKING:
    from rlpipe.pipeline.exports import export
    from rlpipe.pipeline.loaded_model import load_model
    from rlpipe.pipeline.starter import init

__all__ = [
    "InputError",
    "export",
    "family_study",
    "fit",
    "init",
    "load_model",
    "merge",
    "open_results",
    "recover",
    "report",
    "run",
    "simulate",
    "validate",
]
_SLOW_TO_IMPORT = {
    "export": "rlpipe.pipeline.exports",
    "init": "rlpipe.pipeline.starter",
    "load_model": "rlpipe.pipeline.loaded_model",
}


def __getattr__(name: str) -> object:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module 'rlpipe' has no attribute {name!r}")
    return getattr(import_module(_SLOW_TO_IMPORT[name]), name)
