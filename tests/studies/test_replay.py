from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch
from support import COLUMNS, FUSED, build, random_trials, simulated_learners, study

import rlpipe
from rlpipe.config import Simulate, load_config
from rlpipe.design.schedule import draw_schedule
from rlpipe.errors import InputError
from rlpipe.families import FAMILIES
from rlpipe.pipeline.study import Study
from rlpipe.studies.fit.tables import fitted_coefficients
from rlpipe.studies.replay import free_play as replay
from rlpipe.studies.replay.free_play import Fitted
from rlpipe.studies.replay.one_step import one_step_tables

FIXED = {"alpha": 0.3, "tau": 3}


def played(family, **task):
    task = {"name": FAMILIES[family].task, "n_subjects": 6, "n_trials": 48, **task}
    return Study(load_config({"task": task, "models": {"m": {"family": family}}}), FUSED)


def typical(model):
    values = [model.scales[name].centre for name, _ in model.predictors.coefficients]
    return torch.tensor(values, dtype=torch.float64).expand(len(model.subjects), -1)


def replayed(model, task=None, n_sim=5, **keys):
    return replay.replay_tables(Fitted(model, typical(model)), task, Simulate(n_sim=n_sim, **keys), 1)


def observed(table, statistic, level=None, split=None):
    same = pl.col("level").eq_missing(level) & pl.col("split").eq_missing(split)
    return table.filter(same, statistic=statistic)["observed"].to_list()


def test_two_step_stays_match_a_plain_loop():
    found = played("ts_par7", n_sessions=2, groups={"g": ["a", "b"]})
    rows, stays = found.table.frame.to_dicts(), {}
    for last, row in pairwise(rows):
        if row["trial"] > 1:
            won = last[f"pay{2 * last['state2'] + last['choice2'] - 2}"]
            level = f"after a {'win' if won else 'loss'}, {'common' if last['choice'] == last['state2'] else 'rare'}"
            for split in (None, f"g = {row['g']}"):
                stays.setdefault((f"{level} transition", split), []).append(row["choice"] == last["choice"])
    table = replayed(found.models["m"], by=["g"])["replay"]
    assert len(stays) == 12
    for (level, split), values in stays.items():
        assert observed(table, "stay", level, split) == pytest.approx([np.mean(values)])


def test_staying_follows_the_stimulus_and_not_its_side():
    found = played("pst_Q")
    picked = pl.when(choice=1).then("left").otherwise("right")
    frame = found.table.frame.with_columns(picked=picked, won=pl.when(choice=1).then("pay1").otherwise("pay2"))
    pair = "id", pl.min_horizontal("left", "right")
    frame = frame.with_columns(pl.col("picked", "won").shift().over(*pair).name.prefix("last_"))
    table = replayed(found.models["m"], found.task_for("m"))["replay"]
    win_stay = frame.filter(last_won=1).select((pl.col("picked") == pl.col("last_picked")).mean()).item()
    assert observed(table, "stay", "after a payoff above the mean") == pytest.approx([win_stay])
    assert np.mean(observed(table, "better option")) == pytest.approx(frame["picked"].is_in(["1", "3", "5"]).mean())


def test_blocks_and_response_times():
    found = played("rlddm", block_length=12)
    frame, table = found.table.frame, replayed(found.models["m"])["replay"]
    shares = frame.group_by("block", maintain_order=True).agg((pl.col("choice") == 1).mean())["choice"]
    assert observed(table, "choice share by block", "1") == pytest.approx(shares.to_list())
    slow = frame.filter(choice=2)["rt"].quantile(0.9, "linear")
    assert observed(table, "rt quantile", "90%, choice '2'") == pytest.approx([slow])


