import re

import numpy as np
import polars as pl
import pytest
import torch
from scipy import optimize, stats
from scipy.special import expit, logsumexp
from support import CORRELATED, EAGER, ONE_EFFECT, POOLED, build, evaluate, fit, simulated_learners

from rlpipe.config import Fit
from rlpipe.estimators import fit_hierarchical
from rlpipe.estimators.hierarchical.rivals import best_maximum
from rlpipe.families import Softmax, family, positive, rate
from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates

CRITICAL = stats.chi2.ppf(0.95, 1) / 2


@pytest.mark.parametrize("integration", ["laplace", "exact"])
@pytest.mark.parametrize("name", ["sessions.csv", "correlated.csv", "short.csv"])
def test_reference_fits(shared, name, integration):
    table = pl.read_csv(shared / "reference/hierarchical-fits.csv")
    reference = table.filter(data_file=name, integration=integration).row(0, named=True)
    settings = {"integration": "auto" if integration == "exact" else integration, "intervals": "wald"}
    results = fit(shared / "data/simulated" / name, CORRELATED if reference["cor"] else ONE_EFFECT, fit=settings)
    assert results.fits["status"].item() == "converged"
    assert results.fits["loglik"].item() == pytest.approx(reference["loglik"], abs=0.01)
    expected = [reference[key] for key in ("alpha_intercept", "tau_intercept", "sd_alpha", "sd_tau", "cor")]
    np.testing.assert_allclose(results.estimates["estimate"], [e for e in expected if e], rtol=0, atol=0.002)
    np.testing.assert_allclose(results.estimates["se"][:2], [reference["alpha_se"], reference["tau_se"]], rtol=0.02)


def test_real_data_with_long_tails_are_integrated_within_the_stated_error(shared):
    data, columns = shared / "data/gershman2018_bandit/data2.csv", {"session": "block", "trial": "trial"}
    value = dense_loglik(build(data, columns=columns), 121)
    for integration in ("auto", "importance"):
        results = fit(data, columns=columns, fit={"integration": integration, "intervals": "wald"})
        loglik, error = results.fits.select("loglik", "loglik_error").row(0)
        assert loglik == pytest.approx(value(*results.estimates["estimate"]), abs=3 * error)


def dense_loglik(model, n_points):
    """The marginal log-likelihood by brute force, of intercepts, spreads and a correlation."""
    likelihood, q = Likelihood(model), len(model.predictors.effects)
    z = np.array(np.meshgrid(*[np.linspace(-5.5, 5.5, n_points)] * q)).reshape(q, -1)
    weights = -(z**2).sum(0) / 2 - logsumexp(-(z**2).sum(0) / 2)

    def value(a, t, sd_a, sd_t=0.0, cor=0.0):
        points = np.stack([a + sd_a * z[0], t + sd_t * (cor * z[0] + np.sqrt(1 - cor**2) * z[-1])])
        lanes = torch.from_numpy(points).expand(len(model.subjects), -1, -1)
        return logsumexp(likelihood(torch.arange(len(lanes)), lanes)[0].numpy() + weights, 1).sum()

    return value


def drop_at(value, estimates, index, end):
    """How far the best fit falls with one quantity held at `end`."""
    bounds = [(None, None), (None, None), (0, None), (0, None), (-0.9999, 0.9999)][: len(estimates)]
    start = np.delete(np.where(np.abs(estimates) < 0.05, 0.1, estimates).clip(-0.99, None), index)
    held = optimize.minimize(
        lambda rest: -value(*np.insert(rest, index, end)), start, bounds=bounds[:index] + bounds[index + 1 :], tol=1e-9
    )
    return value(*estimates) + held.fun


