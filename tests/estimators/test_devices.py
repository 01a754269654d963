"""Each estimator gives on a GPU what it gives on the CPU. Without one, a stand-in checks where the tensors lie."""

from contextlib import nullcontext

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from stand_in_gpu import stand_in_gpu
from support import CORRELATED, ONE_EFFECT, POOLED, build, simulated_learners

from rlpipe.config import Fit
from rlpipe.engine import Backend, Fused
from rlpipe.estimators import estimate
from rlpipe.model import Likelihood
from rlpipe.studies.fit.tables import fit_tables

PRIORS = {"alpha": {"prior": "beta(2, 2)"}, "tau": {"prior": "gamma(3, scale=1.5)"}}
BY_PHASE = {"alpha": "~ after_reversal + (1 | id)", "tau": "~ 1"}
CASES = {
    "correlated": (CORRELATED, {}),
    "pooled": (POOLED, {}),
    "all fixed": ({"alpha": 0.3, "tau": 3}, {}),
    "laplace": (ONE_EFFECT, {"integration": "laplace", "intervals": "wald"}),
    "importance": (CORRELATED, {"integration": "importance", "intervals": "wald"}),
    "profile": (BY_PHASE, {"intervals": "profile"}),
    "bootstrap": (BY_PHASE, {"intervals": "bootstrap", "n_boot": 100}),
    "priors": (PRIORS, {}),
    "smooth": ({"alpha": "~ 1", "tau": "~ s(trial) + (1 | id)"}, {}),
    "crossed and nested": ({"alpha": "~ (1 | item)", "tau": "~ (1 | id:after_reversal)"}, {"intervals": "wald"}),
    "mle": ({"alpha": {"bounds": [0.05, 0.95]}, "tau": {"bounds": [1, 10]}}, {"method": "mle"}),
    "map": (PRIORS | {"alpha": {"formula": "~ after_reversal", "prior": "beta(2, 2)"}}, {"method": "map"}),
    "em": (CORRELATED, {"method": "em"}),
}


@pytest.fixture
def gpu():
    return nullcontext if torch.cuda.is_available() else stand_in_gpu


@pytest.fixture(scope="module")
def trials():
    truth = {"alpha": {"value": 0.35, "sd": 0.8}, "tau": {"value": 4, "sd": 0.4}}
    return simulated_learners(20, 80, truth=truth, task="reversal").with_columns(item=pl.col("trial") % 5)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_is_the_same_on_a_gpu(trials, gpu, case):
    model, settings = build(trials, CASES[case][0]), Fit(**CASES[case][1])
    expected = fit_tables(model, settings, 1)[0]
    with gpu():
        found = fit_tables(model.on(Backend(device="cuda")), settings, 1)[0]
    assert (expected["fits"]["status"] == "converged").all()
    assert found.keys() == expected.keys()
    for name in expected:
        tables = (own[name].drop("seconds", strict=False) for own in (found, expected))
        assert_frame_equal(*tables, rel_tol=1e-4, abs_tol=1e-4)


def test_a_fit_that_corrects_with_finer_rules_is_the_same_on_a_gpu(gpu):
    truth = {"alpha": {"value": 0.3, "sd": 2}, "tau": {"value": 3, "sd": 1}}
    model = build(simulated_learners(300, 30, truth=truth), CORRELATED)
    expected = estimate(model, Likelihood(model), Fit(), 1)
    with gpu():
        model = model.on(Backend(device="cuda"))
        found = estimate(model, Likelihood(model), Fit(), 1)
    torch.testing.assert_close((found.population, found.subjects), (expected.population, expected.subjects))


def test_a_posterior_is_the_same_on_a_gpu(trials, gpu):
    """Rounding sends chains apart, so they agree to Monte Carlo error."""
    model = build(trials, CORRELATED | {"tau": "~ (1 | p | id) + (1 | item)"})
    settings = Fit(method="bayes", warmup=50, draws=40, chains=32)
    expected = estimate(model, Likelihood(model), settings, 1).population[0]
    with gpu():
        model = model.on(Backend(device="cuda"))
        found = estimate(model, Likelihood(model), settings, 1).population[0]
    assert ((found - expected)[:, 0].abs() < 0.3 * expected[:, 1]).all()


@pytest.mark.parametrize("method", ["hierarchical", "mle", "em"])
def test_a_batch_is_simulated_and_searched_on_the_gpu(trials, gpu, method, monkeypatch):
    model = build(trials, CORRELATED if method == "em" else ONE_EFFECT)
    truth = torch.linspace(-1.5, 1.5, 20).double()[:, None] * torch.tensor([1, 0.4]) + torch.tensor([-0.5, 1.4])
    expected = model.simulate(truth.expand(3, -1, -1), range(3), 1)
    devices, likelihood = set(), Fused.likelihood

    def watched(engine, data, units, coefficients):
        devices.update(x.device.type for x in (data.rows, units, coefficients))
        return likelihood(engine, data, units, coefficients)

    monkeypatch.setattr(Fused, "likelihood", watched)
    with gpu():
        model = model.on(Backend(device="cuda"))
        simulated = model.simulate(truth.expand(3, -1, -1), range(3), 1)
        estimate(model, Likelihood(model, simulated), Fit(method=method), 1)
    assert (simulated["choice"] == expected["choice"]).all()
    assert devices == {"cuda"}
