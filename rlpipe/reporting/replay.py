"""Whether the fitted subjects, playing freely, behave as the real ones did."""

import polars as pl
from scipy.special import bdtrc

from rlpipe.reporting.blocks import Block, Grid, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import count, listing

MIN_SIMULATIONS = 20
SURPRISE = 0.01
FAR = 2  # in half-widths of the band, so about four standard deviations
RULE = (
    f"A behaviour counts as missed if more of its summaries leave their 95% bands than chance allows (p < {SURPRISE}, "
    f"taking them as independent), or if one lies over {FAR} half-widths from its band's middle. "
    "The same data were fitted and replayed, so agreement is a lenient test."
)


def labelled(view: View) -> pl.DataFrame:
    """The replay table, with a name for each behaviour and whether each summary is within its band."""
    statistic, level = pl.col("statistic"), pl.col("level")
    name = (
        pl.when(statistic == "choice share")
        .then(pl.format("choice of '{}'", level))
        .otherwise(pl.concat_str(statistic, level, separator=" ", ignore_nulls=True))
    )
    # Rounding must not put a summary outside a band of no width.
    inside = pl.col("observed").is_between(pl.col("lower") - 1e-9, pl.col("upper") + 1e-9)
    return view["replay"].drop_nulls("mean").with_columns(behaviour=name, inside=inside)


def verdict(view: View) -> Verdict:
    behaviours, n_sim = _behaviours(view), view.config["simulate"]["n_sim"]
    if n_sim < MIN_SIMULATIONS:
        reason = f"Bands need at least {MIN_SIMULATIONS} simulations, and simulate.n_sim is {n_sim}."
        return Verdict("Too few to tell", reason, "caution")
    inside, total = behaviours.select(pl.sum("inside", "n")).row(0)
    reason = f"{inside} of {total} summaries of the data lie within the 95% bands of {count(n_sim, 'simulation')}."
    if missed := behaviours.filter("missed")["behaviour"].to_list():
        reason += f" The model misses: {listing(missed)}."
        return Verdict("No", reason, "bad") if len(missed) == len(behaviours) else Verdict("In part", reason, "caution")
    return Verdict("Yes", reason, "good")


def summary(view: View) -> list[Block]:
    rows = [
        (name, f"{observed:.3f}", f"{mean:.3f}", f"{inside} of {n}")
        for name, observed, mean, inside, n, _ in _behaviours(view).iter_rows()
    ]
    return [Grid(("Behaviour", "Data", "Model", "Within band"), rows)]


def _behaviours(view: View) -> pl.DataFrame:
    n_sim = view.config["simulate"]["n_sim"]
    chance = 1 - 0.95 * (n_sim - 1) / (n_sim + 1)  # a band from few simulations is too narrow
    middle, half = (pl.col("upper") + pl.col("lower")) / 2, (pl.col("upper") - pl.col("lower")) / 2
    far = ~pl.col("inside") & ((pl.col("observed") - middle).abs() > FAR * half)
    table = (
        labelled(view)
        .group_by("behaviour", maintain_order=True)
        .agg(pl.mean("observed", "mean"), pl.sum("inside"), n=pl.len(), missed=far.any())
    )
    many = [bdtrc(n - inside - 1, n, chance) < SURPRISE for inside, n in table.select("inside", "n").iter_rows()]
    return table.with_columns(pl.col("missed") | pl.Series(list(map(bool, many)), dtype=pl.Boolean))
