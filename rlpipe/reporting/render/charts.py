"""The parts that figures are made of, as plain Vega-Lite.

Field names are always ours. Users' text enters only as data and titles, which Vega never evaluates.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

Spec = dict[str, Any]

WIDTH = 780
# More than these would only hide each other, and swell the file.
MAX_PANELS = 12
MAX_LINES = 8
BLUE, ORANGE, INK, GREY = "#2166ac", "#d55e00", "#1f2933", "#8a94a0"
DOTTED_IF_CUT = {"condition": {"test": "datum.cut", "value": [2, 3]}, "value": [1, 0]}
THEME = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "aria": False,  # a label for every mark would double the file; the caption describes the figure
    "view": {"stroke": None},
    "mark": {"color": BLUE},
    "rule": {"color": BLUE},
    "title": {"anchor": "start", "frame": "group", "fontSize": 13, "color": INK, "limit": WIDTH},
    "axis": {
        "labelFontSize": 11,
        "labelLimit": 260,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "#eceff2",
        "domainColor": GREY,
        "tickColor": GREY,
    },
    "axisQuantitative": {"tickCount": 5},
    "legend": {"title": None, "labelFontSize": 11},
    "range": {"category": [BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK, GREY]},
    "concat": {"spacing": 24},
}


def axis(field: str, title: str | None = None, **scale: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, "scale": {"zero": False, **scale}}


def names(field: str = "name") -> Spec:
    """An axis of labels, in the order of the data."""
    style = {"ticks": False, "domain": False, "labelPadding": 8, "labelFontSize": 12}
    return {"field": field, "type": "nominal", "sort": None, "title": None, "axis": style}


def mark(kind: str, style: Spec | None = None, **channels: Spec | str) -> Spec:
    """A channel given as text is the field of that name."""
    encoding = {name: {"field": value} if isinstance(value, str) else value for name, value in channels.items()}
    return {"mark": {"type": kind, **(style or {})}, "encoding": encoding}


def dots(size: int = 55, color: str = BLUE, opacity: float = 1, **channels: Spec | str) -> Spec:
    return mark("circle", {"size": size, "color": color, "opacity": opacity}, **channels)


def guide(**positions: float) -> Spec:
    """A dashed line for reference, drawn once."""
    line = mark("rule", {"color": GREY, "strokeDash": [4, 3]}, **{k: {"datum": v} for k, v in positions.items()})
    return line | {"data": {"values": [{}]}}


def panel(title: str, data: pl.DataFrame, layers: Sequence[Spec], width: int, height: int | None = None) -> Spec:
    """Without a height, there is a line for each label."""
    size = {"width": width, "height": height or {"step": 26}}
    return {"title": title, "data": {"values": data.to_dicts()}, "layer": list(layers), **size}


def edge_remark(panels: list[Spec], what: str = "A dotted interval") -> str:
    cut = any(row["cut"] for drawn in panels for row in drawn["data"]["values"])
    return f" {what} runs on beyond the plot." if cut else ""


def with_edges(rows: pl.DataFrame) -> pl.DataFrame:
    """Cut endless and enormous intervals short, so that the rest can be seen. Those are marked `cut`."""
    estimate, lower, upper = pl.col("estimate"), pl.col("lower"), pl.col("upper")
    reach = 10 * pl.max_horizontal(estimate.abs().max(), 1.0)
    low, high = (pl.when(end.abs() < reach).then(end) for end in (lower, upper))
    least, most = pl.min_horizontal(low.min(), estimate.min()), pl.max_horizontal(high.max(), estimate.max())
    margin = pl.when(most > least).then((most - least) / 4).otherwise(1)
    return rows.with_columns(
        cut=((lower <= -reach) | (upper >= reach)).fill_null(False),
        lower=pl.when(lower <= -reach).then(least - margin).otherwise(lower.fill_null(estimate)),
        upper=pl.when(upper >= reach).then(most + margin).otherwise(upper.fill_null(estimate)),
    )


def heat_map(title: str, cells: pl.DataFrame, signed: bool = False, across: str = "", down: str = "") -> Spec:
    """`cells` has a `row`, a `column` and a `value`, which is a share, or if `signed`, a correlation."""
    labels = ["" if x is None else f"{x:z.2f}" if signed else f"{x:.0%}" for x in cells["value"]]
    x, y = names("column"), names("row")
    x["title"], y["title"] = across or None, down or None
    x["axis"] |= {"labelAngle": 0 if cells["column"].str.len_chars().le(9).all() else -35}
    colours = {"domain": [-1, 0, 1], "range": [ORANGE, "#f7f8fa", BLUE], "interpolate": "rgb"}
    fill = {"field": "value", "type": "quantitative", "legend": None, "scale": colours}
    ink = {"condition": {"test": "abs(datum.value) > 0.6", "value": "white"}, "value": INK}
    layers = [
        mark("rect", {"stroke": "white", "strokeWidth": 2}, x=x, y=y, fill=fill),
        mark("text", {"fontSize": 12}, x=x, y=y, text="label", color=ink),
    ]
    step = min(64, (WIDTH - 200) // cells["column"].n_unique())
    drawn = panel(title, cells.with_columns(label=pl.Series(labels)), layers, 0)
    return drawn | {"width": {"step": step}, "height": {"step": min(step, 44)}}


def arrange(panels: Sequence[Spec], columns: int) -> Spec:
    return {"concat": list(panels), "columns": columns, "resolve": {"scale": {"color": "independent"}}}
