"""Learning rules, and the parts to write one with."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from uuid import uuid4

from rlpipe.errors import InputError, suggest
from rlpipe.families import builtin
from rlpipe.families.base import Family, Options, State, Table, Values, family
from rlpipe.families.builtin.cue_learner.parts import part
from rlpipe.families.loading import load
from rlpipe.families.parameters import Link, Parameter, bounded, positive, rate, real
from rlpipe.families.rules import Categorical, Lapsing, Rule, Softmax
from rlpipe.families.trial import Trial
from rlpipe.families.wiener import Wiener

__all__ = [
    "FAMILIES",
    "Categorical",
    "Family",
    "Lapsing",
    "Link",
    "Options",
    "Parameter",
    "Rule",
    "Softmax",
    "State",
    "Table",
    "Trial",
    "Values",
    "Wiener",
    "bounded",
    "family",
    "find_family",
    "part",
    "positive",
    "rate",
    "real",
]

FAMILIES = {
    member.name: member
    for module in iter_modules(builtin.__path__)
    for member in vars(import_module(f"{builtin.__name__}.{module.name}")).values()
    if isinstance(member, Family)
}

_ADOPTED: dict[str, Family] = {}


def adopt(own: Family) -> str:
    """A name for a family made in Python. Nothing says whether its code has changed, so each call gives a new one."""
    name = f"<{own.name} {uuid4().hex[:8]}>"
    _ADOPTED[name] = replace(own)
    return name


def find_family(name: str, folder: Path = Path()) -> Family:
    """A built-in family, or `file.py:name` with the file relative to `folder`."""
    if name in _ADOPTED:
        return _ADOPTED[name]
    if ".py" in name:
        if not isinstance(found := load(name, folder), Family):
            raise InputError(f"{name} is not a family. Put @family(parameters=..., state=...) above the function.")
        return found
    if name not in FAMILIES:
        raise InputError(f"there is no family '{name}'. {suggest(name, FAMILIES)}")
    return FAMILIES[name]