@pytest.mark.parametrize(("parameters", "n_points"), [(ONE_EFFECT, 61), (CORRELATED, 35)], ids=["one", "two"])
def test_profile_ends_are_where_a_brute_force_profile_falls_by_the_critical_amount(parameters, n_points):
    truth = {"alpha": {"value": 0.35, "sd": 1.0}, "tau": {"value": 3, "sd": 0.5 * (parameters is CORRELATED)}}
    frame = simulated_learners(30, 70, truth=truth)
    results, value = fit(frame, parameters), dense_loglik(build(frame, parameters), n_points)
    estimates = results.estimates["estimate"].to_numpy()
    assert results.fits["loglik"].item() == pytest.approx(value(*estimates), abs=0.01)
    for index, row in list(enumerate(results.estimates.to_dicts()))[2:]:
        for end in (row["lower"], row["upper"]):
            drop = drop_at(value, estimates, index, end)
            assert drop < CRITICAL if abs(end) in (0, 1) else drop == pytest.approx(CRITICAL, abs=0.08)


def test_many_subjects_need_no_more_points_each():
    truth = {"alpha": {"value": 0.35, "sd": 1.0}, "tau": {"value": 3, "sd": 0.5}}
    frame = simulated_learners(2000, 50, truth=truth)
    results = fit(frame, CORRELATED, fit={"intervals": "wald"})
    estimates, se = (results.estimates[name].to_numpy() for name in ("estimate", "se"))
    value, (loglik, error, nodes) = (
        dense_loglik(build(frame, CORRELATED), 35),
        results.fits["loglik", "loglik_error", "nodes"].row(0),
    )
    assert loglik == pytest.approx(value(*estimates), abs=3 * error)
    slopes = [(value(*estimates + step) - value(*estimates - step)) / 0.2 for step in np.diag(se / 10)]
    assert np.abs(slopes).max() < 3 * results.fits["estimate_error"].item() < 0.1  # for each standard error
    assert nodes < 1.2 * fit(frame.filter(pl.col("id") <= 100), CORRELATED).fits["nodes"].item()


def test_standard_errors_are_those_of_a_dense_grid_with_few_trials():
    frame = simulated_learners(30, 40, 3, {"alpha": {"value": 0.3, "sd": 1.5}, "tau": {"value": 3, "sd": 0.3}})
    found, value = fit(frame, fit={"intervals": "wald"}).estimates, dense_loglik(build(frame), 41)
    x, steps = found["estimate"].to_numpy(), 0.01 * np.eye(4)
    hessian = [
        [value(*x + a + b) - value(*x + a - b) - value(*x - a + b) + value(*x - a - b) for a in steps] for b in steps
    ]
    np.testing.assert_allclose(found["se"], np.diag(np.linalg.inv(np.array(hessian) / -4e-4)) ** 0.5, rtol=0.04)


def test_each_of_many_subjects_gets_the_mean_of_its_own_posterior():
    """Beside thousands of others, a subject whose integral is poor hardly shows in the population's error."""
    frame = simulated_learners(3000, 30, truth={"alpha": {"value": 0.3, "sd": 2.5}, "tau": 3})
    results, model = fit(frame, ONE_EFFECT, fit={"intervals": "wald"}), build(frame, ONE_EFFECT)
    alpha, tau, sd = results.estimates["estimate"]
    z = torch.linspace(-6, 6, 241, dtype=torch.float64)
    points = torch.stack([alpha + sd * z, tau + 0 * z])
    weights = (evaluate(model, points.expand(3000, -1, -1))[0] - z.square() / 2).softmax(1)
    mean = weights @ points[0]
    found = torch.tensor(results.coefficients.filter(parameter="alpha")["estimate"].to_numpy())
    assert ((found - mean).abs() / (weights @ points[0].square() - mean.square()).sqrt()).max() < 0.05


