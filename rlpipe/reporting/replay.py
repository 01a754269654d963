"""Whether the fitted subjects, playing freely, behave as the real ones did."""

import polars as pl
from scipy.special import bdtrc, ndtr, ndtri

from rlpipe.reporting.blocks import Block, Grid, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import count

MIN_SIMULATIONS = 20
SURPRISE = 0.01
RULE = (
    "A behaviour counts as missed if more of its summaries leave their 95% bands than chance allows, or if one lies "
    f"further out than it allows (each at p < {SURPRISE}, taking the summaries as independent and normal). "
    "The same data were fitted and replayed, so agreement is a lenient test. With very many subjects the bands are so "
    "narrow that a slight gap counts as a miss: judge it by its size."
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
    gaps = behaviours.filter("missed").select("behaviour", "gap").rows()
    if missed := [f"{name} (by up to {gap:.2g})" for name, gap in gaps]:
        reason += f" The model misses: {'; '.join(missed)}."
        most = 2 * len(missed) > len(behaviours)
        return Verdict("No", reason, "bad") if most else Verdict("In part", reason, "caution")
    return Verdict("Yes", reason, "good")


def summary(view: View) -> list[Block]:
    rows = [
        (name, f"{observed:.3f}", f"{mean:.3f}", f"{inside} of {n}")
        for name, observed, mean, inside, n, *_ in _behaviours(view).iter_rows()
    ]
    return [Grid(("Behaviour", "Data", "Model", "Within band"), rows)]


def _behaviours(view: View) -> pl.DataFrame:
    middle, half = (pl.col("upper") + pl.col("lower")) / 2, (pl.col("upper") - pl.col("lower")) / 2
    z = pl.when("inside").then(0).otherwise(ndtri(0.975) * (pl.col("observed") - middle).abs() / half)
    gap = (pl.col("observed") - pl.col("mean")).abs()
    by_behaviour = labelled(view).group_by("behaviour", maintain_order=True)
    table = by_behaviour.agg(pl.mean("observed", "mean"), pl.sum("inside"), n=pl.len(), gap=gap.max(), z=z.max())
    inside, n = (table[name].cast(pl.Int64).to_numpy() for name in ("inside", "n"))
    n_sim = view.config["simulate"]["n_sim"]
    chance = 1 - 0.95 * (n_sim - 1) / (n_sim + 1)  # a band from few simulations is too narrow
    many = bdtrc(n - inside - 1, n, chance) < SURPRISE
    far = 2 * n * ndtr(-table["z"].to_numpy()) < SURPRISE
    return table.drop("z").with_columns(missed=many | far)
