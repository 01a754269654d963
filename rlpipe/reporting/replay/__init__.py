"""Whether the fitted subjects, playing freely, behave as the real ones did."""

import polars as pl
from scipy.special import bdtrc, ndtr, ndtri

from rlpipe.reporting.render.blocks import Block, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.wording import MISSING, count

MIN_SIMULATIONS = 20
SURPRISE = 0.01
MAX_SPLITS = 8
MAX_NAMED = 6
RULE = (
    "A behaviour counts as missed if more of its summaries leave their 95% bands than chance allows, or if one lies "
    f"further out than it allows (each at p < {SURPRISE}, taking the summaries as independent and normal). "
    "The same data were fitted and replayed, so agreement is a lenient test. With very many subjects the bands are so "
    "narrow that a slight gap counts as a miss: judge it by its size."
)
ONE_STEP = (
    "These data do not say what other choices would have paid, so the model could not play freely. Each trial was "
    "drawn after the subject's real earlier trials instead, which is a weaker test."
)
STAYING = (
    "To stay is to repeat the last choice among the same stimuli. Win-stay is the share after a payoff above the "
    "mean, and lose-shift is one minus the share after any other."
)


def labelled(view: View, table: str = "replay") -> pl.DataFrame:
    """`replay` or `one_step`, with a name for each behaviour and whether each summary is within its band."""
    statistic, level = pl.col("statistic"), pl.col("level")
    name = (
        pl.when(statistic.str.starts_with("choice share"))
        .then(pl.format("choice of '{}'{}", level, statistic.str.strip_prefix("choice share")))
        .otherwise(pl.concat_str(statistic, level, separator=" ", ignore_nulls=True))
    )
    # Rounding must not put a summary outside a band of no width.
    inside = pl.col("observed").is_between(pl.col("lower") - 1e-9, pl.col("upper") + 1e-9)
    return view[table].drop_nulls("mean").with_columns(behaviour=name, inside=inside)


def verdict(view: View, table: str = "replay") -> Verdict:
    rows = labelled(view, table)
    behaviours, n_sim = _judged(rows), n_simulations(rows)
    if n_sim < MIN_SIMULATIONS:
        reason = f"Bands need at least {MIN_SIMULATIONS} simulations, and simulate.n_sim is {n_sim}."
        return Verdict("Too few to tell", reason, "caution")
    inside, total = behaviours.select(pl.sum("inside", "n")).row(0)
    simulations = count(n_sim, "simulation" if table == "replay" else "one-step-ahead simulation")
    reason = f"{inside:,} of {total:,} summaries of the data lie within the 95% bands of {simulations}."
    gaps = behaviours.filter("missed").select("behaviour", "gap").rows()
    if missed := [f"{name} (by up to {gap:.2g})" for name, gap in gaps]:
        others = [f"and {len(missed) - MAX_NAMED} more"] if len(missed) > MAX_NAMED else []
        reason += f" The model misses: {'; '.join(missed[:MAX_NAMED] + others)}."
        most = 2 * len(missed) > len(behaviours)
        return Verdict("No", reason, "bad") if most else Verdict("In part", reason, "caution")
    return Verdict("Yes", reason, "good")


def summary(view: View, table: str = "replay") -> list[Block]:
    """A row for each behaviour, and below it one for each split if they are few."""
    rows = labelled(view, table).with_row_index("place")
    n_splits = rows["split"].drop_nulls().n_unique()
    # Shares by block restate those by trial.
    rows = rows.filter(pl.col("block").is_null(), pl.col("split").is_null() | (n_splits <= MAX_SPLITS))
    groups = rows.sort(pl.min("place").over("behaviour"), maintain_order=True).group_by(
        "behaviour", "split", maintain_order=True
    )
    # Late bins may hold few trials. Without their sizes, as in early results, only a lone summary has a mean.
    weight = pl.col("n_obs") if "n_obs" in rows else pl.when(pl.len() == 1).then(1.0)
    pooled = ((pl.col(name) * weight).sum() / weight.sum() for name in ("observed", "mean"))
    means = groups.agg(*(value.fill_nan(None) for value in pooled), pl.sum("inside"), n=pl.len())
    cells = [
        (
            name if split is None else f"  {split}",
            *(MISSING if x is None else f"{x:.3f}" for x in values),
            f"{inside} of {n}",
        )
        for name, split, *values, inside, n in means.iter_rows()
    ]
    blocks: list[Block] = [Grid(("Behaviour", "Data", "Model", "Within band"), cells)]
    if "n_obs" not in rows:
        blocks.append(
            Note("These results lack the sizes of their bins. For every mean, run `simulate` again.", "aside")
        )
    if n_splits > MAX_SPLITS:
        blocks.append(Note(f"The {n_splits:,} groups of simulate.by are in the table `{table}`.", "aside"))
    return blocks


def n_simulations(rows: pl.DataFrame) -> int:
    return int(rows.select(pl.max("n_sim")).item())


def _judged(rows: pl.DataFrame) -> pl.DataFrame:
    middle, half = (pl.col("upper") + pl.col("lower")) / 2, (pl.col("upper") - pl.col("lower")) / 2
    z = pl.when("inside").then(0).otherwise(ndtri(0.975) * (pl.col("observed") - middle).abs() / half)
    gap = (pl.col("observed") - pl.col("mean")).abs()
    table = rows.group_by("behaviour", maintain_order=True).agg(pl.sum("inside"), n=pl.len(), gap=gap.max(), z=z.max())
    inside, n = (table[name].cast(pl.Int64).to_numpy() for name in ("inside", "n"))
    n_sim = n_simulations(rows)
    chance = 1 - 0.95 * (n_sim - 1) / (n_sim + 1)  # a band from few simulations is too narrow
    many = bdtrc(n - inside - 1, n, chance) < SURPRISE
    far = 2 * n * ndtr(-table["z"].to_numpy()) < SURPRISE
    return table.drop("z").with_columns(missed=many | far)
