"""Whole hierarchical fits on one core, beside TMB if `Rscript` with that package is on the PATH."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import seconds, show, simulated_study

import rlpipe

HERE = Path(__file__).parent
COLUMNS = {"subject": "id", "session": "session", "trial": "trial", "reward": ["pay1", "pay2"]}
FORMULAS = {
    1: {"alpha": "~ 1 + (1 | id)", "tau": "~ 1"},
    2: {"alpha": "~ 1 + (1 | p | id)", "tau": "~ 1 + (1 | p | id)"},
}


def config(path, n_effects, intervals="wald"):
    models = {"delta": {"family": "bandit2arm_delta", "parameters": FORMULAS[n_effects]}}
    return {"data": {"path": str(path), "columns": COLUMNS}, "models": models, "fit": {"intervals": intervals}}


def ours(study):
    """Estimation alone, which is what TMB's figure covers, and the whole call from the file to the tables."""
    fits = []
    whole = seconds(lambda: fits.append(rlpipe.fit(study, threads=1, save=False).fits))
    assert fits[-1]["status"].item() == "converged"
    return median(fit["seconds"].item() for fit in fits[1:]), whole


def tmb(path, n_effects):
    if not shutil.which("Rscript"):
        return float("nan")
    command = ["Rscript", HERE / "tmb/fit.R", path, str(n_effects), HERE.parent / "build/tmb"]
    one_core = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = (subprocess.run(command, env=one_core, capture_output=True, check=True).stdout for _ in range(3))
    return median(json.loads(output.splitlines()[-1])["seconds"] for output in runs)


def peak_megabytes(study, folder):
    (folder / "study.yaml").write_text(json.dumps(study))
    subprocess.run([sys.executable, "-m", "rlpipe", "fit", "study.yaml", "--threads=1", "-q"], cwd=folder, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(folder):
    large = folder / "1000 x 200.csv"
    simulated_study("bandit2arm_delta", 1000, 200).table.frame.cast({"pay1": int, "pay2": int}).write_csv(large)
    print(f"`rlpipe fit` on {large.stem}, default intervals: {peak_megabytes(config(large, 2, 'auto'), folder):.0f} MB")
    rows = []
    for path, n_effects in [(HERE / "data/sessions.csv", 1), (HERE / "data/correlated.csv", 2), (large, 2)]:
        peer, (wald, whole) = tmb(path, n_effects), ours(config(path, n_effects))
        default = ours(config(path, n_effects, "auto"))[0]
        times = (f"{1000 * time:,.0f}" for time in (peer, wald, whole, default))
        rows.append((path.stem, *times, f"{peer / wald:.0f}x", f"{peer / whole:.0f}x"))
    show(["Data", "TMB (ms)", "Wald", "Wald, whole call", "Default intervals", "Ratio", "Ratio, whole call"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
