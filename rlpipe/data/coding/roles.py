"""Decide which columns play which role for one model."""

from dataclasses import dataclass, replace

import polars as pl

from rlpipe.config import Columns, Data
from rlpipe.config.fields import listed
from rlpipe.data import sql
from rlpipe.data.cells import as_numbers
from rlpipe.data.messages import Problems, some
from rlpipe.data.names import Fold, find, matching, squash
from rlpipe.data.needs import Layout, Needs
from rlpipe.errors import InputError, Key

KINDS = ("forced", "feedback", "forgone")
OPTIONAL = ("trial", "session", "block", "context", "shown", *KINDS)


@dataclass(frozen=True)
class Role:
    names: list[str]
    key: Key
    """The config entry that chose the columns."""
    parts: tuple[str, ...] = ()
    """The gains and losses that make up a net reward."""

    @property
    def name(self) -> str:
        return self.names[0]


def layout_of(data: Data, needs: Needs) -> Layout:
    if data.layout and data.layout not in needs.layouts:
        raise InputError(
            f"this family has no {data.layout} layout. Remove `layout`, and name the columns in `columns`.",
            ("data", "layout"),
        )
    return needs.layouts[data.layout] if data.layout else Layout({})


def assign(
    frame: pl.DataFrame, data: Data, own: Columns, needs: Needs, model: str
) -> tuple[pl.DataFrame, dict[str, Role], Role | None]:
    """The frame with the layout's derived columns, the roles in force, and the session that orders rows.

    That session is the data's own when a model has removed the role to carry values across.
    """
    layout, fold = layout_of(data, needs), squash if data.layout == "hbayesdm" else str.casefold
    shared = _written(data.columns, ("data", "columns"))
    written = shared | _written(own, ("models", model, "columns"))
    if "reward" in needs.outcomes and "reward" not in written and written.keys() >= {"gain", "loss"}:
        frame, written["reward"] = _net(frame, written["gain"], written["loss"])
    inherited = {role: Role(listed(names), ("data", "layout")) for role, names in layout.columns.items()}
    in_use = {name for role in inherited.keys() - written.keys() for name in inherited[role].names}
    unused = {name for role in inherited.values() for name in role.names} - in_use
    try:
        frame = sql.derived(frame, {name: text for name, text in layout.derive.items() if name not in unused}, fold)
    except InputError as error:
        raise InputError(str(error), ("data", "layout")) from None
    # A package's files often lack columns that it does not read itself.
    for name in {"trial", "block"} & inherited.keys():
        if not matching(inherited[name].name, frame.columns, fold):
            del inherited[name]

    required = ("subject", *needs.responses, *needs.measures, *needs.outcomes)
    defaults = {role: Role([role], ("data", "columns", role)) for role in required}
    claims = defaults | inherited | written
    roles, problems = {}, Problems()
    for name in dict.fromkeys((*required, *OPTIONAL)):
        with problems.noted():
            if name in claims and claims[name].names:
                roles[name] = _found(name, claims[name], frame.columns, fold)
            elif name in required:
                raise InputError(f"this family needs `{name}`. Name its column.", claims[name].key)
    problems.raise_any()
    if "shown" in roles and len(roles["shown"].names) < 2:
        raise InputError("`shown` needs a column for each slot. List two or more.", roles["shown"].key)
    session = roles.get("session") or (inherited | shared).get("session")
    return frame, roles, _found("session", session, frame.columns, fold) if session and session.names else None


def kinds_among(roles: dict[str, Role], needs: Needs) -> dict[str, Role]:
    """The roles that tell kinds of trial apart. A family may have taken one of their names for a role of its own."""
    taken = *needs.responses, *needs.measures, *needs.outcomes
    return {name: roles[name] for name in KINDS if name in roles and name not in taken}


def _net(frame: pl.DataFrame, gain: Role, loss: Role) -> tuple[pl.DataFrame, Role]:
    """For a family that sees one outcome: the gain less the size of the loss."""
    gains = _found("gain", gain, frame.columns, str.casefold).names
    losses = _found("loss", loss, frame.columns, str.casefold).names
    if len(gains) != len(losses):
        raise InputError("`gain` and `loss` differ in their number of columns. Name as many of each.", loss.key)
    nets = {
        f"{won} - |{lost}|": as_numbers(frame[won]) - as_numbers(frame[lost]).abs()
        for won, lost in zip(gains, losses, strict=True)
    }
    return frame.with_columns(**nets), Role(list(nets), gain.key, (*gains, *losses))


def _written(columns: Columns, key: Key) -> dict[str, Role]:
    return {role: Role(columns.names_of(role), (*key, role)) for role in columns.model_fields_set}


def _found(name: str, role: Role, columns: list[str], layout_fold: Fold) -> Role:
    from_layout = role.key == ("data", "layout")
    fold = layout_fold if from_layout else str.casefold
    found = []
    for wanted in role.names:
        starting = []
        if from_layout and wanted.endswith("*"):
            starting = [column for column in columns if fold(column).startswith(fold(wanted[:-1]))]
        found += starting or [find(wanted, columns, role.key, fold, f"Name the right one as `columns.{name}`.")]
    if len(set(found)) < len(found):
        raise InputError(f"{some(role.names)} name the same column twice. Give each option its own.", role.key)
    return replace(role, names=found)
