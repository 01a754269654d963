import polars as pl
import pytest

from rlpipe.data import Layout, Needs


def test_jspsych_exports_equal_the_authors_tidy_file(read, shared):
    folder = shared / "data/nussenbaum2020_twostep"
    needs = Needs({"choice": 2, "choice2": 2})
    window = "OVER (PARTITION BY _file, practice_trial ORDER BY _row)"
    raw = read(
        folder / "jspsych/*.csv",
        needs,
        join={"path": str(folder / "mbmf_ages.csv")},
        derive={"choice_1": f"LAG(choice) {window}"},
        filter="practice_trial = 'real' AND trial_stage = '2'",
        columns={"subject": "subject_id", "choice": "choice_1", "choice2": "choice"},
    )
    tidy = read(
        folder / "online_data_for_matlab.txt",
        needs,
        missing=[0],
        columns={"subject": "subject_id", "trial": "trial", "choice": "choice_1", "choice2": "choice_2"},
    )
    assert (tidy.coded.height, tidy.coded["missed"].sum()) == (30_200, 380 + 285)
    ours = raw.coded.drop("unit", "sequence").sort("subject", "trial")
    theirs = tidy.coded.select(ours.columns).join(ours, on="subject", how="semi").sort("subject", "trial")
    assert ours.height == 12 * 200
    assert ours.equals(theirs)
    assert raw.column("age")[0] == 17.1


def test_the_matlab_file_equals_the_long_table(read, shared):
    folder = shared / "data/chase2024_mice"
    roles = {"subject": "animal", "choice": "a", "reward": "r"}
    struct = read(folder / "data_female_ns2.mat", missing=[0], columns=roles | {"session": "_entry"})
    long = read(folder / "female_ns2_long.csv", missing=[0], columns=roles | {"session": "session", "trial": "trial"})
    assert struct.coded.equals(long.coded)
    assert struct.table.select("s", "age").equals(long.table.select("s", "age"))
    assert (long.coded.height, long.coded["missed"].sum(), long.coded["sequence"].max()) == (49_172, 661, 54)


def test_signed_outcomes_blank_times_and_exclusions(read, shared):
    folder = shared / "data/zorowitz2023_gonogo/s1"
    trials = read(
        folder / "pgng.csv",
        join={"path": str(folder / "reject.csv"), "select": "reject"},
        filter="reject = 0",
        choices=[0, 1],
        columns={"trial": "trial", "reward": "outcome"},
    )
    assert trials.coded["scored"].sum() == 110 * 240
    assert set(trials.coded["reward"]) == {-10, -1, 1, 10}


def test_blocks_as_sessions(read, shared):
    trials = read(shared / "data/gershman2018_bandit/data2.csv", columns={"session": "block", "trial": "trial"})
    assert trials.coded["sequence"].max() == 44 * 20 - 1
    assert "only the outcome received" in trials.no_schedule


@pytest.mark.parametrize("task", ["bandit2arm", "prl", "alt", "bandit4arm2", "wcs"])
def test_hbayesdm_files(read, shared, task):
    path = shared / f"data/hbayesdm/{task}_exampleData.txt"
    layout = Layout({"subject": "subjID", "choice": "choice", "reward": "outcome"})
    coded = read(path, Needs({"choice": None}, layouts={"hbayesdm": layout}), layout="hbayesdm").coded
    plain = pl.read_csv(path, separator="\t")
    assert (coded["choice"] + 1).to_list() == plain["choice"].to_list()
    assert coded["reward"].to_list() == plain["outcome"].to_list()
