"""A recovery study as a test. Each check asks whether the study shows a miss beyond its own Monte Carlo error."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtr, ndtr, stdtr

from rlpipe.config import Require, Sweep
from rlpipe.errors import InputError
from rlpipe.studies.recovery.case import FIT
from rlpipe.studies.recovery.coverage import CONVERGED, QUANTITY

Row = Mapping[str, Any]
CASE = ["model", "generating", *Sweep.model_fields]
KEY = [*CASE, *QUANTITY]
JUDGED = ("statuses", "coverage", "subject_recovery")
"""The tables that the checks read."""
NOMINAL = 0.95


class Check(NamedTuple):
    statistic: str
    against: str
    """`at least`, `at most`, `baseline` or `measured`."""
    limit: float | None
    observed: float | None
    p: float
    """The chance of a result this bad from a study that just meets the limit. 0 if there is no result."""


def gate_table(
    tables: Mapping[str, pl.DataFrame], require: Require, baseline: Mapping[str, pl.DataFrame] | None
) -> pl.DataFrame:
    """A row for each check. Holm's method keeps the chance of any false miss at `require.level`."""
    now, before = _measured(tables, require), _measured(baseline, require) if baseline else {}
    if baseline and not now.keys() & before.keys():
        raise InputError("--baseline: that study has no model and design in common with this one. Name another.")
    checks = [(key, check) for key in now for check in _against_limits(now[key], require)]
    checks += [(key, check) for key in now if key in before for check in _against_baseline(now[key], before[key])]
    # A limit that nothing could be held to must not pass in silence.
    checked, nowhere = {check.statistic for _, check in checks}, (None,) * len(KEY)
    checks += [(nowhere, Check(name, "measured", None, None, 0.0)) for name in require.limits if name not in checked]

    design = {name: dtype for name, dtype in tables["statuses"].schema.items() if name in CASE}
    schema: dict[str, Any] = {name: design.get(name, pl.Null) for name in CASE}
    schema |= dict.fromkeys((*QUANTITY, "statistic", "against"), pl.String)
    schema |= dict.fromkeys(("limit", "observed", "p"), pl.Float64)
    table = pl.DataFrame([(*key, *check) for key, check in checks], schema, orient="row").drop(
        set(CASE) - design.keys()
    )
    adjusted = holm(table["p"].to_numpy())
    return table.with_columns(p_adjusted=adjusted, passed=adjusted >= require.level)


def holm(p: np.ndarray) -> np.ndarray:
    order = np.argsort(p, kind="stable")
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


def _measured(tables: Mapping[str, pl.DataFrame], require: Require) -> dict[tuple[Any, ...], Row]:
    """Where a model generates data of its own, it is not expected to recover the others' truths."""
    statuses = tables["statuses"].filter(~pl.col("rival"))
    fits = statuses.group_by([name for name in CASE if name in statuses], maintain_order=True).agg(
        pl.sum("n_fits"), n_failed=pl.col("n_fits").filter(~CONVERGED).sum(), kind=pl.lit(FIT)
    )
    subjects = tables["subject_recovery"].with_columns(kind=pl.lit("subject"))
    generating = set(statuses["generating"])
    return {
        tuple(row.get(name) for name in KEY): row
        for table in (fits, tables["coverage"].drop_nulls("truth"), subjects)
        for row in table.iter_rows(named=True)
        if row["model"] in (require.models or [row["model"]])
        and (row["model"] == row["generating"] or row["model"] not in generating)
    }


def _against_limits(row: Row, require: Require) -> Iterator[Check]:
    if row["kind"] == FIT:
        n, failed = row["n_fits"], row["n_failed"]
        if failed == n:  # no other limit can then be shown to be missed
            yield Check("converged fits", "at least", 1, 0, 0.0)
        if (most := require.failures) is not None:
            yield Check("failures", "at most", most, failed / n, bdtr(n - failed, n, 1 - most))
    elif row["kind"] == "subject":
        if (least := require.correlation) is not None and (r := row["correlation"]) is not None:
            # On Fisher's z, whose error does not depend on the correlation.
            gap = _fisher(r) - _fisher(least)
            yield Check("correlation", "at least", least, r, _below(gap, _fisher_error(row)))
    else:
        if require.coverage and (n := row["n_intervals"]):
            (least, most), held = require.coverage, round(row["coverage"] * n)
            yield Check("coverage", "at least", least, row["coverage"], bdtr(held, n, least))
            if most < 1 and row["kind"] == "fixed":
                yield Check("coverage", "at most", most, row["coverage"], bdtr(n - held, n, 1 - most))
        if require.bias is not None and row["mcse"] is not None:
            gap, degrees = require.bias - abs(row["bias"]), row["n_rep"] - row["n_failed"] - 1
            p = _below(gap, row["mcse"], degrees)
            yield Check("bias", "at most", require.bias, abs(row["bias"]), min(1, 2 * p))  # it may lie either way


def _against_baseline(now: Row, before: Row) -> Iterator[Check]:
    """The studies are taken as independent. If they share a seed, that makes the checks lenient."""

    def worse(statistic: str, new: float, old: float, fall: float, error: float, sides: int = 1) -> Check:
        return Check(statistic, "baseline", old, new, min(1, sides * _below(-fall, error)))

    def share_error(new: float, n_new: int, old: float, n_old: int) -> float:
        pooled = (new * n_new + old * n_old) / (n_new + n_old)
        return math.sqrt(pooled * (1 - pooled) * (1 / n_new + 1 / n_old))

    def both(name: str) -> bool:
        return now[name] is not None and before[name] is not None

    if now["kind"] == FIT:
        new, old = (row["n_failed"] / row["n_fits"] for row in (now, before))
        yield worse("failures", new, old, new - old, share_error(new, now["n_fits"], old, before["n_fits"]))
    elif now["kind"] == "subject":
        if both("correlation"):
            new, old = now["correlation"], before["correlation"]
            error = math.hypot(_fisher_error(now), _fisher_error(before))
            yield worse("correlation", new, old, _fisher(old) - _fisher(new), error)
    else:
        if before["coverage"] is not None and now["coverage"] is None:
            yield Check("coverage", "baseline", before["coverage"], None, 0.0)
        if both("coverage"):
            new, old = now["coverage"], before["coverage"]
            error = share_error(new, now["n_intervals"], old, before["n_intervals"])
            yield worse("coverage", new, old, min(old, NOMINAL) - new, error)  # falling to 95% is no loss
        if both("mcse"):
            new, old = abs(now["bias"]), abs(before["bias"])
            yield worse("bias", new, old, new - old, math.hypot(now["mcse"], before["mcse"]), sides=2)
            new, old = now["rmse"], before["rmse"]
            yield worse("rmse", new, old, new - old, math.hypot(now["rmse_mcse"], before["rmse_mcse"]))


def _below(gap: float, error: float, degrees: int | None = None) -> float:
    """The chance of an estimate this far below its true value. Gaps within an optimiser's tolerance are none."""
    score = gap / max(error, 1e-6)
    return 0.0 if math.isnan(score) else float(ndtr(score) if degrees is None else stdtr(degrees, score))


def _fisher(correlation: float) -> float:
    return math.atanh(max(-1 + 1e-12, min(1 - 1e-12, correlation)))


def _fisher_error(row: Row) -> float:
    return float(row["correlation_mcse"] / max(1e-12, 1 - row["correlation"] ** 2))
