"""What has to hold for any family in the catalogue, on its own task."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import EAGER, FUSED, assert_engines_agree, evaluate, random_coefficients

from rlpipe import family_study
from rlpipe.config import load_config
from rlpipe.design.schedule import with_subjects
from rlpipe.estimators import fit_hierarchical
from rlpipe.families import FAMILIES
from rlpipe.model import Likelihood, Model
from rlpipe.pipeline.study import Study

N_SUBJECTS, N_SETS = 12, 40


@pytest.fixture(scope="module", params=FAMILIES)
def study(request):
    config = load_config(family_study(request.param), [f"task.n_subjects={N_SUBJECTS}", "fit.intervals=wald"])
    return Study(config, FUSED)


@pytest.fixture
def model(study):
    return next(iter(study.models.values()))


def test_the_trace_of_a_learner_has_its_prediction_error(model):
    trace = model.trace(random_coefficients(model, 1, scale=0.3)[:, :, 0])
    errors = [name for name in trace.columns if name in ("pe", "pe_gain", "pe_loss")]
    assert bool(errors) == (model.spec.family.name not in ("biased_random", "choice_kernel", "win_stay_lose_shift"))
    assert all(trace[name].is_finite().all() and trace[name].std() > 0 for name in errors)


def opening(model, n_subjects, n_trials):
    """The first trials of a few subjects."""
    trials = with_subjects(model.trials, n_subjects)
    early = trials.coded["trial"] <= n_trials
    cut = replace(trials, table=trials.table.filter(early), coded=trials.coded.filter(early))
    return Model(model.spec, cut, model.backend)


def typical_and_spread(model):
    names = [name for name, _ in model.predictors.coefficients]
    values = [[model.scales[name].centre, model.scales[name].sd] for name in names]
    return torch.tensor(values, dtype=torch.float64)[:, :, None].unbind(1)


def test_fused_equals_eager_and_the_gradient_equals_finite_differences(model):
    small = opening(model, 2, 10)
    assert_engines_agree(small, scale=0.5)
    typical, spread = typical_and_spread(small)
    centre = typical + spread * random_coefficients(small, 1, scale=0.3)
    steps = 1e-6 * torch.eye(len(typical), dtype=torch.float64)
    torch.testing.assert_close(evaluate(small, centre), evaluate(small.on(EAGER), centre), rtol=1e-10, atol=1e-10)
    slope = (evaluate(small, centre + steps)[0] - evaluate(small, centre - steps)[0]) / 2e-6
    torch.testing.assert_close(evaluate(small, centre)[1][:, :, 0], slope, rtol=1e-5, atol=1e-6)


def test_simulated_responses_follow_the_likelihood(model):
    """If they do, the gradient has mean zero at the generating values, and every other value fits worse."""
    typical, spread = typical_and_spread(model)
    simulated = model.simulate(typical.T.expand(N_SETS, N_SUBJECTS, -1), range(1, N_SETS + 1), 1)
    lanes = typical + torch.cat([0 * typical, spread[:, 0].diag(), -spread[:, 0].diag()], 1)
    count = N_SETS * N_SUBJECTS
    loglik, gradient = Likelihood(model, simulated)(torch.arange(count), lanes.expand(count, -1, -1))
    assert (gradient[:, :, 0].mean(0).abs() < 4 * gradient[:, :, 0].std(0) / np.sqrt(count)).all()
    assert (loglik[:, 1:].mean(0) < loglik[:, 0].mean()).all()


def test_the_default_fit_converges(study, model):
    found = fit_hierarchical(model, Likelihood(model), study.config.fit)
    assert list(found.fits["status"]) == ["converged"]
