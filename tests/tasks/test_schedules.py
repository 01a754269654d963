import numpy as np
import polars as pl
import pytest
from support import FUSED, study

import rlpipe
from rlpipe.config import load_config
from rlpipe.design.schedule import draw_schedule
from rlpipe.errors import InputError
from rlpipe.families import FAMILIES
from rlpipe.pipeline.study import Study


def played(name, family, **task):
    return Study(load_config({"task": {"name": name, **task}, "models": {"m": {"family": family}}}), FUSED)


def frame_of(name, family, n_subjects=200, **task):
    return played(name, family, n_subjects=n_subjects, **task).table.frame


def test_iowa_decks():
    decks = frame_of("igt", "igt_orl").select("^pay.$")
    assert [set(deck) for deck in decks] == [{100, -150}, {100, -1150}, {50, 0}, {50, -200}]
    for deck, expected in zip(decks, [-25, -25, 25, 25], strict=True):
        assert abs(deck.mean() - expected) < 4 * deck.std() / len(deck) ** 0.5


def test_restless_arms_drift_and_start_anew_in_each_session():
    pay = frame_of("bandit4arm_restless", "banditNarm_delta", sd_obs=0, n_sessions=2)["pay1"].to_numpy() - 50
    walks = pay.reshape(400, -1)
    steps = walks[:, 1:] - 0.9836 * walks[:, :-1]
    assert steps.std() == pytest.approx(2.8, abs=0.04)
    assert 19 < abs(walks[:, 0]).max() < 20
    assert abs(np.corrcoef(walks[1:, 0], walks[:-1, -1])[0, 1]) < 0.2


def test_two_step_transitions_and_chances():
    frame = frame_of("twostep", "ts_par7", sd_walk=0, p_reward=[0.9, 0.4, 0.1, 0.6])
    assert (frame["choice"] == frame["state2"]).mean() == pytest.approx(0.7, abs=0.01)
    assert frame.select("^pay.$").mean().row(0) == pytest.approx([0.75, 0.4, 0.25, 0.6], abs=0.01)


def test_gains_and_losses_are_independent():
    frame = frame_of("banditNarm", "banditNarm_4par", n_arms=3)
    assert frame["choice"].max() == 3
    assert [frame["gain3"].mean(), frame["loss3"].mean()] == pytest.approx([0.35, -0.35], abs=0.04)
    assert abs(np.corrcoef(frame["gain1"], frame["loss1"])[0, 1]) < 0.05


def test_serial_reversals():
    runs = frame_of("prl", "prl_ewa", n_trials=30, every=10)["pay1"].to_numpy().reshape(-1, 3, 10)
    assert runs.mean((0, 2)) == pytest.approx([0.6, -0.6, 0.6], abs=0.07)


def test_go_no_go_conditions():
    frame = frame_of("gonogo", "gng_m3", n_stimuli=24)
    assert frame.group_by("id", "cue").len()["len"].unique().to_list() == [10]
    assert frame.group_by("id").agg("cue")["cue"].n_unique() == 200
    means = frame.group_by("valence", "correct").agg(pl.mean("pay1", "pay2")).sort("valence", "correct")
    expected = [[-0.8, -0.2], [-0.2, -0.8], [0.2, 0.8], [0.8, 0.2]]
    np.testing.assert_allclose(means.select("pay1", "pay2"), expected, atol=0.015)


def test_stimuli_keep_their_chances_on_either_side():
    frame = frame_of("pst", "pst_Q", p={"A": 0.9, "B": 0.1, "C": 0.6, "D": 0.5})
    assert set(frame["left"] + frame["right"]) == {"AB", "BA", "CD", "DC"}
    for side, pay in (("left", "pay1"), ("right", "pay2")):
        assert frame.group_by(side).agg(pl.mean(pay)).sort(side)[pay].to_list() == pytest.approx(
            [0.9, 0.1, 0.6, 0.5], abs=0.02
        )


@pytest.mark.parametrize(("name", "family"), {family.task: name for name, family in FAMILIES.items()}.items())
def test_a_replicate_does_not_depend_on_its_batch(name, family):
    found = played(name, family, n_subjects=3, n_trials=12)
    alone, among = (draw_schedule(found.task_for("m"), found.models["m"].trials, reps, 1) for reps in ([5], [4, 5]))
    for role in alone:
        np.testing.assert_array_equal(alone[role][0], among[role][1])
    assert any((payoffs[0] != payoffs[1]).any() for payoffs in among.values())


@pytest.mark.parametrize(
    ("name", "family", "message"),
    [("igt", "bandit2arm_delta", "pays 4 options, but the model has 2"), ("prl", "banditNarm_4par", "no `gain`")],
)
def test_a_task_must_suit_the_family(name, family, message):
    with pytest.raises(InputError, match=message):
        played(name, family)


def test_beside_data_a_task_must_pay_on_their_scale():
    frame = frame_of("igt", "banditNarm_delta", 3, unit=1)
    columns = {"subject": "id", "reward": ["pay1", "pay2", "pay3", "pay4"]}
    with pytest.raises(InputError, match="on their scale with its options: unit"):
        rlpipe.validate(study(frame, {}, "banditNarm_delta", columns, task={"name": "igt"}), save=False)
    rlpipe.validate(study(frame, {}, "banditNarm_delta", columns, task={"name": "igt", "unit": 1}), save=False)


def test_beside_data_a_task_pays_for_their_stimuli():
    frame = frame_of("pst", "pst_Q", 3, p={"A": 1, "B": 0})
    columns = {"subject": "id", "reward": ["pay1", "pay2"], "shown": ["left", "right"]}
    with pytest.raises(InputError, match="'left' holds 'A'"):
        rlpipe.validate(study(frame, {}, "pst_Q", columns, task={"name": "pst"}), save=False)
    found = Study(load_config(study(frame, {}, "pst_Q", columns, task={"name": "pst", "p": {"A": 0, "B": 1}})), FUSED)
    schedule = draw_schedule(found.task_for("m"), found.models["m"].trials, [1], 1)
    np.testing.assert_array_equal(schedule["reward_0"][0], frame["left"] == "B")
