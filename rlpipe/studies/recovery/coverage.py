"""What the replicates of one case add up to. Every query streams, so memory does not grow with their number."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from rlpipe.estimators import Quantity
from rlpipe.estimators.intervals import Z
from rlpipe.studies.compare.selection import TIE
from rlpipe.studies.recovery.case import FIT, VALUES

QUANTITY = Quantity._fields
N_BATCHES = 20
MAX_RANKED = 50_000

CONVERGED = pl.col("status") == "converged"
TRUTH, ESTIMATE, LOWER, UPPER = (pl.when(CONVERGED).then(name) for name in VALUES)
ERROR = ESTIMATE - TRUTH
HAS_INTERVAL = LOWER.is_not_null() & UPPER.is_not_null()
COVERED = pl.when(HAS_INTERVAL).then((LOWER <= TRUTH) & (TRUTH <= UPPER)).cast(pl.Float64)


def status_table(rows: pl.LazyFrame) -> pl.DataFrame:
    """How the fits ended, with the first replicate to end so and what was said of it."""
    fits = rows.filter(kind=FIT).group_by("model", "status")
    counts = fits.agg(n_fits=pl.len().cast(pl.Int64), rep=pl.first("rep"), detail=pl.first("detail"))
    return _collect(counts).sort("model", "status")


def coverage_table(rows: pl.LazyFrame, n_rep: int) -> pl.DataFrame:
    """Over the replicates that converged. The others are counted in `n_failed`."""
    rejected = pl.when(HAS_INTERVAL).then((LOWER > 0) | (UPPER < 0)).cast(pl.Float64)
    table = _in_order(
        rows.filter(pl.col("subject").is_null(), pl.col("kind") != FIT),
        ["model", *QUANTITY],
        truth=pl.first("truth"),
        mean=ESTIMATE.mean(),
        bias=ERROR.mean(),
        mcse=ESTIMATE.std(),
        rmse=(ERROR**2).mean(),
        rmse_mcse=(ERROR**2).std(),
        coverage=COVERED.mean(),
        power=rejected.mean(),
        width=(UPPER - LOWER).mean(),
        n_intervals=HAS_INTERVAL.sum().cast(pl.Int64),
        n_failed=n_rep - CONVERGED.sum().cast(pl.Int64),
    )
    root_n, rmse = (n_rep - pl.col("n_failed")).sqrt(), pl.col("rmse").sqrt()
    covers, rejects = (wilson(pl.col(name), pl.col("n_intervals")) for name in ("coverage", "power"))
    return table.select(
        *("model", *QUANTITY, "truth", "mean", "bias"),
        mcse=pl.col("mcse") / root_n,
        rmse=rmse,
        coverage="coverage",
        wilson_lower=covers[0],
        wilson_upper=covers[1],
        n_rep=pl.lit(n_rep, pl.Int64),
        n_failed="n_failed",
        n_intervals="n_intervals",
        rmse_mcse=(pl.col("rmse_mcse") / (2 * rmse * root_n)).fill_nan(0),
        width="width",
        power="power",
        power_lower=rejects[0],
        power_upper=rejects[1],
    )


def subject_table(rows: pl.LazyFrame, n_subjects: pl.Expr) -> pl.DataFrame:
    """Subjects' values on the natural scale, pooled over replicates. `n_subjects` is how many were simulated."""
    subjects, keys = rows.filter(kind="subject").drop_nulls("truth"), ["model", "parameter"]
    usable = subjects.filter(CONVERGED).drop_nulls("estimate")
    x, y = pl.col("truth"), pl.col("estimate")
    # Estimates that never vary tell nothing, which is 0.
    correlation = ((x.var() + y.var() - (y - x).var()) / (2 * x.std() * y.std())).clip(-1, 1)
    correlation = pl.when(_varies(x)).then(pl.when(_varies(y)).then(correlation).otherwise(0))
    table = _in_order(
        subjects,
        keys,
        bias=ERROR.mean(),
        rmse=(ERROR**2).mean().sqrt(),
        coverage=COVERED.mean(),
        n_used=ERROR.count().cast(pl.Int64),
    )
    pooled = _collect(usable.group_by(keys).agg(correlation=correlation))
    # Subjects of one replicate share its population's estimate, so batches of replicates may differ by more.
    batches = _collect(usable.group_by(*keys, pl.col("rep") % N_BATCHES).agg(r=correlation))
    between = batches.group_by(keys).agg(between=pl.when(pl.len() >= 5).then(pl.std("r") / pl.len().sqrt()))
    independent = (1 - pl.col("correlation") ** 2) / (pl.col("n_used") - 3).clip(1).sqrt()
    for part in (pooled, between):
        table = table.join(part, keys, "left", maintain_order="left")
    return table.select(
        *keys,
        "correlation",
        correlation_mcse=pl.max_horizontal(independent, "between"),
        bias="bias",
        rmse="rmse",
        coverage="coverage",
        n_simulated=n_subjects,
        n_failed=n_subjects - pl.col("n_used"),
    )


