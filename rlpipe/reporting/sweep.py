"""Design planning: power, precision and recovery at each point of a sweep."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from rlpipe.reporting import recovery
from rlpipe.reporting.blocks import Block, Facts, Figure, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import Row, listing, number, quantity
from rlpipe.results import part_name

TITLES = {"n_subjects": "Subjects", "n_trials": "Trials", "effect_scale": "Effect scale"}
ENOUGH_POWER = 0.8
MAX_PANELS = 9
POWER = "How often the 95% interval left out zero, with Wilson intervals. The dashed line marks 80%."
PRECISION = "The root mean square error of each population estimate, on the link scale."
CORRELATION = "The correlation between simulated subjects' true and estimated values."


def verdict(pair: View) -> Verdict:
    if not pair.swept:
        return recovery.verdict(pair)
    found = [(point, recovery.verdict(design)) for point, design in pair.designs]
    answers = {own.answer for _, own in found}
    sound = [f"({part_name(point)})" for point, own in found if own.answer == "Yes"]
    power = " ".join(_enough_power(pair))
    if answers == {"Yes"}:
        return Verdict("Yes", f"They do in all {len(found)} designs. {power}".strip(), "good")
    point, last = next(item for item in reversed(found) if item[1].answer != "Yes")
    doubt = f"{last.reason} That is for the design ({part_name(point)})."
    if len(answers) == 1:
        return Verdict(last.answer, f"{doubt} {power}".strip(), last.tone)
    reason = f"They do in {len(sound)} of {len(found)} designs: {listing(sound)}." if sound else doubt
    return Verdict("In part", f"{reason} {power}".strip(), "caution")


def summary(pair: View) -> Iterator[Block]:
    swept = [TITLES[name] for name in pair.swept]
    n_rep = pair.config["recovery"]["n_rep"]
    yield Facts({"Replicates": f"{n_rep:,} of each design", "Failed fits": recovery.failed_fits(pair)})

    def point(row: Row) -> list[str]:
        return [f"{row[name]:g}" for name in pair.swept]

    rows = []
    for own in pair["coverage"].partition_by("parameter", "term", "kind"):
        for k, row in enumerate(own.iter_rows(named=True)):
            name, truth, bias, _, rmse, _, power = recovery.population_row(row)
            shares = recovery.percent(row["coverage"]), power, f"{row['n_failed']:,}"
            rows.append((name * (k == 0), *point(row), truth, bias, rmse, number(row["width"], row["rmse"]), *shares))
    if rows:
        yield Grid(("Quantity", *swept, "Truth", "Bias", "RMSE", "Width", "Coverage, %", "Power, %", "Failed"), rows)
        yield Note(
            f"On the link scale. Width is that of the 95% interval, on average. {recovery.POWER_KEY} The Monte Carlo "
            f"error of a share is at most {100 * 0.5 / n_rep**0.5:.1f} points.",
            "aside",
        )
    rows = [
        (name * (k == 0), *point(row), *rest)
        for own in recovery.varying_subjects(pair).partition_by("parameter")
        for k, row in enumerate(own.iter_rows(named=True))
        for name, *rest in [recovery.subject_row(row)]
    ]
    if rows:
        yield from (Grid(("Subjects' values", *swept, *recovery.SUBJECTS), rows), Note(recovery.SUBJECTS_KEY, "aside"))


def figures(pair: View) -> Iterator[Figure]:
    from rlpipe.reporting.charts import WIDTH, arrange, axis, guide, mark, panel  # slow to import
    from rlpipe.reporting.figures import named

    population = named(pair["coverage"])
    effects = population.filter(
        pl.Series([recovery.is_effect(row) for row in population.rows(named=True)], dtype=pl.Boolean)
    )
    subjects = recovery.varying_subjects(pair).with_columns(name="parameter")
    along = max(pair.swept, key=lambda name: len(pair.config["recovery"]["sweep"][name]))
    others = [name for name in pair.swept if name != along]
    x = axis(along, TITLES[along], nice=False, padding=10)
    x["axis"] = {"values": sorted(pair.config["recovery"]["sweep"][along]), "grid": False, "format": "~g"}
    legend = {"orient": "bottom", "columns": 4, "labelLimit": 240}
    colour: dict[str, Any] = {"color": {"field": "design", "sort": None, "legend": legend}} if others else {}
    for name, table, y, caption in (
        ("power", effects, axis("power", "Power", domain=[0, 1]) | {"axis": {"format": ".0%"}}, POWER),
        ("precision", population, axis("rmse", "RMSE", zero=True), PRECISION),
        ("correlation", subjects, axis("correlation", "Correlation", zero=True, domainMax=1), CORRELATION),
    ):
        layers = [mark("line", x=x, y=y, **colour), mark("circle", {"size": 45, "opacity": 1}, x=x, y=y, **colour)]
        if name == "power":
            bars = mark("rule", x=x, y=y | {"field": "power_lower"}, y2="power_upper", **colour)
            layers += [bars, guide(y=ENOUGH_POWER)]
        parts, panels = table.drop_nulls(y["field"]).partition_by("name")[:MAX_PANELS], []
        columns = 2 if len(parts) <= 4 else 3
        for own in parts:
            designs = [part_name({key: f"{row[key]:g}" for key in others}) for row in own.iter_rows(named=True)]
            width = WIDTH // columns - 70
            panels.append(panel(own["name"][0], own.with_columns(design=pl.Series(designs)), layers, width, 160))
        if panels:
            yield Figure(name, caption, arrange(panels, columns) | {"resolve": {"scale": {"color": "shared"}}})


def _enough_power(pair: View) -> Iterator[str]:
    for own in pair["coverage"].partition_by("parameter", "term", "kind"):
        rows = [
            row for row in own.iter_rows(named=True) if row["truth"] and row["n_intervals"] >= recovery.MIN_REPLICATES
        ]
        if rows and rows[0]["kind"] == "fixed" and recovery.is_effect(rows[0]):
            enough = [{name: row[name] for name in pair.swept} for row in rows if row["power"] >= ENOUGH_POWER]
            # Of those, the designs that are not simply larger than another.
            least = [a for a in enough if not any(b != a and all(abs(b[k]) <= abs(a[k]) for k in a) for b in enough)]
            where = " or ".join(f"with ({part_name(point)})" for point in least or enough) or "in no design"
            yield f"Power for {quantity(rows[0])} reaches {ENOUGH_POWER:.0%} {where}."
