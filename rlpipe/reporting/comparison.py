"""Which model the data favour, in words, tables and a figure."""

from collections.abc import Iterator

import polars as pl

from rlpipe.errors import listing
from rlpipe.reporting.render.blocks import Block, Figure, Grid, Note, Verdict
from rlpipe.reporting.render.charts import WIDTH, arrange, axis, dots, guide, mark, names, panel
from rlpipe.reporting.view import MAX_PARTS, View, within
from rlpipe.results import Results
from rlpipe.wording import MISSING, Row, count, p_value, sentence

QUESTION = "Which model do the data favour?"
CRITERIA = {"aic": "AIC", "bic": "BIC", "held_out": "held-out deviance"}
TOTALS = {
    "loglik": "Log-lik.",
    "aic": "AIC",
    "bic": "BIC",
    "held_out": "Held out",
    "difference": "Difference",
    "se": "SE",
}
REFERENCES = {
    "chi-square": "chi-square",
    "mixture": "50:50 mixture",
    "conservative": "chi-square, conservative",
    "clustered": "F, clustered by subject",
}
CLEAR = 2  # standard errors
# How far a larger model may fall behind one within it: by a search's error, or by that of the integrals.
SEARCH_SLIP, INTEGRAL_SLIP = 0.01, 0.5


def verdict(results: Results) -> Verdict:
    if "comparison" not in results:
        reason = results.run["skipped"].get("compare", "A fit has no likelihood.")
        return Verdict("Not compared", reason, "caution")
    ranked = _ranked(results)
    best, *others = ranked.rows(named=True)
    criterion = CRITERIA[best["criterion"]]
    if unsound := ranked.filter(~pl.col("converged"))["model"].to_list():
        return Verdict("Cannot tell", f"Not every fit of {listing(unsound)} converged, so mend that first.", "bad")
    lead = f"It has the lowest {criterion}"
    if best["se"] is None:
        return Verdict(best["model"], f"{lead}, by {others[0]['difference']:.1f}, for this one subject.", "plain")
    common = ranked.sort("protected_exceedance").row(-1, named=True)
    mixed = (
        f"If subjects differ in their models, {common['model']} is the most common with a probability of "
        f"{common['protected_exceedance']:.2f}."
    )
    if close := [row["model"] for row in others if row["difference"] <= CLEAR * row["se"] + 1e-6]:
        verb = "is" if len(close) == 1 else "are"
        reason = f"{best['model']} has the lowest {criterion}, but {listing(close)} {verb} within {CLEAR} SEs of it."
        return Verdict("None clearly", f"{reason} {mixed}", "caution")
    reason = f"{lead}, {others[0]['difference']:.1f} (SE {others[0]['se']:.1f}) below that of {others[0]['model']}."
    return Verdict(best["model"], f"{reason} {mixed}", "good" if common["model"] == best["model"] else "caution")


def summary(results: Results) -> Iterator[Block]:
    if "comparison" not in results:
        return
    rows = _ranked(results).rows(named=True)
    criterion, n_subjects = rows[0]["criterion"], results.evidence["subject"].n_unique()
    shown = [name for name in TOTALS if name in rows[0]]
    yield Grid(("Model", "Estimates", *(TOTALS[name] for name in shown)), [_totals(row, shown) for row in rows])
    yield Note(f"Differences are in {CRITERIA[criterion]}, from the lowest, with SEs over subjects.", "aside")
    if n_subjects > 1:
        shares = [
            (row["model"], f"{row['n_best']:,}", f"{row['frequency']:.3f}", f"{row['protected_exceedance']:.3f}")
            for row in rows
        ]
        yield Grid(("Model", f"Best of {n_subjects:,}", "Frequency", "Protected exceedance"), shares)
        yield Note(
            "Random-effects selection lets each subject follow a model of their own. The probability that all are "
            f"equally frequent is {rows[0]['omnibus_risk']:.2g}.",
            "aside",
        )
    if "ratio_tests" in results:
        yield from _tests(results)


