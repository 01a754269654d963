import numpy as np
import polars as pl
import pytest
import torch
from scipy import optimize, stats
from scipy.special import expit, logsumexp
from support import ONE_EFFECT, POOLED, build, evaluate, fit, simulated_learners

from rlpipe import InputError
from rlpipe.config import Fit
from rlpipe.design.schedule import simulated_table
from rlpipe.estimators import fit_hierarchical
from rlpipe.estimators.hierarchical.fit import predict_held_out
from rlpipe.model import Likelihood

WALD = {"intervals": "wald"}


def play(frame, n_rep):
    """Choices by learners whose logit alpha and log tau are the columns `a` and `t`."""
    model = build(frame, {"alpha": "~ 0 + a + (0 + a | id)", "tau": "~ 0 + t + (0 + t | id)"})
    slopes = torch.tensor([float(term != "Intercept") for _, term in model.predictors.coefficients]).double()
    return model.trials, model.simulate(slopes.expand(n_rep, len(model.subjects), -1), range(n_rep), 1)


def played(frame):
    return simulated_table(*play(frame, 1), 0)


def effects(count, sd, seed):
    """Normal quantiles in a random order, so that the spread drawn is the spread asked for."""
    values = np.random.default_rng(seed).permutation(stats.norm.ppf((np.arange(count) + 0.5) / count))
    return pl.Series(sd * values / values.std())


def spread(results, term):
    return results.estimates.filter(kind="sd", term=term).row(0, named=True)


@pytest.mark.parametrize("variable", ["trial", "id"])
def test_a_smooth_recovers_a_known_curve_beside_exact_subject_effects(variable):
    frame = simulated_learners(80, 80, task="reversal")
    curve = 1.1 + 0.5 * (2 * np.pi * pl.col(variable) / 80).sin()
    frame = frame.with_columns(a=effects(80, 0.5, 0).gather(frame["id"] - 1) - 0.6, t=curve)
    trials, simulated = play(frame, 20)
    formulas = {"alpha": "~ (1 | id)", "tau": f"~ s({variable})"}
    fits = [fit(simulated_table(trials, simulated, k), formulas, fit=WALD) for k in range(20)]
    assert {own.fits.select("status", "integration").row(0) for own in fits} == {("converged", "quadrature")}
    curves = pl.concat(own.curves for own in fits).rename({"value": variable})
    assert curves.select((pl.col("estimate").log() - curve).pow(2).mean().sqrt()).item() < 0.1  # a line leaves 0.22
    assert curves.select(curve.exp().is_between("lower", "upper").mean()).item() > 0.9


def test_a_smooth_of_a_straight_line_stays_straight():
    frame = played(simulated_learners(40, 80).with_columns(a=-0.6, t=0.7 + pl.col("trial") / 100))
    results = fit(frame, {"alpha": "~ 1", "tau": "~ s(trial)"})
    assert results.fits["status"].item() == "converged"
    assert spread(results, "s(trial)")["lower"] == 0
    slope = results.estimates.filter(term="center(trial)").row(0, named=True)
    assert slope["lower"] < 0.01 < slope["upper"]


def test_a_crossed_effect_recovers_a_known_spread():
    frame = simulated_learners(60, 96, task="reversal").with_columns(item=(pl.col("trial") * 7 + pl.col("id")) % 24)
    tau = 1.1 + effects(24, 0.4, 1).gather(frame["item"]) + effects(60, 0.3, 2).gather(frame["id"] - 1)
    results = fit(played(frame.with_columns(a=-0.6, t=tau)), {"alpha": "~ 1", "tau": "~ (1 | id) + (1 | item)"})
    assert results.fits["status"].item() == "converged"
    for term, truth in {"Intercept | item": 0.4, "Intercept": 0.3}.items():
        found = spread(results, term)
        assert found["lower"] < truth < found["upper"] < 2 * truth
        assert found["estimate"] == pytest.approx(truth, abs=0.1)
    intercept = results.estimates.filter(parameter="tau", kind="fixed").row(0, named=True)
    assert (intercept["upper"] - intercept["estimate"]) / intercept["se"] == pytest.approx(stats.t.ppf(0.975, 23))


