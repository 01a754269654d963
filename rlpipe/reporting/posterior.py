"""A Bayesian fit in words and tables: its priors, its posterior, and how well the chains mixed."""

from collections.abc import Iterator

import polars as pl
import torch

from rlpipe.estimators.bayes import POPULATION_LIMITS, SUBJECT_LIMITS, WARMUP
from rlpipe.estimators.mixing import mixing
from rlpipe.reporting import priors
from rlpipe.reporting.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import Row, interval, number, quantity

SCALES = (
    "Means and 95% credible intervals, on the link scale; sd() is a spread, between subjects unless it names a group "
    "or smooth. ESS is the smaller of the bulk and tail effective sample sizes. On the natural scale, an intercept is "
    "the value for the median subject, with every other term at zero."
)


def verdict(view: View) -> Verdict:
    fit = view["fits"].row(0, named=True)
    if fit["status"] != "converged":
        return Verdict("No", f"Its status is {fit['status']}. {fit['detail']}", "bad")
    return Verdict("Yes", f"Over the population and every subject, {_mixed(fit)}.", "good")


def summary(view: View) -> list[Block]:
    fit = view["fits"].row(0, named=True)
    facts = {
        "Status": f"{fit['status']}, in {fit['seconds']:.2f} s",
        "Draws": f"{_chains(fit)}; {fit['divergent']:.1%} of the moves diverged",
    }
    warning = [Note("Do not rely on these estimates.", "bad")] * (fit["status"] != "converged")
    return [
        Facts(facts),
        *warning,
        Grid(("Quantity", "Mean", "SD", "95% interval", "R-hat", "ESS"), list(_estimate_rows(view, fit))),
        Note(SCALES, "aside"),
    ]


def method(view: View, kinds: list[str]) -> str:
    text = "The posterior was sampled by Hamiltonian Monte Carlo"
    text += ", with random effects normal on the link scale" * ("sd" in kinds)
    text += f". The priors{' of the first fit' * bool(view.by)} were: {priors.in_words(view.about)}"
    if "priors" in view:
        fits = view["fits"]
        if len(fits) == 1:
            fit = fits.row(0, named=True)
            text += f". There were {_chains(fit)}; {_mixed(fit)}, and the fit's status was {fit['status']}"
        else:
            text += f". Of {len(fits):,} fits, {(fits['status'] == 'converged').sum():,} converged"
    else:
        settings = view.about["fit"]
        text += f", in {settings['chains']} chains with {settings['warmup'] or WARMUP:,} warm-up iterations each"
    limits = "an R-hat of at most {} and effective sample sizes of at least {}".format
    return (
        f"{text}. On split chains and ranks, convergence required {limits(*POPULATION_LIMITS)} for the "
        f"population's quantities, and {limits(*SUBJECT_LIMITS)} for subjects' values. Estimates are posterior "
        "means, with central 95% credible intervals. A subject's value is its linear predictor, averaged over its "
        "trials and put on the natural scale, in each draw."
    )


def _chains(fit: Row) -> str:
    return f"{fit['chains']} chains of {fit['draws']:,} draws, each after {fit['warmup']:,} warm-up iterations"


def _mixed(fit: Row) -> str:
    return (
        f"the largest R-hat was {fit['max_rhat']:.3f} and the smallest effective sample size {fit['min_ess']:,.0f} "
        f"({fit['min_ess_tail']:,.0f} in the tails)"
    )


def _estimate_rows(view: View, fit: Row) -> Iterator[tuple[str, ...]]:
    values = view["draws"].filter(pl.col("subject").is_null())["value"].to_numpy()
    diagnostics = mixing(torch.tensor(values).view(-1, fit["chains"], fit["draws"])).tolist()
    for row, (rhat, *sizes) in zip(view["estimates"].iter_rows(named=True), diagnostics, strict=True):
        mean, ends = number(row["estimate"], max(abs(row["estimate"]), row["se"])), interval(row["lower"], row["upper"])
        yield quantity(row), mean, number(row["se"]), ends, number(rhat), f"{min(sizes):,.0f}"
        if row["natural"] is not None:
            ends = interval(row["natural_lower"], row["natural_upper"])
            yield "  on the natural scale", number(row["natural"]), "", ends, "", ""