def test_profile_intervals_for_fixed_terms():
    frame = simulated_learners(5, 40)
    results, model = fit(frame, POOLED, fit={"intervals": "profile"}), build(frame, POOLED)

    def value(a, t):
        return evaluate(model, torch.tensor([[a], [t]], dtype=torch.float64).expand(5, -1, -1))[0].sum().item()

    for index, row in enumerate(results.estimates.to_dicts()):
        for end in (row["lower"], row["upper"]):
            assert drop_at(value, results.estimates["estimate"].to_numpy(), index, end) == pytest.approx(
                CRITICAL, abs=0.03
            )


def test_a_collapsed_spread_has_an_interval_and_so_do_its_subjects():
    one = simulated_learners(1, 60, parameters=POOLED)
    clones = pl.concat(one.with_columns(id=pl.lit(k)) for k in range(20))  # less spread than chance would give
    results = fit(clones, ONE_EFFECT)
    intercept, _, spread = results.estimates.to_dicts()
    assert results.fits["status"].item() == "converged"
    assert (spread["estimate"], spread["lower"]) == (pytest.approx(0, abs=1e-3), 0)
    estimates = results.estimates["estimate"].to_numpy()
    assert drop_at(dense_loglik(build(clones, ONE_EFFECT), 61), estimates, 2, spread["upper"]) == pytest.approx(
        CRITICAL, abs=0.08
    )
    subject = results.subjects.filter(parameter="alpha").row(0, named=True)
    assert subject["upper"] > expit(intercept["estimate"] + 1.96 * intercept["se"] + 0.02)


@pytest.mark.parametrize("integration", ["quadrature", "importance", "laplace"])
def test_the_gradient_is_that_of_the_approximation(integration):
    formulas = {"Arew": "~ after_reversal + (1 | p | id)", "Apun": "~ (1 | p | id)", "tau": "~ id + (1 | p | id)"}
    model = build(simulated_learners(6, 30, task="reversal"), formulas, "bandit2arm_dual")
    with torch.inference_mode():
        marginal, best = best_maximum(Likelihood(model), integration)
    x = best.x + 0.05
    steps, same = 1e-3 * torch.eye(11, dtype=torch.float64), torch.zeros(11, dtype=torch.long)
    slope = (marginal(same, x + steps)[0] - marginal(same, x - steps)[0]) / 2e-3
    torch.testing.assert_close(marginal(torch.arange(1), x)[1][0], slope, rtol=1e-4, atol=1e-4)