def test_a_shared_effect_agrees_with_integration_by_brute_force():
    frame = simulated_learners(48, 50).with_columns(site=pl.col("id") % 6)
    tau = 1.1 + effects(6, 0.4, 3).gather(frame["site"])
    frame = played(frame.with_columns(a=effects(48, 0.7, 4).gather(frame["id"] - 1) - 0.6, t=tau))
    results = fit(frame, {"alpha": "~ (1 | id)", "tau": "~ (1 | site)"}, fit=WALD)

    model, z = build(frame, ONE_EFFECT), np.linspace(-4.5, 4.5, 41)
    weights = -(z**2) / 2 - logsumexp(-(z**2) / 2)

    def loglik(a, t, sd_subject, sd_site):
        lanes = torch.from_numpy(np.array(np.meshgrid(a + sd_subject * z, t + sd_site * z)).reshape(2, -1))
        subjects = logsumexp(evaluate(model, lanes.expand(48, -1, -1))[0].numpy().reshape(8, 6, 41, 41) + weights, 3)
        return logsumexp(subjects.sum(0) + weights, 1).sum()

    estimates = results.estimates["estimate"].to_numpy()
    exact = optimize.minimize(lambda x: -loglik(*x), estimates, tol=1e-2)
    assert results.fits["loglik"].item() == pytest.approx(-exact.fun, abs=0.03)
    np.testing.assert_array_less(np.abs(estimates - exact.x) / results.estimates["se"].to_numpy(), 0.03)


