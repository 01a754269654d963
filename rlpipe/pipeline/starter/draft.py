"""The `data` section that `init` is working out."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.config import Data
from rlpipe.config.fields import listed
from rlpipe.data.cells import as_numbers
from rlpipe.data.messages import PROVENANCE, some
from rlpipe.data.names import find
from rlpipe.data.usual_names import candidates
from rlpipe.errors import InputError


class Draft:
    """What `given` says stands. `doubts` holds, by key, every guess that the data could not confirm."""

    def __init__(self, frame: pl.DataFrame, given: Data) -> None:
        self.frame, self.given = frame, given
        self.data: dict[str, Any] = given.model_dump(mode="json", exclude_unset=True, exclude={"path"})
        self.columns: dict[str, Any] = self.data.setdefault("columns", {})
        self.doubts: dict[str, str] = {}

    def name(self, role: str) -> str | None:
        """The likeliest column that has no other role."""
        if role in self.columns:
            return self.columns[role]
        return next(iter(self._candidates(role)), None)

    def _candidates(self, role: str) -> list[str]:
        """One that is mostly blank goes last, such as the key that ends the instructions."""
        found = [name for name in candidates(role, self.frame.columns) if name in self.spare]
        return sorted(found, key=lambda name: 2 * self.frame[name].count() < self.frame.height)

    @property
    def spare(self) -> list[str]:
        taken = [name for names in self.columns.values() for name in listed(names) or ()]
        return [name for name in self.frame.columns if name not in taken]

    def take(self, role: str) -> str | None:
        """Gives the role that column, if there is one."""
        if role not in self.columns and (name := self.name(role)):
            self.columns[role] = name
            if rivals := self._candidates(role):
                self.doubts[role] = f"'{name}' is taken as the {role}, but {some(rivals)} could be"
        return self.columns.get(role)

    def guess(self, role: str, name: str, doubt: str) -> None:
        self.columns[role], self.doubts[role] = name, f"{role} is '{name}': {doubt}"

    def cells(self, name: str) -> pl.Series:
        return self.frame[find(name, self.frame.columns)]

    def payoffs(self, names: list[str]) -> NDArray[np.float64]:
        """[row, option]."""
        return np.stack([as_numbers(self.cells(name)).to_numpy() for name in names], 1)

    def ask(self, what: str, setting: str) -> InputError:
        columns = some([name for name in self.frame.columns if name not in PROVENANCE], 40)
        return InputError(f"cannot tell {what}. Say so with --set data.{setting}. The columns are {columns}.")
