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
        ("(points > 1) & (points < 50)", True),
        ("points BETWEEN 1 AND 50 AND CASE WHEN reward > 0 THEN 1 END = 1", True),
        ("REPEAT('x', 2) || LPAD(phase, 5, '0')", "xx0task"),
        (r"REGEXP_EXTRACT('sub12.csv', 'sub(\d+)', 1)", "12"),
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
        ("points > 1 & points < 50", "AND or OR"),
        ("points = 1 | 7", "AND or OR"),
        ("CASE WHEN phase IS NULL | reward THEN 1 END", "AND or OR"),
        ("1 < points < 50", "AND or OR"),
        ("ABS(1 <= points <= 50)", "AND or OR"),
        ("phase <> NULL", "IS NOT NULL"),
        ("REPEAT('x', 2000000000)", "MB of text"),
        ("repeat(REPEAT(REPEAT(phase, 999), 999), 999)", "MB of text"),
        ("REPEAT('x', points * 1e9)", "plain number"),
        ("LPAD(phase, 2000000000, 'x')", "MB of text"),
        ("PRINTF('%2000000000d', points)", "MB of text"),
        ("REPLACE(" * 9 + "phase" + ", 't', 'tttttttttt')" * 9, "MB of text"),
        ("GENERATE_SERIES(1, 2000000000)", "many values"),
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
    assert read.table.notes == (
        "The filter dropped 2 of 4 rows, and with them 1 whole subject(s): '3'.",
        "It dropped 1 row(s) because of a blank: a.csv, line 3.",
    )


@pytest.mark.parametrize(("text", "message"), [("phase = 'test'", "no row meets"), ("points", "not true or")])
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
    assert read.table.notes == ("Column 'Session' is not named as `columns.session`, so values never restart.",)


def test_a_join_keeps_the_trials_as_they_are(read):
    ages = "Subject;age;phase\n3;9,5;x\npilot;1;x\n2;30;x\n1;21;x\n1;21;y\n"
    trials = read({"a.csv": CSV, "b.csv": ages}, join={"path": "b.csv", "select": ["AGE"]})
    assert trials.table.select("_line", "age").rows() == [(2, 21), (3, 21), (4, 30), (5, 9.5)]


def test_a_subject_needs_a_match_unless_the_filter_rejects_it(read):
    files = {"a.csv": CSV, "b.csv": "subject,age\n1,21\n2,30\n"}
    assert read(files, join={"path": "b.csv"}, filter="subject <> 3").table.height == 3
    for text in (None, "subject > 1"):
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


@pytest.mark.parametrize(
    "keys",
    [
        {"filter": "phase = 'task'"},
        {"filter": "phase NOT IN ('task')"},
        {"derive": {"x": "CASE phase WHEN 'task' THEN 1 END"}},
    ],
)
def test_an_expression_does_not_pass_over_another_spelling(read, keys):
    content = CSV.replace("1,task", "1,Task")
    with pytest.raises(InputError, match="line 4: column 'phase' holds 'Task', where the expression has 'task'"):
        read(content, **keys)
    assert read(content, filter="LOWER(phase) = 'task'").table.height == 2
    assert read(content, filter="phase = 'task' AND phase <> 'Task'").table.height == 1


def test_a_filter_on_a_joined_column_drops_and_lists_those_without_a_match(read):
    files = {"a.csv": CSV, "b.csv": "subject,careless\n1,0\n2,1\n"}
    assert read(files, join={"path": "b.csv"}, filter="careless = 0").table.height == 2
    assert read.table.notes == (
        "The filter dropped 2 of 4 rows, and with them 2 whole subject(s): '2', '3'.",
        "It dropped subject '3' for want of a row in the joined file.",
    )
    with pytest.raises(InputError, match="the trials have '3' where the joined file has 'sub-03'"):
        read(files | {"b.csv": files["b.csv"] + "sub-03,0\n"}, join={"path": "b.csv"}, filter="careless = 0")


def test_a_join_on_a_derived_key(read):
    events = "choice\treward\n1\t0\n"
    files = {
        "sub-01_events.tsv": events,
        "sub-02_events.tsv": events,
        "participants.tsv": "participant_id\tage\nsub-02\t30\nsub-01\t20\n",
    }
    derive = {"n": r"REGEXP_EXTRACT(_file, 'sub-(\d+)', 1)", "months": "12 * age", "participant_id": "'sub-' || n"}
    keys = {"join": {"path": "participants.tsv"}, "derive": derive, "columns": {"subject": "participant_id"}}
    trials = read(files, path="sub*.tsv", **keys)
    assert trials.table.select("participant_id", "months").rows() == [("sub-01", 240), ("sub-02", 360)]
