"""Random terms: the columns that they add, and the variance components that those share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlpipe.errors import InputError
from rlpipe.formula import RandomTerm, design_matrix

Array = NDArray[np.float64]
Codes = NDArray[np.int64]
Term = tuple[str, str]
"""A parameter, and a column of its design."""

MAX_EFFECTS = 40
MAX_SHARED = 400
MAX_CROSSED = 100  # where they change within a subject, each is a column in the kernel, and time grows as their square


@dataclass(frozen=True)
class Copies:
    """Effects that are draws of the variance components, one set for each level of a group."""

    components: tuple[int, ...]
    levels: tuple[int, ...]
    n_components: int

    def __len__(self) -> int:
        return len(self.components)

    def expand(self, factor: Tensor) -> Tensor:
        """A square root of the effects' covariance, from one of the components'."""
        if self._one_each:
            return factor
        which = self._which.to(factor)
        return which @ factor @ which.T * self._together.to(factor)

    def collect(self, gradient: Tensor) -> Tensor:
        """Turn a gradient in what `expand` returns into one in what it takes."""
        if self._one_each:
            return gradient
        which = self._which.to(gradient)
        return which.T @ (gradient * self._together.to(gradient)) @ which

    @cached_property
    def _one_each(self) -> bool:
        return self.components == tuple(range(self.n_components)) and not any(self.levels)

    @cached_property
    def _which(self) -> Tensor:
        return torch.eye(self.n_components, dtype=torch.float64)[list(self.components)]

    @cached_property
    def _together(self) -> Tensor:
        levels = torch.tensor(self.levels)
        return levels[:, None] == levels


@dataclass(frozen=True)
class Effect:
    component: int
    level: int
    column: Array


@dataclass
class Groups:
    """Gathers a model's random terms.

    An effect of a subject, or of a group nested in one, is that subject's `own`. One of any other group, or of a
    smooth, is `shared` between subjects.
    """

    column: Callable[[str], pl.Series]
    subject_name: str
    subjects: Codes
    originals: Codes
    components: list[Term] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    """The root mean square of each component's column."""
    blocks: dict[object, list[int]] = field(default_factory=dict)
    own: dict[Term, Effect] = field(default_factory=dict)
    shared: dict[Term, Effect] = field(default_factory=dict)
    varying: list[tuple[str, str, Codes]] = field(default_factory=list)
    """Each parameter and column that has an effect, with the group's code on each row."""

    def add_term(self, parameter: str, part: RandomTerm) -> None:
        codes, by_subject = self._codes(part.group)
        owner, nested = _owners(codes, self.subjects)
        levels = pl.DataFrame({"owner": owner}).select(pl.int_range(pl.len()).over("owner")).to_numpy()[codes, 0]
        levels = levels if nested else codes
        crossed = not _owners(self.subjects, codes)[1]
        effects, limit = (self.own, MAX_EFFECTS) if nested else (self.shared, MAX_CROSSED if crossed else MAX_SHARED)
        group = "" if by_subject else f" | {part.group}"
        for label, values in design_matrix(part.terms, self.column, len(codes)).columns.items():
            if len(effects) + levels.max() >= limit:
                where = "for each subject" if nested else "that subjects share"
                raise InputError(f"'{part.group}' has too many levels: the limit is {limit} effects {where}. Drop it.")
            block = (part.key or (parameter, part), group) if part.correlated else (parameter, label, group)
            component = self._component((parameter, label + group), block, float(np.sqrt((values**2).mean())))
            self.varying.append((parameter, label, codes))
            for level in range(levels.max() + 1):
                name = label if by_subject else f"{label}{group} #{level + 1}"
                effects[parameter, name] = Effect(component, level, values * (levels == level))

    def add_smooth(self, parameter: str, name: str, columns: Array) -> None:
        component = self._component((parameter, name), (parameter, name), 1.0)
        for term, (level, values) in zip(smooth_terms(parameter, name, columns), enumerate(columns.T), strict=True):
            self.shared[term] = Effect(component, level, values)

    def copies(self, effects: Sequence[Effect]) -> Copies:
        return Copies(tuple(e.component for e in effects), tuple(e.level for e in effects), len(self.components))

    def _component(self, term: Term, block: object, size: float) -> int:
        if term in self.components:
            raise InputError(f"the effect on {term[1]} is there twice. Keep one.")
        self.blocks.setdefault(block, []).append(len(self.components))
        self.components.append(term)
        self.sizes.append(size or 1.0)
        return len(self.components) - 1

    def _codes(self, group: str) -> tuple[Codes, bool]:
        """The group's level on each row, and whether that is simply the subject."""
        if group.lower() in ("subject", self.subject_name.lower()):
            return self.subjects, True
        codes = _numbered([self.column(name) for name in group.split(":")])
        if not codes.any():
            raise InputError(f"'{group}' has one level only, so it has no spread to estimate. Drop the term.")
        if not _owners(codes, self.originals)[1]:
            return codes, False
        codes = _numbered([pl.Series(self.subjects), pl.Series(codes)])  # each copy of a subject has its own
        return codes, np.array_equal(codes, self.subjects)


def _numbered(columns: Sequence[pl.Series]) -> Codes:
    """Each row's combination of values, from 0 in sorted order."""
    labels = pl.DataFrame({str(k): column for k, column in enumerate(columns)})
    return labels.select(pl.struct(pl.all()).rank("dense") - 1).to_numpy()[:, 0].astype(np.int64)


def _owners(codes: Codes, subjects: Codes) -> tuple[Codes, bool]:
    """A subject for each level of a group, and whether it is that level's only one."""
    owner = np.zeros(codes.max() + 1, np.int64)
    owner[codes] = subjects
    return owner, bool((owner[codes] == subjects).all())


def smooth_terms(parameter: str, name: str, columns: Array) -> list[Term]:
    return [(parameter, f"{name} #{k + 1} of {columns.shape[1]}") for k in range(columns.shape[1])]