def figure(results: Results) -> Iterator[Figure]:
    if "comparison" not in results:
        return
    ranked = _ranked(results)
    name, y = CRITERIA[ranked["criterion"][0]], names("model")
    reach = CLEAR * pl.col("se").fill_null(0)
    rows = ranked.select(
        "model", "difference", "frequency", lower=pl.col("difference") - reach, upper=pl.col("difference") + reach
    )
    x = axis("lower", zero=True) | {"axis": {"tickCount": 3}}
    gaps = [
        guide(x=0),
        mark("rule", {"strokeWidth": 2}, x=x, x2="upper", y=y),
        dots(x=x | {"field": "difference"}, y=y),
    ]
    shares = [mark("bar", {"size": 14}, x=axis("frequency", domain=[0, 1]), y=y), guide(x=1 / len(rows))]
    panels = [
        panel(f"{sentence(name)} above the lowest", rows, gaps, WIDTH // 2 - 90),
        panel("Estimated share of subjects", rows, shares, WIDTH // 2 - 90),
    ]
    caption = (
        f"Left: lower is better; lines reach {CLEAR} standard errors each way. "
        "Right: each model's frequency under random-effects selection; the dashed line marks equal shares."
    )
    yield Figure("comparison", caption, arrange(panels, 2))


def paragraph(results: Results) -> str:
    table = results.comparison
    criterion = CRITERIA[table["criterion"][0]]
    first = View(results, table["model"][0])
    if table["criterion"][0] == "held_out":
        folds = results.run["config"]["compare"]["folds"]
        basis = f"minus twice each subject's marginal log-likelihood in a fit without their fold, one of {folds}"
    elif first.alone:
        basis = "summed over the subjects' own fits" + (
            ", at their posterior modes" if first.estimator.uses_priors else ""
        )
    else:
        basis = "from the marginal likelihood, with the penalty for the population's estimates shared among subjects"
    if criterion == "BIC":
        basis += "; BIC counted scored trials"
    text = (
        f"The models {listing(table['model'].to_list())} were compared on the same trials by {criterion}, {basis}. "
        "Standard errors of the differences are over subjects. Minus half of each subject's value served as log "
        "evidence in random-effects model selection with a uniform Dirichlet prior (Stephan et al., 2009), from which "
        "come protected exceedance probabilities (Rigoux et al., 2014)."
    )
    if "ratio_tests" in results:
        used = set(results.ratio_tests["reference"])
        text += " Nested models were compared by likelihood-ratio tests, against the chi-square distribution."
        if "mixture" in used:
            text += " For one spread of zero, the reference was an equal mixture of two (Stram & Lee, 1994)."
        if "clustered" in used:
            text += (
                " Tests of fixed terms were scaled for clustering by subject, and referred to F (Rao & Scott, 1984)."
            )
        if "conservative" in used:
            text += " Tests marked conservative were not corrected for a null hypothesis on a boundary."
    return text


def _ranked(results: Results) -> pl.DataFrame:
    return results.comparison.sort("difference", maintain_order=True)


def _totals(row: Row, names: list[str]) -> tuple[str, ...]:
    numbers = (MISSING if row[name] is None else f"{row[name]:.1f}" for name in names)
    return row["model"], f"{row['n_par']:,}", *numbers


def _tests(results: Results) -> Iterator[Block]:
    tests = results.ratio_tests.with_columns(pair=pl.format("{} in {}", "smaller", "larger"))
    pairs = tests.partition_by("smaller", "larger")
    if tests["subject"].count():
        rows = [
            (own["pair"][0], REFERENCES[own["reference"][0]], str(own["df"].max()), _rejections(own["p"]))
            for own in pairs
        ]
        yield Grid(("Likelihood-ratio test", "Reference", "df", "Fits with p < 0.05"), rows, n_labels=2)
    else:
        lines = []
        for row in (row for own in pairs for row in own.head(MAX_PARTS).rows(named=True)):
            name = within(row["pair"], {name: row[name] for name in View(results, row["smaller"]).by})
            statistic = f"{row['statistic']:z.2f}"
            lines.append((name, REFERENCES[row["reference"]], statistic, str(row["df"]), p_value(row["p"])))
        yield Grid(("Likelihood-ratio test", "Reference", "Statistic", "df", "p"), lines, n_labels=2)
    for own in pairs:
        slack = SEARCH_SLIP if own["subject"].count() else INTEGRAL_SLIP
        if n := int((own["statistic"] < -slack).sum()):
            yield Note(
                f"{own['larger'][0]} is worse than {own['smaller'][0]} in {count(n, 'fit')}. Either it does not "
                "contain that model, or its search missed the maximum: try more starts.",
                "caution",
            )


def _rejections(p: pl.Series) -> str:
    return f"{(p < 0.05).sum():,} of {p.count():,}"
