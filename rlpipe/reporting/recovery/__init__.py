"""Which parameters a recovery study gets back, allowing for its own Monte Carlo error."""

from collections.abc import Iterator, Sequence

import polars as pl

from rlpipe.errors import listing
from rlpipe.formula import INTERCEPT
from rlpipe.reporting import replay
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.studies.recovery.case import RAN_OFF
from rlpipe.studies.recovery.coverage import wilson
from rlpipe.wording import MISSING, Row, count, number, percent, quantity, sentences, share_range

MIN_REPLICATES = 20
MIN_COVERAGE = 0.92
VAGUE_COVERAGE = 0.85  # a study that leaves room for less must say so
MIN_SUBJECT_COVERAGE = 0.9
MAX_BIAS = 0.5  # as a share of the RMSE
MAX_FAILED = 0.05
MIN_CORRELATION = 0.7
STRONG_TRADEOFF = 0.5
REPLAY = "recovery_replay"
POPULATION_KEY = "On the link scale. MCSE is the Monte Carlo error of the bias; brackets hold a 95% Wilson interval."
POWER_KEY = "Power is how often an effect's interval left out zero, with its own 95% interval."
SUBJECTS_KEY = "Each simulated subject's estimate against its truth, on the natural scale."
RULE = (
    f"A quantity counts as recovered unless the whole Wilson interval of its coverage lies below {MIN_COVERAGE:.0%}, "
    f"or its bias, less two Monte Carlo standard errors, is over {MAX_BIAS:.0%} of its root mean square error (RMSE). "
    f"Subjects' values count as recovered if truth and estimate correlate at {MIN_CORRELATION} or more, beyond "
    "two such errors, and "
    f"their intervals count as too narrow below {MIN_SUBJECT_COVERAGE:.0%}. These are "
    "rules of thumb: wide intervals also hold the truth, so see whether the RMSE is small enough for your question."
)


def verdict(view: View) -> Verdict:
    n_fits, n_failed = count_fits(view)
    unit = "fit" if view.alone else "replicate"
    if n_failed == n_fits:
        return Verdict("No", f"No fit converged in {count(view.config['recovery']['n_rep'], 'replicate')}.", "bad")
    if n_fits - n_failed < MIN_REPLICATES:
        reason = f"That takes at least {MIN_REPLICATES} converged {unit}s; this study has {n_fits - n_failed}."
        return Verdict("Too few to tell", reason, "caution")

    judged = [
        row
        for row in view["coverage"].drop_nulls("coverage").iter_rows(named=True)
        if row["n_intervals"] >= MIN_REPLICATES
    ]
    margin, reach = pl.col("correlation") - MIN_CORRELATION, 2 * pl.col("correlation_mcse").fill_null(0)
    good, close, weak = (
        listing(
            [
                f"{name} (r = {r:.2f})"
                for name, r in varying_subjects(view).filter(side)["parameter", "correlation"].rows()
            ]
        )
        for side in (margin >= reach, margin.is_between(-reach, reach, "left"), margin < -reach)
    )
    narrow = listing(
        [f"{quantity(row)} ({row['coverage']:.0%})" for row in judged if undercovers(row)]
        + [f"subjects' {name} ({share:.0%})" for name, share in _narrow_subjects(view)]
    )
    biased = listing([quantity(row) for row in judged if _is_biased(row)])
    successes = sentences(_recovered(judged, len(view["coverage"])), good and f"Subjects' values recover for {good}.")
    doubts = sentences(
        narrow and f"Intervals hold the truth too seldom for {narrow}.",
        biased and f"Estimates are biased for {biased}.",
        close and f"Subjects' values are on the border of recovering for {close}.",
        weak and f"Subjects' values recover only weakly for {weak}.",
        f"{n_failed:,} of {n_fits:,} fits failed, and are left out." if n_failed > MAX_FAILED * n_fits else "",
    )
    if successes and doubts:
        return Verdict("In part", f"{successes} {doubts}", "caution")
    if successes:
        return Verdict("Yes", successes, "good")
    if doubts:
        return Verdict("No", doubts, "bad")
    return Verdict("Does not apply", "None of this model's quantities has a truth to compare with.", "aside")


def summary(view: View) -> Iterator[Block]:
    n_rep, size = view.config["recovery"]["n_rep"], count(n_subjects(view), "simulated subject")
    facts = {
        "Replicates": f"{n_rep:,}, each of {size}" if n_rep > 1 else f"1, of {size}",
        "Failed fits": failed_fits(view),
    }
    if len(strong := tradeoffs(view).filter(pl.col("correlation").abs() >= STRONG_TRADEOFF)):
        pairs = strong.sort(pl.col("correlation").abs(), descending=True).select("first", "second", "correlation")
        facts["Trade-offs"] = "errors correlate for " + listing([f"{a} with {b} ({r:.2f})" for a, b, r in pairs.rows()])
    yield Facts(facts)
    # One data set says little about the population, unless it is all that there is to show.
    if "coverage" in view and (n_rep > 1 or not view.alone):
        yield from _population(view)
    if len(subjects := varying_subjects(view)):
        yield Grid.of([{"Subjects' values": row["parameter"]} | subject_cells(row) for row in subjects.to_dicts()])
        if not view.is_crossed:
            yield Note(SUBJECTS_KEY, "aside")
    yield from ran_off(view)
    if REPLAY in view:
        yield replay.verdict(view, REPLAY).to("Does the fit to replicate 1 reproduce its behaviour?")


