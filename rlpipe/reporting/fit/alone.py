"""Fits of each subject alone, in words and tables."""

from collections.abc import Iterator

import polars as pl

from rlpipe.errors import listing
from rlpipe.formula import INTERCEPT
from rlpipe.reporting.fit import simulation_based
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import MAX_PARTS, View, within
from rlpipe.wording import count, interval, number, quantity

FLAGS = {"at_bound": "an estimate on a bound", "flat": "an estimate that the data leave undetermined"}


def verdict(view: View) -> Verdict:
    if view.estimator.simulates:
        return simulation_based.verdict(view)
    fits = view["fits"]
    if len(failed := fits.filter(pl.col("status") != "converged")):
        who = listing(failed["subject"].unique(maintain_order=True).to_list())
        reason = f"The search did not settle in {len(failed):,} of {count(len(fits), 'fit')}, of subject {who}."
        return Verdict("No" if len(failed) == len(fits) else "In part", f"{reason} Raise fit.starts.", "bad")
    reason = f"The search settled in {'the one fit' if len(fits) == 1 else f'all {len(fits):,} fits'}."
    if flagged := [f"{n:,} with {text}" for flag, text in FLAGS.items() if (n := fits[flag].count())]:
        advice = "Their likelihoods hold, but such estimates say little about the subject."
        return Verdict("Yes", f"{reason} Flagged: {listing(flagged)}. {advice}", "caution")
    return Verdict("Yes", reason, "good")


def summary(view: View) -> list[Block]:
    fits = view["fits"]
    loglik, aic, bic, seconds = fits.select(pl.sum("loglik", "aic", "bic", "seconds")).row(0)
    each = listing(["subject", *view.by])
    facts = {
        "Fits": f"{len(fits):,} by {view.method}, one for each {each}, in {seconds:.2f} s",
        "Log-likelihood": f"{loglik:.2f} in all (AIC {aic:.2f}, BIC {bic:.2f})",
    }
    if missing := fits["loglik"].null_count():
        facts["Log-likelihood"] = "none" if missing == len(fits) else f"none in {count(missing, 'fit')}"
    facts |= view.facts
    if fits["pseudo_r2"].count():
        pseudo_r2, accuracy = fits.select(pl.median("pseudo_r2", "accuracy")).row(0)
        facts["Median fit"] = f"pseudo-R2 {pseudo_r2:.3f}; the choices made had a mean probability of {accuracy:.3f}"
    learned = simulation_based.prior_table(view) if view.estimator.simulates else ()
    return [Facts(facts), *(_estimates(view) if "subjects" in view else ()), *learned]


def _estimates(view: View) -> Iterator[Block]:
    fits = view["fits"]
    few_parts = not view.by or fits.select(view.by).n_unique() <= MAX_PARTS
    by = view.by if few_parts else []
    values = view["subjects"].with_columns(cell=pl.lit(None, pl.String), at_bound=pl.lit(None, pl.Boolean))
    if "cells" in view:
        plain = values.filter(~pl.col("parameter").is_in(view["cells"]["parameter"].implode()))
        values = pl.concat([view["cells"], plain], how="diagonal_relaxed")
    flags = fits.select(
        *view.by, "subject", flagged=pl.col("at_bound").str.split(", "), flat=pl.col("flat").str.split(", ")
    )
    named = pl.col("flagged").list.contains(pl.col("parameter"))
    values = values.join(flags, [*view.by, "subject"], maintain_order="left")
    values = values.with_columns(pl.col("at_bound").fill_null(named).fill_null(False))
    if len(fits) > 1:  # an estimate that the data leave undetermined is only where the search stopped
        values = values.with_columns(
            pl.when(~pl.col("flat").list.contains(pl.col("parameter")).fill_null(False)).then("estimate")
        )
    order = list(view.about["parameters"])
    groups = values.partition_by([*by, "parameter", "cell"])
    rows = [_row(own, by, len(fits) == 1) for own in sorted(groups, key=lambda own: order.index(own["parameter"][0]))]
    middle = ("Estimate", "95% interval") if len(fits) == 1 else ("Median", "Quartiles")
    yield Grid(("Parameter", *middle, "On a bound"), rows)
    elsewhere = "" if few_parts else " Each part's medians are in estimates.parquet."
    yield Note(
        f"On the natural scale, without the estimates that the data leave undetermined.{elsewhere}"
        if len(fits) > 1
        else "On the natural scale.",
        "aside",
    )
    if few_parts and len(fits) > 1:
        yield from _effects(view)


def _effects(view: View) -> Iterator[Block]:
    rows = [
        (within(quantity(row), {name: row[name] for name in view.by}), number(row["estimate"]))
        for row in view["estimates"].filter(pl.col("term") != INTERCEPT, kind="fixed").iter_rows(named=True)
    ]
    if rows:
        yield Grid(("Term", "Median"), rows)
        yield Note(
            "The median of the subjects' terms, on the link scale. To test one, use method: hierarchical.", "aside"
        )


def _row(values: pl.DataFrame, by: list[str], single: bool) -> tuple[str, ...]:
    first = values.row(0, named=True)
    name = first["parameter"] + (f", {first['cell']}" if first["cell"] else "")
    low, median, high = (values["estimate"].quantile(share, "linear") for share in (0.25, 0.5, 0.75))
    # A rate of 1e-12 is zero to any reader.
    low, median, high = (None if value is None else round(value, 6) for value in (low, median, high))
    ends = interval(first["lower"], first["upper"]) if single else interval(low, high)
    name = within(name, {column: first[column] for column in by})
    return name, number(median), ends, f"{values['at_bound'].sum():,} of {len(values):,}"
