"""The figures of a fit. Each function gives none where there is nothing to draw."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from rlpipe.reporting.render.blocks import Figure
from rlpipe.reporting.render.charts import (
    DOTTED_IF_CUT,
    GREY,
    MAX_LINES,
    MAX_PANELS,
    WIDTH,
    arrange,
    axis,
    dots,
    edge_remark,
    guide,
    mark,
    names,
    panel,
    with_edges,
)
from rlpipe.reporting.view import View
from rlpipe.results import DECLARED
from rlpipe.wording import cut_remark, quantity

# More marks than these would only hide each other, and swell the file.
MAX_SUBJECTS = 200
MAX_TRIALS = 200

KINDS = {"fixed": "Effects, on the link scale", "sd": "Spreads, on the link scale", "cor": "Correlations"}
TRACE_KEYS = {"model", *DECLARED["trace"].names} - {"p"}


def forest(view: View) -> Iterator[Figure]:
    panels = []
    for kind, title in KINDS.items():
        rows = named(view["estimates"].filter(pl.col("estimate").is_finite(), kind=kind))
        if rows.is_empty():
            continue
        rows, y = with_edges(rows), names()
        x = axis("lower", domain=[-1, 1]) if kind == "cor" else axis("lower", zero=True)
        bars = mark("rule", {"strokeWidth": 2}, x=x, x2="upper", y=y, strokeDash=DOTTED_IF_CUT)
        panels.append(panel(title, rows, [guide(x=0), bars, dots(x=x | {"field": "estimate"}, y=y)], WIDTH - 200))
    if panels:
        caption = "Population estimates with their 95% intervals." + edge_remark(panels)
        yield Figure("estimates", caption, arrange(panels, 1))


def subjects(view: View) -> Iterator[Figure]:
    estimate, panels = pl.col("estimate"), []
    varying = view["estimates"].filter(kind="sd")["parameter"].implode()
    differs = (estimate.max() - estimate.min() > 1e-9 * estimate.abs().max()).over("parameter")
    table = view["subjects"].filter(estimate.is_finite()).filter(differs | pl.col("parameter").is_in(varying))
    for (name,), rows in table.group_by("parameter", maintain_order=True):
        ranked = rows.sort("estimate").select("estimate", "lower", "upper").with_row_index("rank", 1)
        x = axis("rank", "Subjects, in order of their estimates", nice=False, padding=6)
        x["axis"] = {"tickMinStep": 1, "grid": False}
        layers = [
            mark("rule", {"opacity": 0.4}, x=x, y=axis("lower"), y2="upper", strokeDash=DOTTED_IF_CUT),
            dots(22 if len(rows) <= 80 else 8, x=x, y=axis("estimate")),
        ]
        title = f"{name}: {view.about['parameters'][name]['meaning']}"
        shown = with_edges(_thinned(ranked, MAX_SUBJECTS))
        panels.append(panel(title, shown, layers, WIDTH // 2 - 50, 190))
    if panels:
        caption = "Each subject's estimate and 95% interval, on the natural scale." + edge_remark(panels)
        if (n := table.select("subject", *view.by).n_unique()) > MAX_SUBJECTS:
            caption += f" Shown are {MAX_SUBJECTS} of the {n:,}, evenly spaced in rank."
        yield Figure("subjects", caption, arrange(panels, 2))


def trace(view: View) -> Iterator[Figure]:
    """Of the subjects that the config names, or else of a typical one."""
    merit = view["trace"].group_by("subject").agg(pl.mean("loglik")).drop_nulls().sort("loglik", "subject")
    if chosen := view.config["report"]["subjects"]:
        for k, subject in enumerate(chosen, 1):
            if subject in merit["subject"]:
                yield _trace(view, subject, f"trace{k}", f"Subject {subject}")
    elif len(merit):
        subject = merit["subject"][len(merit) // 2]
        yield _trace(view, subject, "trace", f"Subject {subject}, whose log-likelihood per trial is the median")


def _trace(view: View, subject: str, name: str, who: str) -> Figure:
    own = view["trace"].filter(subject=subject)
    shown = own.head(MAX_TRIALS)
    keys = shown.select(position=pl.int_range(1, pl.len() + 1), session=pl.col("session").rle_id())
    groups: dict[str, list[str]] = {}
    for column in shown.drop(*{*TRACE_KEYS, *view.by}, strict=False):
        if column.null_count() < len(shown):  # the others belong to other models
            groups.setdefault(re.sub(r"_?\d+$", "", column.name), []).append(column.name)

    panels = []
    stems = sorted(groups, key=lambda stem: stem == "p")[-MAX_PANELS:]
    starts = keys.filter(pl.col("session").diff() > 0).select(position=pl.col("position") - 0.5)
    for stem in stems:
        columns = groups[stem][:MAX_LINES]
        rows = pl.concat([keys.with_columns(name=pl.lit(line), value=shown[line]) for line in columns])
        x = axis("position", "Trial" if stem == stems[-1] else None, nice=False) | {"axis": {"grid": False}}
        y = axis("value", domain=[0, 1]) if stem == "p" else axis("value")
        colour = {"color": {"field": "name", "type": "nominal", "sort": None}} if len(columns) > 1 else {}
        layers = [
            mark("rule", {"color": GREY, "opacity": 0.35}, x=x) | {"data": {"values": starts.to_dicts()}},
            mark("line", {"strokeWidth": 1.5}, x=x, y=y, detail={"field": "session", "type": "nominal"}, **colour),
        ]
        title = "p: probability of the choice made" if stem == "p" else stem
        if len(groups[stem]) > MAX_LINES:
            title += f" (first {MAX_LINES} of {len(groups[stem]):,})"
        panels.append(panel(title, rows, layers, WIDTH - 110, 130 if len(columns) > 1 else 80))
    caption = f"{who}, at their own estimates." + cut_remark(MAX_TRIALS, len(own), "trials")
    caption += f" Shown are {MAX_PANELS} of the trace's {len(groups)} values." if len(groups) > MAX_PANELS else ""
    caption += " Vertical lines mark new sessions." if len(starts) else ""
    return Figure(name, caption, arrange(panels, 1))


def named(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(name=pl.Series([quantity(row) for row in rows.iter_rows(named=True)], dtype=pl.String))


def _thinned(rows: pl.DataFrame, most: int) -> pl.DataFrame:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
