"""A Bayesian fit's draws in the form that ArviZ reads."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from xarray import DataTree


def posterior_tree(draws: pl.DataFrame) -> "DataTree":
    """From one fit's rows of `draws`. Where the subjects' are thinned, the population's are thinned with them."""
    try:
        import xarray
    except ImportError:
        raise ImportError("to_arviz needs the package xarray. Install rlpipe with its `arviz` extra.") from None

    kept = draws.filter(kind="subject")["draw"].unique().sort()
    chains, variables = draws["chain"].unique().sort(), {}
    by_variable = draws.filter(pl.col("draw").is_in(kept.implode())).group_by("kind", "parameter", maintain_order=True)
    for (kind, parameter), own in by_variable:
        name = parameter if kind == "subject" else f"{kind}_{parameter}"
        axis, labels = ("subject", own["subject"]) if kind == "subject" else (f"{name}_term", own["term"])
        values = own.sort("chain", "draw", maintain_order=True)["value"].to_numpy().reshape(len(chains), len(kept), -1)
        coordinates = {"chain": chains, "draw": kept, axis: labels.unique(maintain_order=True)}
        variables[name] = xarray.DataArray(
            values.copy(), [(dim, np.array(x.to_list())) for dim, x in coordinates.items()]
        )
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables)})
