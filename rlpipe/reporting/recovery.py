"""Which parameters a recovery study gets back, allowing for its own Monte Carlo error."""

from collections.abc import Sequence

import polars as pl

from rlpipe.reporting.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import MISSING, Row, count, listing, number, quantity

MIN_REPLICATES = 20
MIN_COVERAGE = 0.92
MAX_BIAS = 0.5  # as a share of the RMSE
MAX_FAILED = 0.05
MIN_CORRELATION = 0.7
RULE = (
    f"A quantity counts as recovered unless the whole Wilson interval of its coverage lies below {MIN_COVERAGE:.0%}, "
    f"or its bias, less two Monte Carlo standard errors, is over {MAX_BIAS:.0%} of its root mean square error (RMSE). "
    f"Subjects' values count as recovered if truth and estimate correlate at {MIN_CORRELATION} or more. These are "
    "rules of thumb: wide intervals also hold the truth, so see whether the RMSE is small enough for your question."
)


def verdict(view: View) -> Verdict:
    rows = view["coverage"].rows(named=True)
    n_rep, n_failed = rows[0]["n_rep"], rows[0]["n_failed"]
    if n_failed == n_rep:
        return Verdict("No", f"No fit converged in {count(n_rep, 'replicate')}.", "bad")
    if n_rep - n_failed < MIN_REPLICATES:
        reason = f"That takes at least {MIN_REPLICATES} converged replicates; this study has {n_rep - n_failed}."
        return Verdict("Too few to tell", reason, "caution")

    judged = [row for row in rows if row["coverage"] is not None]
    sound = [row for row in judged if not (undercovers(row) or _is_biased(row))]
    correlations = subject_correlations(view)
    good, weak = (
        listing([f"{name} (r = {r:.2f})" for name, r in correlations.items() if (r >= MIN_CORRELATION) == wanted])
        for wanted in (True, False)
    )
    narrow = listing([f"{quantity(row)} ({row['coverage']:.0%})" for row in judged if undercovers(row)])
    biased = listing([quantity(row) for row in judged if _is_biased(row)])
    doubts = [
        narrow and f"Intervals hold the truth too seldom for {narrow}.",
        biased and f"Estimates are biased for {biased}.",
        weak and f"Subjects' values recover only weakly for {weak}.",
        f"{n_failed:,} of {n_rep:,} fits failed, and are left out." if n_failed > MAX_FAILED * n_rep else "",
    ]
    successes = [
        _recovered(sound, len(judged), n_rep - n_failed) if sound else "",
        good and f"Subjects' values recover for {good}.",
    ]
    reason = " ".join(filter(None, successes + doubts))
    if not any(doubts):
        return Verdict("Yes", reason, "good")
    return Verdict("In part", reason, "caution") if any(successes) else Verdict("No", reason, "bad")


def summary(view: View) -> list[Block]:
    statuses = view["recovery"].unique("rep")["status"].value_counts().sort("status")
    failed = [f"{n:,} {status}" for status, n in statuses.iter_rows() if status != "converged"]
    n_subjects = view["recovery"]["subject"].drop_nulls().n_unique()
    facts = {
        "Replicates": f"{statuses['count'].sum():,}, each of {count(n_subjects, 'simulated subject')}",
        "Failed fits": f"{listing(failed)}; left out below" if failed else "none",
    }
    if correlations := subject_correlations(view):
        facts["Subjects"] = "truth and estimate correlate at " + listing(
            [f"{r:.2f} for {name}" for name, r in correlations.items()]
        )
    header = ("Quantity", "Truth", "Bias", "MCSE", "RMSE", "Coverage, %")
    rows = [_coverage_row(row) for row in view["coverage"].iter_rows(named=True)]
    key = "On the link scale. MCSE is the Monte Carlo error of the bias; brackets hold a 95% Wilson interval."
    return [Facts(facts), Grid(header, rows), Note(key, "aside")]


def recovered_subjects(view: View) -> pl.DataFrame:
    """Subjects of the replicates that converged, for the parameters in which they truly differ."""
    truth = pl.col("truth")
    subjects = view["recovery"].filter(kind="subject", status="converged").drop_nulls(["truth", "estimate"])
    return subjects.filter((truth.max() - truth.min() > 1e-9 * truth.abs().max()).over("parameter"))


def subject_correlations(view: View) -> dict[str, float]:
    """On the natural scale, pooled over replicates. Estimates that never vary tell nothing, which is 0."""
    by_parameter = recovered_subjects(view).group_by("parameter", maintain_order=True)
    return dict(by_parameter.agg(pl.corr("truth", "estimate").fill_nan(0).fill_null(0)).iter_rows())


def undercovers(row: Row) -> bool:
    return row["wilson_upper"] is not None and row["wilson_upper"] < MIN_COVERAGE


def _recovered(rows: Sequence[Row], out_of: int, n_converged: int) -> str:
    lowest, highest = (f"{pick(row['coverage'] for row in rows):.0%}" for pick in (min, max))
    shares = lowest if lowest == highest else f"{lowest} to {highest}"
    which = "Every population quantity recovers"
    if len(rows) < out_of:
        which = f"Of the population's quantities, {listing([quantity(row) for row in rows])} came back"
    return f"{which}: intervals held the truth in {shares} of {n_converged:,} replicates."


def _is_biased(row: Row) -> bool:
    return row["mcse"] is not None and abs(row["bias"]) - 2 * row["mcse"] > MAX_BIAS * row["rmse"]


def _coverage_row(row: Row) -> tuple[str, ...]:
    if row["coverage"] is None:
        return quantity(row), number(row["truth"]), *[MISSING] * 4
    errors = (number(row[name], row["rmse"]) for name in ("bias", "mcse", "rmse"))
    share = f"{100 * row['coverage']:.1f} [{100 * row['wilson_lower']:.1f}, {100 * row['wilson_upper']:.1f}]"
    return quantity(row), number(row["truth"], row["rmse"]), *errors, share