def test_coordinates_describe_what_they_packed_in_any_order():
    model = build(simulated_learners(), dict.fromkeys(["Arew", "Apun", "tau"], "~ (1 | p | id)"), "bandit2arm_dual")
    correlation = torch.tensor([[[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]], dtype=torch.float64)
    described = correlation[:, 0] + 1, correlation[:, 1].abs(), correlation
    for leader in range(3):
        coordinates = Coordinates.of(model).led_by(leader)
        torch.testing.assert_close(coordinates.describe(coordinates.pack(*described)), described)


def test_a_data_set_fits_the_same_alone_as_in_a_batch():
    model = build(simulated_learners(20, 40), CORRELATED)
    coefficients = torch.tensor([-0.6, 1.1]) + 0.5 * torch.from_numpy(np.random.default_rng(0).normal(size=(6, 20, 2)))
    simulated = model.simulate(coefficients, range(6), 1)
    together = fit_hierarchical(model, Likelihood(model, simulated), Fit())
    for k in (0, 5):
        alone = fit_hierarchical(model, Likelihood(model, {role: x[k : k + 1] for role, x in simulated.items()}), Fit())
        torch.testing.assert_close(alone.population[0], together.population[k], rtol=1e-4, atol=1e-4, equal_nan=True)
        assert alone.fits["nodes"][0] == together.fits["nodes"][k]


def test_a_perfect_correlation_has_no_standard_error():
    frames = (simulated_learners(20, 20, seed) for seed in range(8))
    found = pl.concat(fit(frame, CORRELATED).estimates.filter(kind="cor") for frame in frames)
    perfect = found["estimate"].abs() > 0.9995
    assert perfect.any()
    assert found["se"].is_null().to_list() == perfect.to_list()


def test_the_eager_engine_gives_the_same_fit():
    model = build(simulated_learners(10, 20), ONE_EFFECT)
    fused, eager = (fit_hierarchical(m, Likelihood(m), Fit()) for m in (model, model.on(EAGER)))
    torch.testing.assert_close(fused.population, eager.population, rtol=1e-6, atol=1e-6)


def test_the_units_of_covariates_and_payoffs_do_not_matter():
    frame = simulated_learners().with_columns(age=pl.col("id") % 7 + 20.0)
    formulas = {"alpha": "~ age + (1 | id)", "tau": "~ trial + (1 | id)"}
    plain = fit(frame, formulas)
    scaled = fit(frame.with_columns(pl.col("age") * 1e6 + 1e9, pl.col("pay1", "pay2") * 500), formulas)
    assert scaled.fits["loglik"].item() == pytest.approx(plain.fits["loglik"].item(), abs=1e-4)
    slopes = [results.estimates.filter(term="age").select("estimate", "se").to_numpy() for results in (plain, scaled)]
    np.testing.assert_allclose(slopes[0], slopes[1] * 1e6, rtol=1e-3)


def test_parameters_that_trade_off_exactly_get_open_intervals():
    # On a second trial, only the product of alpha and tau shows.
    results = fit(simulated_learners(300, 2), POOLED)
    assert results.fits["status"].item() in ("flat", "at_bound")
    assert results.estimates["se"].is_null().all()
    assert results.estimates["lower"][0] == -np.inf
    assert results.estimates["upper"][1] == np.inf
    assert not results.failures


def test_a_rate_that_runs_to_its_bound_has_a_one_sided_interval_and_leaves_the_rest_theirs():
    frame = simulated_learners(20, 80, truth={"alpha": 0.9, "tau": 3})
    results = fit(frame, {"alpha": {"formula": "~ 1", "bounds": [0, 0.5]}, "tau": "~ 1"})
    assert results.fits["status"].item() == "at_bound"
    alpha, tau = results.estimates.to_dicts()
    assert (alpha["natural"], alpha["natural_upper"]) == (pytest.approx(0.5, abs=1e-4), 0.5)
    held = fit(frame, {"alpha": alpha["natural_lower"], "tau": "~ 1"})
    drop = results.fits["loglik"].item() - held.fits["loglik"].item()
    assert drop == pytest.approx(stats.t.ppf(0.975, 19) ** 2 / 2, abs=0.3)
    at_bound = fit(frame, {"alpha": 0.5, "tau": "~ 1"}).estimates.row(0, named=True)
    assert [tau["lower"], tau["upper"]] == pytest.approx([at_bound["lower"], at_bound["upper"]], abs=0.005)


def test_subjects_at_both_ends_are_described_on_the_natural_scale():
    frozen, fickle = (simulated_learners(n, 100, truth={"alpha": a, "tau": 5}) for n, a in ((24, 1e-9), (8, 1 - 1e-9)))
    frame = pl.concat([frozen, fickle.with_columns(pl.col("id") + 24)])
    results = fit(frame, {"tau": 5})
    loglik, status, detail = results.fits["loglik", "status", "detail"].row(0)
    assert (status, results.failures) == ("at_bound", [])
    assert re.match(r"alpha \(learning rate\) is below 0.01 in 7[2-7]% of subjects and above 0.99 in 2[2-7]%", detail)
    ends = evaluate(build(frame, {"tau": 5}), torch.tensor([[-50.0, 50.0]]).double().expand(32, -1, -1))[0].numpy()
    assert loglik == pytest.approx(logsumexp(ends, 1, [0.75, 0.25]).sum(), abs=0.3)
    spread = results.estimates.row(1, named=True)
    assert 1 < spread["lower"] < spread["estimate"] < spread["upper"] == np.inf


@family(parameters={"alpha": rate("", 0.3), "tau": positive("", 3)}, state=lambda p: {"q": torch.zeros(2)})
def undefined_for_high_rates(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * (0.5 - p.alpha).sign().sqrt() * s.q))
    s.q = s.q + p.alpha * (trial.reward() - s.q) * chosen


