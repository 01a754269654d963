import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlpipe.config import Columns, Data
from rlpipe.data import Layout, Needs, Table, bind
from rlpipe.errors import InputError

TIMED = {"session": "day", "trial": "t"}
PAYS = {"reward": ["pay1", "pay2"]}


def trials_of(n, **columns):
    return pl.DataFrame({"subject": ["s"] * n, "choice": [1] * n, "reward": [0.0] * n} | columns)


def direct(frame, own=None, **data):
    """Bind a frame that was never loaded, as a simulation does."""
    return bind(Table(frame, "", ()), Data(path=frame, **data), Columns(**own or {}), Needs({"choice": 2}), "m")


@given(rows=st.permutations([(s, d, t) for s in "ab" for d in (2, 10) for t in (1, 2, 11)]), carry=st.booleans())
def test_row_order_does_not_matter(rows, carry):
    subject, day, t = zip(*rows, strict=True)
    frame = trials_of(12, subject=subject, day=day, t=t, reward=[float(d * t) for _, d, t in rows])
    trials = direct(frame, {"session": None} if carry else {}, columns=TIMED)
    expected = sorted(rows, key=lambda row: (row[0] != rows[0][0], *row[1:]))
    assert trials.table.select("subject", "day", "t").rows() == expected
    assert trials.coded["reward"].to_list() == [d * t for _, d, t in expected]
    assert trials.coded["session"].to_list() == [None if carry else str(d) for _, d, _ in expected]
    assert trials.coded["unit"].to_list() == [n // 6 for n in range(12)]
    assert trials.coded["sequence"].to_list() == [n // (6 if carry else 3) for n in range(12)]


def test_without_trial_numbers_rows_keep_their_order():
    frame = trials_of(5, subject=list("babab"), day=[2, 1, 2, 1, 1])
    coded = direct(frame, columns={"session": "day"}).coded
    assert coded.select("subject", "session", "trial", "sequence").rows() == [
        ("b", "2", 1, 0), ("b", "2", 2, 0), ("b", "1", 1, 1), ("a", "1", 1, 2), ("a", "1", 2, 2),
    ]  # fmt: skip


def test_running_trial_numbers_order_the_sessions():
    coded = direct(trials_of(4, day=[1, 1, 2, 2], t=[3, 4, 1, 2]), columns=TIMED).coded
    assert coded.select("session", "trial").rows() == [("2", 1), ("2", 2), ("1", 3), ("1", 4)]


def test_named_sessions_keep_the_files_order_when_values_carry_over():
    frame = trials_of(4, day=["pre", "pre", "post", "post"], t=[1, 2, 1, 2])
    assert direct(frame, {"session": None}, columns=TIMED).table.equals(frame)
    with pytest.raises(InputError, match="do not say which came first"):
        direct(frame[[0, 2, 1, 3]], {"session": None}, columns=TIMED)


def test_enums_are_kept():
    frame = trials_of(2).with_columns(
        subject=pl.Series(["x", "y"], dtype=pl.Enum(["y", "x"])),
        choice=pl.Series(["l", "l"], dtype=pl.Enum(["r", "l"])),
    )
    trials = direct(frame, choices=["r", "l"])
    assert trials.table.schema == frame.schema
    assert trials.coded.select("subject", "unit", "choice").rows() == [("x", 0, 1), ("y", 1, 1)]


@pytest.mark.parametrize(
    ("columns", "data", "message"),
    [
        ({"day": list("aba"), "t": [1, 2, 3]}, {"columns": TIMED}, "row 3: .*session 'a' comes back"),
        ({"day": list("aba")}, {"columns": {"session": "day"}}, "row 3: subject 's', session 'a' comes back"),
        ({"t": [1, 2, 1]}, {"columns": {"trial": "t"}}, "rows 1, 3: subject 's' has trial 1 twice"),
        ({"t": [1, None, 3]}, {"columns": {"trial": "t"}}, "row 2: column 't' is blank"),
        ({"subject": ["s", "", "s"]}, {}, "row 2: column 'subject' is blank"),
        ({"choice": [1, 0, 1]}, {}, "row 2: column 'choice' holds 0, but the options are 1, 2.*choices"),
        ({"choice": list("lrl")}, {}, "holds 'l', 'r', but the options are 1, 2"),
        ({"choice": list("lrL")}, {"choices": ["l", "r"]}, "row 3: column 'choice' holds 'L'"),
        ({}, {"choices": [1, 2, 3]}, "2 options in this model, not 3"),
        ({}, {"missing": [2]}, "2 is also an option"),
        ({"reward": [1, None, float("inf")]}, {}, "rows 2, 3: column 'reward' holds inf or is blank"),
        ({"a": [1, 1, 1], "b": [1, 1, 1]}, {"columns": {"reward": ["a", "b", "choice"]}}, "3 columns for 2"),
        ({}, {"columns": {"choice": "choise"}}, "no column 'choise'. Did you mean 'choice'"),
        ({}, {"columns": {"reward": None}}, "this family needs `reward`"),
        ({"x": [1, 2, 3]}, {"columns": {"shown": "x"}}, "a column for each slot"),
        ({}, {"layout": "multirl"}, "no multirl layout"),
        ({}, {"skip": "reward = 0"}, "no trial is scored"),
        ({"x": [1, None, 3]}, {"skip": "x < 2"}, "row 2: a blank leaves it open whether to skip"),
    ],
)  # fmt: skip
def test_refusals(read, columns, data, message):
    columns = {name: pl.Series(cells, strict=False) for name, cells in columns.items()}
    with pytest.raises(InputError, match=message):
        read(trials_of(3, **columns), **data)


def test_problems_are_listed_together(read):
    with pytest.raises(InputError, match=r"2 problems:\n.*lines 2, 3.*twice.*\n.*line 3: column 'reward'"):
        read("subject,t,choice,reward\n1,1,1,0\n1,1,2,\n", columns={"trial": "t"})


def test_errors_blame_whoever_named_the_column(read):
    with pytest.raises(InputError) as caught:
        read(trials_of(1), own={"reward": "points"})
    assert caught.value.key == ("models", "m", "columns", "reward")


@pytest.mark.parametrize("columns", [{}, {"trial": "t"}])
def test_a_copy_of_a_file_is_refused(read, columns):
    content = "subject,t,choice,reward\n1,1,1,0\n"
    with pytest.raises(InputError, match=r"a\.csv, line 2; b\.csv, line 2: subject '1'"):
        read({"a.csv": content, "b.csv": content}, path="*.csv", columns=columns)


def test_missed_and_skipped_rows_stay(read):
    content = "subject,choice,reward,note\na,1,5,\na,0,9,\na,2,,\na,2,7,\nb,,timeout,\n"
    coded = read(content, missing=[0], skip="_row IN (1, 3)").coded
    assert coded.select("unit", "missed", "scored", "choice", "reward").rows() == [
        (0, False, False, 0, 5),
        (0, True, False, None, None),
        (0, False, False, 1, None),
        (0, False, True, 1, 7),
        (1, True, False, None, None),
    ]


@pytest.mark.parametrize(
    ("cells", "choices", "labels"),
    [
        (["0", "1"], [1, 0], [1, 0]),
        (["2.0", "1.0"], None, [1.0, 2.0]),
        (["right", "left"], ["left", "right"], ["left", "right"]),
        (["TRUE", "FALSE"], [False, True], [False, True]),
        (["2", "1", "late"], None, ["1", "2"]),
        (["2"], None, [1, 2]),
    ],
)
def test_labels_have_the_columns_type(read, cells, choices, labels):
    content = "subject,choice,reward\n" + "".join(f"s,{cell},0\n" for cell in cells)
    trials = read(content, choices=choices, missing=["late"])
    assert repr(trials.labels["choice"]) == repr(labels)
    assert trials.coded["choice"].to_list() == [1, 0, None][: len(cells)]


def test_the_number_of_options_can_come_from_the_data(read):
    needs = Needs({"choice": None})
    assert read(trials_of(3, choice=[3, 1, 2]), needs).labels == {"choice": [1, 2, 3]}
    four = trials_of(1, a=[1], b=[2], c=[3], d=[4])
    assert read(four, needs, columns={"reward": list("abcd")}).labels == {"choice": [1, 2, 3, 4]}
    with pytest.raises(InputError, match="holds 99"):
        read(trials_of(3, choice=[1, 2, 99]), needs)


@pytest.mark.parametrize(
    ("unchosen", "why"),
    [(("9", "8"), None), (("", "8"), "line 2: column 'pay2' is blank"), (("9", "?"), "holds '?'"),
     (("1", "2"), "equal on every row")],
)  # fmt: skip
def test_only_the_chosen_payoff_is_read(read, unchosen, why):
    trials = read("subject,choice,pay1,pay2\ns,1,1,{}\ns,2,{},2\ns,,,\n".format(*unchosen), columns=PAYS)
    assert trials.coded["reward"].to_list() == [1, 2, None]
    assert why in trials.no_schedule if why else trials.no_schedule is None


def test_a_blank_chosen_payoff_is_named(read):
    with pytest.raises(InputError, match="line 3: column 'pay2' is blank, but the chosen option's payoff"):
        read("subject,choice,pay1,pay2\ns,1,1,\ns,2,1,\n", columns=PAYS)


def test_two_stages_and_a_response_time(read):
    needs = Needs({"choice": 2, "state2": 2, "choice2": 2}, ("rt",), paid_by=("state2", "choice2"))
    rows = ["1,2,2,0.5", "2,3,1,0.6", "1,3,0,0.7", "1,2,1,0"]
    content = "subject,choice,state2,choice2,rt,a,b,c,d\n" + "".join(f"s,{row},1,2,3,4\n" for row in rows)
    data = {"columns": {"reward": list("abcd")}, "choices": {"state2": [2, 3]}}
    coded = read(content, needs, missing=[0], **data).coded
    assert coded.select("missed", "choice", "rt", "reward", "reward_3").rows() == [
        (False, 0, 0.5, 2, 4), (False, 1, 0.6, 3, 4), (True, 0, 0.7, None, 4), (True, 0, None, None, 4),
    ]  # fmt: skip
    with pytest.raises(InputError, match=r"line 2: column 'rt' holds -0\.5, but `rt` must be a positive"):
        read(content.replace("0.5", "-0.5"), needs, missing=[0], **data)


def test_a_layout_gives_way_to_the_data_and_then_the_model(read):
    columns = {"subject": "subjID", "trial": "trial", "choice": "keyPressed", "reward": "net"}
    layout = Layout(columns, {"choice": [0, 1]}, {"net": "gainamount - ABS(loss)"})
    needs = Needs({"choice": 2}, layouts={"hbayesdm": layout})
    content = "subj_id\tKEY_PRESSED\tgain_amount\tloss\n01\t0\t5\t-2\n"
    trials = read(content, needs, layout="hbayesdm")
    assert trials.coded.select("subject", "choice", "reward").rows() == [("01", 0, 3)]
    assert trials.columns == {"subject": "subj_id", "choice": "KEY_PRESSED", "reward": "net"}
    data = {"layout": "hbayesdm", "columns": {"reward": "loss"}}
    assert read(content.replace("gain_amount", "x"), needs, **data).coded["reward"][0] == -2
    assert read(content, needs, {"reward": "gain_amount"}, **data).coded["reward"][0] == 5


def test_a_layout_takes_columns_by_prefix(read):
    needs = Needs({"choice": 2}, layouts={"multirl": Layout({"reward": "Reward_*"})})
    trials = read("Subject,choice,Reward_b,Reward_a\n1,2,5,6\n", needs, layout="multirl")
    assert (trials.columns["reward"], trials.coded["reward"][0]) == (["Reward_b", "Reward_a"], 6)


COVARIATES = """\
id,choice,reward,Age,rt,dose,arm,x,X
1,1,0,20,0.5,1,a,1,2
1,,,,late,,,1,2
2,1,0,30,0.7,2,None,1,2
2,1,0,30,0.9,l0,a,1,2
"""


def test_covariates(read):
    trials = read(COVARIATES, columns={"subject": "id"})
    assert trials.column("age").to_list() == [20, None, 30, 30]
    assert trials.column("rt").to_list() == [0.5, None, 0.7, 0.9]
    assert trials.column("arm").to_list() == ["a", None, "None", "a"]
    assert (trials.column("x")[0], trials.column("X")[0], trials.column("subject")[3]) == (1, 2, 2)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ages", {}, "Did you mean 'Age'"),
        ("age", {"rows": pl.Series([True] * 4)}, "line 3: column 'Age' is blank"),
        ("arm", {"rows": pl.Series([True] * 4)}, "line 3: column 'arm' is blank"),
        ("arm", {"numeric": True}, "must be a number"),
        ("dose", {}, "line 5: column 'dose' holds 'l0', among cells that look like numbers"),
    ],
)
def test_bad_covariates(read, name, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(COVARIATES, columns={"subject": "id"}).column(name, ("here",), **options)
    assert caught.value.key == ("here",)
