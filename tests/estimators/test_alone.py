"""mle and map, against a plain loop under SciPy's optimisers."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from support import build, fit, random_trials, simulated_learners

import rlpipe
from rlpipe.errors import InputError
from rlpipe.estimators.individual.fit import summarise_subjects
from rlpipe.model import Likelihood

MLE, MAP = {"method": "mle"}, {"method": "map"}
BOUNDED = {"tau": {"bounds": [0, 20]}}


@pytest.fixture(scope="module")
def learners():
    return simulated_learners(6, 60, task="reversal")


def loglik(trials, before, after, tau):
    q, total = [0.0, 0.0], 0.0
    for choice, *pay, phase in trials.select("choice", "pay1", "pay2", "after_reversal").iter_rows():
        c = choice - 1
        total -= math.log1p(math.exp(tau * (q[1 - c] - q[c])))
        q[c] += (before if phase == "before" else after) * (pay[c] - q[c])
    return total


def best(objective, bounds):
    found = optimize.differential_evolution(lambda x: -objective(*x), bounds, rng=0, popsize=8, tol=1e-4)
    return -found.fun


def values(results, subject, table="subjects"):
    return getattr(results, table).filter(subject=subject)["estimate"].to_list()


def test_mle_finds_each_maximum_and_its_indices(learners):
    results = fit(learners, BOUNDED, fit=MLE)
    for row, own in zip(results.fits.rows(named=True), learners.partition_by("id"), strict=True):
        alpha, tau = values(results, row["subject"])
        assert row["loglik"] == pytest.approx(loglik(own, alpha, alpha, tau))
        assert row["loglik"] > best(lambda a, t, own=own: loglik(own, a, a, t), [(0, 1), (0, 20)]) - 1e-6
        assert (row["n_obs"], row["n_par"], row["status"]) == (60, 2, "converged")
        assert row["bic"] == pytest.approx(2 * math.log(60) - 2 * row["loglik"])
        assert row["pseudo_r2"] == pytest.approx(1 - row["loglik"] / (60 * math.log(0.5)))
        assert row["accuracy"] == pytest.approx(results.trace.filter(subject=row["subject"])["p"].mean())


def test_a_natural_prior_is_on_each_cell_without_a_jacobian(learners):
    parameters = {
        "alpha": {"formula": "~ after_reversal", "prior": "beta(2, 3)"},
        "tau": {"prior": "gamma(2, scale=3)"},
    }
    results, own = fit(learners, parameters, fit=MAP), learners.filter(id=1)

    def posterior(before, after, tau):
        rates = sum(math.log(12 * rate * (1 - rate) ** 2) for rate in (before, after))
        return loglik(own, before, after, tau) + rates + math.log(tau / 9) - tau / 3

    cells = dict(results.cells.filter(subject="1").select("cell", "estimate").iter_rows())
    point = cells["after_reversal = before"], cells["after_reversal = after"], values(results, "1")[1]
    assert results.fits["loglik"][0] == pytest.approx(loglik(own, *point))
    assert results.fits["log_posterior"][0] == pytest.approx(posterior(*point))
    assert posterior(*point) > best(posterior, [(1e-6, 1 - 1e-6)] * 2 + [(1e-6, 30)]) - 1e-6


def test_link_priors_and_wald_intervals(learners):
    prior = {"Intercept": "normal(0, 1)", "effects": "normal(0, 0.5)", "sd": "half_normal(1)"}
    own = learners.filter(id=2)
    results = fit(own, {"alpha": {"formula": "~ after_reversal", "prior": prior}}, fit=MAP)

    def loss(x):
        rates = special.expit([x[0], x[0] + x[1]])
        return -loglik(own, *rates, math.exp(x[2])) - stats.norm.logpdf(x[:2], 0, [1, 0.5]).sum()

    x = optimize.minimize(loss, np.zeros(3)).x
    hessian = optimize.approx_fprime(x, lambda y: optimize.approx_fprime(y, loss, 1e-4), 1e-4)
    found = results.estimates.filter(kind="fixed")
    np.testing.assert_allclose(found["estimate"], x, atol=1e-4)
    np.testing.assert_allclose(found["se"], np.sqrt(np.diag(np.linalg.inv(hessian))), rtol=5e-3)
    assert results.subjects["upper"][1] == pytest.approx(math.exp(found["upper"][2]))


def test_a_subject_does_not_depend_on_the_batch(learners):
    together, alone = (fit(data, fit=MLE) for data in (learners, learners.filter(id=4)))
    assert values(alone, "4") == pytest.approx(values(together, "4"), rel=1e-9)


def test_an_estimate_on_a_bound_is_flagged_and_is_no_failure(learners):
    results = fit(learners, {"tau": {"bounds": [0, 0.5]}}, fit=MLE)
    assert results.fits["at_bound"].str.contains("tau").all() and not results.failures
    assert results.subjects.filter(parameter="tau")["estimate"].to_list() == pytest.approx([0.5] * 6, abs=1e-6)


@pytest.mark.parametrize(("limit", "intervals"), [(2.5, "auto"), (20, "profile")])
def test_profiles_end_where_the_likelihood_has_fallen_far_enough(learners, limit, intervals):
    own = learners.filter(id=1)
    results = fit(own, {"tau": {"bounds": [0, limit]}}, fit=MLE | {"intervals": intervals})
    assert results.fits["at_bound"].item() == ("tau" if intervals == "auto" else None)
    for name, *ends in results.subjects.select("parameter", "lower", "upper").iter_rows():
        for end in ends:
            if name == "alpha":
                height = best(lambda tau, a=end: loglik(own, a, a, tau), [(0, limit)])
            else:
                height = best(lambda a, tau=end: loglik(own, a, a, tau), [(0, 1)])
            root = math.sqrt(2 * max(0, results.fits["loglik"].item() - height))
            assert root < 1.96 if end in (0, 1, limit) else root == pytest.approx(1.96, abs=0.02)


def test_a_rate_of_one_in_a_hundred_thousand_is_found(learners):
    """With payoffs this large, a slow rate is an ordinary one."""
    own = learners.filter(id=1).with_columns(pl.col("pay1", "pay2") * 10_000)
    results = fit(own, {"tau": 1}, fit=MLE)
    peak = optimize.minimize_scalar(lambda u: -loglik(own, *[10**u] * 2, 1), bounds=(-8, -3), method="bounded")
    assert values(results, "1") == pytest.approx([10**peak.x], rel=1e-2) and peak.x < -4
    assert results.fits["loglik"][0] > -peak.fun - 1e-7


def test_a_parameter_without_effect_is_flat_and_has_no_limits(learners):
    results = fit(learners, {"tau": 0}, fit=MLE)
    assert results.fits["flat"].to_list() == ["alpha"] * 6
    assert results.subjects.select("lower", "upper").unique().rows() == [(0, 1)]


def test_a_model_with_nothing_free_is_evaluated(learners):
    fits = fit(learners, {"alpha": 0.3, "tau": 2}, fit=MLE).fits
    assert fits["loglik"].to_list() == pytest.approx([loglik(own, 0.3, 0.3, 2) for own in learners.partition_by("id")])


@pytest.mark.parametrize(
    ("parameters", "settings", "message"),
    [
        ({"alpha": "~ group"}, MLE, "alpha: group.* never changes within a subject"),
        ({"alpha": "~ 1 + (trial | id)"}, MLE, "Add trial"),
        ({"alpha": "~ s(trial)"}, MLE, "no smooths"),
        ({}, MAP, "map needs a prior"),
        ({}, MLE | {"intervals": "bootstrap"}, "fit.intervals: mle has no bootstrap"),
        ({"alpha": {"prior": "beta(0.5, 2)"}}, MAP, "infinite at a bound"),
        ({"alpha": {"formula": "~ trial", "prior": "beta(2, 2)"}}, MAP, "a covariate has no cells"),
        ({"alpha": {"prior": {"intercept": "normal(0, 1)"}}}, MAP, "Did you mean 'Intercept'"),
        ({"tau": "~ 1"}, {"method": "em"}, "tau: em lets every coefficient vary"),
    ],
)
def test_what_cannot_be_fitted_is_refused(learners, parameters, settings, message):
    with pytest.raises(InputError, match=message):
        fit(learners.with_columns(group=pl.col("id") % 2), parameters, fit=settings)


def test_recovery_fits_every_replicate_alone():
    truth = {"alpha": {"value": 0.4, "sd": 1}, "tau": {"value": 4, "sd": 0.5}}
    config = {
        "task": {"name": "reversal", "n_subjects": 25, "n_trials": 300},
        "models": {"m": {"family": "bandit2arm_delta", "truth": truth}},
        "fit": MLE,
        "recovery": {"n_rep": 12},
    }
    subjects = rlpipe.recover(config, save=False, threads=1).recovery.filter(kind="subject")
    assert set(subjects["status"]) == {"converged", "ran_off"}
    covered = subjects.select(pl.col("truth").is_between("lower", "upper").mean()).item()
    assert abs(covered - 0.95) < 3 * math.sqrt(0.95 * 0.05 / len(subjects))


@given(st.integers(6, 60), st.integers(0, 1000))
def test_the_summary_is_the_median_with_no_interval(n, seed):
    sample = np.random.default_rng(seed).standard_cauchy(n)
    median, spread = summarise_subjects(torch.tensor(sample)[None, :, None, None].expand(-1, -1, -1, 2))[0]
    assert median[0] == pytest.approx(np.median(sample))
    assert median[1:].isnan().all()
    assert spread[0] == pytest.approx(stats.median_abs_deviation(sample, scale="normal"))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.booleans())
def test_packing_points_into_lanes_changes_nothing(units, ordered):
    likelihood, units = Likelihood(build(random_trials())), torch.tensor(sorted(units) if ordered else units)
    points = torch.from_numpy(np.random.default_rng(0).normal(size=(len(units), 2)))
    for packed, plain in zip(likelihood.at_points(units, points), likelihood(units, points[:, :, None]), strict=True):
        assert torch.equal(packed, plain[..., 0])


def test_an_estimate_with_no_effect_is_flagged_and_left_out_of_the_median():
    """Subjects who never met a loss say nothing of the rate after one, wherever the search leaves it."""
    frame = simulated_learners(9, 120, truth={"alpha": 0.3, "tau": 4})
    frame = frame.with_columns(pl.when(pl.col("id") <= 4).then(1).otherwise(pay).alias(pay) for pay in ("pay1", "pay2"))
    results = fit(frame, {"tau": 4}, "bandit2arm_dual", fit={"method": "mle"})
    assert results.fits["flat"].str.contains("Apun").fill_null(False).to_list() == [True] * 4 + [False] * 5
    known = results.subjects.filter(parameter="Apun")["estimate"][4:].median()
    assert results.estimates.filter(parameter="Apun", kind="fixed")["natural"].item() == pytest.approx(known)
