"""Learning rules, and the parts to write one with."""

from importlib import import_module
from pkgutil import iter_modules

from rlpipe.errors import InputError, suggest
from rlpipe.families.base import Family, Options, State, Table, Values, family
from rlpipe.families.parameters import Link, Parameter, bounded, positive, rate, real
from rlpipe.families.rules import Categorical, Rule, Softmax
from rlpipe.families.trial import Trial

__all__ = [
    "FAMILIES",
    "Categorical",
    "Family",
    "Link",
    "Options",
    "Parameter",
    "Rule",
    "Softmax",
    "State",
    "Table",
    "Trial",
    "Values",
    "bounded",
    "family",
    "find_family",
    "positive",
    "rate",
    "real",
]

FAMILIES = {
    member.name: member
    for module in iter_modules(__path__)
    for member in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(member, Family)
}


def find_family(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(f"there is no family '{name}'. {suggest(name, FAMILIES)}")
    return FAMILIES[name]
