"""Each family's recovery study, on its own task and typical values.

python benchmarks/recover_families.py [FAMILY ...] [--n-rep N] [--threads N] [--set key.path=value]
"""

import sys
from argparse import ArgumentParser
from time import perf_counter

import polars as pl
from common import show

import rlpipe
from rlpipe.families import FAMILIES

CONVERGED, NOMINAL = 0.97, (0.92, 0.98)


def measure(family, n_rep, threads, overrides):
    began = perf_counter()
    overrides = [f"recovery.n_rep={n_rep}", *overrides]
    results = rlpipe.recover(rlpipe.family_study(family), overrides=overrides, threads=threads, save=False)
    seconds = f"{perf_counter() - began:.1f}"
    statuses = results.recovery.unique("rep")["status"]
    failures = statuses.filter(statuses != "converged").value_counts(sort=True)
    converged = (statuses == "converged").mean()
    fixed = results.coverage.filter(kind="fixed").drop_nulls("coverage")
    if fixed.is_empty():
        return family, "0%", "", "", seconds, "no", ", ".join(failures["status"])
    worst = fixed.sort((pl.col("coverage") - 0.95).abs()).row(-1, named=True)
    # Each Wilson interval has to reach into the nominal range.
    covers = fixed["wilson_upper"].min() >= NOMINAL[0] and fixed["wilson_lower"].max() <= NOMINAL[1]
    return (
        family,
        f"{converged:.1%}",
        worst["parameter"],
        f"{worst['coverage']:.1%} [{worst['wilson_lower']:.1%}, {worst['wilson_upper']:.1%}]",
        seconds,
        "yes" if covers and converged >= CONVERGED else "no",
        ", ".join(f"{count} {status}" for status, count in failures.rows()),
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="default: all")
    parser.add_argument("--n-rep", type=int, default=200)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="key.path=value")
    given = parser.parse_args()
    rows = []
    for name in given.families or FAMILIES:
        rows.append(measure(name, given.n_rep, given.threads, given.set))
        print(*rows[-1], sep="  ", file=sys.stderr)
    show(["Family", "Converged", "Worst fixed effect", "Its coverage", "Seconds", "On target", "Failures"], rows)
