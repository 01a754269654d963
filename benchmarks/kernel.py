"""The likelihood with its gradient on one core, fused against eager, in nanoseconds per trial and lane."""

from functools import partial
from time import perf_counter

import torch
from common import seconds, show, simulated_study

from rlpipe.engine import Backend
from rlpipe.families import FAMILIES
from rlpipe.model import Model

SIZES = [(40, 100, 8), (200, 100, 256)]


def measure(family, n_subjects, n_trials, n_lanes):
    (model,) = simulated_study(family, n_subjects, n_trials).models.values()
    began = perf_counter()
    fused = model.likelihood()
    compiling = perf_counter() - began
    eager = Model(model.spec, model.trials, Backend("eager")).likelihood()
    typical = torch.tensor([model.typical_predictor(name) for name, _ in model.predictors.coefficients])
    lanes = typical[:, None] + 0.1 * torch.randn(n_subjects, len(typical), n_lanes, dtype=torch.float64)
    fast, slow = (
        1e9 * seconds(partial(likelihood, torch.arange(n_subjects), lanes), repeats) / (model.n_obs * n_lanes)
        for likelihood, repeats in ((fused, 15), (eager, 3))
    )
    return f"{compiling:.2f}", f"{fast:.1f}", f"{slow:,.0f}", f"{slow / fast:.0f}x"


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = [(family, *measure(family, *SIZES[0]), *measure(family, *SIZES[1])[1:]) for family in FAMILIES]
    small, large = (" x ".join(map(str, size)) for size in SIZES)
    show(["Family", "Compile (s)", f"Fused, {small}", "Eager", "Ratio", f"Fused, {large}", "Eager", "Ratio"], rows)
