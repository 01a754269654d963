"""Expectation-maximisation, against its own equations and against the exact fit."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from support import CORRELATED, build, evaluate, fit, simulated_learners

from rlpipe.config import Fit
from rlpipe.estimators import estimate
from rlpipe.model import Likelihood

EM = {"method": "em"}
TRUTH = {"alpha": {"value": 0.35, "sd": 0.8}, "tau": {"value": 4, "sd": 0.4}}


@pytest.fixture(scope="module")
def learners():
    return simulated_learners(40, 300, truth=TRUTH, task="reversal")


def test_the_result_is_a_fixed_point_of_the_published_updates(learners):
    results, model = fit(learners, CORRELATED, fit=EM), build(learners, CORRELATED)
    *mean, sd1, sd2, cor = results.estimates["estimate"]
    covariance = np.array([[sd1**2, cor * sd1 * sd2], [cor * sd1 * sd2, sd2**2]])
    modes = results.coefficients["estimate"].to_numpy().reshape(-1, 2)
    steps = 1e-5 * np.eye(3)[1:]
    logliks, gradients = (part.numpy() for part in evaluate(model, torch.tensor(modes[:, :, None] + steps)))
    precision = np.linalg.inv(covariance)
    hessians = (gradients[:, :, :1] - gradients[:, :, 1:]) / 1e-5 + precision

    np.testing.assert_allclose(gradients[:, :, 0], (modes - mean) @ precision, atol=1e-3)
    np.testing.assert_allclose(modes.mean(0), mean, atol=2e-4)
    np.testing.assert_allclose(np.cov(modes.T, ddof=0) + np.linalg.inv(hessians).mean(0), covariance, atol=3e-4)
    laplace = logliks[:, 0] + stats.multivariate_normal(mean, covariance).logpdf(modes)
    laplace += np.log(2 * np.pi) - np.linalg.slogdet(hessians)[1] / 2
    assert results.fits["loglik"].item() == pytest.approx(laplace.sum(), abs=1e-3)


def test_with_many_trials_it_nears_the_exact_fit(learners):
    parameters = CORRELATED | {"alpha": "~ group + (1 | p | id)"}
    data = learners.with_columns(group=pl.col("id") % 2)
    found, exact = (fit(data, parameters, fit=settings).estimates for settings in (EM, {"intervals": "wald"}))
    assert ((found["estimate"] - exact["estimate"]).abs() < 0.5 * exact["se"]).all()
    assert found["se", "lower", "upper"].null_count().row(0) == (len(found),) * 3


def test_a_data_set_does_not_depend_on_the_batch(learners):
    model = build(learners.filter(pl.col("id") <= 10))
    spread = torch.from_numpy(np.random.default_rng(0).normal([-0.5, 1.2], 0.6, (3, 10, 2)))
    simulated = model.simulate(spread, [1, 2, 3], 1)
    second = {role: values[1:2] for role, values in simulated.items()}
    batch, alone = (estimate(model, Likelihood(model, data), Fit(method="em"), 1) for data in (simulated, second))
    torch.testing.assert_close(batch.population[1], alone.population[0], equal_nan=True)


def test_subjects_intervals_cover_though_the_population_is_known_from_six(learners):
    model, n_sets, mean = build(learners.filter(pl.col("id") <= 6), {"tau": 4}), 1000, -0.6
    truth = torch.from_numpy(np.random.default_rng(0).normal(mean, 0.8, (n_sets, 6, 1)))
    found = estimate(model, Likelihood(model, model.simulate(truth, range(n_sets), 1)), Fit(method="em"), 1)
    _, lower, upper = found.subjects.unbind(3)
    held = (lower < truth.sigmoid()) & (truth.sigmoid() < upper)
    assert float(held.double().mean()) == pytest.approx(0.95, abs=0.025)
