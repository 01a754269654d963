"""The figures that set simulated behaviour against the data."""

from collections.abc import Iterator

import polars as pl

from rlpipe.reporting import replay
from rlpipe.reporting.render.blocks import Figure
from rlpipe.reporting.render.charts import (
    INK,
    MAX_LINES,
    MAX_PANELS,
    WIDTH,
    Spec,
    arrange,
    axis,
    dots,
    mark,
    names,
    panel,
)
from rlpipe.reporting.view import View
from rlpipe.wording import count, cut_remark, sentence

MAX_ROWS = 60
AXES = {"trial": "Trial in the session", "block": "Block"}
TITLES = {
    "better option": "Choice of the better option",
    "best-paying option": "Choice of the best-paying option",
    "payoff": "Mean payoff",
    "rt": "Mean response time",
    "rt quantile": "Quantiles of response time",
    "stay": "Probability of staying",
}


def bands(view: View, table: str = "replay") -> Iterator[Figure]:
    rows = replay.labelled(view, table)
    simulations = count(replay.n_simulations(rows), "simulation")
    legend = f"(dots, ringed if outside the band) against the mean and the middle 95% of {simulations}."
    on_curve = pl.any_horizontal(pl.col(*AXES).is_not_null())
    splits = rows["split"].drop_nulls().unique(maintain_order=True)
    shown = rows.filter(pl.col("split").is_null() | pl.col("split").is_in(splits[:MAX_LINES].to_list()))

    curves = shown.filter(on_curve, pl.col("split").is_null()).partition_by("statistic")
    panels = [_curves(_title(own), own, "level") for own in curves]
    yield Figure(table, f"The data {legend}", arrange(panels, 2))
    if curves := shown.filter(on_curve, pl.col("split").is_not_null()).partition_by("behaviour"):
        # Many options would crowd out the other behaviours.
        curves.sort(key=lambda own: own["level"][0] is not None)
        panels = [_curves(_title(own, own["behaviour"][0]), own, "split") for own in curves[:MAX_PANELS]]
        which = f"The first {MAX_LINES} of {len(splits):,} groups" if len(splits) > MAX_LINES else "Each group's data"
        caption = f"{which} {legend}" + cut_remark(MAX_PANELS, len(curves), "panels")
        yield Figure(f"{table}_split", caption, arrange(panels, 2))
    if overall := shown.filter(~on_curve).partition_by("statistic"):
        name = "overall" if table == "replay" else f"{table}_overall"
        caption = f"Over all trials, the data {legend} {replay.STAYING}"
        yield Figure(name, caption, arrange([_bars(own) for own in overall], 1))


def _title(rows: pl.DataFrame, behaviour: str | None = None) -> str:
    statistic = rows["statistic"][0].removesuffix(" by block")
    if statistic == "choice share" and (behaviour or rows["level"].n_unique() == 1):
        return sentence(rows["behaviour"][0].removesuffix(" by block"))
    return TITLES.get(statistic) or sentence(statistic)


def _curves(title: str, rows: pl.DataFrame, lines: str) -> Spec:
    along = "trial" if rows["block"][0] is None else "block"
    x = axis(along, AXES[along], nice=False, padding=8) | {"axis": {"tickMinStep": 1}}
    labels = rows[lines].unique(maintain_order=True)
    colour: dict[str, Spec] = {}
    if len(labels) > 1:
        rows = rows.filter(pl.col(lines).is_in(labels[:MAX_LINES].to_list()))
        if len(labels) > MAX_LINES:
            title += f" (first {MAX_LINES} of {len(labels):,})"
        columns = MAX_LINES if max(map(len, labels)) < 4 else 2
        legend = {"orient": "bottom", "columns": columns, "symbolOpacity": 1, "labelLimit": 170}
        colour["color"] = {"field": lines, "type": "nominal", "sort": None, "legend": legend}
    layers = [
        mark("area", {"opacity": 0.18}, x=x, y=axis("lower"), y2="upper", **colour),
        mark("line", {"strokeWidth": 1.5}, x=x, y=axis("mean"), **colour),
        mark("circle", {"size": 26, "color": INK, "opacity": 1}, x=x, y=axis("observed"), **colour),
        _rings(x=x, y=axis("observed")),
    ]
    data = rows.select(along, lines, "observed", "mean", "lower", "upper", "inside")
    return panel(title, data, layers, WIDTH // 2 - 50, 190)


def _bars(rows: pl.DataFrame) -> Spec:
    if len(rows) > MAX_ROWS:
        rows = rows.filter(pl.col("split").is_null())
    name = pl.concat_str(pl.col("level").fill_null("on any trial"), "split", separator=": ", ignore_nulls=True)
    rows = rows.with_columns(name=name).with_row_index("place").sort(pl.min("place").over("level"), "place")
    y, observed = names(), axis("observed")
    y["axis"]["labelLimit"] = 340
    layers = [
        mark("rule", {"strokeWidth": 14, "opacity": 0.18}, x=axis("lower", padding=12), x2="upper", y=y),
        mark("tick", {"size": 14, "thickness": 2, "opacity": 1}, x=axis("mean"), y=y),
        dots(36, INK, x=observed, y=y),
        _rings(x=observed, y=y),
    ]
    return panel(_title(rows), rows.select("name", "observed", "mean", "lower", "upper", "inside"), layers, WIDTH - 340)


def _rings(**channels: Spec) -> Spec:
    rings = mark("point", {"size": 120, "color": INK, "strokeWidth": 1, "opacity": 1}, **channels)
    return rings | {"transform": [{"filter": "!datum.inside"}]}
