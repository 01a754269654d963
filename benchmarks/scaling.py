"""Each family, estimator, stage and awkward shape of data, on one core: small, usual and ten times that.

python benchmarks/scaling.py [start-up] [estimators] [stages] [shapes] [families] [largest]
"""

import json
import resource
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from multiprocessing import get_context
from pathlib import Path
from statistics import median_low
from time import perf_counter

import numpy as np
import polars as pl
from common import seconds, show, simulated_study

import rlpipe
from rlpipe.engine.cpu import CpuKernel
from rlpipe.families import FAMILIES

ROOT = Path(__file__).absolute().parents[1]
ONE_CORE = ["--threads=1", "--device=cpu", "--quiet"]
SCALES = (0.25, 1, 10)
COLUMNS = {"subject": "id", "session": "session", "reward": ["pay1", "pay2"]}
PRIORS = {"alpha": {"prior": "beta(2, 2)"}, "tau": {"prior": "gamma(3, scale=1.5)"}}
DELTA = {"family": "bandit2arm_delta", "parameters": {"tau": "~ 1"}, "truth": {"alpha": {"value": 0.35, "sd": 0.5}}}
R2 = {"task": {"name": "bandit2arm", "n_sessions": 2}, "models": {"m": DELTA}, "fit": {"intervals": "wald"}}
WIDE = " + ".join(f"x{k}" for k in range(12))


def learners(n_subjects, n_trials, family="bandit2arm_delta", changes=()):
    return simulated_study(family, round(n_subjects), round(n_trials), changes).table.frame


def ragged(scale):
    frame = learners(40 * scale, 400)
    lengths = np.random.default_rng(0).integers(10, 400, frame["id"].max())
    return frame.filter(frame["trial"] <= pl.Series(lengths).gather(frame["id"] - 1))


def with_covariates(frame):
    return frame.with_columns(pl.Series(f"x{k}", np.random.default_rng(k).normal(size=frame.height)) for k in range(12))


def case(frame, parameters=(), family="bandit2arm_delta", call="fit", **sections):
    return frame, call, {"models": {"m": {"family": family, "parameters": dict(parameters)}}, **sections}


def estimator(method):
    priors = PRIORS if method in ("map", "abc", "rnn") else {}
    return lambda scale: case(learners(40 * scale, 100), priors, fit={"method": method})


def on_own_task(name):
    """The time includes simulating the data, which is a few per cent of it."""
    study = {"models": {"m": {"family": name}}, "seed": 2027}
    return lambda scale: (None, "fit", study | {"task": {"name": FAMILIES[name].task, "n_subjects": int(40 * scale)}})


CASES = {
    "estimators": {method: estimator(method) for method in ("hierarchical", "mle", "map", "em", "bayes", "abc", "rnn")},
    "stages": {
        "validate, by subjects": lambda scale: case(learners(40 * scale, 100), call="validate"),
        "simulate, by subjects": lambda scale: case(learners(40 * scale, 100), call="simulate"),
        "recover, by replicates": lambda scale: case(
            learners(40, 100), call="recover", recovery={"n_rep": int(100 * scale)}
        ),
        "recover, study R2": lambda scale: (None, "recover", R2 | {"recovery": {"n_rep": int(100 * scale)}}),
        "report, by subjects": lambda scale: case(learners(40 * scale, 100), call="report"),
    },
    "shapes": {
        "More trials": lambda scale: case(learners(40, 100 * scale)),
        "Ragged lengths": lambda scale: case(ragged(scale)),
        "Blocks of 5 trials": lambda scale: case(learners(40, 5, changes=[f"task.n_sessions={int(40 * scale)}"])),
        "One long sequence": lambda scale: case(
            learners(2, 20_000 * scale).filter(id=1), {"alpha": "~ 1", "tau": "~ 1"}
        ),
        "A wide formula": lambda scale: case(
            with_covariates(learners(40 * scale, 100)), {"tau": f"~ {WIDE} + (1 | id)"}
        ),
        "A smooth": lambda scale: case(learners(40 * scale, 100), {"tau": "~ s(trial) + (1 | id)"}),
        "48 stimuli": lambda scale: case(learners(40 * scale, 240, "gng_m1", ["task.n_stimuli=48"]), family="gng_m1"),
    },
    "families": {name: on_own_task(name) for name in FAMILIES},
}


