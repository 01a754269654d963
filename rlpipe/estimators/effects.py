"""What a population's terms mean: each parameter by factor level, contrasts between levels, and curves.

Each is a combination of the terms, taken over a grid that crosses the formula's factors with equal weights and holds
its other variables at their means.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.estimators.result import long_table
from rlpipe.formula import Design, level_label
from rlpipe.model import Model

CURVE_POINTS = 50
MAX_CELLS = 2000
MAX_PAIRED_LEVELS = 8  # past this, each level is set against the first only
SCHEMAS = {
    "levels": (["parameter", "factor", "level"], ["estimate", "lower", "upper"]),
    "contrasts": (
        ["parameter", "factor", "contrast", "within"],
        ["estimate", "se", "lower", "upper", "p", "natural", "natural_lower", "natural_upper"],
    ),
    "curves": (["parameter", "variable", "within"], ["value", "estimate", "lower", "upper"]),
}

Part = tuple[list[tuple[str | None, ...]], Tensor]
"""Some rows of one table: their labels, and their numbers."""


@dataclass(frozen=True)
class Uncertainty:
    """How an estimator judges combinations of its terms. Each takes rows [combination, term]."""

    draws: Tensor
    """[1 + draw, term]: the estimates, then draws around them."""
    ends: Callable[[Tensor, Tensor], Tensor]
    """[combination, 2], given the rows and the draws of any smooth function of each [1 + draw, combination]."""
    p: Callable[[Tensor, Tensor], Tensor]
    """Given the rows, and what `linear` made of them."""
    linear: Callable[[Tensor], Tensor]
    """[combination, (estimate, se, lower, upper)], as the estimator reports a term."""


def effect_tables(model: Model, uncertainty: Uncertainty) -> dict[str, pl.DataFrame]:
    parts: dict[str, list[Part]] = {name: [] for name in SCHEMAS}
    for name, design in model.predictors.designs.items():
        if (
            design.variables
            and math.prod(design.variables[factor].n_unique() for factor in design.factors) <= MAX_CELLS
        ):
            effects = _Effects(model, name, design, uncertainty)
            parts["levels"] += effects.levels()
            parts["contrasts"] += effects.contrasts()
            parts["curves"] += effects.curves()
    return {name: _table(own, *SCHEMAS[name]) if own else _empty(name).clone() for name, own in parts.items()}


@cache  # a small fit would notice making them anew
def _empty(name: str) -> pl.DataFrame:
    return _table([([], torch.empty(0, len(SCHEMAS[name][1])))], *SCHEMAS[name])


def _table(parts: list[Part], keys: list[str], numbers: list[str]) -> pl.DataFrame:
    labels = pl.DataFrame([label for own, _ in parts for label in own], dict.fromkeys(keys, pl.String), orient="row")
    return long_table(torch.cat([own for _, own in parts]), numbers, labels)


class _Effects:
    def __init__(self, model: Model, parameter: str, design: Design, uncertainty: Uncertainty) -> None:
        self.parameter, self.design, self.uncertainty = parameter, design, uncertainty
        self.rows_at, self.natural = model.predictors.rows_at, model.spec.free[parameter].link.to_natural
        # A column with one value, such as the n of I(trial / n), has no levels to tell apart.
        self.factors = sorted(name for name in design.factors if design.variables[name].n_unique() > 1)
        self.grid = pl.DataFrame({"_": [0]})
        for name, values in design.variables.items():
            points = values.unique().sort() if name in design.factors else pl.Series([values.mean()])
            self.grid = self.grid.join(points.alias(name).to_frame(), how="cross", maintain_order="left_right")
        self.rows = self.rows_at(parameter, self.grid)

    def levels(self) -> Iterator[Part]:
        alone = [(factor,) for factor in self.factors]
        crossed = [tuple(sorted([factor, *self._partners(factor)])) for factor in self.factors]
        for factors in dict.fromkeys(alone + crossed):
            cells = self._cells(self.grid, self.rows, list(factors))
            rows = torch.stack(list(cells.values()))
            values = self.uncertainty.linear(rows)[:, [0, 2, 3]]
            yield [(self.parameter, ", ".join(factors), ", ".join(cell)) for cell in cells], self.natural(values)

    def contrasts(self) -> Iterator[Part]:
        for factor in self.factors:
            partners = self._partners(factor)
            for others in [[], partners] if partners else [[]]:
                cells = self._cells(self.grid, self.rows, [*others, factor])
                levels = list(dict.fromkeys(cell[-1] for cell in cells))
                pairs = [
                    (a, b)
                    for a, b in combinations(cells, 2)
                    if a[:-1] == b[:-1] and (len(levels) <= MAX_PAIRED_LEVELS or a[-1] == levels[0])
                ]
                before, after = (torch.stack([cells[cell] for cell in side]) for side in zip(*pairs, strict=True))
                rows, natural = after - before, self._natural_draws(after) - self._natural_draws(before)
                linear, ends = self.uncertainty.linear(rows), self.uncertainty.ends(rows, natural)
                ends[~linear.isfinite().all(1)] = math.nan  # near a bound, the draws would all give one difference
                values = torch.cat([linear, self.uncertainty.p(rows, linear)[:, None], natural[0, :, None], ends], 1)
                yield [(self.parameter, factor, f"{b[-1]} - {a[-1]}", _within(others, a)) for a, b in pairs], values

    def curves(self) -> Iterator[Part]:
        for name, values in self.design.variables.items():
            if name in self.design.factors:
                continue
            points = pl.Series(name, np.linspace(values.to_numpy().min(), values.to_numpy().max(), CURVE_POINTS))
            grid = self.grid.drop(name).join(points.to_frame(), how="cross", maintain_order="left_right")
            others = self._partners(name)
            cells = self._cells(grid, self.rows_at(self.parameter, grid), [*others, name])
            rows = torch.stack(list(cells.values()))
            draws = self.uncertainty.draws @ rows.T
            curve = self.natural(torch.cat([draws[0, :, None], self.uncertainty.ends(rows, draws)], 1))
            x = rows.new_tensor([float(cell[-1]) for cell in cells])
            yield [(self.parameter, name, _within(others, cell)) for cell in cells], torch.cat([x[:, None], curve], 1)

    def _natural_draws(self, rows: Tensor) -> Tensor:
        return self.natural(self.uncertainty.draws @ rows.T)

    def _partners(self, variable: str) -> list[str]:
        """The factors that interact with a variable."""
        bare = (re.sub(r"\[.*?\]", "", column) for column in self.design.columns)
        products = [column for column in bare if _names(column, variable)]
        return [f for f in self.factors if f != variable and any(_names(column, f) for column in products)]

    @staticmethod
    def _cells(grid: pl.DataFrame, rows: Tensor, by: list[str]) -> dict[tuple[str, ...], Tensor]:
        """The mean row for each combination of the variables `by`."""
        groups = grid.with_row_index("_place").group_by(by).agg("_place").sort(by).iter_rows()
        return {tuple(map(level_label, cell)): rows[members].mean(0) for *cell, members in groups}


def _names(column: str, variable: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){re.escape(variable)}(?![\w.(])", column))


def _within(factors: list[str], cell: tuple[str, ...]) -> str | None:
    return ", ".join(f"{factor} = {level}" for factor, level in zip(factors, cell, strict=False)) or None
