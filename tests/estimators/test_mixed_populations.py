"""Simulated populations as untidy as real ones, against a dense grid. `make studies` runs 200 of them."""

import os

import numpy as np
import polars as pl
import pytest
import torch
from scipy import optimize
from scipy.special import expit, logsumexp, ndtr
from support import build

from rlpipe.config import Fit
from rlpipe.estimators import fit_hierarchical
from rlpipe.model import Likelihood

# The mean and spread of logit alpha and of log tau, and the pull of the last choice.
KINDS = {
    "fast": (0.5, 0.8, 1.3, 0.4, 0),
    "slow and sharp": (-4.5, 0.7, 3.7, 0.4, 0),
    "perseverating": (-1, 1, 0, 0.7, 2.5),
    "random": (0, 1, -6, 0, 0),
}
TWO_MAXIMA = (131, 193)
RATES = np.concatenate([np.arange(-24, 6, 0.25), np.arange(6, 14, 1.0)])
TEMPERATURES = np.concatenate([np.arange(-12, -2, 1.0), np.arange(-2, 5, 0.1), np.arange(5, 22, 0.25)])


def mixed_population(seed):
    rng = np.random.default_rng(seed)
    n, n_trials = rng.integers(15, 50), rng.integers(60, 200)
    kinds = np.array(list(KINDS.values()))[rng.choice(4, n, p=rng.dirichlet([2, 1, 1, 1]))].T
    alpha, tau = expit(rng.normal(*kinds[:2])), np.exp(rng.normal(*kinds[2:4]))
    q, last, everyone, rows = np.zeros((n, 2)), np.zeros(n), np.arange(n), []
    for trial in range(n_trials):
        pay = rng.random((n, 2)) < ([0.7, 0.3] if seed % 2 or trial // 40 % 2 else [0.3, 0.7])
        choice = (rng.random(n) < expit(tau * (q[:, 1] - q[:, 0]) + kinds[4] * last)).astype(int)
        q[everyone, choice] += alpha * (pay[everyone, choice] - q[everyone, choice])
        last = 2 * choice - 1
        rows.append(np.column_stack([everyone, np.ones(n), np.full(n, trial + 1), choice + 1, pay]).astype(int))
    frame = pl.DataFrame(np.concatenate(rows), ["id", "session", "trial", "choice", "pay1", "pay2"], orient="row")
    return frame.sort("id", "trial")


def logliks(model, rates, temperatures):
    """[subject, rate, temperature]"""
    points, n = torch.from_numpy(np.array(np.meshgrid(rates, temperatures, indexing="ij"))), len(model.subjects)
    values = Likelihood(model).values(torch.arange(n), points.flatten(1).expand(n, -1, -1))
    return values.view(n, len(rates), -1).numpy()


def masses(grid, mean, sd):
    return np.diff(ndtr((np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf] - mean) / sd))


def grid_maximum(model):
    """The best population that many starts find, with each subject's likelihood taken as constant in each cell."""
    values = logliks(model, RATES, TEMPERATURES)
    top = values.max((1, 2))
    likelihoods = np.exp(np.maximum(values - top[:, None, None], -200)).reshape(-1, len(TEMPERATURES))

    def deviance(x):
        a, t = masses(RATES, x[0], np.hypot(x[2], 0.1)), masses(TEMPERATURES, x[1], np.hypot(x[3], 0.04))
        return -(np.log((likelihoods @ t).reshape(len(top), -1) @ a) + top).sum()

    starts = [(0, 0.5, 0.2, 1), (-1, 1, 3, 0.2), (-4, 3, 0.3, 2), (-2, 1, 4, 2), (-4, 3, 2, 0.3), (3, 0, 1, 1)]
    return -min(optimize.minimize(deviance, start, method="L-BFGS-B", tol=1e-6).fun for start in starts)


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("RLPIPE_POPULATIONS", 4))), *TWO_MAXIMA}))
def test_a_fit_reaches_the_maximum_of_a_dense_grid(seed):
    model = build(mixed_population(seed))
    found = fit_hierarchical(model, Likelihood(model), Fit())
    loglik, error, status = found.fits.select("loglik", "loglik_error", "status").row(0)
    assert status in ("converged", "at_bound", "flat")
    a, t, sd_a, sd_t = found.population[0, :, 0].tolist()
    z_a, z_t = (np.linspace(-6, 6, max(201, int(12 * sd / step))) for sd, step in ((sd_a, 0.15), (sd_t, 0.08)))
    weights = -(z_a[:, None] ** 2 + z_t**2) / 2
    exact = logsumexp(logliks(model, a + sd_a * z_a, t + sd_t * z_t) + weights - logsumexp(weights), (1, 2)).sum()
    assert loglik == pytest.approx(exact, abs=0.02 + 4 * error)
    assert loglik > grid_maximum(model) - 0.5
