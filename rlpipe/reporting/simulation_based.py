"""Fits by `abc` and `rnn`, in words and tables."""

from collections import Counter
from collections.abc import Iterator

from rlpipe.reporting import priors
from rlpipe.reporting.blocks import Block, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import count, listing

MIN_COVERAGE = 0.92  # over four standard errors below 95%, with 1,000 simulations
HOW = {
    "abc": "approximate Bayesian computation. Summaries of how choices followed earlier outcomes and choices were "
    "reduced by regression to one for each estimate, and the nearest simulations were kept and adjusted by local "
    "linear regression",
    "rnn": "a recurrent network (an LSTM) that read the choices and outcomes and gave a mixture of normal densities. "
    "It was trained on nine tenths of the simulations, and kept as it was when it did best on the rest",
}


def verdict(view: View) -> Verdict:
    fits = view["fits"]
    if failed := (fits["status"] != "converged").sum():
        return Verdict(
            "No", f"The posterior is not finite in {failed:,} of {count(len(fits), 'fit')}. Narrow the priors.", "bad"
        )
    if "priors" not in view:
        return Verdict("Nothing to estimate", "Every parameter is fixed.", "plain")
    shares = view["priors"]["coverage"].to_list()
    held = " to ".join(dict.fromkeys(f"{pick(shares):.0%}" for pick in (min, max)))
    reason = f"In fresh simulations from the priors, 95% intervals held the truth in {held}."
    unlike = fits.filter("unlike_simulations")["subject"].unique(maintain_order=True).to_list()
    names = Counter(name for flagged in fits["flat"].drop_nulls() for name in flagged.split(", "))
    flat = [f"{name} in {count(n, 'fit')}" for name, n in names.items()]
    doubts = [
        "That is too seldom: raise fit.n_sim." * (min(shares) < MIN_COVERAGE),
        f"No simulation behaved like subject {listing(unlike)}, so do not rely on their estimates." * bool(unlike),
        f"The data add little to the prior of {listing(flat)}." * bool(flat),
    ]
    answer = "In part" if any(doubts[:2]) else "Yes"
    return Verdict(answer, " ".join(filter(None, [reason, *doubts])), "caution" if any(doubts) else "good")


def prior_table(view: View) -> Iterator[Block]:
    if "priors" not in view:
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


def method(view: View, kinds: list[str]) -> str:
    size = f"{view['fits']['n_sim'][0]:,} " if "fits" in view else ""
    return (
        "Each subject was fitted alone, so that subject effects in the formulas played no part, and without a "
        f"likelihood, by {HOW[view.method]}. The {size}simulations were shared equally among the subjects' own "
        f"trials, and drew their values from these priors, cut off at the bounds: "
        f"{priors.in_words(view.about)}. Estimates are posterior medians, with central 95% intervals. "
        "The population is described by the median of the subjects' estimates."
    )
