"""Recovery studies as whole commands: against TMB, on one core and two, and in memory as the replicates grow.

python benchmarks/recovery.py [peer] [cores] [memory] [tutorial]

`peer` needs `Rscript` with TMB on the PATH, and `tutorial` needs multiRL's table TAB where its config says.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from common import show

import rlpipe
from rlpipe.config import load_config
from rlpipe.design.schedule import simulated_table
from rlpipe.engine import Backend
from rlpipe.pipeline.replicates.cases import RecoveryPlan
from rlpipe.pipeline.study import Study
from rlpipe.results import Results

ROOT = Path(__file__).absolute().parents[1]
R2 = ROOT / "configs/studies/r2.yaml"
DECLARED = ["fit.intervals=wald", "recovery.generate=declared", "recovery.fit=declared", "recovery.require={}"]
CORES = 2
# A child's peak memory starts from its parent's, so a small process stands between.
WITH_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    results: Results


def command(scratch, *arguments, repeats=3):
    """The median run. Each writes to a new folder, so that none resumes another."""
    runs = []
    for _ in range(repeats):
        out, began = tempfile.mkdtemp(dir=scratch), perf_counter()
        call = [sys.executable, "-m", "rlpipe", *map(str, arguments), "--out", out, "--quiet"]
        peak = subprocess.run([sys.executable, "-c", WITH_PEAK, *call], stdout=subprocess.PIPE, check=True).stdout
        megabytes = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
        runs.append(Timing(perf_counter() - began, megabytes, rlpipe.open_results(out)))
    return sorted(runs, key=lambda run: run.seconds)[repeats // 2]


def r2(scratch, n_rep, threads=CORES, repeats=3):
    changes = ["--device=cpu", *(f"--set={change}" for change in DECLARED)]
    return command(scratch, "recover", R2, f"--n-rep={n_rep}", f"--threads={threads}", *changes, repeats=repeats)


def peer(scratch, n_rep):
    """TMB fits the very same data sets. Making them, and compiling its model, are left out of its time."""
    if not shutil.which("Rscript"):
        return
    (case,) = RecoveryPlan(Study(load_config(R2, DECLARED), Backend())).cases(None)
    model, replicates = case.population.model, range(1, n_rep + 1)
    simulated = case.simulate(replicates)[1]
    files = [scratch / f"{rep}.csv" for rep in replicates]
    for index, file in enumerate(files):
        simulated_table(model.trials, simulated, index).write_csv(file)

    def fit(file):
        call = ["Rscript", ROOT / "benchmarks/tmb/fit.R", file, "1", ROOT / "build/tmb"]
        one_core = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return json.loads(subprocess.run(call, env=one_core, capture_output=True, check=True).stdout.splitlines()[-1])

    fit(files[0])
    began = perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        fits = list(pool.map(fit, files))
    theirs, ours = perf_counter() - began, r2(scratch, n_rep)
    fitting = sum(fit["seconds"] for fit in fits) / CORES
    fixed = ours.results.recovery.filter(kind="fixed")["estimate"].to_numpy().reshape(n_rep, -1)
    yield f"R2, {n_rep} replicates", f"{ours.seconds:.1f} s"
    yield f"{n_rep} runs of TMB, two at a time", f"{theirs:.1f} s ({theirs / ours.seconds:.1f}x)"
    yield "The same without starting R", f"{fitting:.1f} s ({fitting / ours.seconds:.1f}x)"
    yield (
        "Largest gap between their fixed effects",
        f"{np.abs(fixed - [fit['estimate'][:2] for fit in fits]).max():.4f}",
    )


def cores(scratch, n_rep):
    for count in (5 * n_rep, 25 * n_rep):
        one, two = (r2(scratch, count, threads) for threads in (1, CORES))
        stages = [run.results.run["stages"]["recovery"]["seconds"] for run in (one, two)]
        for label, (slow, fast) in (("whole command", (one.seconds, two.seconds)), ("recovery stage", stages)):
            measure = f"R2, {count:,} replicates on one core and two: {label}"
            yield measure, f"{slow:.1f}, {fast:.1f} s ({slow / fast:.2f}x)"


def memory(scratch, _):
    few, many = (r2(scratch, n_rep, repeats=1).megabytes for n_rep in (500, 5000))
    yield "R2, peak memory at 500 and 5,000 replicates", f"{few:.0f}, {many:.0f} MB ({many / few:.2f}x)"


def tutorial(scratch, _):
    run = command(scratch, "run", ROOT / "configs/multirl_tutorial.yaml", f"--threads={CORES}")
    stages = ", ".join(f"{name} {stage['seconds']:.1f}" for name, stage in run.results.run["stages"].items())
    yield "multiRL's tutorial", f"{run.seconds:.1f} s ({stages})"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, cores, memory, tutorial)}
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts)}")
    parser.add_argument("--n-rep", type=int, default=202)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in given.parts or parts for row in parts[name](Path(folder), given.n_rep)]
    show(["Measure", "Result"], rows)
