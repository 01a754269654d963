"""Which parameters a recovery study gets back, allowing for its own Monte Carlo error."""

from collections.abc import Iterator, Sequence

import polars as pl

from rlpipe.formula import INTERCEPT
from rlpipe.reporting import replay
from rlpipe.reporting.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import MISSING, Row, count, listing, number, quantity
from rlpipe.studies.coverage import wilson

MIN_REPLICATES = 20
MIN_COVERAGE = 0.92
MIN_SUBJECT_COVERAGE = 0.9
MAX_BIAS = 0.5  # as a share of the RMSE
MAX_FAILED = 0.05
MIN_CORRELATION = 0.7
STRONG_TRADEOFF = 0.5
REPLAY = "recovery_replay"
POPULATION = ("Bias", "MCSE", "RMSE", "Coverage, %", "Power, %")
POPULATION_KEY = "On the link scale. MCSE is the Monte Carlo error of the bias; brackets hold a 95% Wilson interval."
POWER_KEY = "Power is how often an effect's interval left out zero."
SUBJECTS = ("Correlation", "Bias", "RMSE", "Coverage, %")
SUBJECTS_KEY = "Each simulated subject's estimate against its truth, on the natural scale."
RULE = (
    f"A quantity counts as recovered unless the whole Wilson interval of its coverage lies below {MIN_COVERAGE:.0%}, "
    f"or its bias, less two Monte Carlo standard errors, is over {MAX_BIAS:.0%} of its root mean square error (RMSE). "
    f"Subjects' values count as recovered if truth and estimate correlate at {MIN_CORRELATION} or more, and "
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

    rows = [row for row in view["coverage"].rows(named=True) if row["n_intervals"] >= MIN_REPLICATES]
    judged = [row for row in rows if row["coverage"] is not None]
    sound = [row for row in judged if not (undercovers(row) or _is_biased(row))]
    correlations = subject_correlations(view)
    good, weak = (
        listing([f"{name} (r = {r:.2f})" for name, r in correlations.items() if (r >= MIN_CORRELATION) == wanted])
        for wanted in (True, False)
    )
    narrow = listing(
        [f"{quantity(row)} ({row['coverage']:.0%})" for row in judged if undercovers(row)]
        + [f"subjects' {name} ({share:.0%})" for name, share in _narrow_subjects(view)]
    )
    biased = listing([quantity(row) for row in judged if _is_biased(row)])
    doubts = [
        narrow and f"Intervals hold the truth too seldom for {narrow}.",
        biased and f"Estimates are biased for {biased}.",
        weak and f"Subjects' values recover only weakly for {weak}.",
        f"{n_failed:,} of {n_fits:,} fits failed, and are left out." if n_failed > MAX_FAILED * n_fits else "",
    ]
    successes = [
        _recovered(sound, len(judged), sound[0]["n_intervals"]) if sound else "",
        good and f"Subjects' values recover for {good}.",
    ]
    reason = " ".join(filter(None, successes + doubts))
    if not reason:
        return Verdict("Does not apply", "None of this model's quantities has a truth to compare with.", "aside")
    if not any(doubts):
        return Verdict("Yes", reason, "good")
    return Verdict("In part", reason, "caution") if any(successes) else Verdict("No", reason, "bad")


def summary(view: View) -> Iterator[Block]:
    n_rep = view.config["recovery"]["n_rep"]
    facts = {
        "Replicates": f"{n_rep:,}, {'each ' * (n_rep > 1)}of {count(n_subjects(view), 'simulated subject')}",
        "Failed fits": failed_fits(view),
    }
    if len(strong := tradeoffs(view).filter(pl.col("correlation").abs() >= STRONG_TRADEOFF)):
        pairs = strong.sort(pl.col("correlation").abs(), descending=True).select("first", "second", "correlation")
        facts["Trade-offs"] = "errors correlate for " + listing([f"{a} with {b} ({r:.2f})" for a, b, r in pairs.rows()])
    yield Facts(facts)
    rows = view["coverage"].rows(named=True)
    # One data set says little about the population, unless it is all that there is to show.
    if rows and (n_rep > 1 or not view.alone):
        header = ("Quantity", "Truth", *POPULATION)[: None if any(map(is_effect, rows)) else -1]
        yield Grid(header, [population_row(row)[: len(header)] for row in rows])
        keys = [] if view.is_crossed else [POPULATION_KEY, *[POWER_KEY] * (header[-1] == POPULATION[-1])]
        if key := " ".join([*keys, *_remarks(view)]):
            yield Note(key, "aside")
    if len(subjects := varying_subjects(view)):
        yield Grid(("Subjects' values", *SUBJECTS), [subject_row(row) for row in subjects.iter_rows(named=True)])
        if not view.is_crossed:
            yield Note(SUBJECTS_KEY, "aside")
        left_out = (subjects["n_failed"] - subjects["n_simulated"] * count_fits(view)[1] / count_fits(view)[0]).round()
        if far := [f"{n:,.0f} of {name}" for name, n in zip(subjects["parameter"], left_out, strict=True) if n > 0]:
            yield Note(
                f"Left out as they ran off towards infinity: {listing(far)}. Add `bounds`, or use map.", "caution"
            )
    if REPLAY in view:
        found = replay.verdict(view, REPLAY)
        yield Note(f"Does the fit to replicate 1 reproduce its behaviour? {found.answer}. {found.reason}", found.tone)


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


def subject_correlations(view: View) -> dict[str, float]:
    return dict(varying_subjects(view).select("parameter", "correlation").iter_rows())


def tradeoffs(view: View) -> pl.DataFrame:
    """Those of the estimates that the method is about, if there are enough of them to go by."""
    rows = view["tradeoffs"].filter(pl.col("n") >= MIN_REPLICATES, kind="subject" if view.alone else "fixed")
    return rows.drop_nulls("correlation")


def undercovers(row: Row) -> bool:
    return row["wilson_upper"] is not None and row["wilson_upper"] < MIN_COVERAGE


def _recovered(rows: Sequence[Row], out_of: int, n_converged: int) -> str:
    lowest, highest = (f"{pick(row['coverage'] for row in rows):.0%}" for pick in (min, max))
    shares = lowest if lowest == highest else f"{lowest} to {highest}"
    which = "Every population quantity recovers"
    if len(rows) < out_of:
        which = f"Of the population's quantities, {listing([quantity(row) for row in rows])} came back"
    return f"{which}: intervals held the truth in {shares} of {n_converged:,} replicates."


def _narrow_subjects(view: View) -> list[tuple[str, float]]:
    upper = wilson(pl.col("coverage"), pl.col("n_simulated") - pl.col("n_failed"))[1]
    return varying_subjects(view).filter(upper < MIN_SUBJECT_COVERAGE).select("parameter", "coverage").rows()


def _is_biased(row: Row) -> bool:
    return row["mcse"] is not None and abs(row["bias"]) - 2 * row["mcse"] > MAX_BIAS * row["rmse"]


def population_row(row: Row) -> tuple[str, ...]:
    errors = [MISSING if row["bias"] is None else number(row[name], row["rmse"]) for name in ("bias", "mcse", "rmse")]
    share = percent(row["coverage"])
    if row["coverage"] is not None:
        share += f" [{percent(row['wilson_lower'])}, {percent(row['wilson_upper'])}]"
    return quantity(row), number(row["truth"], row["rmse"]), *errors, share, percent(row["power"]) * is_effect(row)


def subject_row(row: Row) -> tuple[str, ...]:
    errors = (number(row[name], row["rmse"]) for name in ("bias", "rmse"))
    return row["parameter"], f"{row['correlation']:.2f}", *errors, percent(row["coverage"])


def is_effect(row: Row) -> bool:
    """Whether zero is a value worth testing."""
    return bool(row["kind"] == "cor" or (row["kind"] == "fixed" and row["term"] != INTERCEPT))


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{100 * share:.1f}"


def _remarks(view: View) -> Iterator[str]:
    rows = view["coverage"].rows(named=True)
    if view.alone:
        yield "They describe subjects by their median and spread, in the replicates where every subject converged."
    if view.generating != view.name and any(row["truth"] is None for row in rows):
        yield f"A truth is {MISSING} where {view.generating} has no quantity of the same meaning."
    lacking = [
        (row, n) for row in rows if row["n_intervals"] and (n := row["n_rep"] - row["n_failed"] - row["n_intervals"])
    ]
    if lacking:
        counts = listing([f"{quantity(row)} in {n:,}" for row, n in lacking])
        yield f"Coverage leaves out the converged fits that gave no interval: {counts}."