def tradeoff_table(rows: pl.LazyFrame, n_rep: int) -> pl.DataFrame:
    """Rank correlations of errors: between fixed terms over replicates, and between parameters over subjects.

    Ranks, as one estimate on a bound would decide any other correlation. They need the errors in memory, so only
    the first replicates are used where there are very many.
    """
    rows = rows.filter(CONVERGED, pl.col("kind").is_in(["fixed", "subject"]))
    per_replicate = _collect(rows.select(pl.len())).item() / n_rep
    rows = rows.filter(pl.col("rep") <= max(1, MAX_RANKED // max(1, per_replicate)))
    # Without a truth, a term's estimates still differ from its errors only by a constant.
    error = pl.when(kind="fixed").then("estimate").otherwise(ERROR)
    name = pl.concat_str(
        "parameter", pl.when(pl.col("term") != "Intercept").then("term"), separator=" ", ignore_nulls=True
    )
    errors = _collect(rows.select("model", "kind", "rep", "subject", name=name, error=error).drop_nulls("error"))
    found = []
    for (model, kind), own in errors.group_by("model", "kind", maintain_order=True):
        names = own["name"].unique(maintain_order=True)
        numbered = own.with_columns(pl.col("name").cast(pl.Enum(names)).to_physical())  # a parameter may be called rep
        wide = numbered.pivot("name", index=["rep", "subject"], values="error").drop("rep", "subject").drop_nulls()
        if wide.height >= 3 and wide.width >= 2:
            with np.errstate(invalid="ignore"):  # errors that never vary have no correlation
                matrix = wide.select(pl.all().rank()).corr().fill_nan(None)
            pairs = combinations(range(wide.width), 2)
            found += [(model, kind, names[i], names[j], matrix[i, j], wide.height) for i, j in pairs]
    schema = dict.fromkeys(("model", "kind", "first", "second"), pl.String) | {"correlation": pl.Float64, "n": pl.Int64}
    return pl.DataFrame(found, schema, orient="row")


def wins(rows: pl.DataFrame, models: Sequence[str], criterion: str) -> pl.DataFrame:
    """For the data sets that every model was fitted to: how many each won, and how many a failed fit left open.

    Subjects fitted alone each count as a data set. Models that tie share the win.
    """
    data_set, score = ["rep", "subject"], pl.col(criterion)
    fits = rows.filter(pl.col("model").is_in(models), kind=FIT)
    # A fit that raised has one row for all the subjects of its replicate.
    raised = (pl.col("status") == "error").any().over("rep")
    fits = fits.filter(pl.col("model").n_unique().over("rep") == len(models)).with_columns(raised=raised)
    fits = fits.filter(pl.col("subject").is_not_null() | pl.col("subject").is_null().all().over("rep"))
    decided = ~pl.col("raised") & (pl.col("status") != "not_converged") & score.is_finite().fill_null(False)
    best = (score <= score.min().over(data_set) + TIE).cast(pl.Float64)
    fits = fits.with_columns(decided=decided.all().over(data_set), best=best)
    fits = fits.with_columns(won=pl.when("decided").then(pl.col("best") / pl.sum("best").over(data_set)).otherwise(0))
    counts = fits.unique(data_set).select(n_judged=pl.sum("decided"), n_failed=(~pl.col("decided")).sum())
    won = pl.DataFrame({"model": models}).join(
        fits.group_by("model").agg(pl.sum("won")), "model", "left", maintain_order="left"
    )
    return won.fill_null(0).join(counts.cast(pl.Int64), how="cross", maintain_order="left")


def confusion_table(won: pl.DataFrame, design: Sequence[str], criterion: str) -> pl.DataFrame:
    """From `wins` of any number of batches, labelled by `generating` and by the columns `design`."""
    totals = won.group_by("generating", *design, fitted="model", maintain_order=True).agg(
        pl.sum("won", "n_judged", "n_failed")
    )
    share = (pl.col("won") / pl.col("n_judged")).fill_nan(None)
    lower, upper = wilson(share, pl.col("n_judged"))
    return totals.select(
        *("generating", "fitted", *design),
        share=share,
        inversion=(share / share.sum().over("fitted", *design)).fill_nan(None),
        wilson_lower=lower,
        wilson_upper=upper,
        n_judged="n_judged",
        n_failed="n_failed",
        criterion=pl.lit(criterion),
    )


def wilson(share: pl.Expr, n: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * (share * (1 - share) / n + (Z / (2 * n)) ** 2).sqrt() / (1 + Z**2 / n)
    return (centre - reach).clip(0, 1), (centre + reach).clip(0, 1)


def _varies(values: pl.Expr) -> pl.Expr:
    """By more than a spread that was estimated at zero would make them."""
    return values.max() - values.min() > 1e-4 * values.abs().max()


def _in_order(rows: pl.LazyFrame, keys: list[str], **summaries: pl.Expr) -> pl.DataFrame:
    """Grouped in the order of first appearance, which asking for directly would hold every row in memory."""
    grouped = rows.with_row_index("_place").group_by(keys).agg(pl.min("_place"), **summaries)
    return _collect(grouped).sort("_place").drop("_place")


def _collect(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect(engine="streaming")
