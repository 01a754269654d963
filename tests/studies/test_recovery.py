import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import logit
from support import COLUMNS, CORRELATED, ONE_EFFECT, POOLED, simulated_learners, study

import rlpipe
from rlpipe.draws import uniform
from rlpipe.studies.recovery.coverage import coverage_table

RECEIVED = COLUMNS | {"reward": "got"}


def on_task(n_rep, model=(), **task):
    task = {"name": "bandit2arm", "n_subjects": 12, "n_trials": 40, **task}
    entry = {"family": "bandit2arm_delta", "parameters": ONE_EFFECT, **dict(model)}
    return {"task": task, "models": {"m": entry}, "recovery": {"n_rep": n_rep}, "fit": {"intervals": "wald"}}


def received_only(frame):
    return frame.with_columns(got=2 * pl.when(choice=1).then("pay1").otherwise("pay2") - 1).drop("pay1", "pay2")


def test_draws_are_uniform_and_independent_across_keys():
    draws = uniform(1, "test", np.arange(200)[:, None], np.arange(200))
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    for other in (draws.T[::-1], np.roll(draws, 1, 0), uniform(2, "test", np.arange(200)[:, None], np.arange(200))):
        assert abs(np.corrcoef(draws.ravel(), other.ravel())[0, 1]) < 0.02


def test_the_reversal_task_pays_as_described():
    frame = simulated_learners(200, 41, task="reversal")
    assert frame.filter(after_reversal="before")["trial"].max() == 20
    shares = frame.group_by("after_reversal").agg(pl.col("pay1", "pay2").mean()).sort("after_reversal")
    np.testing.assert_allclose(shares.select("pay1", "pay2"), [[0.7, 0.3], [0.3, 0.7]], atol=0.025)
    assert abs(frame.filter(after_reversal="before").select(pl.corr("pay1", "pay2")).item()) < 0.05


def test_a_replicate_depends_only_on_the_seed_and_its_number():
    few = rlpipe.recover(on_task(3), save=False, threads=1).recovery
    many = rlpipe.recover(on_task(100), save=False, threads=2).recovery
    assert_frame_equal(few, many.filter(pl.col("rep") <= 3), abs_tol=1e-5, rel_tol=1e-3)
    other = rlpipe.recover(on_task(3), save=False, seed=2).recovery
    assert (few["estimate"] != other["estimate"]).all()


def test_subjects_are_drawn_from_the_truth_even_where_the_model_has_no_such_spread():
    truth = {"alpha": {"value": 0.2, "sd": 0.8}, "tau": {"value": 2, "sd": 0.4}}
    model = {"parameters": POOLED, "truth": truth, "truth_cor": [["tau", "alpha", -0.6]]}
    rows = rlpipe.recover(on_task(20, model, n_subjects=200, n_trials=5), save=False).recovery
    alpha = logit(rows.filter(kind="subject", parameter="alpha")["truth"].to_numpy())
    tau = np.log(rows.filter(kind="subject", parameter="tau")["truth"])
    found = [alpha.mean(), alpha.std(), tau.mean(), tau.std(), np.corrcoef(alpha, tau)[0, 1]]
    np.testing.assert_allclose(found, [logit(0.2), 0.8, np.log(2), 0.4, -0.6], atol=0.04)


def test_a_bare_number_has_no_spread_and_so_no_correlation():
    model = {"parameters": CORRELATED, "truth": {"alpha": {"value": 0.5, "sd": 0.7}, "tau": 1}}
    assert rlpipe.recover(on_task(2, model), save=False).coverage["truth"].to_list() == [0, 0, 0.7, 0, None]


