"""A fit's parameters by factor level, its contrasts and curves, and what it says about single subjects."""

from collections.abc import Iterator

import polars as pl

from rlpipe.errors import listing
from rlpipe.reporting.render.blocks import Block, Figure, Grid, Note
from rlpipe.reporting.render.charts import (
    DOTTED_IF_CUT,
    MAX_PANELS,
    WIDTH,
    arrange,
    axis,
    dots,
    edge_remark,
    mark,
    names,
    panel,
    with_edges,
)
from rlpipe.reporting.view import View
from rlpipe.wording import count, cut_remark, interval, number, p_value, with_interval

MAX_ROWS = 30
HELD = "Other factors are averaged over with equal weights, and other covariates held at their means."
TEST_P = "p tests the link-scale difference"
POSTERIOR_P = "p is twice the posterior probability of the less likely sign"


def summary(view: View) -> Iterator[Block]:
    """Levels and contrasts. Long tables are cut, since the files hold them whole."""
    if "levels" not in view:
        return
    values, contrasts = view["levels"], view["contrasts"]
    rows = [
        (row["parameter"], row["factor"], row["level"], number(row["estimate"]), interval(row["lower"], row["upper"]))
        for row in values.head(MAX_ROWS).to_dicts()
    ]
    yield Grid(("Parameter", "Factor", "Level", "Value", "95% interval"), rows, 3)
    rows = [
        (
            row["parameter"],
            row["contrast"] + (f" ({row['within']})" if row["within"] else ""),
            with_interval(row["natural"], row["natural_lower"], row["natural_upper"]),
            number(row["estimate"]),
            p_value(row["p"]),
        )
        for row in contrasts.head(MAX_ROWS).to_dicts()
    ]
    yield Grid(("Parameter", "Contrast", "Difference", "On the link", "p"), rows, 2)
    key = f"Values and differences are on the natural scale. {HELD} {POSTERIOR_P if view.has_posterior else TEST_P}"
    key += ", with no correction for the number of contrasts."
    if max(len(values), len(contrasts)) > MAX_ROWS:
        key += " levels.parquet and contrasts.parquet have the other rows."
    yield Note(key, "aside")


def levels(view: View) -> Iterator[Block]:
    yield from (*_level_figure(view), *summary(view))


def subject_remarks(view: View) -> Iterator[Note]:
    if "reliability" in view:
        shares = listing([f"{row['reliability']:.2f} for {row['parameter']}" for row in view["reliability"].to_dicts()])
        yield Note(f"Reliability of subjects' estimates (the share of true variance that they capture): {shares}.")
    if "chance" in view and len(guessing := view["chance"].filter("at_chance")):
        yield Note(
            f"{count(len(guessing), 'subject')} chose no more predictably than chance under this model: "
            f"{listing(guessing['subject'].to_list())}. Their own estimates say little; check that they did the task.",
            "caution",
        )


def _level_figure(view: View) -> Iterator[Figure]:
    panels = []
    for (parameter, factor), rows in view["levels"].group_by("parameter", "factor", maintain_order=True):
        x, y = axis("lower", padding=12), names("level")
        bars = mark("rule", {"strokeWidth": 2}, x=x, x2="upper", y=y, strokeDash=DOTTED_IF_CUT)
        layers = [bars, dots(x=x | {"field": "estimate"}, y=y)]
        panels.append(panel(f"{parameter} by {factor}", with_edges(rows.head(MAX_ROWS)), layers, WIDTH - 200))
    if panels:
        caption = "The median subject's value at each level, with its 95% interval." + edge_remark(panels)
        caption += cut_remark(MAX_PANELS, len(panels), "panels")
        yield Figure("levels", caption, arrange(panels[:MAX_PANELS], 1))


def curves(view: View) -> Iterator[Figure]:
    panels = []
    points = view["curves"].filter(pl.col("estimate").is_finite())
    groups = points.partition_by("parameter", "variable", as_dict=True)
    width = WIDTH // 2 - 90 if len(groups) > 1 else WIDTH - 250
    for (parameter, variable), rows in groups.items():
        x = axis("value", variable, nice=False)
        colour = {} if rows["within"].has_nulls() else {"color": {"field": "within", "type": "nominal", "sort": None}}
        layers = [
            mark("area", {"opacity": 0.18}, x=x, y=axis("lower"), y2="upper", **colour),
            mark("line", {}, x=x, y=axis("estimate"), **colour),
        ]
        panels.append(panel(f"{parameter} against {variable}", with_edges(rows), layers, width, 190))
    if panels:
        caption = f"The median subject's value, on the natural scale, with a pointwise 95% band. {HELD}"
        caption += edge_remark(panels, "Where a band is flat at its edge, it")
        caption += cut_remark(MAX_PANELS, len(panels), "panels")
        yield Figure("curves", caption, arrange(panels[:MAX_PANELS], 2))
