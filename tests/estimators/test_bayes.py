"""The sampler against plain importance sampling, published posteriors and its own calibration."""

from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats
from support import COLUMNS, CORRELATED, POOLED, build, random_trials, simulated_learners, study

import rlpipe
from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators.bayes.fit import check_bayes, fit_bayes, sample
from rlpipe.estimators.bayes.mixing import mixing
from rlpipe.estimators.bayes.posterior import Posterior
from rlpipe.estimators.bayes.priors import Priors
from rlpipe.model import Likelihood
from rlpipe.model.coordinates import Coordinates
from rlpipe.reporting import fit as reporting
from rlpipe.reporting import methods
from rlpipe.reporting.view import View

ROOT = Path(__file__).parents[2]
BRIEF = Fit(method="bayes", chains=8, warmup=50, draws=20)
EVERY_KIND = {
    "alpha": {"formula": "~ 1 + (1 + x | p | id)", "link": "probit_approx", "prior": "beta(2, 3)"},
    "tau": {
        "formula": "~ 1 + (1 | p | id) + (1 | item)",
        "prior": {"Intercept": "normal(1, 0.5)", "sd": "half_normal(0.7)"},
    },
}


def with_items(trials):
    return trials.with_columns(item=pl.col("trial") % 3, x=pl.col("trial") % 2 * 2 - 1)


def published(name, *overrides):
    return rlpipe.fit(ROOT / f"configs/published/{name}.yaml", overrides=list(overrides), threads=1, save=False)


@pytest.mark.parametrize(
    "parameters",
    [POOLED, EVERY_KIND, {"alpha": "~ x + (1 | id) + (1 | id:item)", "tau": "~ s(trial) + (1 + x | item)"}],
    ids=["pooled", "crossed", "nested and smooth"],
)
def test_the_gradient_is_the_slope(parameters):
    model = build(with_items(random_trials(longest=20)), parameters)
    rng = np.random.default_rng(0)
    posterior = Posterior(Likelihood(model), torch.arange(4), Coordinates.of(model), Priors(model))
    positions = torch.from_numpy(rng.normal(0, 0.4, (200, sum(posterior.sizes))))
    before = posterior(positions)
    after = posterior.refit([before])
    torch.testing.assert_close(after.layers[0].values, before.layers[0].values)
    x, steps = after.position[:1], 1e-6 * torch.eye(positions.shape[1], dtype=torch.float64)
    slope = (posterior(x + steps).value - posterior(x - steps).value) / 2e-6
    torch.testing.assert_close(after.gradient[0], slope, rtol=1e-4, atol=1e-5)


def test_draws_match_importance_sampling_from_the_prior():
    """Both a correlated block of three and a crossed group, with stated, natural-scale and default priors."""
    model, rng, n = build(with_items(simulated_learners(3, 15)), EVERY_KIND), np.random.default_rng(0), 200_000
    cor = rng.uniform(-1, 1, (2 * n, 3))
    cor = cor[1 + 2 * cor.prod(1) - (cor**2).sum(1) > 0][:n]
    root = np.linalg.cholesky(np.column_stack([np.ones(n), cor])[:, [[0, 1, 2], [1, 0, 3], [2, 3, 0]]])
    rate = model.spec.free["alpha"].link.to_predictor(torch.from_numpy(rng.beta(2, 3, n))).numpy()
    fixed = np.column_stack([rate, rng.normal(1, 0.5, n)])
    spreads = np.abs(np.hstack([0.67 * rng.standard_t(3, (n, 2)), rng.normal(0, 0.7, (n, 2))]))
    own = spreads[:, :3, None] * (root @ rng.normal(size=(n, 3, 3))) + np.insert(fixed, 1, 0, 1)[:, :, None]
    items = spreads[:, 3:, None] * rng.normal(size=(n, 3, 1)).repeat(3, 2)
    coefficients = torch.from_numpy(np.hstack([own, items]))
    weights = Likelihood(model)(torch.arange(3), coefficients.permute(2, 1, 0))[0].sum(0).softmax(0)
    proposed = torch.cat([torch.from_numpy(np.hstack([fixed, spreads, cor])), coefficients.mT.flatten(1)], 1)

    draws, _ = next(sample(model, Likelihood(model), Fit(method="bayes", chains=32, warmup=100, draws=250), 1))
    found = torch.cat([draws.population, draws.coefficients.flatten(2)], 2).permute(2, 1, 0)
    error = (1 / mixing(found)[:, 1:].amin(1) + weights.square().sum()).sqrt()
    assert error.max() < 0.04
    for share in (0.1, 0.5, 0.9):
        below = weights @ (proposed < found.flatten(1).quantile(share, 1)).double()
        assert ((below - share).abs() < 4 * error * (share * (1 - share)) ** 0.5).all()


