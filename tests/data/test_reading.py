import gzip
import io
import json
import zipfile

import numpy as np
import pandas
import polars as pl
import pyreadstat
import pytest
import rdata
from scipy.io import savemat

from rlpipe.errors import InputError

CSV = "subject,trial,choice,reward\n007,1,1,0.5\n007,2,,\n007,3,2,-1250\nJosé,1,2,1.25\n"
ROWS = [["007", 1, 1, 0.5], ["007", 2, None, None], ["007", 3, 2, -1250], ["José", 1, 2, 1.25]]
HEADER = ["subject", "trial", "choice", "reward"]
CODED = [("007", 1, 0, 0.5), ("007", 2, None, None), ("007", 3, 1, -1250.0), ("José", 1, 1, 1.25)]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FRAME = pl.DataFrame(RECORDS)
TRIAL = {"trial": "trial"}


def workbook(**sheets):
    def cell(value, at):
        if str(value).startswith("#"):
            return f'<c r="{at}" t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c r="{at}" t="inlineStr"><is><t>{value}</t></is></c>'
        return "" if value is None else f'<c r="{at}"><v>{value}</v></c>'

    buffer = io.BytesIO()
    space = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(buffer, "w") as book:
        entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{name}" Type="{space}/worksheet" Target="worksheets/{name}.xml"/>' for name in sheets
        )
        main = f'<Relationship Id="b" Type="{space}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{space}"><sheets>{entries}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            xml = "".join(
                f'<row r="{n}">{"".join(cell(v, f"{chr(65 + k)}{n}") for k, v in enumerate(row))}</row>'
                for n, row in enumerate(rows, 1)
            )
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{xml}</sheetData></worksheet>")
    return buffer.getvalue()


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def matlab(**variables):
    return {"a.mat": written(lambda buffer: savemat(buffer, variables))}


ENTRIES = [
    {"subject": "007", "trial": [1, 2, 3], "choice": [1, np.nan, 2], "reward": [0.5, np.nan, -1250]},
    {"subject": "José", "trial": 1, "choice": 2, "reward": 1.25},
]
R_TABLE = """\
"subject" "trial" "choice" "reward"
"1" "007" 1 1 0.5
"2" "007" 2 NA NA
"3" "007" 3 2 -1250
"7" "José" 1 2 1.25
"""
FORMS = {
    "plain": CSV,
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",,", ",NA,NA").replace(",", "   "),
    "padded": CSV.replace(",", " , ").replace("José", ' "José"').replace('" ,', '",'),
    "decimal commas": CSV.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "quoted decimal commas": CSV.replace("0.5", '"0,5"').replace("1.25\n", '"1,25"\n'),
    "thousands": CSV.replace("-1250", '"-1,250"'),
    "scientific": CSV.replace("-1250", "-1.25e+03").replace(",2,1.25", ",+2,+1.25"),
    "utf-16": CSV.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": CSV.replace("\n", "\r").encode("cp1252"),
    "bom": CSV.encode("utf-8-sig"),
    "title": f'Reward and choice by subject and trial\n"Pilot,,\n\n{CSV}',
    "empty rows": CSV.replace("\n", "\n\n,,,\n"),
    "trailing separators": CSV.replace("5\n", "5,\n"),
    "header again": CSV.replace("José", f"{','.join(HEADER)}\nJosé"),
    "case": CSV.replace("subject,trial,choice", "SUBJECT, Trial ,Choice"),
    "blanks": CSV.replace(",,", ",None,NaN"),
    "text named xls": {"a.xls": CSV.replace(",", "\t")},
    "excel": {"a.xlsx": workbook(notes=[["by", "me"]], data=[[], ["Pilot"], HEADER, *ROWS])},
    "parquet": {"a.parquet": written(FRAME.write_parquet)},
    "json": {"a.json": json.dumps(RECORDS, indent=1)},
    "json lines": {"a.jsonl": "\n".join(map(json.dumps, RECORDS))},
    "json under a key": {"a.json": json.dumps({"version": 2, "trials": RECORDS})},
    "json columns": {"a.json": json.dumps(FRAME.to_dict(as_series=False))},
    "matlab struct array": matlab(data=np.array(ENTRIES)),
    "matlab vectors": matlab(
        subject=np.array(FRAME["subject"], dtype=object), **{n: FRAME[n].to_numpy() for n in HEADER[1:]}
    ),
    "polars": FRAME,
    "feather": {"a.feather": written(FRAME.write_ipc)},
    "gzip": {"a.csv.gz": gzip.compress(CSV.encode())},
    "gzipped json": {"a.json.gz": gzip.compress(json.dumps(RECORDS).encode())},
    "R's row names": R_TABLE,
    "R's row names with commas": R_TABLE.replace(" ", ","),
    "R's row names with tabs, unquoted": R_TABLE.replace(" ", "\t").replace('"', ""),
    "a rare comment, and no trailing separators": CSV.replace("reward", "reward,note")
    .replace("0.5", "0.5,late")
    .replace(",,", ",NA,NA"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_trials(read, form):
    assert read(FORMS[form], columns=TRIAL).coded.select(HEADER).rows() == CODED


def test_pandas(read):
    frame = pandas.DataFrame(RECORDS).astype({"choice": "Int8"}).set_index("subject")
    frame["dose"] = pandas.Categorical(["low", "low", "high", "high"], ["low", "high"])
    trials = read(frame, columns=TRIAL)
    assert trials.coded.select(HEADER).rows() == CODED
    assert trials.column("dose").dtype == pl.Enum(["low", "high"])


def test_excel_keeps_every_digit_and_counts_its_rows(read):
    trials = read({"a.xlsx": workbook(s=[[], HEADER, [1, 1, 1, 1 / 3], [1, 2, 1, 1e-12]])})
    assert trials.table.select("subject", "reward", "_line").rows() == [(1, 1 / 3, 3), (1, 1e-12, 4)]


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#VALUE!"])
def test_a_failed_formula_is_not_a_missed_trial(read, error):
    rows = [[], HEADER, [1, 1, "#N/A", 0], [1, 2, 1, 0]]
    assert read({"a.xlsx": workbook(s=rows)}).coded["missed"].to_list() == [True, False]
    with pytest.raises(InputError, match=f"line 5: column 'choice' holds '{error}'"):
        read({"a.xlsx": workbook(s=[*rows, [1, 3, error, 0]])})


def test_rows_that_end_early_can_be_confirmed(read):
    assert read(CSV.replace("2,,", "2,"), columns=TRIAL, confirmed="short_rows").coded.select(HEADER).rows() == CODED


def test_inch_marks_swallow_nothing(read):
    assert read("subject,choice,reward,note\n" + '1,1,0,5" screen\n1,2,0,none\n' * 2).coded.height == 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["sav", "dta", "rds", "RData"])