def test_coverage_counts_failures_and_leaves_them_out():
    recovery = pl.DataFrame(
        {"estimate": [1.0, 2.0, 6.0, 99.0], "status": ["converged"] * 3 + ["flat"], "truth": 2.0, "kind": "fixed"}
    ).with_columns(
        model=1, subject=None, parameter=1, term=1, lower=pl.col("estimate") - 1.5, upper=pl.col("estimate") + 1.5
    )
    row = coverage_table(recovery.lazy(), 4).row(0, named=True)
    wilson = stats.binomtest(2, 3).proportion_ci(method="wilson")
    expected = {"mean": 3, "bias": 1, "mcse": (7 / 3) ** 0.5, "rmse": (17 / 3) ** 0.5, "coverage": 2 / 3}
    expected |= {"wilson_lower": wilson.low, "wilson_upper": wilson.high, "n_rep": 4, "n_failed": 1}
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_default_intervals_cover_for_the_population_and_for_subjects():
    config = on_task(300, n_subjects=40, n_trials=20) | {"fit": {}}
    results = rlpipe.recover(config, save=False)
    assert results.coverage["n_failed"].max() <= 3
    assert results.coverage["wilson_upper"].min() > 0.93
    subjects = results.recovery.filter(kind="subject", parameter="alpha")
    assert 0.92 < subjects.select(pl.col("truth").is_between("lower", "upper").mean()).item() < 0.98


def test_with_data_the_truth_is_the_fit_and_subjects_can_be_added():
    frame = simulated_learners(10).with_columns(group=pl.col("id") % 2)
    config = study(frame, {"alpha": "~ group + (1 | id)", "tau": "~ 1"}, recovery={"n_rep": 2, "n_subjects": 25})
    results = rlpipe.recover(config, save=False)
    assert results.coverage["truth"].to_list() == pytest.approx(results.estimates["estimate"].to_list())
    assert results.recovery["subject"].drop_nulls().n_unique() == 25


def test_simulations_keep_the_labels_the_schedule_and_the_misses():
    frame = simulated_learners(6).with_columns(
        choice=pl.when(pl.col("trial") != 3).then(pl.col("choice").replace_strict({1: "left", 2: "right"}))
    )
    config = study(frame, POOLED, data_keys={"choices": ["left", "right"]}, simulate={"n_sim": 3})
    simulations = rlpipe.simulate(config, save=False).simulations
    assert simulations.columns == ["model", "sim", *frame.columns]
    for sim in simulations.partition_by("sim"):
        assert_frame_equal(sim.drop("model", "sim", "choice"), frame.drop("choice"))
        assert sim["choice"].is_null().to_list() == frame["choice"].is_null().to_list()
        assert set(sim["choice"].drop_nulls()) == {"left", "right"}


def test_replay_reproduces_the_behaviour_that_the_model_generated():
    frame = simulated_learners(60, 50)
    replay = rlpipe.simulate(study(frame), save=False).replay
    shares = replay.filter(statistic="choice share")
    assert shares["observed"][0] == pytest.approx((frame.filter(pl.col("trial") <= 2)["choice"] == 1).mean())
    assert replay.select(pl.col("observed").is_between("lower", "upper").mean()).item() > 0.85


def test_a_task_beside_data_pays_on_their_scale():
    config = study(received_only(simulated_learners()), POOLED, columns=RECEIVED, task={"name": "bandit2arm"})
    simulations = rlpipe.simulate(config | {"simulate": {"n_sim": 10}}, save=False).simulations
    assert set(simulations["got"]) == {-1, 1}
    np.testing.assert_allclose(
        simulations.group_by("choice").agg(pl.mean("got")).sort("choice")["got"], [0.4, -0.4], atol=0.05
    )


def test_a_task_beside_data_can_resize_the_recovery_design():
    frame = received_only(simulated_learners(8, task="reversal")).cast({"after_reversal": pl.String})
    formulas = {"alpha": "~ after_reversal + age", "tau": "~ 1"}
    task = {"name": "reversal", "n_subjects": 16, "n_trials": 400}
    config = study(
        frame.with_columns(age=pl.col("id") % 3), formulas, columns=RECEIVED, task=task, recovery={"n_rep": 20}
    )
    results = rlpipe.recover(config, save=False)
    assert results.coverage["truth"].to_list() == pytest.approx(results.estimates["estimate"].to_list())
    assert (results.coverage["rmse"] < results.estimates["se"]).all()
