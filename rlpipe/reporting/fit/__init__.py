"""A fit in words and tables: whether it converged, the population's estimates, and the subjects'."""

from collections.abc import Iterator

from rlpipe.errors import listing
from rlpipe.estimators.methods.bayes import mixed
from rlpipe.reporting.fit import alone, estimates, posterior
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Note, Verdict
from rlpipe.reporting.view import MAX_PARTS, View, within
from rlpipe.results.status import CONVERGED, is_usable, status_named
from rlpipe.wording import count, number, quantity, sentences, with_interval

MAX_SUBJECT_ROWS = 2000


def verdict(view: View) -> Verdict:
    if view.alone:
        return alone.verdict(view)
    fit = view["fits"].row(0, named=True)
    status = status_named(fit["status"], view.statuses)
    named = "" if status == CONVERGED else f"Its status is {status.name}."
    remarks = sentences(named, status.explain(fit.get("detail")))
    if not status.usable:
        return Verdict("No", remarks, "bad")
    if view.has_posterior:
        reason = f"Over the population and every subject, {mixed(fit)}."
    else:
        reached = f"a log-likelihood of {_two_places(fit['loglik'])} on {count(fit['n_obs'], 'trial')}"
        if not fit["n_par"]:
            reason = f"Every parameter is fixed, which gives {reached}."
            return Verdict("Nothing to estimate", sentences(reason, remarks), "plain")
        reason = f"With {count(fit['n_par'], 'estimate')}, it reached {reached}."
        if names := [quantity(row) for row in estimates.collapsed_spreads(view)]:
            remarks = sentences(remarks, f"The data cannot tell {listing(names)} from zero.")
    return Verdict("Yes", sentences(reason, remarks), "caution" if remarks else "good")


def summary(view: View) -> list[Block]:
    if view.alone:
        return alone.summary(view)
    fit = view["fits"].row(0, named=True)
    facts = {"Status": f"{fit['status']}, in {fit['seconds']:.2f} s"}
    if not view.has_posterior:
        criteria = f"AIC {_two_places(fit['aic'])}, BIC {_two_places(fit['bic'])}"
        facts["Log-likelihood"] = f"{_two_places(fit['loglik'])} ({criteria})"
    blocks: list[Block] = [Facts(facts | view.facts)]
    if not status_named(fit["status"], view.statuses).usable:
        blocks.append(Note("Do not rely on these estimates.", "bad"))
    if "estimates" not in view:
        return blocks
    if view.has_posterior:
        table, key = posterior.table(view), f"{posterior.KEY} {estimates.SCALES}"
    else:
        rows = [line for row in view["estimates"].iter_rows(named=True) for line in estimates.table_rows(row)]
        table, key = Grid(("Quantity", "Estimate", "SE", "95% interval"), rows), estimates.SCALES
    return [*blocks, table, *estimates.spread_remarks(view), *estimates.open_remark(view), Note(key, "aside")]


def parts_left_out(view: View) -> Iterator[Note]:
    if view.alone or "fits" not in view or (rest := view["fits"][MAX_PARTS:]).is_empty():
        return
    text = f"{count(len(rest), 'more fit')} of {view.name} can be found in fits.parquet and estimates.parquet."
    if n_failed := len(rest.filter(~is_usable(view.statuses))):
        yield Note(f"{text} Of those, {n_failed:,} did not converge.", "bad")
    elif "detail" in rest and (n_remarks := rest["detail"].count()):
        yield Note(f"{text} Of those, {n_remarks:,} came with a caution, which is in the column `detail`.", "caution")
    else:
        yield Note(text, "aside")


def subject_table(view: View) -> Grid:
    subjects = view["subjects"]
    cells: dict[str, list[str]] = {}
    for row in subjects.iter_rows(named=True):
        label = within(row["subject"], {name: row[name] for name in view.by if view.alone})
        cells.setdefault(label, []).append(with_interval(row["estimate"], row["lower"], row["upper"]))
    rows = [(subject, *values) for subject, values in cells.items()][:MAX_SUBJECT_ROWS]
    shown = "Every subject" if len(rows) == len(cells) else f"The first {len(rows):,} subjects of subjects.parquet"
    header = ("Subject", *subjects["parameter"].unique(maintain_order=True))
    intervals = "credible intervals" if view.has_posterior else "intervals"
    return Grid(header, rows, folded=f"{shown}, with 95% {intervals}")


def _two_places(value: float | None) -> str:
    return number(None) if value is None else f"{value:.2f}"
