import polars as pl
import pytest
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
        "id", relabelled("j", "f"), J="pay1", F="pay2", lost_j=-pl.col("pay2"), lost_f=-pl.col("pay1")
    )
    named = ["data.columns.gain=[j,f]", "data.columns.loss=[lost_j,lost_f]"]
    with pytest.raises(InputError, match="which of 'f', 'j' goes with each"):
        proposed(tmp_path, frame, overrides=named)
    assert proposed(tmp_path, frame, overrides=[*named, "data.choices=[j,f]"])[0].choices == ["j", "f"]


def test_a_file_for_each_subject(trials, tmp_path):
    for (subject,), own in trials.group_by("id"):
        own.drop("id").write_csv(tmp_path / f"s{subject}.csv")
    made = init(tmp_path / "s*.csv", tmp_path / "study.yaml")
    assert rlpipe.validate(made.path, save=False).run["models"]["bandit2arm_delta"]["n_subjects"] == 4


@pytest.mark.parametrize(
    ("file", "family", "n_missed"),
    [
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