def test_statistical_packages(read, tmp_path, suffix):
    path, frame = tmp_path / f"a.{suffix}", pandas.DataFrame(RECORDS)
    factors = frame.astype({"subject": "category"})
    if suffix == "sav":
        declared = {"missing_ranges": {"choice": [9]}, "variable_value_labels": {"choice": {1: "left", 2: "right"}}}
        pyreadstat.write_sav(frame.fillna({"choice": 9}), path, **declared)
    elif suffix == "dta":
        pyreadstat.write_dta(frame, path)
    elif suffix == "rds":
        rdata.write_rds(path, factors)
    else:
        rdata.write_rda(path, {"seed": np.arange(2.0), "trials": factors, "ages": factors[["subject"]]})
        with pytest.raises(InputError, match="holds the data frames 'trials', 'ages'"):
            read(path)
    sheet = "trials" if suffix == "RData" else None
    assert read(path, columns=TRIAL, sheet=sheet).coded.select(HEADER).rows() == CODED


def test_two_sheets_need_a_choice(read):
    book = {"a.xlsx": workbook(one=[HEADER, *ROWS], two=[HEADER, ROWS[3]])}
    with pytest.raises(InputError, match="any of the sheets 'one', 'two'"):
        read(book)
    assert read(book, sheet="two").coded.height == 1


@pytest.mark.parametrize(("text", "values"), [("1,250", (1250, 1.25)), ("1.250", (1.25, 1250))])
def test_a_number_that_reads_both_ways_is_not_guessed(read, text, values):
    content = f"subject;choice;reward\n1;1;3\n1;2;{text}\n"
    with pytest.raises(InputError, match=rf"line 3: column 'reward' holds '{text}'.*decimal"):
        read(content)
    assert tuple(read(content, decimal=mark).coded["reward"][1] for mark in ".,") == values


def test_labels_keep_their_spelling(read):
    labels = ["1.1", "1.10", "01", "1", "1e3", "12345678901234567890123"]
    content = "id,choice,reward\n" + "".join(f"{label},1,0\n" for label in labels)
    assert read(content, columns={"subject": "id"}).coded["subject"].to_list() == labels
    assert read(content, own={"subject": "id"}, wanted=["id"]).coded["subject"].to_list() == labels


