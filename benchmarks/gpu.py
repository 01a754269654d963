"""The GPU beside the CPU: study R2 with 10,000 replicates, and single fits. It prints nothing without a GPU."""

import tempfile
from pathlib import Path
from time import perf_counter

import polars as pl
import torch
from common import show, simulated_study
from recovery import DECLARED, R2, command

import rlpipe
from rlpipe.config import Fit
from rlpipe.engine.cuda import why_no_gpu
from rlpipe.estimators import estimate
from rlpipe.model import Likelihood
from rlpipe.pipeline.devices import backend_for, choose_backend

N_REP = 10_000
FITS = [
    ("bandit2arm_delta", 40, 100, {}),
    ("bandit2arm_delta", 1000, 200, {}),
    ("bandit2arm_delta", 10_000, 200, {}),
    ("gng_m1", 400, 240, {}),
    ("ts_par7", 100, 200, {}),
    ("bandit2arm_delta", 3000, 200, {"method": "mle"}),
    ("bandit2arm_delta", 2000, 200, {"method": "em"}),
    ("bandit2arm_delta", 300, 200, {"method": "bayes", "warmup": 50, "draws": 20}),
]


def study(scratch):
    changes = [*DECLARED, f"recovery.n_rep={N_REP}"]

    def warm(device):
        options = {"device": device, "out": tempfile.mkdtemp(dir=scratch)}
        rlpipe.recover(R2, overrides=[*changes, "recovery.n_rep=20"], save=False, device=device)
        began = perf_counter()
        return rlpipe.recover(R2, overrides=changes, **options).recovery, perf_counter() - began

    cold = command(scratch, "recover", R2, *(f"--set={change}" for change in changes), repeats=1)
    (gpu, on_gpu), (cpu, on_cpu) = warm("cuda"), warm("cpu")
    gap = (gpu["estimate"] - cpu["estimate"]).abs().max()
    ends = pl.concat(((gpu[end] - cpu[end]) / cpu[end].abs().clip(1)).abs() for end in ("lower", "upper")).max()
    stage = cold.results.run["stages"]["recovery"]["seconds"]
    yield "On the GPU, after start-up", f"{on_gpu:.1f} s"
    yield f"On {torch.get_num_threads()} cores, after start-up", f"{on_cpu:.1f} s"
    yield (
        f"The whole command, where auto chose {cold.results.run['device']}",
        f"{cold.seconds:.1f} s, of which the stage {stage:.1f}; {cold.megabytes:,.0f} MB",
    )
    yield "Largest gap in an estimate; in an interval's end", f"{gap:.0e}; {ends:.0e}"
    yield "Statuses that differ", str((gpu["status"] != cpu["status"]).sum())


def fits():
    backends = [choose_backend("fused", *own) for own in (("cuda", None), ("cpu", None), ("auto", 2))]
    torch.set_num_threads(1)
    for family, n_subjects, n_trials, keys in FITS:
        model, settings, times = simulated_study(family, n_subjects, n_trials).models[family], Fit(**keys), []
        for own in map(model.on, backends):
            likelihood = Likelihood(own)
            engine = likelihood.engine
            began = perf_counter() - engine.compile_seconds
            estimate(own, likelihood, settings, 1)
            times.append(f"{perf_counter() - engine.compile_seconds - began:.2f}")
        auto = backend_for(own.backend, [(own, settings, 1)]).device
        yield f"`{family}`, {n_subjects:,} x {n_trials}", settings.method, *times, auto


if __name__ == "__main__" and not why_no_gpu():
    print(torch.cuda.get_device_name(), torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        show([f"R2, {N_REP:,} replicates", "Result"], list(study(Path(folder))))
    show(["Fit", "Method", "GPU (s)", "All cores", "Two cores", "`auto` on two cores"], list(fits()))
