"""A Bayesian fit's table, and how well its chains mixed."""

import polars as pl
import torch

from rlpipe.estimators.bayes.mixing import mixing
from rlpipe.reporting.fit import estimates
from rlpipe.reporting.render.blocks import Grid
from rlpipe.reporting.view import View
from rlpipe.wording import number

KEY = "Posterior means and 95% credible intervals. ESS is the smaller of the bulk and tail effective sample sizes."


def table(view: View) -> Grid:
    fit = view["fits"].row(0, named=True)
    values = view["draws"].filter(pl.col("subject").is_null())["value"].to_numpy()
    diagnostics = mixing(torch.tensor(values).view(-1, fit["chains"], fit["draws"])).tolist()
    rows: list[tuple[str, ...]] = []
    for row, (rhat, bulk, tail) in zip(view["estimates"].iter_rows(named=True), diagnostics, strict=True):
        rows += estimates.table_rows(row, number(rhat), f"{min(bulk, tail):,.0f}")
    return Grid(("Quantity", "Mean", "SD", "95% interval", "R-hat", "ESS"), rows)
