"""The likelihood with its gradient on one core, fused against eager, in nanoseconds per trial and lane.

python benchmarks/kernel.py [FAMILY ...] [--large]
"""

from argparse import ArgumentParser
from functools import partial
from time import perf_counter

import torch
from common import seconds, show

from rlpipe import family_study
from rlpipe.config import load_config
from rlpipe.engine import Backend
from rlpipe.families import FAMILIES
from rlpipe.model import Likelihood, Model
from rlpipe.pipeline.study import Study

SMALL, LARGE = (40, 100, 8), (200, 100, 256)


def model_of(family, n_subjects, n_trials, **task):
    sizes = {"n_subjects": n_subjects, "n_trials": n_trials, **task}
    config = load_config(family_study(family), [f"task.{key}={value}" for key, value in sizes.items()])
    (model,) = Study(config, Backend()).models.values()
    return model


def nanoseconds(model, n_lanes, repeats):
    typical = torch.tensor([model.scales[name].centre for name, _ in model.predictors.coefficients])
    n_subjects = len(model.subjects)
    lanes = typical[:, None] + 0.1 * torch.randn(n_subjects, len(typical), n_lanes, dtype=torch.float64)
    call = partial(Likelihood(model), torch.arange(n_subjects), lanes)
    return 1e9 * seconds(call, repeats) / (model.n_obs * n_lanes)


def measure(family, n_subjects, n_trials, n_lanes):
    model = model_of(family, n_subjects, n_trials)
    began = perf_counter()
    assert Likelihood(model).engine.name == "fused"
    compiling = perf_counter() - began
    fast = nanoseconds(model, n_lanes, 25)
    slow = nanoseconds(Model(model.spec, model.trials, Backend("eager")), n_lanes, 3)
    return family, f"{compiling:.2f}", f"{fast:.1f}", f"{slow:,.0f}", f"{slow / fast:.0f}x"


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="default: all")
    parser.add_argument("--large", action="store_true", help="200 subjects and 256 lanes, not 40 and 8")
    given = parser.parse_args()
    torch.set_num_threads(1)
    size = LARGE if given.large else SMALL
    names = given.families or FAMILIES
    fused = f"Fused, {' x '.join(map(str, size))}"
    show(["Family", "Compile (s)", fused, "Eager", "Ratio"], [measure(name, *size) for name in names])

    few, many = (nanoseconds(model_of("gng_m4", *size[:2], n_stimuli=n), size[2], 25) for n in (4, 24))
    show(
        ["Go/no-go", "4 stimuli", "24 stimuli", "Ratio"],
        [("gng_m4", f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}x")],
    )
