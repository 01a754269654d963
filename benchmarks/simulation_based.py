"""How well `abc` and `rnn` recover delta-rule learners, beside `map` under the same priors, on one core.

The learners are drawn from those priors, as only then should a posterior's 95% intervals cover at 95%.
"""

import sys
from time import process_time

import numpy as np
import torch
from common import show

from rlpipe.config import Fit, load_config
from rlpipe.engine import Backend
from rlpipe.estimators import estimate
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study

N_SUBJECTS, N_SETS = 40, 50
PRIORS = {"alpha": "beta(2, 2)", "tau": "gamma(3, scale=1.5)"}
DESIGNS = (("bandit2arm", 100), ("reversal", 200))


def rows(task, n_trials, methods):
    parameters = {name: {"prior": prior} for name, prior in PRIORS.items()}
    config = {
        "task": {"name": task, "n_subjects": N_SUBJECTS, "n_trials": n_trials},
        "models": {"delta": {"family": "bandit2arm_delta", "parameters": parameters}},
    }
    model, rng, shape = (
        Study(load_config(config), Backend()).models["delta"],
        np.random.default_rng(1),
        (N_SETS, N_SUBJECTS),
    )
    truth = torch.from_numpy(np.stack([rng.beta(2, 2, shape), rng.gamma(3, 1.5, shape)], 2))
    links = [form.link for form in model.spec.free.values()]
    coefficients = torch.stack([link.to_predictor(x) for link, x in zip(links, truth.unbind(2), strict=True)], 2)
    data = Likelihood(model, model.simulate(coefficients, range(1, N_SETS + 1), 1))
    for method in methods:
        began = process_time()
        found, lower, upper = estimate(model, data, Fit(method=method), 1).subjects.flatten(0, 1).permute(2, 1, 0)
        seconds, true = process_time() - began, truth.flatten(0, 1).T
        correlations = (f"{np.corrcoef(*pair)[0, 1]:.3f}" for pair in zip(true, found, strict=True))
        coverage = (f"{share:.1%}" for share in ((lower < true) & (true < upper)).double().mean(1))
        yield f"{task}, {n_trials} trials", method, *correlations, *coverage, f"{seconds:.1f}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    header = ["Design", "Method", *(f"{what}, {name}" for what in ("r", "Coverage") for name in PRIORS), "CPU seconds"]
    show(header, [row for design in DESIGNS for row in rows(*design, sys.argv[1:] or ["map", "abc", "rnn"])])