@pytest.mark.parametrize(
    ("link", "bounds"), [("logit", [0, 1]), ("probit", [0, 1]), ("probit_approx", [0, 1]), ("log", None)]
)
def test_a_natural_prior_has_its_jacobian(link, bounds):
    written, expected = ("beta(2, 5)", stats.beta(2, 5)) if bounds else ("gamma(3, scale=2)", stats.gamma(3, scale=2))
    tau = {"formula": "~ 1", "link": link, "bounds": bounds, "prior": written}
    model, x = build(random_trials(), {"alpha": 0.3, "tau": tau}), torch.linspace(-5, 4, 999, dtype=torch.float64)
    mean = Priors(model)(x[:, None])[0].softmax(0) @ model.spec.free["tau"].link.to_natural(x)
    assert float(mean) == pytest.approx(expected.mean(), rel=1e-3)


@given(shift=st.floats(-2000, 2000), scale=st.sampled_from([1e-3, 1.0, 100.0]))
def test_default_priors_do_not_depend_on_a_covariates_units(shift, scale):
    trials, terms = random_trials(), torch.from_numpy(np.random.default_rng(0).normal(size=(5, 2)))
    plain, moved = (
        Priors(build(trials.with_columns(x=x), {"alpha": "~ x", "tau": 2}))
        for x in (trials["x"], (trials["x"] + shift) * scale)
    )
    same = torch.stack([terms[:, 0] - shift * terms[:, 1], terms[:, 1] / scale], 1)
    torch.testing.assert_close(plain(terms)[0].diff(), moved(same)[0].diff())


def test_diagnostics_agree_with_arviz():
    arviz = pytest.importorskip("arviz_stats.base").array_stats
    noise = np.random.default_rng(0).standard_t(4, (4, 1000))
    draws = np.stack([signal.lfilter([1], [1, -memory], noise) for memory in (0, 0.5, 0.9)])
    draws = np.concatenate([draws, draws + np.arange(4)[:, None] / 4, draws[:, :, :500].repeat(2, 2)])
    rhat, bulk, tail = mixing(torch.from_numpy(draws)).T
    np.testing.assert_allclose(rhat, arviz.rhat(draws), rtol=1e-9)
    np.testing.assert_allclose(bulk, arviz.ess(draws), rtol=0.02)
    np.testing.assert_allclose(tail, arviz.ess(draws, method="tail", prob=(0.05, 0.95)), rtol=0.02)


def test_a_data_set_gets_the_same_draws_in_any_batch():
    model = build(simulated_learners(6, 20), CORRELATED)
    simulated = model.simulate(torch.zeros(2, 6, 2, dtype=torch.float64), [1, 2], 1)
    last = Likelihood(model, {name: column[1:] for name, column in simulated.items()})
    together, alone = fit_bayes(model, Likelihood(model, simulated), BRIEF, 1), fit_bayes(model, last, BRIEF, 1)
    assert torch.equal(together.population[1], alone.population[0])
    assert torch.equal(together.subjects[1], alone.subjects[0])
    assert not torch.equal(fit_bayes(model, last, BRIEF, 2).population, alone.population)


def test_a_short_run_fills_the_tables_and_says_that_it_is_short():
    trials, parameters = simulated_learners(8, 40, task="reversal"), {"alpha": "~ after_reversal + (1 | id)"}
    config = study(trials, parameters, columns=COLUMNS, fit=BRIEF.model_dump(exclude_unset=True))
    results = rlpipe.fit(config, threads=1, save=False)
    assert results.fits["status"].item() != "converged" and "fit.draws" in results.failures[0]

    effect = results.draws.filter(pl.col("term").str.starts_with("after_reversal"))["value"]
    assert len(effect) == 8 * 20
    assert abs(results.contrasts["estimate"].item()) == pytest.approx(abs(effect.mean()))
    means = (
        results.draws.filter(kind="subject").group_by("subject", "parameter", maintain_order=True).agg(pl.mean("value"))
    )
    np.testing.assert_allclose(means["value"], results.subjects["estimate"])

    view = View(results, "m")
    assert reporting.verdict(view).answer == "No"
    assert all(text in str(reporting.summary(view)) for text in ("R-hat", "credible"))
    assert "half_t(3, 1)" in methods.paragraph(view)
    assert "alpha Intercept ~ normal(0, 1.5) on the link scale at mean covariates" in methods.paragraph(view)


