import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FUSED, study

import rlpipe
from rlpipe.config import load_config
from rlpipe.design.schedule import draw_schedule
from rlpipe.errors import InputError
from rlpipe.pipeline.study import Study


def played(family="banditNarm_delta", **task):
    return Study(load_config({"task": {"name": "custom", **task}, "models": {"m": {"family": family}}}), FUSED)


def payoffs(**task):
    """[subject, trial, option]"""
    frame = played(**task).table.frame
    return frame.select("^pay.$").to_numpy().reshape(frame["id"].n_unique(), frame.height // frame["id"].n_unique(), -1)


def test_chances_pass_along_at_each_reversal():
    paid = payoffs(p=[0.9, 0.5, 0.1], payoffs=[-1, 1], reversals=[10, 20], n_trials=30, n_subjects=300)
    expected = [[0.8, 0, -0.8], [-0.8, 0.8, 0], [0, -0.8, 0.8]]
    np.testing.assert_allclose(paid.reshape(300, 3, 10, 3).mean((0, 2)), expected, atol=0.06)


def test_each_block_has_new_means():
    paid = payoffs(means=["normal(0, 10)", 5], sd=[0, 2], block_length=10, n_trials=50, n_subjects=200)
    blocks = paid[:, :, 0].reshape(1000, 10)
    assert (blocks == blocks[:, :1]).all() and len(set(blocks[:, 0])) == 1000
    assert (blocks.std(), paid[:, :, 1].std()) == pytest.approx((10, 2), rel=0.07)


def test_a_walk_turns_back_at_the_ends_of_its_range():
    walks = payoffs(means=[0.5, 0.7], sd_walk=0.025, range=[0.25, 0.75], n_trials=400)
    assert walks[:, 0].tolist() == [pytest.approx([0.5, 0.7])] * 40
    assert 0.25 < walks.min() < 0.251 and 0.749 < walks.max() < 0.75
    assert np.diff(walks, axis=1).std() == pytest.approx(0.025, rel=0.05)


def test_shuffled_options_keep_their_place_for_a_session():
    paid = payoffs(means=[1, 2, 3], shuffle=True, n_trials=5, n_subjects=100)
    assert (paid == paid[:, :1]).all() and len({tuple(first) for first in paid[:, 0]}) == 6


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=4, unique=True))
def test_a_replicate_depends_only_on_its_number(reps):
    keys = {"p": ["beta(2, 2)", 0.3], "sd_walk": 0.1, "shuffle": True, "every": 3, "block_length": 4}
    found = played(n_subjects=3, n_trials=12, **keys)
    alone, among = (draw_schedule(found.task_for("m"), found.models["m"].trials, r, 1) for r in (reps[-1:], reps))
    assert all((alone[name][0] == among[name][-1]).all() for name in alone)


def test_a_session_starts_anew_for_a_model_that_ignores_it():
    frame = pl.DataFrame({"id": 1, "day": [1] * 4 + [2] * 4, "trial": range(8), "choice": [1, 2] * 4, "r": [0, 1] * 4})
    columns = {"subject": "id", "session": "day", "trial": "trial", "reward": "r"}
    task = {"name": "reversal", "p": [1, 0]}
    found = Study(load_config(study(frame, columns=columns, model={"columns": {"session": None}}, task=task)), FUSED)
    schedule = draw_schedule(found.task_for("m"), found.models["m"].trials, [1], 1)
    assert schedule["reward_0"][0].tolist() == [1, 1, 0, 0] * 2


def test_ones_own_table_is_given_to_every_subject(tmp_path):
    (path := tmp_path / "design.csv").write_text("t,pay1,pay2,frame,Choice\n2,5,6,loss,\n1,3,4,gain,\n3,7,8,gain,\n")
    trials = {"path": str(path), "columns": {"trial": "t"}}
    found = played(trials=trials, means=["pay1", "pay2"], n_subjects=4, groups={"g": ["x", "y"]})
    rows = found.table.frame.select("id", "g", "frame", "pay1_drawn").rows()
    assert rows[3:6] == [(2, "y", "gain", 3), (2, "y", "loss", 5), (2, "y", "gain", 7)] and len(rows) == 12
    assert load_config(found.config.resolved()).task == found.config.task


def test_ones_own_table_may_hold_the_stimuli():
    table = pl.DataFrame({"who": ["b", "b", "a"], "x": ["A", "B", "A"], "y": ["B", "A", "B"]})
    trials = {"path": table, "columns": {"subject": "who", "shown": ["x", "y"]}}
    frame = played("pst_Q", name="pst", p={"A": 1, "B": 0}, trials=trials).table.frame
    assert frame.select("who", "pay1").rows() == [("b", 1), ("b", 0), ("a", 1)] and "left" not in frame


def test_payoffs_around_means_in_the_data(shared):
    columns = {"subject": "subject", "session": "block", "trial": "trial"}
    task = {"name": "custom", "means": ["mu1", "mu2"], "sd": 10**0.5, "round": True}
    path = shared / "data/gershman2018_bandit/data2.csv"
    config = study(path, {"alpha": 0.6, "tau": 0.3}, columns=columns, task=task, simulate={"n_sim": 2})
    noise = pl.col("reward") - pl.when(choice=1).then("mu1").otherwise("mu2")
    simulated = rlpipe.simulate(config, save=False, threads=1).simulations.select(noise).to_series()
    assert (simulated.mean(), simulated.std()) == pytest.approx((0, (10 + 1 / 12) ** 0.5), abs=0.08)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({}, "Give either `p`"),
        ({"p": [0.5, 80]}, r"task\.p.*option 2 has 80"),
        ({"p": [0.5, 0.2], "sd": 1}, "no meaning"),
        ({"p": [0.5, 0.2], "range": [0, 2]}, "within 0 and 1"),
        ({"means": [1, 2], "range": [3, 0]}, "lowest, highest"),
        ({"p": ["uniform(2, 3)", 0.2]}, "no values between"),
        ({"means": ["mu1", "mu2"]}, "no column 'mu1'"),
        ({"means": [1, 2], "sd": [1, 2, 3]}, "3 numbers for 2"),
        ({"means": [1, 2], "trials": "absent.csv"}, r"task\.trials"),
        ({"means": [1, 2], "trials": {"path": "a.csv", "columns": {"reward": "r"}}}, "makes `reward` itself"),
    ],
)
def test_mistakes(task, message):
    with pytest.raises(InputError, match=message):
        config = {"task": {"name": "custom", **task}, "models": {"m": {"family": "banditNarm_delta"}}}
        rlpipe.validate(config, save=False)


@pytest.mark.parametrize("change", [{"shuffle": True, "block_length": 10}, {"every": 10}])
def test_an_option_takes_its_noise_along_when_it_changes_places(change):
    paid = payoffs(means=[5, 100], sd=[0, 1], n_trials=40, **change)
    assert (paid.min(2) == 5).all() and len(set(paid.argmin(2).ravel())) == 2
    assert paid.max(2).std() == pytest.approx(1, rel=0.1)
