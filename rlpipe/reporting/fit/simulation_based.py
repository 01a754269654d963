"""Fits by `abc` and `rnn`, in words and tables."""

from collections import Counter
from collections.abc import Iterator

from rlpipe.errors import listing
from rlpipe.reporting import priors
from rlpipe.reporting.render.blocks import Block, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.wording import count, sentences, share_range

MIN_COVERAGE = 0.92  # over four standard errors below 95%, with 1,000 simulations


def verdict(view: View) -> Verdict:
    fits = view["fits"]
    if failed := (fits["status"] != "converged").sum():
        reason = f"The posterior is not finite in {failed:,} of {count(len(fits), 'fit')}. Narrow the priors."
        return Verdict("No", reason, "bad")
    if not view.has_posterior:
        return Verdict("Nothing to estimate", "Every parameter is fixed.", "plain")
    shares = view["priors"]["coverage"].to_list()
    unlike = fits.filter("unlike_simulations")["subject"].unique(maintain_order=True).to_list()
    names = Counter(name for flagged in fits["flat"].drop_nulls() for name in flagged.split(", "))
    flat = listing([f"{name} in {count(n, 'fit')}" for name, n in names.items()])
    faults = sentences(
        "That is too seldom: raise fit.n_sim." if min(shares) < MIN_COVERAGE else "",
        f"No simulation behaved like subject {listing(unlike)}, so do not rely on their estimates." if unlike else "",
    )
    reason = sentences(
        f"In fresh simulations from the priors, 95% intervals held the truth in {share_range(shares)}.",
        faults,
        f"The data add little to the prior of {flat}." if flat else "",
    )
    return Verdict("In part" if faults else "Yes", reason, "caution" if faults or flat else "good")


def prior_table(view: View) -> Iterator[Block]:
    if not view.has_posterior:
        return
    rows = [
        (priors.name_of(row), f"{row['coverage']:.1%}", f"{row['correlation']:.2f}")
        for row in view["priors"].iter_rows(named=True)
    ]
    yield Grid(("Estimate", "Coverage", "r"), rows)
    yield Note(
        f"Learned from {count(view['fits']['n_sim'][0], 'simulated subject')}. Coverage of the 95% intervals, and r "
        "between estimate and truth, are from fresh ones.",
        "aside",
    )
