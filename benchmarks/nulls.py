"""How often default intervals reject a true null, when the fitted formula or the normal population is wrong.

python benchmarks/nulls.py [N_REPLICATES]
"""

import sys

import numpy as np
import polars as pl
import torch
from common import show

from rlpipe.config import Fit, load_config
from rlpipe.engine import Backend
from rlpipe.estimators import estimate
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study

ALPHA = "~ 1 + (1 | subject)"
# The fitted formula of tau, the term tested, the spread of the drug's effect, and the shape of log tau.
CASES = {
    "No subject effect": ("~ group", "group[b]", 0, "normal"),
    "No slope": ("~ drug + (1 | subject)", "drug[on]", 0.5, "normal"),
    "A skewed population": ("~ group + (1 | subject)", "group[b]", 0, "skewed"),
    "A population with two humps": ("~ group + (1 | subject)", "group[b]", 0, "humps"),
}


def standard(shape, rng, size):
    if shape == "skewed":
        return (rng.gamma(2, size=size) - 2) / 2**0.5
    return 0.95 * rng.choice([-1, 1], size) + 0.3 * rng.normal(size=size) if shape == "humps" else rng.normal(size=size)


def rejections(n_subjects, n_rep, formula, term, slope, shape):
    groups = {"drug": {"levels": ["off", "on"], "by": "session"}, "group": ["a", "b"]}
    task = {"name": "bandit2arm", "n_subjects": n_subjects, "n_trials": 100, "n_sessions": 2, "groups": groups}
    formulas = {"truth": "~ drug + (1 + drug || subject)", "fitted": formula}
    models = {
        k: {"family": "bandit2arm_delta", "parameters": {"alpha": ALPHA, "tau": tau}} for k, tau in formulas.items()
    }
    models["truth"]["truth"] = {"alpha": 0.35, "tau": 3}
    truth, fitted = Study(load_config({"task": task, "models": models}), Backend()).models.values()

    rng, size, rejected = np.random.default_rng(n_subjects), (100, n_subjects), {"auto": [], "wald": []}
    for first in range(0, n_rep, 100):
        effect = slope * rng.normal(size=size)  # split between the levels, so that their spreads are equal
        values = [-0.6 + 0.5 * rng.normal(size=size), 1.1 + 0.4 * standard(shape, rng, size) - effect / 2, effect]
        simulated = truth.simulate(torch.from_numpy(np.stack(values, 2)), range(first, first + 100), 1)
        for intervals, found in rejected.items():
            fits = estimate(fitted, Likelihood(fitted, simulated), Fit(intervals=intervals), 1)
            ends = fits.population[:, [quantity.term for quantity in fits.quantities].index(term), 2:]
            found += (ends.prod(1) > 0)[ends.isnan().logical_not().all(1)].tolist()
    return *(f"{pl.Series(found).mean():.1%}" for found in rejected.values()), f"{len(rejected['auto']):,}"


if __name__ == "__main__":
    n_rep = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    rows = [(name, str(n), *rejections(n, n_rep, *case)) for name, case in CASES.items() for n in (15, 60)]
    show(["What is wrong", "Subjects", "Default intervals", "Wald", "Replicates with an interval"], rows)
