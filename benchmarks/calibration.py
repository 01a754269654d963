"""Simulation-based calibration of `method: bayes`, for the delta rule with correlated effects.

A truth drawn from the prior has a uniform rank among the draws given its data, if the sampler is right.
"""

import argparse

import numpy as np
import torch
from common import show
from scipy import stats

from rlpipe.config import Fit, load_config
from rlpipe.engine import Backend
from rlpipe.estimators.bayes.fit import sample
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study

FORMULA = "~ 1 + (1 | p | subject)"
MEANS, MEAN_SD, SPREAD_SD = np.array([-0.5, 1.0]), 0.5, 0.5
NAMES = ["alpha", "tau", "sd(alpha)", "sd(tau)", "cor", "subject 1's alpha", "subject 1's tau", "log-likelihood"]
N_DRAWS = 99
N_BINS = 10


def ranks(n_rep, n_subjects, n_trials, settings, seed=1):
    """[replicate, quantity], from 0 to N_DRAWS."""
    parameters = {
        name: {
            "formula": FORMULA,
            "prior": {"Intercept": f"normal({mean}, {MEAN_SD})", "sd": f"half_normal({SPREAD_SD})"},
        }
        for name, mean in zip(("alpha", "tau"), MEANS, strict=True)
    }
    task = {"name": "bandit2arm", "n_subjects": n_subjects, "n_trials": n_trials}
    config = load_config({"task": task, "models": {"m": {"family": "bandit2arm_delta", "parameters": parameters}}})
    model, rng = Study(config, Backend(threads=1)).models["m"], np.random.default_rng(seed)

    means, spreads = rng.normal(MEANS, MEAN_SD, (n_rep, 2)), np.abs(rng.normal(0, SPREAD_SD, (n_rep, 2)))
    cor, (first, second) = rng.uniform(-1, 1, (n_rep, 1)), rng.normal(size=(2, n_rep, n_subjects))
    effects = np.stack([first, cor * first + np.sqrt(1 - cor**2) * second], 2)
    coefficients = torch.from_numpy(means[:, None] + spreads[:, None] * effects)
    likelihood = Likelihood(model, model.simulate(coefficients, range(n_rep), seed))
    population = torch.from_numpy(np.hstack([means, spreads, cor]))

    found = []
    for k, (draws, _) in enumerate(sample(model, likelihood, settings, seed)):
        by_chain = [values.transpose(0, 1).flatten(0, 1) for values in (draws.population, draws.coefficients)]
        thinned = [values[:: len(values) // N_DRAWS][:N_DRAWS] for values in by_chain]
        quantities, own = torch.cat([population[k, None], thinned[0]]), torch.cat([coefficients[k, None], thinned[1]])
        # The other ranks would be uniform even for a sampler that ignored the data.
        loglik = likelihood(k * n_subjects + torch.arange(n_subjects), own.permute(1, 2, 0))[0].sum(0)
        values = torch.cat([quantities, own[:, 0], loglik[:, None]], 1)
        found.append((values[1:] < values[0]).sum(0).numpy())
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-rep", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    found = ranks(given.n_rep, 20, 60, Fit(method="bayes", chains=8, draws=100), given.seed)
    counts = [np.bincount(column * N_BINS // (N_DRAWS + 1), minlength=N_BINS) for column in found.T]
    rows = [
        (name, " ".join(map(str, n)), f"{stats.chisquare(n).pvalue:.3f}") for name, n in zip(NAMES, counts, strict=True)
    ]
    show(["Quantity", "Ranks in each tenth", "p, if uniform"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
