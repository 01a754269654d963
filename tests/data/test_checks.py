"""Where the data contradict the config, validate stops, and the entry that it names settles the matter."""

import polars as pl
import pytest
from support import simulated_learners, study

import rlpipe
from rlpipe.errors import InputError
from rlpipe.reporting.study import data_summary, model_summary

ID, TRIAL, CHOICE = pl.col("id"), pl.col("trial"), pl.col("choice")
RECEIVED = pl.when(choice=1).then("pay1").otherwise("pay2")
FORGONE = pl.when(choice=1).then("pay2").otherwise("pay1")
ROLES = {"subject": "id", "trial": "trial", "choice": "choice", "reward": ["pay1", "pay2"]}
UNNUMBERED = {role: name for role, name in ROLES.items() if role != "trial"}


@pytest.fixture(scope="module")
def trials():
    return simulated_learners(6, 60).drop("session")


def validate(frame, parameters=None, family="bandit2arm_delta", roles=ROLES, model=(), columns=(), **data):
    return rlpipe.validate(study(frame, parameters, family, roles | dict(columns), model, data), save=False).run


def stops(message):
    return pytest.raises(InputError, match=message)


@pytest.mark.parametrize(
    "outcome", [{"outcome": RECEIVED}, {"points": 10 * RECEIVED}, {"x": RECEIVED == 1}, {"fb": RECEIVED.cast(str)}]
)
def test_payoffs_must_agree_with_the_outcomes(trials, outcome):
    frame = trials.with_columns(**outcome).rename({"pay1": "u", "pay2": "v"})
    validate(frame, columns={"reward": ["u", "v"]})
    with stops(r"not chosen.*`reward: \[u, v\]`"):
        validate(frame, columns={"reward": ["v", "u"]})
    validate(frame, columns={"reward": ["v", "u"]}, confirmed="pairing")


def test_a_forgone_outcome_contradicts_nothing(trials):
    validate(trials.with_columns(forgone_outcome=FORGONE))
    validate(trials.with_columns(x=FORGONE, outcome=RECEIVED))


def test_keys_that_are_swapped_for_one_subject(trials):
    with stops("keys or sides differ between subjects"):
        validate(trials.with_columns(outcome=pl.when(ID == 2).then(FORGONE).otherwise(RECEIVED)))


@pytest.mark.parametrize(
    ("labels", "names"),
    [((1, 2), ("pay1", "pay2")), (("red", "blue"), ("redPay", "bluePay")), (("left", "right"), ("L_pay", "R_pay")),
     (("f", "j"), ("payf", "payj"))],
)  # fmt: skip
def test_payoffs_must_agree_with_their_names(trials, labels, names):
    frame = trials.select("id", "trial", CHOICE.replace_strict([1, 2], labels), **{names[0]: "pay1", names[1]: "pay2"})
    validate(frame, columns={"reward": names}, choices=labels)
    with stops(f"by its name it belongs with '{names[0]}'"):
        validate(frame, columns={"reward": names[::-1]}, choices=labels)


def test_the_outcomes_overrule_the_names(trials):
    validate(trials.with_columns(outcome=FORGONE), columns={"reward": ["pay2", "pay1"]})


def test_payoffs_and_stimuli_must_be_on_the_same_sides(trials):
    frame = trials.with_columns(stim_L=TRIAL % 3, stim_R=(TRIAL + 1) % 3).rename({"pay1": "pay_L", "pay2": "pay_R"})
    with stops("by its name it belongs with 'pay_L'"):
        validate(frame, family="pst_Q", columns={"shown": ["stim_L", "stim_R"], "reward": ["pay_R", "pay_L"]})


def test_chances_are_not_payoffs(trials):
    with stops("look like chances.*`reward: outcome`"):
        validate(trials.with_columns(outcome=RECEIVED, pay1=0.7, pay2=0.3))


@pytest.mark.parametrize("filler", [0, -1])
def test_a_filler_for_the_payoffs_not_chosen_is_no_schedule(trials, filler):
    logged = trials.with_columns(pl.when(choice=k).then(f"pay{k}").otherwise(filler) for k in (1, 2))
    assert "hold only the outcome received" in validate(logged)["skipped"]["recovery"]
    assert not validate(trials.with_columns(pay2=filler))["skipped"]