def test_values_for_which_a_model_is_undefined_have_no_likelihood():
    frame = simulated_learners(truth={"alpha": {"value": 0.3, "sd": 1}, "tau": 3})
    results = fit(frame, ONE_EFFECT, f"{__file__}:undefined_for_high_rates")
    a, t, sd = results.estimates["estimate"]
    cuts = np.linspace(-8, 0, 801)
    lanes = torch.from_numpy(np.stack([(cuts[1:] + cuts[:-1]) / 2, np.full(800, t)])).expand(30, -1, -1)
    values = evaluate(build(frame, ONE_EFFECT), lanes)[0].numpy()
    loglik, error, detail = results.fits["loglik", "loglik_error", "detail"].row(0)
    assert loglik == pytest.approx(logsumexp(values, 1, np.diff(stats.norm.cdf(cuts, a, sd))).sum(), abs=3 * error)
    assert float(re.search(r"undefined for (.*)% of", detail)[1]) == pytest.approx(100 * stats.norm.sf(0, a, sd), abs=1)


def test_subject_estimates_are_posterior_means_on_the_link_scale():
    frame = simulated_learners(truth={"alpha": {"value": 0.35, "sd": 1.0}, "tau": 3})
    results = fit(frame, ONE_EFFECT)
    a, t, sd = results.estimates["estimate"]
    z = torch.linspace(-6, 6, 201, dtype=torch.float64)
    lanes = torch.stack([a + sd * z, t + 0 * z]).expand(30, -1, -1)
    means = (evaluate(build(frame, ONE_EFFECT), lanes)[0] - z**2 / 2).softmax(1) @ (a + sd * z)
    np.testing.assert_allclose(results.subjects.filter(parameter="alpha")["estimate"], expit(means.numpy()), atol=0.005)


@family(parameters={"alpha": rate("", 0.3), "tau": positive("", 3)}, state=lambda p: {"q": torch.zeros(2)})
def with_a_jump(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.q))
    s.q = s.q + (torch.where(p.alpha > 0.3, 0.6, 0.1) + p.alpha / 1000) * (trial.reward() - s.q) * chosen


def test_a_likelihood_that_jumps_is_integrated_by_its_values():
    """Its gradient shows nothing of the jump."""
    slow, fast = (simulated_learners(n, 200, truth={"alpha": a, "tau": 5}) for n, a in ((24, 0.1), (8, 0.6)))
    frame, name = pl.concat([slow, fast.with_columns(pl.col("id") + 24)]), f"{__file__}:with_a_jump"
    results = fit(frame, {"tau": 5}, name, fit={"intervals": "wald"})
    sides = evaluate(build(frame, {"tau": 5}, name), torch.tensor([[-5.0, 5.0]]).double().expand(32, -1, -1))[0].numpy()
    best = optimize.minimize_scalar(lambda share: -logsumexp(sides, 1, [1 - share, share]).sum(), bounds=(0, 1))
    assert results.fits["loglik"].item() == pytest.approx(-best.fun, abs=0.3)


def test_posterior_draws_stay_on_their_side_of_a_plateau():
    frozen, fickle = (simulated_learners(n, 100, truth={"alpha": a, "tau": 5}) for n, a in ((24, 1e-9), (8, 1 - 1e-9)))
    draws = fit(pl.concat([frozen, fickle.with_columns(pl.col("id") + 24)]), {"tau": 5}).posteriors
    # A normal distribution with the mean and spread of half of one would put 9% on the wrong side.
    assert draws.select(((pl.col("value") > 0) != (pl.col("subject").cast(int) > 24)).mean()).item() < 0.03
