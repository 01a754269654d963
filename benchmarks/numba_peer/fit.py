"""The delta rule for each subject, as it is often written: a Numba likelihood under SciPy's L-BFGS-B."""

import json
import math
import sys
from time import perf_counter

import numpy as np
from numba import njit
from scipy.optimize import minimize

BOUNDS = np.array([[0.0, 1.0], [0.0, 20.0]])


@njit
def deviance(x, choices, rewards):
    alpha, tau = x[0], x[1]
    q = np.zeros(2)
    total = 0.0
    for t in range(len(choices)):
        chosen = choices[t]
        total += math.log1p(math.exp(tau * (q[1 - chosen] - q[chosen])))
        q[chosen] += alpha * (rewards[t] - q[chosen])
    return total


def main(path, n_starts):
    data = np.genfromtxt(path, delimiter=",", names=True)
    choices = data["choice"].astype(np.int64) - 1
    rewards = np.where(choices == 0, data["pay1"], data["pay2"])
    subjects = [(choices[data["id"] == label], rewards[data["id"] == label]) for label in np.unique(data["id"])]
    starts = np.random.default_rng(1).uniform(*BOUNDS.T, (n_starts, 2))
    deviance(starts[0], *subjects[0])  # compile
    began = perf_counter()
    fits = [[minimize(deviance, x, own, "L-BFGS-B", bounds=BOUNDS).fun for x in starts] for own in subjects]
    print(json.dumps({"seconds": perf_counter() - began, "logliks": [-min(own) for own in fits]}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
