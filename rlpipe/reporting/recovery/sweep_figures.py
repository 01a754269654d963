"""The figures of a sweep: each measure against the longest list, with a line for each value of the others."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from rlpipe.reporting import recovery
from rlpipe.reporting.fit.figures import named
from rlpipe.reporting.recovery.sweep import ENOUGH_POWER, TITLES
from rlpipe.reporting.render.blocks import Figure
from rlpipe.reporting.render.charts import MAX_PANELS, WIDTH, Spec, arrange, axis, guide, mark, panel
from rlpipe.reporting.view import View
from rlpipe.results import part_name
from rlpipe.wording import cut_remark

CAPTIONS = {
    "power": "How often the 95% interval left out zero, with Wilson intervals. "
    f"The dashed line marks {ENOUGH_POWER:.0%}.",
    "precision": "The root mean square error of each population estimate, on the link scale.",
    "correlation": "The correlation between simulated subjects' true and estimated values.",
}


def figures(pair: View) -> Iterator[Figure]:
    population = named(pair["coverage"])
    effects = population.filter(pl.Series(map(recovery.is_effect, population.rows(named=True)), dtype=pl.Boolean))
    subjects = recovery.varying_subjects(pair).with_columns(name="parameter")
    yield from _figure(pair, "power", effects, axis("power", "Power", domain=[0, 1]) | {"axis": {"format": ".0%"}})
    yield from _figure(pair, "precision", population, axis("rmse", "RMSE", zero=True))
    yield from _figure(pair, "correlation", subjects, axis("correlation", "Correlation", zero=True, domainMax=1))


def _figure(pair: View, name: str, table: pl.DataFrame, y: Spec) -> Iterator[Figure]:
    lists = pair.config["recovery"]["sweep"]
    along = max(pair.swept, key=lambda key: len(lists[key]))
    others = [key for key in pair.swept if key != along]
    x = axis(along, TITLES[along], nice=False, padding=10)
    x["axis"] = {"values": sorted(lists[along]), "grid": False, "format": ",.10~r"}
    legend = {"orient": "bottom", "columns": 4, "labelLimit": 240}
    colour: dict[str, Any] = {"color": {"field": "design", "sort": None, "legend": legend}} if others else {}
    layers = [mark("line", x=x, y=y, **colour), mark("circle", {"size": 45, "opacity": 1}, x=x, y=y, **colour)]
    if name == "power":
        layers += [mark("rule", x=x, y=y | {"field": "power_lower"}, y2="power_upper", **colour), guide(y=ENOUGH_POWER)]

    quantities, panels = table.drop_nulls(y["field"]).partition_by("name"), []
    columns = 2 if len(quantities) <= 4 else 3
    for own in quantities[:MAX_PANELS]:
        designs = pl.Series(part_name({key: f"{row[key]:.10g}" for key in others}) for row in own.iter_rows(named=True))
        panels.append(panel(own["name"][0], own.with_columns(design=designs), layers, WIDTH // columns - 70, 160))
    if panels:
        caption = CAPTIONS[name] + cut_remark(MAX_PANELS, len(quantities), "panels")
        yield Figure(name, caption, arrange(panels, columns) | {"resolve": {"scale": {"color": "shared"}}})
