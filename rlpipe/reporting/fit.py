"""A fit in words and tables: whether it converged, the population's estimates, and the subjects'."""

from collections.abc import Iterator

from rlpipe.reporting import alone, posterior
from rlpipe.reporting.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import View
from rlpipe.reporting.wording import Row, count, interval, listing, number, quantity, with_interval
from rlpipe.results import advice, part_name

INTEGRATION = {
    "quadrature": "adaptive quadrature",
    "importance": "adaptive importance sampling",
    "laplace": "Laplace's approximation",
    "none": "none needed, as there are no subject effects",
}
MAX_SUBJECT_ROWS = 2000


def verdict(view: View) -> Verdict:
    if view.alone:
        return alone.verdict(view)
    if "priors" in view:
        return posterior.verdict(view)
    fit = view["fits"].row(0, named=True)
    if fit["status"] != "converged":
        return Verdict("No", f"Its status is {fit['status']}. {advice(fit)}", "bad")
    reached = f"a log-likelihood of {_two_places(fit['loglik'])} on {count(fit['n_obs'], 'trial')}"
    if not fit["n_par"]:
        return Verdict("Nothing to estimate", f"Every parameter is fixed, which gives {reached}.", "plain")
    reason = f"With {count(fit['n_par'], 'estimate')}, it reached {reached}."
    if names := [quantity(row) for row in collapsed_spreads(view)]:
        return Verdict("Yes", f"{reason} The data cannot tell {listing(names)} from zero.", "caution")
    return Verdict("Yes", reason, "good")


def summary(view: View) -> list[Block]:
    if view.alone:
        return alone.summary(view)
    if "priors" in view:
        return posterior.summary(view)
    fit = view["fits"].row(0, named=True)
    criteria = f"AIC {_two_places(fit['aic'])}, BIC {_two_places(fit['bic'])}"
    facts = {
        "Status": f"{fit['status']}, in {fit['seconds']:.2f} s",
        "Log-likelihood": f"{_two_places(fit['loglik'])} ({criteria})",
    }
    if fit.get("integration"):
        facts["Integration"] = integration(fit)
    if view.method == "em":
        facts["Method"] = "expectation-maximisation, with Laplace's approximation for each subject"
    if fit.get("loglik_error") is not None:
        facts["Its error"] = integration_error(fit)
    blocks: list[Block] = [Facts(facts)]
    if fit["status"] != "converged":
        blocks.append(Note("Do not rely on these estimates.", "bad"))
    if "estimates" not in view:
        return blocks
    header = ("Quantity", "Estimate", "SE", "95% interval")
    rows = [line for row in view["estimates"].iter_rows(named=True) for line in _estimate_rows(row)]
    scales = (
        "Estimates are on the link scale; sd() is a spread, between subjects unless it names a group or smooth. "
        "On the natural scale, an intercept is the value for the median subject, with every other term at zero."
    )
    return [*blocks, Grid(header, rows), *spread_remarks(view), Note(scales, "aside")]


def parts_left_out(view: View) -> Iterator[Note]:
    if view.by and not view.alone and "fits" in view and (n := len(view["fits"]) - len(view.parts)):
        yield Note(
            f"{count(n, 'more fit')} of {view.name} can be found in fits.parquet and estimates.parquet.", "aside"
        )


def integration(fit: Row) -> str:
    method = INTEGRATION[fit["integration"]]
    return f"{method}, {fit['nodes']:,.0f} nodes a subject on average" if fit["nodes"] > 1 else method


def integration_error(fit: Row) -> str:
    shift = "" if fit["estimate_error"] is None else f", {fit['estimate_error']:.2g} SE in the estimates"
    return f"about {fit['loglik_error']:.2g} in the log-likelihood{shift}"


def collapsed_spreads(view: View) -> list[Row]:
    return [row for row in view["estimates"].iter_rows(named=True) if _is_collapsed(row)]


def spread_remarks(view: View) -> Iterator[Note]:
    for row in collapsed_spreads(view):
        name, term = row["parameter"], row["term"]
        effect = name if term == "Intercept" else f"the effect of {term} on {name}"
        meaning = (
            f"subjects differ in this. Their estimates of {effect} are pulled together, and say little about any one "
            "of them"
        )
        if term.startswith("s("):
            meaning = "the curve departs from a straight line"
        elif " | " in term:
            meaning = f"the levels of {term.partition(' | ')[2]} differ in this"
        yield Note(f"* The interval of {quantity(row)} includes zero: the data do not show that {meaning}.", "caution")


def subject_table(view: View) -> Grid:
    subjects = view["subjects"]
    cells: dict[str, list[str]] = {}
    for row in subjects.iter_rows(named=True):
        part = f" ({part_name({name: row[name] for name in view.by})})" if view.by and view.alone else ""
        cells.setdefault(row["subject"] + part, []).append(with_interval(row["estimate"], row["lower"], row["upper"]))
    rows = [(subject, *values) for subject, values in cells.items()][:MAX_SUBJECT_ROWS]
    shown = "Every subject" if len(rows) == len(cells) else f"The first {len(rows):,} subjects of subjects.parquet"
    header = ("Subject", *subjects["parameter"].unique(maintain_order=True))
    return Grid(header, rows, folded=f"{shown}, with 95% {'credible ' * ('priors' in view)}intervals")


def _is_collapsed(row: Row) -> bool:
    """An interval made on the log scale never holds zero, but comes as close as makes no difference."""
    return row["kind"] == "sd" and row["lower"] is not None and row["lower"] <= 1e-6 * row["estimate"]


def _estimate_rows(row: Row) -> Iterator[tuple[str, ...]]:
    # A spread of 1e-9 is zero to anyone who knows its standard error.
    estimate = number(row["estimate"], row["se"] and max(abs(row["estimate"]), row["se"]))
    yield quantity(row) + " *" * _is_collapsed(row), estimate, number(row["se"]), interval(row["lower"], row["upper"])
    if row["natural"] is not None:
        ends = interval(row["natural_lower"], row["natural_upper"])
        yield "  on the natural scale", number(row["natural"]), "", ends


def _two_places(value: float | None) -> str:
    return number(None) if value is None else f"{value:.2f}"