def test_a_rare_last_option(trials):
    frame = trials.with_columns(choice=pl.when(TRIAL == 5).then(3).otherwise(CHOICE), r=RECEIVED)
    keys = {"family": "banditNarm_delta", "columns": {"reward": "r"}}
    with stops("holds 3, on only 6 of 360 trials.*`missing`.*`choices`"):
        validate(frame, **keys)
    assert validate(frame, **keys, missing=3)["models"]["m"]["n_missed"] == 6
    assert validate(frame, **keys, choices=[1, 2, 3])["models"]["m"]["n_missed"] == 0


def test_a_response_that_never_varies(trials):
    with stops("`choice` is 1 on all"):
        validate(trials.with_columns(CHOICE % 2), missing=0)
    frame = trials.select(subjID="id", level1_choice="choice", level2_choice=TRIAL % 2 + 1, reward="pay1")
    with stops("`state2` is 1.0 on all 360 scored trials. `layout`"):
        validate(frame, family="ts_par7", roles={}, layout="hbayesdm")
    coded_in_full = pl.col("level2_choice") + 2 * (pl.col("level1_choice") - 1) * (pl.col("subjID") != 3)
    with stops("on all 60 scored trials of subject '3'"):
        validate(frame.with_columns(coded_in_full), family="ts_par7", roles={}, layout="hbayesdm")


def test_stimuli_that_no_model_uses(trials):
    frame = trials.with_columns(arm_left=TRIAL % 4 + 1, arm_right=(TRIAL + 1) % 4 + 1, pair=TRIAL % 4)
    assert "`shown: [arm_left, arm_right]`" in validate(frame)["notes"][0]
    assert not validate(frame, columns={"shown": None})["notes"]
    assert not validate(frame, columns={"context": "pair"})["notes"]


@pytest.mark.parametrize(("first", "second"), [("{}", "{}.0"), ("{}", "0{}"), ("S{}", "s_{}"), ("{}", "sub-{}")])
def test_a_subject_under_two_spellings(trials, first, second):
    frame = trials.with_columns(id=pl.when(TRIAL > 30).then(pl.format(second, ID)).otherwise(pl.format(first, ID)))
    with stops("differ only in spelling"):
        validate(frame)
    assert validate(frame, confirmed="spellings")["models"]["m"]["n_subjects"] == 12


def test_a_level_under_two_spellings(trials):
    with stops("'pat', 'Pat' in 'group'"):
        validate(
            trials.with_columns(group=ID.replace_strict({1: "pat", 2: "Pat"}, default="ctl")), {"alpha": "~ group"}
        )
    validate(trials.with_columns(cue=(TRIAL % 2).replace_strict([0, 1], ["A+", "A-"])), columns={"context": "cue"})


def test_a_copy_of_a_subject_or_session(trials, tmp_path):
    for (subject,), own in trials.group_by("id"):
        own.write_csv(tmp_path / f"s{subject}.csv")
    trials.filter(id=3).write_csv(tmp_path / "s3 (1).csv")
    with stops(r"subjects 's3 \(1\).csv', 's3.csv' have the same"):
        validate(tmp_path / "*.csv", columns={"subject": "_file"})
    with stops("sessions '3, s3 "):
        validate(tmp_path / "*.csv", columns={"session": "_file"})
    pasted = pl.concat([trials, trials.filter(id=3).with_columns(ID + 10)])
    with stops("subjects '3', '13' have the same"):
        validate(pasted)
    validate(pasted, confirmed="copies")
    assert "as made-up data do" in validate(pl.concat([trials, trials.with_columns(ID + 10)]))["notes"][0]
    validate(pasted.with_columns(rt=pl.int_range(pl.len())))


def test_subjects_who_stay_with_one_option_are_not_copies(trials):
    validate(trials.with_columns(choice=ID % 2 + 1, pay1=TRIAL % 2, pay2=TRIAL % 3))


@pytest.mark.parametrize("name", ["trial_num", "TrialCount", "trials.thisN"])
@pytest.mark.parametrize("order", [TRIAL.cast(pl.String), -TRIAL, (TRIAL + 30) % 60])
def test_rows_must_agree_with_an_unnamed_trial_column(trials, name, order):
    frame = trials.sort(ID, order).rename({"trial": name})
    with stops(f"`trial: {name}`"):
        validate(frame, roles=UNNUMBERED)
    validate(frame, columns={"trial": None})