def _population(view: View) -> Iterator[Block]:
    rows, lines = view["coverage"].rows(named=True), []
    has_effects = any(map(is_effect, rows))
    for row in rows:
        coverage = percent(row["coverage"])
        if row["coverage"] is not None:
            coverage += f" [{percent(row['wilson_lower'])}, {percent(row['wilson_upper'])}]"
        cells = {"Quantity": quantity(row), **in_units(row, "Truth", "Bias", "MCSE", "RMSE"), "Coverage, %": coverage}
        if row["bias"] is None:
            cells["MCSE"] = MISSING
        lines.append(cells | {"Power": power(row)} if has_effects else cells)
    yield Grid.of(lines)
    keys = "" if view.is_crossed else sentences(POPULATION_KEY, POWER_KEY if has_effects else "")
    if text := sentences(keys, *_remarks(view)):
        yield Note(text, "aside")


def ran_off(view: View) -> Iterator[Note]:
    if not view.alone:
        return
    counts = view.scan("recovery").filter(status=RAN_OFF).group_by("parameter").len().sort("parameter")
    if far := listing([f"{n:,} of {name}" for name, n in counts.collect(engine="streaming").iter_rows()]):
        yield Note(f"Left out as they ran off towards infinity: {far}. Add `bounds`, or use map.", "caution")


def count_fits(view: View) -> tuple[int, int]:
    """All, and those that failed."""
    statuses = view["statuses"]
    return int(statuses["n_fits"].sum()), int(statuses.filter(pl.col("status") != "converged")["n_fits"].sum())


def failed_fits(view: View) -> str:
    statuses = view["statuses"].filter(pl.col("status") != "converged").group_by("status").agg(pl.sum("n_fits"))
    failed = listing([f"{n:,} {status}" for status, n in statuses.sort("status").iter_rows()])
    return f"{failed}, of {count_fits(view)[0]:,}; left out below" if failed else "none"


def n_subjects(view: View) -> int:
    return int(view["statuses"]["subjects"][0])


def varying_subjects(view: View) -> pl.DataFrame:
    """The parameters in which subjects truly differ."""
    return view["subject_recovery"].drop_nulls("correlation")


def tradeoffs(view: View) -> pl.DataFrame:
    """Those of the estimates that the method is about, if there are enough of them to go by."""
    rows = view["tradeoffs"].filter(pl.col("n") >= MIN_REPLICATES, kind="subject" if view.alone else "fixed")
    return rows.drop_nulls("correlation")


def undercovers(row: Row) -> bool:
    return row["wilson_upper"] is not None and row["wilson_upper"] < MIN_COVERAGE


def _recovered(judged: Sequence[Row], n_quantities: int) -> str:
    sound = [row for row in judged if not (undercovers(row) or _is_biased(row))]
    if not sound:
        return ""
    if len(sound) == n_quantities:
        which = "Every population quantity recovers"
    elif len(sound) == len(judged):
        which = "Every population quantity with a truth and enough intervals recovers"
    else:
        which = f"Of the population's quantities, {listing([quantity(row) for row in sound])} came back"
    shares = share_range([row["coverage"] for row in sound])
    lowest = min(row["wilson_lower"] for row in sound)
    doubt = f" So few cannot rule out a coverage as low as {lowest:.0%}." if lowest < VAGUE_COVERAGE else ""
    return f"{which}: intervals held the truth in {shares} of {sound[0]['n_intervals']:,} replicates.{doubt}"


def _narrow_subjects(view: View) -> list[tuple[str, float]]:
    upper = wilson(pl.col("coverage"), pl.col("n_simulated") - pl.col("n_failed"))[1]
    return varying_subjects(view).filter(upper < MIN_SUBJECT_COVERAGE).select("parameter", "coverage").rows()


def _is_biased(row: Row) -> bool:
    return row["mcse"] is not None and abs(row["bias"]) - 2 * row["mcse"] > MAX_BIAS * row["rmse"]


def in_units(row: Row, *headings: str) -> dict[str, str]:
    """The columns of those names, to the digits that the RMSE makes worth reading."""
    return {heading: number(row[heading.lower()], row["rmse"]) for heading in headings}


def power(row: Row) -> str:
    if not is_effect(row):
        return ""
    if row["power"] is None:
        return MISSING
    return f"{row['power']:.0%} [{100 * row['power_lower']:.0f}, {100 * row['power_upper']:.0f}]"


def subject_cells(row: Row) -> dict[str, str]:
    errors = in_units(row, "Bias", "RMSE")
    return {"Correlation": f"{row['correlation']:.2f}", **errors, "Coverage, %": percent(row["coverage"])}


def is_effect(row: Row) -> bool:
    """Whether zero is a value worth testing."""
    return bool(row["kind"] == "cor" or (row["kind"] == "fixed" and row["term"] != INTERCEPT))


def _remarks(view: View) -> Iterator[str]:
    rows = view["coverage"].rows(named=True)
    if view.alone:
        yield "They describe subjects by their median and spread, in the replicates where every subject converged."
    if view.generating != view.name and any(row["truth"] is None for row in rows):
        yield f"A truth is {MISSING} where {view.generating} has no quantity of the same meaning."
    lacking = {quantity(row): row["n_rep"] - row["n_failed"] - row["n_intervals"] for row in rows if row["n_intervals"]}
    if counts := listing([f"{name} in {n:,}" for name, n in lacking.items() if n]):
        yield f"Coverage leaves out the converged fits that gave no interval: {counts}."
