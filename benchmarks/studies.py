"""The studies in configs/studies, beside the figures that frmtmb.learn publishes for them.

python benchmarks/studies.py [--threads N] [TITLE_PREFIX ...]
"""

from argparse import ArgumentParser
from pathlib import Path

import polars as pl
from common import show

import rlpipe
from rlpipe.wording import quantity

STUDIES = Path(__file__).parents[1] / "configs/studies"
SHORT, UNCORRELATED = ["task.n_trials=20"], ["models.delta.truth_cor=[]"]
LAPLACE = ["fit.integration=laplace", "fit.intervals=wald", "recovery.require={}"]
R2 = {
    "declared": [(-0.605, 94.6), (1.099, 95.0), (None, 97.5)],
    "ignored": [(-0.589, 91.1), (1.071, 74.8), (None, 97.5)],
}
R3 = [(-0.619, 91.7), (1.102, 100), (0.493, 91.7), (0.298, 93.3), (0.532, 96.7)]
R3_ZERO = [(-0.623, 93.3), (1.102, 96.7), (0.491, 93.3), (0.295, 96.7), (0.021, 93.3)]


def coverages(*percentages):
    return [(None, percentage) for percentage in percentages]


# The title, the config, its changes, and each quantity's published mean and coverage, in the order of `coverage`.
ARMS = [
    ("R1, 100 trials", "r1", [], [(-0.838, 97), (0.985, 94), (1.102, 95), (None, 99)]),
    ("R1, 20 trials", "r1", SHORT, [(-0.873, 92), (1.009, 91), (1.115, 96), (None, 95)]),
    ("R2", "r2", [], R2["declared"] + R2["ignored"]),
    ("R2, as frmtmb fits it", "r2", [*LAPLACE, "recovery.n_rep=202"], R2["declared"] + R2["ignored"]),
    ("R3, correlation 0.5", "r3", [], R3),
    ("R3, correlation 0", "r3", UNCORRELATED, R3_ZERO),
    ("R3, correlation 0.5, as frmtmb fits it", "r3", [*LAPLACE, "recovery.n_rep=60"], R3),
    ("R3, correlation 0, as frmtmb fits it", "r3", [*UNCORRELATED, *LAPLACE, "recovery.n_rep=60"], R3_ZERO),
    ("R4", "r4", [], coverages(87, 98, 95, 98, 95, None)),
    ("R5", "r5", [], coverages(97, 98, 92, 95, 97, None)),
    ("R6", "r6", [], coverages(85, 100, 95, 93, None)),
    (
        "R7",
        "r7",
        [],
        [
            *[(-0.622, 96.7), (2.508, 95.0), (0.399, 98.3), (None, 100)],
            *[(0.475, 90.0), (0.998, 95.0), (0.199, 96.7), (None, 28.3)],
            *[(0.380, 95.0), (0.013, 95.0), (None, 98.3), (-0.284, 93.3), (None, 98.3), (None, 8.3)],
        ],
    ),
    ("R9, 100 trials", "r9", [], [(-0.610, 94), (0.782, 94), (1.101, 96), (None, 92.9), (None, 95), (0.482, None)]),
    ("R9, 20 trials", "r9", SHORT, [(-0.555, 94.9), (0.795, 94.9), (1.099, 91.7), *coverages(72.6, 88.5, None)]),
    ("No effect and no spread", "null", [], coverages(*[None] * 5)),
]


def written(value, form):
    return "" if value is None else format(value, form)


def run(title, config, changes, published, threads):
    results = rlpipe.recover(STUDIES / f"{config}.yaml", overrides=changes, threads=threads, save=False)
    coverage, several = results.coverage, results.coverage["model"].n_unique() > 1
    n_rep, n_failed = coverage["n_rep"][0], coverage["n_failed"].max()
    varying = coverage.filter(pl.col("truth") > 0, kind="sd", model=coverage["model"][0]).select("model", "parameter")
    subjects = results.subject_recovery.join(varying, ["model", "parameter"], maintain_order="left")
    shares = ", ".join(f"{row['coverage']:.1%} for {row['parameter']}" for row in subjects.to_dicts())
    print(f"### {title}\n\n{n_rep - n_failed:,} of {n_rep:,} fits converged. Subjects' intervals covered {shares}.")
    rows = [
        (
            f"{row['model']}: " * several + quantity(row),
            f"{row['truth']:.3f}",
            f"{row['mean']:.3f} ({row['mcse']:.3f})",
            written(mean, ".3f"),
            f"{100 * row['coverage']:.1f} [{100 * row['wilson_lower']:.1f}, {100 * row['wilson_upper']:.1f}]",
            written(covered, "g"),
        )
        for row, (mean, covered) in zip(coverage.to_dicts(), published, strict=True)
    ]
    show(["Quantity", "Truth", "Mean (MCSE)", "Published", "Coverage, %", "Published"], rows)
    return results.failures


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("titles", nargs="*", help="default: all")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    arms = [arm for arm in ARMS if arm[0].startswith(tuple(given.titles) or "")]
    raise SystemExit("\n".join(failure for arm in arms for failure in run(*arm, given.threads)) or 0)
