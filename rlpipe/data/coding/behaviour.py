"""Find the columns that hold what the real subject did or received, which no simulation may lean on."""

from rlpipe.config import Data
from rlpipe.data import sql
from rlpipe.data.coding.roles import Role, layout_of
from rlpipe.data.names import matching
from rlpipe.data.needs import Needs


def find_behaviour(
    columns: list[str], data: Data, roles: dict[str, Role], needs: Needs
) -> tuple[frozenset[str], frozenset[str]]:
    """All of them, and those that the responses and received payoffs were computed from."""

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
    raw = found - {name for role in roles.values() for name in role.names}
    found = raw | {role.name for role in played if len(role.names) == 1}
    for made, used in inputs:
        if used & found:
            found |= made
    return frozenset(found), frozenset(raw)
