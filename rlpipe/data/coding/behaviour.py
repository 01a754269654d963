"""Find the columns that hold what the real subject did or received, which no simulation may lean on."""

import re

from rlpipe.config import Data
from rlpipe.data import sql
from rlpipe.data.coding.roles import Role, kinds_among, layout_of
from rlpipe.data.names import matching
from rlpipe.data.needs import Needs
from rlpipe.data.usual_names import plain

_UNCHOSEN, _OUTCOME = "fore?gone|unchosen", "outcome|reward|payoff|points"
FORGONE = re.compile(
    f"{_UNCHOSEN}|({_UNCHOSEN}|counterfactual)({_OUTCOME})|({_OUTCOME})({_UNCHOSEN}|counterfactual)|otheroutcome"
)
"""Names that give a forgone outcome away, where no values could."""


def find_behaviour(
    columns: list[str], data: Data, roles: dict[str, Role], needs: Needs
) -> tuple[frozenset[str], frozenset[str]]:
    """All of them, and those without a role that a refit of a simulation would wrongly take for its own."""

    def named(*words: str) -> set[str]:
        return {column for word in words for column in matching(word, columns)}

    played = [roles[name] for name in (*needs.responses, *needs.measures, *needs.outcomes)]
    found = {name for role in played if len(role.names) == 1 for name in (role.name, *role.parts)}
    for name, expression in layout_of(data, needs).derive.items():
        if named(name) & {role.name for role in played}:
            found |= named(*sql.mentioned(expression))
    inputs = [(named(name), named(*sql.mentioned(expression))) for name, expression in data.derive.items()]
    for made, used in reversed(inputs):
        if made & found and len(used) == 1:  # of several, some may be part of the design
            found |= used
    in_roles = {name for role in roles.values() for name in role.names}
    raw = found - in_roles
    found = raw | {role.name for role in played if len(role.names) == 1}
    # What an option pays does not hang on the choice, even if it was pieced together from what was and was not chosen.
    by_option = {name for role in played if len(role.names) > 1 for name in role.names}
    telling = {name for name in columns if FORGONE.fullmatch(plain(name))} - by_option
    found, raw = found | telling, raw | (telling - in_roles)
    if forgone := kinds_among(roles, needs).get("forgone"):
        found |= set(forgone.names) - by_option
    for made, used in inputs:
        if used & found:
            found |= made - by_option
    return frozenset(found), frozenset(raw)


def behind_payoffs(columns: list[str], data: Data, roles: dict[str, Role], needs: Needs) -> set[str]:
    """The columns without a role that the options' payoffs, or the forgone ones, were computed from."""
    payoffs = [roles[name] for name in needs.outcomes if len(roles[name].names) > 1]
    payoffs += [role for name, role in kinds_among(roles, needs).items() if name == "forgone"]
    steps = sql.steps_behind((name for role in payoffs for name in role.names), data.derive)
    used = {column for text in steps.values() for word in sql.mentioned(text) for column in matching(word, columns)}
    return used - {name for role in roles.values() for name in role.names}
