"""Maximum likelihood for each subject on one core, beside Numba and SciPy.

Numba pins its own llvmlite, so name a Python that has it: `per_subject.py PYTHON`. Without one, this one is tried.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from common import seconds, show

import rlpipe

HERE = Path(__file__).parent
DATA, N_STARTS = HERE / "data/correlated.csv", 10
STUDY = {
    "data": {"path": str(DATA), "columns": {"subject": "id", "trial": "trial", "reward": ["pay1", "pay2"]}},
    "models": {"delta": {"family": "bandit2arm_delta", "parameters": {"tau": {"bounds": [0, 20]}}}},
    "fit": {"method": "mle", "starts": N_STARTS},
}


def peer(python):
    """Its seconds, without loading or compiling, and its log-likelihoods."""
    if subprocess.run([python, "-c", "import numba, scipy"], capture_output=True).returncode:
        print(f"{python} lacks numba or scipy, so there is no peer.")
        return float("nan"), [float("nan")]
    command = [python, HERE / "numba_peer/fit.py", DATA, str(N_STARTS)]
    one_core = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = [json.loads(subprocess.run(command, env=one_core, capture_output=True, check=True).stdout) for _ in range(3)]
    return median(run["seconds"] for run in runs), runs[0]["logliks"]


def ours(intervals):
    """Estimation alone, the whole call from the file to the tables, and the log-likelihoods."""
    fits, overrides = [], [f"fit.intervals={intervals}"]
    whole = seconds(lambda: fits.append(rlpipe.fit(STUDY, overrides=overrides, threads=1, save=False).fits))
    logliks = fits[-1].sort(fits[-1]["subject"].cast(int))["loglik"].to_numpy()
    return median(fit["seconds"].sum() for fit in fits[1:]), whole, logliks


def main(python):
    theirs, peaks = peer(python)
    rows = []
    for intervals in ("wald", "auto"):  # the peer gives none
        alone, whole, logliks = ours(intervals)
        times = (f"{1000 * time:,.0f}" for time in (theirs, alone, whole))
        rows.append((intervals, *times, f"{theirs / alone:.0f}x", f"{(peaks - logliks).max():.1g}"))
    show(["Intervals", "Numba and SciPy (ms)", "mle", "Whole call", "Ratio", "Worst loglik shortfall"], rows)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else sys.executable)
