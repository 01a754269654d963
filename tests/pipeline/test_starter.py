import numpy as np
import polars as pl
import pytest
from scipy.io import savemat
from support import simulated_learners
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app
from rlpipe.config import load_config
from rlpipe.errors import InputError
from rlpipe.pipeline.starter import init

RECEIVED = pl.when(choice=1).then("pay1").otherwise("pay2")


@pytest.fixture(scope="module")
def trials():
    return simulated_learners(4, 30)


def proposed(tmp_path, frame, **keys):
    frame.write_csv(tmp_path / "trials.csv")
    made = init(tmp_path / "trials.csv", tmp_path / "study.yaml", **keys)
    return load_config(made.path).data, made.doubts


def relabelled(*labels):
    return pl.col("choice").replace_strict([1, 2], labels)


def test_the_config_runs_from_another_folder_and_is_never_overwritten(trials, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trials.rename({"id": "Participant ID"}).write_csv("my #1 trials.csv", separator=";")
    command = ["init", "my #1 trials.csv", "--out", "configs/a.yaml"]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert rlpipe.fit("configs/a.yaml", save=False, threads=1).fits["n_obs"].item() == 120
    (config := tmp_path / "configs/a.yaml").write_text("mine")
    assert CliRunner().invoke(app, command).exit_code == 2 and config.read_text() == "mine"


def test_it_asks_which_label_goes_with_which_payoff(trials, tmp_path):
    frame = trials.with_columns(relabelled("j", "f"))
    with pytest.raises(InputError, match=r"--set data\.choices"):
        proposed(tmp_path, frame)
    assert not (tmp_path / "study.yaml").exists()
    assert proposed(tmp_path, frame, overrides=["data.choices=[j,f]"])[0].choices == ["j", "f"]


def test_the_payoffs_received_tell_the_order(trials, tmp_path):
    assert proposed(tmp_path, trials.with_columns(relabelled(1, 0), outcome=RECEIVED))[0].choices == [1, 0]


def test_so_do_the_names_of_the_columns(trials, tmp_path):
    frame = trials.with_columns(relabelled("Right", "Left")).rename({"pay1": "R_reward", "pay2": "L_reward"})
    data, _ = proposed(tmp_path, frame)
    assert dict(zip(data.choices, data.columns.reward, strict=True)) == {"Left": "L_reward", "Right": "R_reward"}


@pytest.mark.parametrize(("labels", "code"), [((1, 2), 0), ((0, 1), -1), (("true", "no"), "time out")])
def test_a_rare_code_is_proposed_as_missing_aloud(trials, tmp_path, labels, code):
    choice = pl.when(trial=3).then(pl.lit(code)).otherwise(relabelled(*labels))
    data, doubts = proposed(tmp_path, trials.select("id", "trial", choice=choice, reward=RECEIVED))
    assert data.missing == [code] and "on 4 of 120 rows" in doubts[0]


def test_a_common_zero_may_be_an_option(trials, tmp_path):
    frame = trials.select("id", choice=pl.col("trial") % 3, reward=RECEIVED)
    with pytest.raises(InputError, match="whether 0 in 'choice' means no response"):
        proposed(tmp_path, frame)
    assert proposed(tmp_path, frame, overrides=["data.missing=[]"])[0].choices == [0, 1, 2]


@pytest.mark.parametrize(("slip", "where"), [("Left.", pl.col("id") == 2), ("lfet", pl.int_range(pl.len()) == 5)])
def test_a_slip_does_not_become_an_option(trials, tmp_path, slip, where):
    choice = pl.when(where).then(pl.lit(slip)).otherwise(relabelled("left", "right"))
    with pytest.raises(InputError, match="rare or alike"):
        proposed(tmp_path, trials.select("id", choice=choice, reward=RECEIVED))


def test_a_context_that_was_named_stands_where_trial_numbers_restart_with_it(trials, tmp_path):
    frame = trials.select("id", "choice", trial=pl.col("trial") % 15, pair=pl.col("trial") // 15, reward=RECEIVED)
    columns = proposed(tmp_path, frame, overrides=["data.columns.context=pair"])[0].columns
    assert (columns.context, columns.session) == ("pair", "pair")


def test_gains_that_were_named_may_be_a_list_whose_order_is_never_guessed(trials, tmp_path):
    frame = trials.select(
        "id", relabelled("j", "f"), X="pay1", Y="pay2", lost_x=-pl.col("pay2"), lost_y=-pl.col("pay1")
    )
    named = ["data.columns.gain=[x,y]", "data.columns.loss=[lost_x,lost_y]"]
    with pytest.raises(InputError, match="which of 'f', 'j' goes with each"):
        proposed(tmp_path, frame, overrides=named)
    assert proposed(tmp_path, frame, overrides=[*named, "data.choices=[j,f]"])[0].choices == ["j", "f"]


def test_numbers_are_not_paired_with_sides_unless_the_outcomes_tell(trials, tmp_path):
    frame = trials.with_columns(outcome=RECEIVED).rename({"pay1": "reward_right", "pay2": "reward_left"})
    with pytest.raises(InputError, match="which of 1, 2 goes with each"):
        proposed(tmp_path, frame.drop("outcome"))
    data, _ = proposed(tmp_path, frame)
    assert dict(zip(data.choices, data.columns.reward, strict=True)) == {1: "reward_right", 2: "reward_left"}


@pytest.mark.parametrize("code", [9, 1.5, 3, "slow"])
def test_a_rare_code_is_not_a_third_arm(trials, tmp_path, code):
    missed = pl.col("trial").is_in([3, 9])
    choice, reward = pl.when(missed).then(pl.lit(code)).otherwise("choice"), pl.when(missed).then(0).otherwise(RECEIVED)
    with pytest.raises(InputError, match=r"rare or alike.*data\.missing"):
        proposed(tmp_path, trials.select("id", choice=choice, reward=reward))


@pytest.mark.parametrize("slots", [("arm_left", "arm_right"), ("leftImage", "rightImage"), ("stim1", "stim2")])
def test_columns_that_show_the_options_are_used(trials, tmp_path, slots):
    shown = dict(zip(slots, (pl.col("trial") % 4 + 1, (pl.col("trial") + 1) % 4 + 1), strict=True))
    frame = trials.with_columns(relabelled(0, 1), feedback=RECEIVED, **shown)
    data, _ = proposed(tmp_path, frame)
    assert (data.columns.shown, data.choices) == (list(slots), [0, 1])
    assert "family: pst_Q" in (tmp_path / "study.yaml").read_text()


def test_two_steps_are_not_taken_for_a_bandit(trials, tmp_path):
    chances = {f"reward_{state}_{arm}": 0.1 * state + 0.2 * arm for state in (1, 2) for arm in (1, 2)}
    second = {"choice2": pl.col("trial") % 2 + 1, "reward": RECEIVED}
    frame = trials.select("id", choice1="choice", final_state="choice", **second, **chances)
    with pytest.raises(InputError, match="which state the second choice"):
        proposed(tmp_path, frame.rename({"final_state": "reached"}), overrides=["data.columns.choice=choice1"])
    columns = proposed(tmp_path, frame, overrides=["data.columns.choice=choice1"])[0].columns
    assert (columns.state2, columns.choice2, columns.reward) == ("final_state", "choice2", "reward")


def test_chances_of_a_reward_are_not_payoffs(trials, tmp_path):
    frame = trials.select("id", "choice", reward1=0.7, reward2=0.3, outcome=RECEIVED)
    assert proposed(tmp_path, frame)[0].columns.reward == "outcome"


def test_each_entry_of_a_struct_array_is_a_subject(trials, tmp_path):
    people = [own.select("choice", reward=RECEIVED).to_dict(as_series=False) for own in trials.partition_by("id")]
    savemat(tmp_path / "a.mat", {"people": np.array(people)})
    made = init(tmp_path / "a.mat", tmp_path / "study.yaml")
    assert "4 subject(s)" in made.text and "subject is '_entry'" in made.doubts[0]


def test_psychopy(trials, tmp_path):
    named = {"trials.thisN": pl.col("trial") - 1, "trials.thisIndex": pl.col("trial") * 7 % 30}
    frame = trials.select(
        relabelled("left", "right").alias("key_resp.keys"), participant="id", reward=RECEIVED, **named
    )
    instructions = pl.DataFrame({"ready.keys": "space", "participant": [1, 2, 3, 4]})
    data, _ = proposed(tmp_path, pl.concat([instructions, frame], how="diagonal_relaxed"))
    assert (data.columns.choice, data.columns.trial) == ("key_resp.keys", "trials.thisN")
    assert "4 subject(s), 120 trials, 0 of them missed" in (tmp_path / "study.yaml").read_text()


def test_e_prime(trials, tmp_path):
    named = {"Stimulus.CRESP": 1, "Stimulus.RESP": "choice", "Stimulus.ACC": pl.col("choice") % 2}
    frame = trials.select(Subject="id", Session=1, Trial="trial", Outcome=RECEIVED, **named)
    assert proposed(tmp_path, frame)[0].columns.choice == "Stimulus.RESP"


def test_decks_are_the_iowa_task(trials, tmp_path):
    deck = pl.col("trial") % 4 + 1
    proposed(tmp_path, trials.select("id", deck=deck, gain=40 + 20 * deck, loss=-250 * pl.col("pay1")))
    assert "family: igt_pvl_delta" in (tmp_path / "study.yaml").read_text()


def test_a_file_for_each_subject(trials, tmp_path):
    for (subject,), own in trials.group_by("id"):
        own.drop("id").write_csv(tmp_path / f"s{subject}.csv")
    made = init(tmp_path / "s*.csv", tmp_path / "study.yaml")
    assert rlpipe.validate(made.path, save=False).run["models"]["bandit2arm_delta"]["n_subjects"] == 4


@pytest.mark.parametrize(
    ("file", "family", "n_missed"),
    [
        ("ahn2014_igt/IGTdata_heroin.txt", "igt_pvl_delta", 0),
        ("chase2024_mice/data_female_ns2.mat", "bandit2arm_delta", 661),
        ("hbayesdm/gng_exampleData.txt", "gng_m3", 0),
        ("hbayesdm/igt_exampleData.txt", "igt_pvl_delta", 0),
        ("hbayesdm/pst_exampleData.txt", "pst_Q", 0),
        ("multirl/TAB.csv", "td", 0),
        ("nussenbaum2020_twostep/online_data_for_matlab.txt", "ts_par7", 690),
    ],
)
def test_real_data(shared, tmp_path, file, family, n_missed):
    made = init(shared / "data" / file, tmp_path / "study.yaml")
    assert rlpipe.validate(made.path, save=False).run["models"][family]["n_missed"] == n_missed
