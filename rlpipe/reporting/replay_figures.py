"""The figures that set simulated behaviour against the data."""

from collections.abc import Iterator

import polars as pl

from rlpipe.reporting import replay
from rlpipe.reporting.blocks import Figure
from rlpipe.reporting.charts import INK, ORANGE, WIDTH, arrange, axis, mark, names, panel
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import count, sentence

# More marks than these would only hide each other, and swell the file.
MAX_SUBJECTS = 200
MAX_POINTS = 600
MAX_TRIALS = 200
MAX_PANELS = 12
MAX_LINES = 8


def bands(view: View) -> Iterator[Figure]:
    table, panels = replay.labelled(view), []
    colour = {"condition": {"test": "datum.inside", "value": INK}, "value": ORANGE}
    for (name,), rows in table.drop_nulls("trial").group_by("behaviour", maintain_order=True):
        x = axis("trial", "Trial in the session", nice=False, padding=6)
        layers = [
            mark("area", {"opacity": 0.18}, x=x, y=axis("lower"), y2="upper"),
            mark("line", x=x, y=axis("mean")),
            mark("circle", {"size": 30, "opacity": 1}, x=x, y=axis("observed"), color=colour),
        ]
        panels.append(panel(sentence(name), rows, layers, WIDTH // 2 - 50, 190))
    if panels:
        simulations = count(view.config["simulate"]["n_sim"], "simulation")
        caption = f"The data (dots, orange if outside the band) against the mean and the middle 95% of {simulations}."
        yield Figure("replay", caption, arrange(panels[:MAX_PANELS], 2))
    if len(overall := table.filter(pl.col("trial").is_null())):
        y = names("behaviour")
        layers = [
            mark("rule", {"strokeWidth": 14, "opacity": 0.18}, x=axis("lower", padding=12), x2="upper", y=y),
            mark("tick", {"size": 14, "thickness": 2, "opacity": 1}, x=axis("mean"), y=y),
            mark("circle", {"size": 40, "opacity": 1}, x=axis("observed"), y=y, color=colour),
        ]
        caption = "The data (dots) against the simulations, over all trials. To stay is to repeat the last choice."
        yield Figure("overall", caption, panel("Over all trials", overall, layers, WIDTH - 230))