@pytest.mark.parametrize("number", [(TRIAL - 1) % 20, TRIAL.rank().over("id", "pay1", "pay2")])
def test_trial_numbers_may_restart_or_count_by_stimulus(trials, number):
    validate(trials.with_columns(trial=number), roles=UNNUMBERED, filter="_row % 7 <> 0")


@pytest.mark.parametrize("labels", [(3, 1, 2), ("day 1", "day 10", "day 2")])
def test_two_orders_of_sessions_matter_only_if_values_carry_across(trials, labels):
    frame = trials.with_columns(day=((TRIAL - 1) // 20).replace_strict([0, 1, 2], labels), trial=(TRIAL - 1) % 20)
    validate(frame, columns={"session": "day"})
    carried = {"columns": ROLES | {"session": "day"}, "model": {"columns": {"session": None}}}

    def loglik(frame, keys=carried, **data):
        config = study(frame, {"alpha": 0.3, "tau": 3}, data_keys=data, **keys)
        return rlpipe.fit(config, save=False).fits["loglik"].sum()

    with stops("session_order: file"):
        loglik(frame)
    in_label_order = frame.sort(ID, pl.col("day").cast(pl.String).str.extract(r"(\d+)").cast(int), maintain_order=True)
    plain = {"columns": UNNUMBERED | {"trial": None}}
    assert loglik(frame, session_order="file") == pytest.approx(loglik(frame, plain))
    assert loglik(frame, session_order="sorted") == pytest.approx(loglik(in_label_order, plain))


@pytest.mark.parametrize(
    ("where", "factor", "message"),
    [
        (ID == 2, 1000, r"60 response time\(s\), of subject\(s\) '2', are over 100 times"),
        (TRIAL == 7, 0.01, "rows 7, 67, .* too fast"),
    ],
)
def test_impossible_response_times(trials, where, factor, message):
    frame = trials.with_columns(rt=(0.5 + TRIAL / 100) * pl.when(where).then(factor).otherwise(1))
    with stops(message):
        validate(frame, family="rlddm")
    validate(frame, family="rlddm", skip="rt < 0.1 OR rt > 60")
    validate(frame)


@pytest.mark.parametrize(("code", "missing"), [(-999, [-999]), (0, [0]), (999, []), ("unknown", ["unknown"])])
def test_a_code_for_missing_is_no_covariate(trials, code, missing):
    usual = (ID % 2).replace_strict([0, 1], ["young", "old"]) if code == "unknown" else 20 + ID
    with stops("column 'age' holds .* a code for a missing value"):
        validate(
            trials.with_columns(age=pl.when(ID == 2).then(pl.lit(code)).otherwise(usual)),
            {"alpha": "~ age"},
            missing=missing,
        )


def test_a_code_for_no_response_may_be_a_value_elsewhere(trials):
    validate(trials.with_columns(patient=ID % 2, x=ID - 3), {"alpha": "~ patient + x"}, missing=[0, -1])
    with stops("holds -999"):
        validate(trials.with_columns(pay1=pl.when(TRIAL == 1).then(-999).otherwise("pay1")), missing=-999)


@pytest.mark.parametrize(("name", "values"), [("group", ID % 3 + 1), ("site", 10 * (ID % 3)), ("frame", TRIAL % 3)])
def test_codes_of_categories_are_not_a_slope(trials, name, values):
    frame = trials.with_columns(values.alias(name))
    with stops(rf"parameters.alpha: .*factor\({name}\).*I\({name}\)"):
        validate(frame, {"alpha": f"~ {name}"})
    for term in ("factor", "I"):
        validate(frame, {"alpha": f"~ {term}({name})"})


def test_counts_and_pairs_of_codes_are_slopes(trials):
    validate(trials.with_columns(group=ID % 2 + 1, block=TRIAL // 20, age=20 + ID), {"alpha": "~ group + block + age"})


def test_the_summary_shows_the_pairing_covariates_and_what_was_dropped(trials):
    frame = trials.with_columns(group=ID % 3, age=20 + ID)
    run = validate(frame, {"alpha": "~ factor(group) + age"}, filter="id <> 6", skip="id = 1")
    shown = str([*data_summary(run), *model_summary(run["models"]["m"])])
    for words in (
        "'1' gets pay1 and '2' gets pay2",
        "a number, from 22 to 25",
        "a factor with 3 levels: 0, 1, 2",
        "dropped 60 of 360 rows, and with them 1 whole subject(s): '6'",
        "1 with no scored trial: 1",
    ):
        assert words in shown.replace("\\'", "'")
