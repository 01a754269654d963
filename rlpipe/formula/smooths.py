"""Penalised splines (Eilers & Marx 1996), as columns whose coefficients are independent normal effects."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.errors import InputError
from rlpipe.formula.parse import Smooth

Array = NDArray[np.float64]


def wiggles(
    smooth: Smooth, column: Callable[[str], pl.Series]
) -> Callable[[Mapping[str, pl.Series]], dict[str, Array]]:
    """A function from variables to each curve's columns [row, k - 2], by the curve's name.

    Over the data, the columns are orthogonal to a straight line, and scaled so that the effects' standard deviation
    is the curve's root mean square departure from that line.
    """
    from scipy.interpolate import BSpline  # slow to import

    values = column(smooth.variable)
    if not values.dtype.is_numeric() or values.n_unique() < 4:
        raise InputError(f"s({smooth.variable}) needs a number with four or more values. Drop the s().")
    seen, k = values.cast(pl.Float64).to_numpy(), min(smooth.k, values.n_unique())
    knots = seen.min() + np.ptp(seen) * np.arange(-3, k + 1) / (k - 3)
    from_effects = np.linalg.pinv(np.diff(np.eye(k), 2, axis=0))  # the effects are the second differences

    def parts(x: Array) -> tuple[Array, Array]:
        bends = BSpline.design_matrix(x, knots, 3, extrapolate=True) @ from_effects
        return bends, np.stack([np.ones_like(x), (x - seen.mean()) / seen.std()], 1)

    bends, line = parts(seen)
    slopes = np.linalg.lstsq(line, bends)[0]
    size = np.linalg.norm(bends - line @ slopes) / np.sqrt(len(seen))
    levels = column(smooth.by).unique().sort().to_list() if smooth.by else []

    def at(variables: Mapping[str, pl.Series]) -> dict[str, Array]:
        bends, line = parts(variables[smooth.variable].cast(pl.Float64).to_numpy())
        curve, name = (bends - line @ slopes) / size, f"s({smooth.variable})"
        if not smooth.by:
            return {name: curve}
        by = variables[smooth.by]
        return {f"{name}:{smooth.by}[{level}]": curve * (by == level).to_numpy()[:, None] for level in levels}

    return at
