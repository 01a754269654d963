"""Default intervals, which rest on how much subjects disagree."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from support import build, fit, simulated_learners, study

import rlpipe
from rlpipe.config import Fit
from rlpipe.estimators import fit_hierarchical
from rlpipe.model import Likelihood


def test_a_difference_between_groups_is_students_t_test_of_precise_subjects():
    """With this many trials, each subject's own estimate is as good as a measurement."""
    frame = simulated_learners(
        14, 3000, truth={"alpha": 0.3, "tau": {"value": 3, "sd": 0.4}}, parameters={"alpha": 0.3}
    )
    frame = frame.with_columns(group=(pl.col("id") % 2).cast(pl.String) + "g")
    results = fit(frame, {"alpha": 0.3, "tau": "~ group + (1 | id)"})
    own = fit(frame, {"alpha": 0.3}, fit={"method": "mle"}).subjects["estimate"].log().to_numpy()
    test, contrast = stats.ttest_ind(own[::2], own[1::2]), results.contrasts.row(0, named=True)
    assert (contrast["lower"], contrast["upper"]) == pytest.approx(test.confidence_interval(), abs=0.01)
    assert contrast["p"] == pytest.approx(test.pvalue, abs=0.02)
    term = results.estimates.filter(term="group[1g]").row(0, named=True)
    assert [term[key] for key in ("se", "lower", "upper")] == pytest.approx(
        [contrast[key] for key in ("se", "lower", "upper")]
    )


def test_one_subject_gets_the_errors_of_the_curvature():
    frame, pooled = (
        simulated_learners(1, 400, parameters={"alpha": "~ 1", "tau": "~ 1"}),
        {"alpha": "~ 1", "tau": "~ 1"},
    )
    default, plain = (fit(frame, pooled, fit={"intervals": method}).estimates for method in ("auto", "wald"))
    np.testing.assert_allclose(default["se", "lower", "upper"], plain["se", "lower", "upper"], rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "advice"), [("~ late + (1 | id)", "use (1 + late | id)"), ("~ group", "use (1 | id)")]
)
def test_a_true_null_is_rarely_rejected_though_the_formula_lacks_an_effect(formula, advice):
    frame = simulated_learners(16, 200).with_columns(late=(pl.col("trial") % 2) - 0.5, group=pl.col("id") % 2)
    truth, n_sets = build(frame, {"alpha": 0.35, "tau": "~ late + (1 + late || id)"}), 400
    coefficients = torch.from_numpy(np.random.default_rng(0).normal([1.1, 0], [0.5, 0.6], (n_sets, 16, 2)))
    model = build(frame, {"alpha": 0.35, "tau": formula})
    likelihood = Likelihood(model, truth.simulate(coefficients, range(n_sets), 1))
    default, plain = (fit_hierarchical(model, likelihood, Fit(intervals=method)) for method in ("auto", "wald"))
    default_rate, plain_rate = ((own.population[:, 1, 2:].prod(1) > 0).double().mean() for own in (default, plain))
    assert default_rate == pytest.approx(0.05, abs=0.03)
    assert plain_rate > 0.2
    assert default.fits["detail"].str.contains(advice, literal=True).sum() > 0.8 * n_sets


def test_a_likelihood_ratio_test_agrees_with_the_terms_own():
    """Without a subject effect, the plain statistic would call the difference between two random halves certain."""
    frame = simulated_learners(30, 300, truth={"tau": {"value": 3, "sd": 0.7}}).with_columns(half=pl.col("id") % 2 == 0)
    config = study(frame, {"alpha": "~ 1", "tau": "~ half"})
    config["models"]["plain"] = {"family": "bandit2arm_delta", "parameters": {"alpha": "~ 1", "tau": "~ 1"}}
    results = rlpipe.fit(config, save=False)
    test = results.ratio_tests.row(0, named=True)
    assert (test["reference"], test["p"]) == ("clustered", pytest.approx(results.contrasts["p"].item(), rel=0.1))
    assert stats.chi2.sf(test["statistic"], 1) < test["p"] / 5