def test_sessions_nested_in_subjects_share_one_spread():
    frame = simulated_learners(120, 70)
    a = effects(40, 0.3, 5).gather((frame["id"] - 1) // 3) + effects(120, 0.4, 6).gather(frame["id"] - 1)
    frame = frame.with_columns(a=-0.6, t=a + 1.1, session=(pl.col("id") - 1) % 3, id=(pl.col("id") - 1) // 3)
    model = build(frame, {"alpha": "~ 1", "tau": "~ (1 | id/session)"})
    found = fit_hierarchical(model, Likelihood(model, play(frame, 10)[1]), Fit(**WALD))
    assert [quantity.term for quantity in found.quantities[2:]] == ["Intercept", "Intercept | id:session"]
    drawn = a.to_numpy()[::70].reshape(40, 3)
    within = drawn.var(1, ddof=1).mean()
    expected = np.sqrt([drawn.mean(1).var() - within / 3, within])
    np.testing.assert_allclose(found.population[:, 2:, 0].mean(0), expected, atol=0.04)

    frame = played(frame)
    # Without the subjects' own effect, each session is as good as a subject.
    alone = fit(frame, {"alpha": "~ 1", "tau": "~ (1 | id:session)"}, fit=WALD)
    as_subjects = fit(frame.with_columns(id=pl.col("id") * 3 + pl.col("session")), {"alpha": "~ 1"}, fit=WALD)
    assert alone.fits["loglik"].item() == pytest.approx(as_subjects.fits["loglik"].item(), abs=0.02)
    np.testing.assert_allclose(alone.estimates["estimate"], as_subjects.estimates["estimate"], atol=0.002)


@pytest.mark.parametrize(
    ("prior", "log_density"),
    [
        ("beta(20, 5)", lambda a, b: stats.beta.logpdf(expit([a, a + b]), 20, 5).sum()),
        ({"effects": "normal(1, 0.1)"}, lambda a, b: stats.norm.logpdf(b, 1, 0.1)),
    ],
    ids=["natural", "link"],
)
def test_a_prior_moves_the_estimates_but_is_not_in_the_log_likelihood(prior, log_density):
    frame = simulated_learners(5, 60).with_columns(group=pl.col("id") % 2)
    results = fit(frame, {"alpha": {"formula": "~ group", "prior": prior}, "tau": 3})
    model, groups = build(frame, {"alpha": "~ 1", "tau": 3}), torch.arange(1, 6).double() % 2

    def loglik(a, b):
        return evaluate(model, (a + b * groups)[:, None, None])[0].sum().item()

    mode = optimize.minimize(lambda x: -loglik(*x) - log_density(*x), [0, 0]).x
    np.testing.assert_allclose(results.estimates["estimate"], mode, atol=1e-3)
    assert results.fits["loglik"].item() == pytest.approx(loglik(*mode), abs=1e-2)


def test_a_prior_can_keep_a_spread_off_zero():
    frame = simulated_learners(truth={"alpha": 0.35, "tau": 3})
    pulled = fit(frame, {"alpha": {"prior": {"sd": "gamma(100, rate=100)"}}, "tau": "~ 1"})
    assert 0.8 < spread(pulled, "Intercept")["estimate"] < 1


def test_bootstrap_intervals_are_near_the_profiles_on_ample_data():
    frame = simulated_learners(60, 150, truth={"alpha": {"value": 0.35, "sd": 0.8}, "tau": 3})
    boot, profile = (fit(frame, ONE_EFFECT, fit={"intervals": method}).estimates for method in ("bootstrap", "profile"))
    gaps = (boot.select("lower", "upper") - profile.select("lower", "upper")).to_numpy() / boot["se"].to_numpy()[
        :, None
    ]
    assert 0 < np.abs(gaps).max() < 0.8  # of 200 refits, an end's own Monte Carlo error is 0.2


def test_held_out_subjects_add_nothing_to_the_fit():
    frame = simulated_learners(20)
    model = build(frame)
    logliks, converged = predict_held_out(model, Fit(), torch.arange(20)[None] >= 15)
    fewer = fit(frame.filter(pl.col("id") <= 15))
    assert converged.all()
    assert logliks[0, :15].sum().item() == pytest.approx(fewer.fits["loglik"].item(), abs=0.02)
    a, t, sd_a, sd_t = fewer.estimates["estimate"]
    z = np.array(np.meshgrid(*[np.linspace(-5, 5, 41)] * 2)).reshape(2, -1)
    values = evaluate(model, torch.from_numpy(np.stack([a + sd_a * z[0], t + sd_t * z[1]])).expand(20, -1, -1))[0]
    weights = np.exp(-(z**2).sum(0) / 2)
    np.testing.assert_allclose(logliks[0, 15:], logsumexp(values[15:], 1, weights / weights.sum()), atol=0.02)


def test_diagnoses_name_what_is_wrong():
    frame = simulated_learners(300, 2, truth={"alpha": 0.35, "tau": 3})
    assert fit(frame, POOLED).fits.select("status", "detail").row(0) == (
        "flat",
        "alpha and tau trade off against each other.",
    )

    frame = simulated_learners().with_columns(age=pl.col("id") % 9 + 20)
    frame = frame.with_columns(months=12 * pl.col("age") + pl.col("id") % 2)
    status, detail = (
        fit(frame, {"alpha": "~ 1", "tau": "~ age + months + (1 | id)"}).fits.select("status", "detail").row(0)
    )
    assert (status, detail) == ("collinear", "age (on tau) and months (on tau) are nearly collinear.")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ s(session)", "four or more values"),
        ("~ s(trial, bs='cr')", "Write a smooth as"),
        ("~ choice:s(trial)", "Write a smooth as"),
        ("~ s(trial, k=2)", "k is out of range"),
        ("~ (1 | session)", "one level only"),
        ("~ (1 | id:trial)", "too many levels"),
        ({"prior": {"slope": "normal(0, 1)"}}, "no term 'slope'"),
        ({"formula": "~ 0 + trial", "prior": {"Intercept": "normal(0, 1)"}}, "no term 'Intercept'"),
    ],
)
def test_mistakes(formula, message):
    with pytest.raises(InputError, match=message):
        fit(simulated_learners(), {"alpha": formula})
