"""What the checks are given."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from rlpipe.config import Columns, Data
from rlpipe.config.fields import listed
from rlpipe.data.trials import Trials
from rlpipe.errors import Key


@dataclass(frozen=True)
class Reading:
    """Real data, as the config has one model read them."""

    trials: Trials
    data: Data
    own: Columns = field(default_factory=Columns)
    """The model's own roles."""
    covariates: Collection[str] = ()
    """The columns that its formulas and family read."""
    slopes: Mapping[str, Key] = field(default_factory=dict)
    """Those that a formula names bare, each with that formula's key."""
    in_use: Collection[str] = ()
    """The columns that any model of the study reads."""

    @cached_property
    def table(self) -> pl.DataFrame:
        """On the scored trials."""
        return self.trials.table.filter(self.trials.coded["scored"])

    @cached_property
    def coded(self) -> pl.DataFrame:
        """On the scored trials."""
        return self.trials.coded.filter("scored")

    @cached_property
    def spare(self) -> list[str]:
        """The columns that play no role."""
        taken = {name for role in self.trials.columns for name in self.names(role)}
        return [name for name in self.trials.table.columns if name not in taken and not name.startswith("_")]

    @property
    def outcomes(self) -> list[str]:
        return [role for role in ("reward", "gain", "loss") if role in self.trials.columns]

    def names(self, role: str) -> list[str]:
        return listed(self.trials.columns.get(role, []))

    def is_settled(self, role: str) -> bool:
        """Whether the role has a column, or the config says that it has none."""
        return role in {*self.trials.columns, *self.data.columns.model_fields_set, *self.own.model_fields_set}


def if_meant(doubt: str) -> str:
    return f"If this is as it should be, write `confirmed: [{doubt}]` under `data`."
