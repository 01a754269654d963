"""Learning rules, and the parts to write one with."""

from rlpipe.errors import InputError, suggest
from rlpipe.families import bandits
from rlpipe.families.base import Family, Options, State, Table, Values, family
from rlpipe.families.parameters import Link, Parameter, positive, rate, real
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
    "family",
    "find_family",
    "positive",
    "rate",
    "real",
]

FAMILIES = {
    member.name: member for module in (bandits,) for member in vars(module).values() if isinstance(member, Family)
}


def find_family(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(f"there is no family '{name}'. {suggest(name, FAMILIES)}")
    return FAMILIES[name]