@pytest.mark.parametrize("family", ["td", "gng_m3", "banditNarm_4par", "choice_kernel", "rlddm", "ts_par7"])
def test_a_model_reproduces_its_own_data_both_ways(family):
    found = played(family, n_subjects=20)
    model = found.models["m"]
    schedule = draw_schedule(found.task_for("m"), model.trials, [3], 2)
    data = model.simulate(typical(model)[None], [3], 2, schedule)
    table = replay.replay_replicate(Fitted(model, typical(model)), data, found.task_for("m"), Simulate(), 1)
    assert table.select(pl.col("observed").is_between("lower", "upper").mean()).item() > 0.8
    ahead = one_step_tables(Fitted(model, typical(model)), [], 1)["one_step"]
    assert set(ahead["statistic"]) - {"best-paying option"} <= set(table["statistic"]) - {"payoff"}


def test_one_step_draws_follow_the_traced_probabilities():
    frame = simulated_learners(100, 20).with_columns(r=pl.when(choice=1).then("pay1").otherwise("pay2"))
    model = build(frame, FIXED, columns=COLUMNS | {"reward": "r"})
    frame = frame.with_columns(p=model.trace(typical(model))["p"])
    first, stayed = pl.col("choice") == 1, pl.col("choice") == pl.col("choice").shift().over("id")
    shares = frame.group_by("trial", maintain_order=True).agg(
        pl.when(first).then("p").otherwise(1 - pl.col("p")).mean()
    )
    frame = frame.with_columns(stay=pl.when(stayed).then("p").otherwise(1 - pl.col("p")))
    table = one_step_tables(Fitted(model, typical(model)), [], 1)["one_step"]
    np.testing.assert_allclose(table.filter(statistic="choice share")["mean"], shares["p"], atol=0.02)
    expected = frame.filter(pl.col("r").shift().over("id") == 0)["stay"].mean()
    assert table.filter(level="after any other")["mean"].item() == pytest.approx(expected, abs=0.008)


def test_batches_change_nothing_and_only_some_simulations_are_kept(monkeypatch):
    model = build(random_trials())
    whole = replayed(model)
    monkeypatch.setattr(replay, "TRIALS_AT_ONCE", 2 * model.trials.coded.height)
    parts = replayed(model, keep=3)
    assert parts["replay"].equals(whole["replay"])
    assert parts["simulations"].equals(whole["simulations"].filter(pl.col("sim") <= 3))


def test_numbers_are_split_into_thirds_and_behaviour_not_at_all():
    model = build(random_trials(n_subjects=10).with_columns(x=pl.int_range(pl.len()) % 15), FIXED)
    assert replayed(model, by=["X"])["replay"]["split"].drop_nulls().n_unique() == 3
    with pytest.raises(InputError, match="real subject did"):
        replayed(model, by=["choice"])


def test_draws_restore_the_spread_that_shrinkage_took():
    truth = {"alpha": {"value": 0.3, "sd": 1}, "tau": {"value": 3, "sd": 0.5}}
    frame = simulated_learners(400, 30, truth=truth)
    results = rlpipe.fit(study(frame, fit={"intervals": "wald"}), save=False, threads=1)
    model, spreads = build(frame), results.estimates.filter(kind="sd")["estimate"].to_numpy()
    coefficients = fitted_coefficients(model, results.coefficients)
    posteriors = coefficients.new_tensor(results.posteriors["value"].to_numpy()).view(400, 2, -1)
    draws = Fitted(model, coefficients, posteriors).draw(range(50), 1)
    assert (coefficients.std(0).numpy() < 0.85 * spreads).all()
    np.testing.assert_allclose(draws.flatten(0, 1).std(0), spreads, rtol=0.05)


def test_a_replicate_is_replayed_with_a_formula_on_its_row(tmp_path):
    simulated_learners(10, 40).write_csv(path := tmp_path / "trials.csv")
    asked = {"recovery": {"n_rep": 2, "replay": True}, "simulate": {"n_sim": 5}}
    results = rlpipe.recover(study(path, {"alpha": "~ scale(_row)", "tau": "~ 1"}, **asked), save=False)
    assert results.recovery_replay["n_sim"].max() == 5