def in_python(call, config):
    """In a new process: a warm call's seconds, the kernel's share of them, and the peak memory."""
    spent, launch = [], CpuKernel.__call__

    def timed(*arguments):
        began = perf_counter()
        launch(*arguments)
        spent.append(perf_counter() - began)

    CpuKernel.__call__ = timed
    runs = []
    while len(runs) < 6 and sum(elapsed for elapsed, _ in runs) < 10:
        spent.clear()
        began = perf_counter()
        getattr(rlpipe, call)(config, threads=1, device="cpu", save=False)
        runs.append((elapsed := perf_counter() - began, sum(spent) / elapsed))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return *median_low(runs[1:] or runs), peak  # the first call warms up, unless it is so long that this is moot


def command(*arguments, repeats=3):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True)

    return seconds(run, repeats)


def measure(made, scratch):
    frame, call, config = made
    if frame is not None:
        frame.write_parquet(scratch / "trials.parquet")
        config = {"data": {"path": str(scratch / "trials.parquet"), "columns": COLUMNS}, **config}
    (scratch / "study.yaml").write_text(json.dumps(config))
    with get_context("forkserver").Pool(1) as pool:
        return pool.apply(in_python, (call, scratch / "study.yaml"))


def table(cases, scratch):
    rows = []
    for name, make in cases.items():
        small, usual = (measure(make(scale), scratch) for scale in SCALES[:2])
        began = perf_counter()
        call = [sys.executable, "-m", "rlpipe", make(1)[1], "study.yaml", *ONE_CORE, f"--out={len(rows)}"]
        assert subprocess.run(call, cwd=scratch).returncode < 2
        whole, large = perf_counter() - began, measure(make(SCALES[2]), scratch)
        times = (f"{time:.2f}" for time in (small[0], usual[0], whole, large[0]))
        print(name, "done", file=sys.stderr)
        rows.append((name, *times, f"{large[0] / usual[0]:.1f}x", f"{large[1]:.0%}", f"{large[2]:,.0f}"))
    show(["Job", "Small (s)", "Usual", "As a command", "Ten times", "Growth", "In the kernel", "Peak (MB)"], rows)


def start_up(scratch):
    (scratch / "bad.yaml").write_text("modles: {}")
    torch = command("-c", "import torch", repeats=7)
    commands = {
        "rlpipe --help": ["--help"],
        "A config error": ["fit", scratch / "bad.yaml"],
        "rlpipe fit configs/study.yaml": ["fit", ROOT / "configs/study.yaml"],
    }
    times = {"import torch": torch} | {
        name: command("-m", "rlpipe", *rest, repeats=7) for name, rest in commands.items()
    }
    show(["Command", "Seconds", "Of importing torch"], [(n, f"{t:.2f}", f"{t / torch:.2f}") for n, t in times.items()])


def largest(scratch):
    rows = []
    for n_subjects in (1000, 10_000):
        elapsed, share, peak = measure(case(learners(n_subjects, 500)), scratch)
        rows.append((f"{n_subjects:,} x 500", f"{elapsed:.1f}", f"{share:.0%}", f"{peak:,.0f}"))
    show(["Subjects x trials", "Seconds", "In the kernel", "Peak (MB)"], rows)


if __name__ == "__main__":
    parts = {"start-up": start_up, **{name: lambda folder, c=c: table(c, folder) for name, c in CASES.items()}}
    parts["largest"] = largest
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts)}")
    for part in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))