def test_a_late_float_does_not_spoil_a_column(read):
    trials = read("subject,choice,reward,x\n" + "1,1,0,+10\n" * 5000 + "1,1,0,1.2706e+05\n")
    assert trials.column("x").gather([0, -1]).to_list() == [10, 127060]


@pytest.mark.parametrize("note", ["", '1,1,0,5" screen\n'])
def test_lines_count_titles_gaps_and_breaks_inside_cells(read, note):
    with pytest.raises(InputError, match=r"a\.csv, line 7: column 'reward' holds 'x'"):
        read(f'Pilot\n\nsubject,choice,reward,note\n1,1,0,"two\nlines"\n\n1,2,x,\n{note}')


def test_a_glob_with_the_subject_in_the_file_name(read):
    files = {"s10.csv": "Reward,Choice\n1,2\n", "s02.csv": "choice,reward\n1,0.5\n", "~$s02.csv": "lock"}
    trials = read(files, path=["*.csv", "s10.csv"], derive={"subject": r"REGEXP_EXTRACT(_file, '(\d+)')"})
    assert trials.coded.select("subject", "choice", "reward").rows() == [("02", 0, 0.5), ("10", 1, 1.0)]


def test_the_digest_follows_the_content(read):
    digests = []
    for source in (CSV, CSV, CSV.replace("0.5", "0.6"), FRAME, FRAME.clone(), FRAME.reverse()):
        read(source)
        digests.append(read.table.digest)
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3, 3, 5]


@pytest.mark.parametrize(
    ("source", "path", "message"),
    [
        (CSV, "b.csv", r"no file matches .*b\.csv.*Did you mean 'a.csv'"),
        (CSV, ".", "is a folder"),
        ("", "a.csv", "a.csv is empty"),
        ("subject,choice,reward\n", "a.csv", "no rows under its header"),
        (CSV + CSV.replace("reward", "reward,rt"), "a.csv", "line 6: 5 cells under a header of 4"),
        (CSV.replace("0.5", "0,5"), "a.csv", "line 2: 5 cells under a header of 4"),
        ("subject choice reward\n1 1 0\n1 1\n", "a.csv", "line 3: 2 cells under a header of 3"),
        (CSV.replace("José", '"José'), "a.csv", "line 5: cannot split this row"),
        (CSV.replace("3,2,", "3,"), "a.csv", r"line\(s\) 4: 3 cells under a header of 4"),
        (CSV.replace("3,2,", '"3,2",'), "a.csv", r"line\(s\) 4: 3 cells under a header of 4"),
        ("subject,choice,reward,note\n1,1,0,\n1,2,0,5,\n", "a.csv", r"line\(s\) 3: 5 cells under a header of 4"),
        (CSV.replace("0.5", '"').replace("-1250", '"'), "a.csv", "line 2: a stray quote .* next 2 row"),
        (CSV.replace("007", '"007', 1).replace("José", 'José"'), "a.csv", "line 2: a stray quote"),
        ({"a.png": b"\x89PNG\r\n\x1a\n" + bytes(40)}, "a.png", "Portable Network Graphics"),
        ({"a.csv": b"SQLite format 3" + bytes(40)}, "a.csv", "SQLite"),
        ({"a.edat2": b"\xd0\xcf\x11\xe0" + bytes(40)}, "a.edat2", "an E-Prime data file"),
        ({"a.dat": b"\x07unknown\x02kind"}, "a.dat", "it is a binary"),
        (CSV.replace("trial", "choice"), "a.csv", "2 columns are named 'choice'"),
        ({"a.csv": CSV, "b.csv": "subject,reward\n2,1\n"}, "*.csv", "'choice' .* not in 'b.csv'"),
        ({"a.json": '[\n{"a": 1,}]'}, "a.json", "line 2: not valid JSON"),
        ({"a.json": '[{"a": 1, "a": 2}]'}, "a.json", "repeats one of its keys"),
        ({"a.parquet": b"PAR1 cut short"}, "a.parquet", "cannot read a.parquet"),
        ({"a.xlsx": b"PK\x03\x04 cut short"}, "a.xlsx", "cannot read a.xlsx"),
        ({"a.mat": b"MATLAB 7.3 MAT-file"}, "a.mat", "cannot read a.mat"),
        (matlab(d={"subject": 1, "choice": [1, 2], "reward": [1, 0, 1]}), "a.mat", "'choice' has neither"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)  # fmt: skip
def test_unreadable_files(read, source, path, message):
    with pytest.raises(InputError, match=message) as caught:
        read(source, path=path)
    assert caught.value.key == ("data", "path")
