import pytest

from rlpipe.errors import InputError

CSV = "subject,choice,reward,Points,phase\n1,1,1,7,task\n1,2,0,100,\n2,1,0,1,task\n3,2,1,2,practice\n"


@pytest.mark.parametrize(
    ("expression", "first"),
    [
        ("points / 260.0", pytest.approx(7 / 260, rel=1e-15)),
        ("POINTS / 260", pytest.approx(7 / 260, rel=1e-15)),
        ('"points" * .1 / 3.', pytest.approx(0.7 / 3, rel=1e-15)),
        ("CASE WHEN points > 1 THEN 1 ELSE 0.5 END / 3", 1 / 3),
        ("LEAD(points) OVER (PARTITION BY subject ORDER BY _row)", 100),
        ("phase || ' 1.5 -- select'", "task 1.5 -- select"),
        ("reward / 0.0 * 0", None),
        (" + ".join(["1"] * 300), 300),
    ],
    ids=lambda value: str(value)[:20],
)
def test_expressions_ignore_case_and_use_floats(read, expression, first):
    assert read(CSV, derive={"x": expression, "y": "X"}).table["y"][0] == first


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("pionts / 2", "no column 'pionts'. Did you mean 'Points'"),
        ("points reward", "cannot evaluate"),
        ("points --1", "comment"),
        ("points = '7'", "single quotes"),
        ("subject IN (SELECT subject FROM read_csv('a.csv'))", "cannot hold a query or read a file"),
        ("subject IN (FROM READ_CSV('a.csv'))", "cannot hold a query or read a file"),
        ("__import__('os')", "cannot evaluate"),
        ("(" * 5000 + "1" + ")" * 5000, "cannot evaluate"),
        ("1" + " + 1" * 5000, "at most"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_expressions(read, expression, message):
    with pytest.raises(InputError, match=message) as caught:
        read(CSV, derive={"x": expression})
    assert caught.value.key == ("data", "derive", "x")


def test_a_filter_reports_the_rows_it_could_not_judge(read):
    assert read(CSV, filter="phase = 'task'").table["_row"].to_list() == [1, 3]
    assert read.table.notes == ("The filter dropped 1 row(s) because of a blank: a.csv, line 3.",)


@pytest.mark.parametrize(("text", "message"), [("phase = 'Task'", "no row meets"), ("points", "not true or")])
def test_bad_filters(read, text, message):
    with pytest.raises(InputError, match=message):
        read(CSV, filter=text)


def test_a_column_is_numeric_once_its_text_rows_are_filtered_out(read):
    content = CSV.replace("2,practice", "none yet,practice")
    assert read(content, filter="subject < 3").column("points").to_list() == [7, 100, 1]
    with pytest.raises(InputError, match=r"line 5: column 'Points' holds 'none yet', so it is text.*TRY_CAST"):
        read(content, filter="points > 1")


def test_likely_slips_are_noted(read):
    read("subject,Session,choice,reward\nS1,1,1,0\ns1,1,1,0\n")
    assert read.table.notes == (
        "Column 'Session' is not named as `columns.session`, so values never restart.",
        "'S1', 's1' count as different subjects, though only case or zeros tell them apart.",
    )


def test_a_join_keeps_the_trials_as_they_are(read):
    ages = "Subject;age;phase\n3;9,5;x\npilot;1;x\n2;30;x\n1;21;x\n1;21;y\n"
    trials = read({"a.csv": CSV, "b.csv": ages}, join={"path": "b.csv", "select": ["AGE"]})
    assert trials.table.select("_line", "age").rows() == [(2, 21), (3, 21), (4, 30), (5, 9.5)]


def test_a_subject_needs_a_match_unless_the_filter_rejects_it(read):
    files = {"a.csv": CSV, "b.csv": "subject,age\n1,21\n2,30\n"}
    assert read(files, join={"path": "b.csv"}, filter="subject <> 3").table.height == 3
    for text in (None, "age > 18"):
        with pytest.raises(InputError, match=r"no row for subject '3' \(a.csv, line 5\)"):
            read(files, join={"path": "b.csv"}, filter=text)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("subject,age\n1,21\n1,22\n", "b.csv, lines 2, 3: rows differ for the same subject: '1'"),
        ("subject,phase\n1,x\n", "both tables have 'phase'"),
        ("id,age\n1,21\n", "no column 'subject'"),
    ],
)
def test_bad_joins(read, other, message):
    with pytest.raises(InputError, match=message) as caught:
        read({"a.csv": CSV, "b.csv": other}, join={"path": "b.csv"})
    assert caught.value.key[:3] == ("data", "join", 0)
