"""`abc` and `rnn`, against the truth, against `map`, and against posteriors summed on a grid."""

from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import COLUMNS, FUSED, build, fit, random_trials, simulated_learners, study

import rlpipe
from rlpipe import family_study
from rlpipe.config import Fit, load_config
from rlpipe.design.schedule import draw_schedule
from rlpipe.errors import InputError
from rlpipe.estimators import ESTIMATORS, estimate
from rlpipe.estimators.amortised.abc import summaries
from rlpipe.estimators.amortised.history import BANK, OUTCOME, Features
from rlpipe.estimators.amortised.prior import SubjectPrior
from rlpipe.estimators.individual.cells import subject_designs
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study
from rlpipe.studies.fit.tables import fit_tables
from rlpipe.tasks import TASKS

PRIORS = {"alpha": {"prior": "beta(2, 2)"}, "tau": {"prior": "gamma(3, scale=1.5)"}}
DENSITIES = stats.beta(2, 2), stats.gamma(3, scale=1.5)
SETTINGS = {"abc": Fit(method="abc", n_sim=12_000), "rnn": Fit(method="rnn", n_sim=8000)}
QUICK = {"method": "abc", "n_sim": 1000}
N_SUBJECTS, N_SETS = 20, 100
SHORT = np.arange(N_SUBJECTS) % 2 == 1
COLOURS = ["Red", "Green", "Blue"]
LATENT = {
    "family": "td",
    "columns": {},
    "data_keys": {"layout": "multirl"},
    "model": {"options": {"cues": COLOURS}},
}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def uneven():
    """Half the subjects have 25 trials. The others have two sessions of 60, and miss some."""
    frame = simulated_learners(N_SUBJECTS, 120, task="reversal")
    frame = frame.filter((pl.col("id") % 2 == 1) | (pl.col("trial") <= 25))
    missed = (pl.col("id") % 2 == 1) & (pl.col("trial") % 17 == 0)
    frame = frame.with_columns(session=(pl.col("trial") - 1) // 60, choice=pl.when(~missed).then("choice"))
    model, rng = build(frame, PRIORS), np.random.default_rng(0)
    truth = torch.from_numpy(np.stack([density.rvs((N_SETS, N_SUBJECTS), rng) for density in DENSITIES], 2))
    return model, truth, model.simulate(predictors(truth), range(1, N_SETS + 1), 1)


def predictors(values):
    return torch.stack([values[..., 0].logit(), values[..., 1].log()], -1)


def correlations(found, truth):
    return np.array([np.corrcoef(found[..., k, 0].ravel(), truth[..., k].ravel())[0, 1] for k in range(2)])


def shared_responses(n_subjects=6, n_trials=60):
    """Three colours, each shown with one of two directions, so that two always share theirs."""
    rng, n = np.random.default_rng(0), n_subjects * n_trials
    directions = rng.choice(["Up", "Down"], (3, n))
    objects = {f"Object_{k + 1}": [f"{colour}_{d}" for d in directions[k]] for k, colour in enumerate(COLOURS)}
    payoffs = {f"Reward_{k + 1}": rng.binomial(1, chance, n) for k, chance in enumerate((0.8, 0.4, 0.1))}
    keys = {"Subject": np.arange(n) // n_trials, "Block": 1}
    return pl.DataFrame(keys | objects | payoffs | {"Action": directions[0]})


@pytest.mark.parametrize(("method", "allowed"), [("abc", 0.1), ("rnn", 0.05)])
def test_they_recover_nearly_as_map_does_and_cover_short_and_long_subjects(uneven, method, allowed):
    model, truth, simulated = uneven
    state = torch.get_rng_state()
    found, by_map = (
        estimate(model, Likelihood(model, simulated), settings, 1).subjects
        for settings in (SETTINGS[method], Fit(method="map"))
    )
    assert torch.equal(state, torch.get_rng_state())
    assert (correlations(found, truth) > correlations(by_map, truth) - allowed).all()
    held = ((found[..., 1] < truth) & (truth < found[..., 2])).double()
    for group in (SHORT, ~SHORT):
        np.testing.assert_allclose(held[:, group].mean((0, 1)), 0.95, atol=0.03)


@pytest.mark.parametrize("method", SETTINGS)
def test_intervals_are_near_those_of_the_exact_posterior(uneven, method):
    model, _, simulated = uneven
    data = Likelihood(model, {role: x[:5] for role, x in simulated.items()})
    shares = (np.arange(60) + 0.5) / 60  # cells of equal prior weight
    grid = torch.cartesian_prod(*(torch.from_numpy(density.ppf(shares)) for density in DENSITIES))
    units = torch.arange(5 * N_SUBJECTS)
    weights = data(units, predictors(grid).T.expand(len(units), -1, -1))[0].softmax(1).view(-1, 60, 60)
    found = estimate(model, data, SETTINGS[method], 1).subjects.flatten(0, 1)
    for k, density in enumerate(DENSITIES):
        below = np.pad(weights.sum(2 - k).cumsum(1), ((0, 0), (1, 0)))
        ends = zip(density.cdf(found[:, k]), below, strict=True)
        reached = np.array([np.interp(own, np.linspace(0, 1, 61), exact) for own, exact in ends])
        assert (np.median(abs(reached - [0.5, 0.025, 0.975]), 0) < [0.15, 0.025, 0.025]).all()
        assert (reached[:, 2] - reached[:, 1]).mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("method", SETTINGS)
def test_a_data_set_is_fitted_alike_in_any_batch_without_learning_again(uneven, method, monkeypatch):
    model, _, simulated = uneven
    together = estimate(model, Likelihood(model, {role: x[:4] for role, x in simulated.items()}), SETTINGS[method], 1)
    monkeypatch.delattr(type(model), "simulate")
    alone = estimate(model, Likelihood(model, {role: x[2:3] for role, x in simulated.items()}), SETTINGS[method], 1)
    assert torch.equal(alone.subjects[0], together.subjects[2])


@pytest.mark.parametrize("method", SETTINGS)
def test_the_seed_decides_the_result(method):
    frame = random_trials()
    first, again, other = (
        fit_tables(build(frame), Fit(method=method, n_sim=1000), seed)[0]["subjects"] for seed in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)


@given(st.integers(0, 1000))
def test_the_bank_of_learners_matches_a_plain_loop(seed):
    model = build(frame := random_trials(seed))
    seen = Features(Likelihood(model)).histories()
    assert seen.lengths.tolist() == frame["id"].unique_counts().to_list()
    for k, (_, up, down, decay) in (item for item in enumerate(BANK) if item[1][0] == OUTCOME):
        expected = []
        for session in frame.partition_by("id", "session"):
            values = [0.0, 0.0]
            for choice, *payoffs in session.select(pl.col("choice") - 1, "pay1", "pay2").rows():
                expected.append(values[choice] - sum(values) / 2)
                news = np.arcsinh(payoffs[choice] / model.layout.payoff_scale) - values[choice]
                values[choice] += (up if news > 0 else down) * news
                values[1 - choice] *= 1 - decay
        np.testing.assert_allclose(seen.trials[:, k], expected, atol=2e-3)


def test_a_subjects_summaries_ignore_the_other_subjects():
    seen = Features(Likelihood(build(random_trials(n_subjects=12, longest=40)))).histories()
    own = zip(seen.trials.split(seen.lengths.tolist()), seen.lengths.split(1), strict=True)
    alone = torch.cat([summaries(type(seen)(trials, length, seen.n_signals)) for trials, length in own])
    torch.testing.assert_close(summaries(seen), alone, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("prior", ["beta(0.5, 3)", "uniform(0, 1)", "normal(0.9, 0.5)"])
def test_values_are_drawn_from_the_prior_within_the_range(prior):
    model = build(random_trials(), {"alpha": {"prior": prior}, "tau": 2})
    shares = torch.linspace(0.01, 0.99, 50, dtype=torch.float64)
    drawn = SubjectPrior.of(model, subject_designs(model, "abc")).terms(torch.special.ndtri(shares)[:, None])
    exact = {"b": stats.beta(0.5, 3), "u": stats.uniform(), "n": stats.truncnorm(-1.8, 0.2, 0.9, 0.5)}[prior[0]]
    np.testing.assert_allclose(drawn[:, 0].sigmoid(), exact.ppf(shares), atol=1e-5)


@pytest.mark.parametrize("family", ["rlddm", "ts_par7", "gng_m3", "pst_Q", "igt_orl", "rstd", "biased_random"])
def test_every_parameter_of_each_kind_of_family_is_learned_nearly_as_its_likelihood_allows(family):
    config = load_config(family_study(family), ["task.n_subjects=5", "task.n_trials=120"])
    (model,) = Study(config, FUSED).models.values()
    prior, rng = SubjectPrior.of(model, subject_designs(model, "abc")), np.random.default_rng(0)
    truth, points = (prior.terms(torch.from_numpy(rng.normal(size=(n, len(prior.quantiles))))) for n in (500, 1000))
    data = Likelihood(model, model.simulate(truth.view(100, 5, -1), range(1, 101), 1))
    found = estimate(model, data, Fit(method="abc", n_sim=6000), 1)
    exact = data.values(torch.arange(500), points.T.expand(500, -1, -1)).softmax(1) @ points  # posterior means
    learned, allowed = (stats.pearsonr(x, truth).statistic for x in (found.coefficients.flatten(0, 1), exact))
    assert (learned > allowed - 0.15).all()
    lower, upper = found.subjects[..., 1], found.subjects[..., 2]
    natural = model.to_natural(truth.view(100, 5, -1))
    assert float(((lower < natural) & (natural < upper)).double().mean()) == pytest.approx(0.95, abs=0.03)


def test_an_effect_within_subjects_is_found_with_its_cells():
    truth = {"alpha": 0.4, "tau": {"value": 1.5, "effects": {"after_reversal": 1.5}}}
    parameters = {"alpha": 0.4, "tau": "~ after_reversal"}
    frame = simulated_learners(20, 160, truth=truth, parameters=parameters, task="reversal")
    tables = fit_tables(build(frame, parameters), Fit(method="abc", n_sim=3000), 1)[0]
    medians = tables["cells"].group_by("cell").agg(pl.median("estimate")).sort("cell")["estimate"]
    assert medians[0] > 2 * medians[1]  # after, then before


def test_a_task_pays_where_the_data_cannot():
    model = build(simulated_learners(4, 60), columns=COLUMNS | {"reward": "pay1"})
    model.payoffs = partial(draw_schedule, TASKS["bandit2arm"]())
    assert fit_tables(model, Fit(**QUICK), 1)[0]["priors"]["correlation"].min() > 0.5


def test_a_subject_unlike_any_simulation_is_flagged():
    frame = simulated_learners(8, 100)
    frame = frame.with_columns(choice=pl.when(id=3).then(1 + pl.col("trial") % 2).otherwise("choice"))
    fits = fit_tables(build(frame), Fit(**QUICK), 1)[0]["fits"]
    assert fits.filter("unlike_simulations")["subject"].to_list() == ["3"]


def test_simulations_do_not_give_away_the_hidden_cue():
    model = build(shared_responses(), **LATENT)
    simulated = model.simulate(torch.zeros(2, 6, 2, dtype=torch.float64), [1, 2], 1)
    whole, bare = (Features(Likelihood(model, x)).histories() for x in (simulated, {"choice": simulated["choice"]}))
    assert torch.equal(whole.trials, bare.trials)


def test_a_model_with_no_likelihood_goes_through_every_stage(tmp_path):
    sections = {"fit": QUICK, "simulate": {"n_sim": 5}, "recovery": {"n_rep": 10}, "output": str(tmp_path / "out")}
    results = rlpipe.run(study(shared_responses(), **LATENT, **sections), threads=1)
    assert results.fits.select("loglik", "aic", "bic", "pseudo_r2", "accuracy").count().row(0) == (0,) * 5
    assert "trace" not in results and not results.failures
    beta = results.subjects.filter(parameter="beta")["estimate"]
    assert (beta > 5).all()  # they always answered for the best colour
    assert results.recovery.filter(kind="subject")["estimate"].is_finite().all()
    assert "approximate Bayesian computation" in (tmp_path / "out/report.html").read_text()


def test_fixed_parameters_and_separate_fits_work():
    assert fit(shared_responses(), {"alpha": 0.3, "beta": 2}, **LATENT, fit=QUICK).fits["n_par"].sum() == 0
    frame = simulated_learners(4, 40).with_columns(day=pl.col("trial") > 20)
    results = fit(frame, fit=QUICK | {"by": "day"})
    assert results.subjects.height == 16 and results.priors.height == 2 and "day" in results.draws


@pytest.mark.parametrize(
    ("keys", "settings", "message"),
    [
        ({"columns": COLUMNS | {"reward": "pay1"}}, {}, "each option a payoff column"),
        ({}, {"n_sim": 50}, "so few"),
        ({}, {"draws": 20}, "keeps from 100"),
        ({}, {"intervals": "profile"}, r"Use auto\."),
        ({"parameters": {"alpha": {"formula": "~ x", "prior": "beta(2, 2)"}}}, {}, "link scale"),
        ({"parameters": {"alpha": {"prior": {"slope": "normal(0, 1)"}}}}, {}, "no term 'slope'"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_fit(keys, settings, message):
    with pytest.raises(InputError, match=message):
        ESTIMATORS["abc"].check(build(random_trials(), **keys), Fit(method="abc", **settings))
