"""The figures of one model's fits to one model's simulations."""

from collections.abc import Iterator

import polars as pl

from rlpipe.reporting import recovery
from rlpipe.reporting.fit.figures import named
from rlpipe.reporting.render.blocks import Figure
from rlpipe.reporting.render.charts import BLUE, ORANGE, WIDTH, arrange, axis, dots, guide, heat_map, mark, names, panel
from rlpipe.reporting.view import View

MAX_POINTS = 600  # more would only hide each other, and swell the file
MAX_TRADEOFFS = 105  # the pairs of 15 quantities


def figures(view: View) -> Iterator[Figure]:
    yield from (*coverage(view), *scatter(view), *tradeoffs(view))


def coverage(view: View) -> Iterator[Figure]:
    rows = named(view["coverage"].drop_nulls("coverage").filter(pl.col("n_intervals") > 1))
    if rows.is_empty():
        return
    rows = rows.with_columns(low=pl.Series([recovery.undercovers(row) for row in rows.iter_rows(named=True)]))
    domain = [min(0.8, *rows["wilson_lower"]), 1]
    x, y = axis("wilson_lower", domain=domain, nice=True) | {"axis": {"format": ".0%"}}, names()
    colour = {"condition": {"test": "datum.low", "value": ORANGE}, "value": BLUE}
    layers = [
        guide(x=0.95),
        mark("rule", {"strokeWidth": 2}, x=x, x2="wilson_upper", y=y, color=colour),
        mark("circle", {"size": 55, "opacity": 1}, x=x | {"field": "coverage"}, y=y, color=colour),
    ]
    caption = "How often the 95% intervals held the truth, with Wilson intervals for the Monte Carlo error."
    yield Figure("coverage", caption, panel("Coverage", rows, layers, WIDTH - 200))


def scatter(view: View) -> Iterator[Figure]:
    summaries, panels = recovery.varying_subjects(view), []
    # Enough replicates to fill the plot, and to show how they differ.
    n_rep = max(recovery.MIN_REPLICATES, 2 * MAX_POINTS // recovery.n_subjects(view))
    first = view.scan("recovery").filter(pl.col("rep") <= n_rep, kind="subject", status="converged")
    table = first.select("parameter", "truth", "estimate").drop_nulls().collect(engine="streaming")
    for name, correlation in summaries.select("parameter", "correlation").iter_rows():
        rows = table.filter(pl.col("estimate").is_finite(), parameter=name).drop("parameter")
        if len(shown := rows.sample(min(len(rows), MAX_POINTS), seed=0)):
            low, high = float(shown.to_numpy().min()), float(shown.to_numpy().max())
            scale = {"domain": [low, high], "nice": False, "padding": 6}
            layers = [
                dots(16, BLUE, 0.35, x=axis("truth", "Truth", **scale), y=axis("estimate", "Estimate", **scale)),
                guide(x=low, y=low, x2=high, y2=high),
            ]
            side = WIDTH // 3 - 60 if len(summaries) > 2 else 280
            panels.append(panel(f"{name}, r = {correlation:.2f}", shown, layers, side, side))
    if panels:
        caption = "Simulated subjects' true and estimated values, on the natural scale. On the dashed line they agree."
        if (n := summaries["n_simulated"][0] - summaries["n_failed"][0]) > MAX_POINTS:
            caption += f" Shown is a sample of the {n:,} that r is computed from."
        yield Figure("recovery", caption, arrange(panels, 3))


def tradeoffs(view: View) -> Iterator[Figure]:
    rows = recovery.tradeoffs(view)
    if 1 < len(rows) <= MAX_TRADEOFFS:
        cells = rows.select(column="first", row="second", value="correlation")
        over = "subjects" if view.alone else "replicates"
        caption = (
            f"Rank correlations between the estimates' errors, over {rows['n'][0]:,} {over}. Near 1 or -1, the data "
            "can hardly tell a change in one from a change in the other."
        )
        yield Figure("tradeoffs", caption, heat_map("Trade-offs", cells, signed=True))