@pytest.mark.parametrize("every", [1, 2])
def test_arviz_finds_the_draws_under_their_names(every, monkeypatch):
    arviz = pytest.importorskip("arviz_stats")
    monkeypatch.setattr("rlpipe.estimators.bayes.fit.MAX_SUBJECT_ROWS", 8 * 20 * 11 * 2 // every)
    trials = simulated_learners(11, 40).with_columns(day=pl.col("trial") > 20, x=pl.col("trial") % 7 / 7)
    settings = BRIEF.model_dump(exclude_unset=True) | {"by": "day"}
    config = study(trials, CORRELATED | {"alpha": "~ x + (1 | p | id)"}, fit=settings)
    results = rlpipe.fit(config, threads=1, save=False)
    with pytest.raises(InputError, match=r"to_arviz\(model='m', day=.*True"):
        results.to_arviz()
    day = results.fits["day"][1]
    tree, draws = results.to_arviz(day=day), results.draws.filter(pl.col("draw") % every == 1 % every, day=day)
    for name, label, rows in [
        ("fixed_alpha", {"fixed_alpha_term": "x"}, draws.filter(kind="fixed", term="x")),
        ("sd_tau", {"sd_tau_term": "Intercept"}, draws.filter(kind="sd", parameter="tau")),
        ("tau", {"subject": "10"}, draws.filter(subject="10", parameter="tau")),
    ]:
        np.testing.assert_array_equal(tree.posterior[name].sel(label), rows["value"].to_numpy().reshape(8, -1))
    assert len(arviz.summary(tree, kind="stats")) == 6 + 11 * 2


@pytest.mark.parametrize(("key", "value"), [("warmup", 5), ("draws", 3), ("draws", 10**6)])
def test_unusable_lengths_are_refused(key, value):
    with pytest.raises(InputError) as raised:
        check_bayes(build(random_trials()), Fit(method="bayes", chains=64, **{key: value}))
    assert raised.value.key == ("fit", key)


def test_ranks_are_uniform_in_place_and_in_spread(monkeypatch):
    """With so few ranks, only the second test sees a posterior that is too narrow or too wide."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    calibration = import_module("calibration")
    ranks = calibration.ranks(24, 6, 40, BRIEF)
    shares = (ranks + 0.5) / (calibration.N_DRAWS + 1)
    assert stats.kstest(shares, "uniform").pvalue.min() > 0.01 / ranks.shape[1]
    scores = stats.norm.ppf(shares)
    too_narrow = stats.chi2(len(scores)).sf((scores**2).sum(0))
    assert 2 * np.minimum(too_narrow, 1 - too_narrow).min() > 0.01 / ranks.shape[1]


def test_hbayesdms_posterior(shared):
    results = published("hbayesdm_bandit2arm")
    assert results.fits["status"].item() == "converged"
    theirs = pl.read_csv(shared / "reference/hbayesdm-posterior.csv", schema_overrides={"subject": pl.String})
    kinds = {"group_location": "fixed", "group_natural": "fixed", "group_spread": "sd", "subject": "subject"}
    rows = theirs.filter(model="bandit2arm_delta").rows(named=True)
    assert len(rows) == 46
    for row in rows:
        name, top = {"A": ("alpha", 1), "tau": ("tau", 5)}[row["parameter"]]
        own = results.draws.filter(
            pl.col("subject").eq_missing(row["subject"]), parameter=name, kind=kinds[row["level"]]
        )
        draws = torch.tensor(own["value"].to_numpy()).view(1, results.fits["chains"].item(), -1)
        if row["level"] == "group_natural":
            draws = top * (0.07056 * draws**3 + 1.5976 * draws).sigmoid()
        error = (row["mcse_mean"] ** 2 + draws.var() / mixing(draws)[0, 1]).sqrt()
        assert abs(draws.mean() - row["mean"]) < 4 * error, row
        assert float(draws.std()) == pytest.approx(row["sd"], rel=0.15), row


def test_zorowitzs_third_model(shared):
    results = published("zorowitz2023_gonogo", "fit.draws=250")
    table = pl.read_csv(shared / "data/zorowitz2023_gonogo/published/s1_pgng_m3_summary.tsv", separator="\t")
    theirs = {name: (mean, sd) for name, mean, _, sd, *_ in table.iter_rows()}
    beta, lose, win, eta, *spreads = results.estimates.rows(named=True)
    ours = {"b1_mu": beta["estimate"], "b3_mu": win["estimate"], "b4_mu": lose["estimate"], "a1_mu": eta["natural"]}
    for k, row, unit in zip((1, 3, 2, 4), spreads, (10, 5, 5, 1), strict=True):
        ours[f"sigma[{k}]"] = row["estimate"] / unit
    for prefix, rows in {
        "b1": results.subjects.filter(parameter="beta"),
        "b3": results.coefficients.filter(term="valence[win]"),
        "b4": results.coefficients.filter(term="valence[lose]"),
        "a1": results.subjects.filter(parameter="eta"),
    }.items():
        ours |= {f"{prefix}[{j}]": value for j, value in enumerate(rows.sort("subject")["estimate"], 1)}
    assert len(ours) == 8 + 4 * 110
    assert max(abs(value - theirs[name][0]) / theirs[name][1] for name, value in ours.items()) < 0.25
