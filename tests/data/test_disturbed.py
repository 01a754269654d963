"""However a clean file is saved again and disturbed, it gives the same trials or is refused."""

import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from hypothesis import event, given, settings
from hypothesis import strategies as st
from xlsxwriter import Workbook

from rlpipe.config import Columns, Data
from rlpipe.data import Needs, Reading, bind, check_reading, load_table
from rlpipe.errors import InputError

COLOURS = ["red", "green", "blue"]
PAYOFFS = [f"pay_{colour}" for colour in COLOURS]
N_SUBJECTS, N_TRIALS = 3, 40
ROW = st.integers(0, N_SUBJECTS * N_TRIALS - 1)


def clean_table():
    rng, n = np.random.default_rng(0), N_SUBJECTS * N_TRIALS
    payoffs, choice = rng.integers(0, 2, (3, n)), rng.integers(0, 3, n)
    columns = {
        "id": np.repeat([f"s{k}" for k in range(1, N_SUBJECTS + 1)], N_TRIALS),
        "trial": np.tile(np.arange(1, N_TRIALS + 1), N_SUBJECTS),
        "phase": ["task"] * n,
        "choice": np.array(COLOURS)[choice],
        **dict(zip(PAYOFFS, payoffs, strict=True)),
        "outcome": payoffs[choice, np.arange(n)],
        "rt": rng.integers(300, 900, n),
    }
    return pl.DataFrame(columns).cast(pl.String)


CLEAN = clean_table()


def trials_in(content, name, reward=PAYOFFS, trial="trial"):
    columns = {"subject": "id", "reward": reward} | ({"trial": trial} if trial else {})
    data = Data(path=name, columns=columns, choices=COLOURS, filter="phase <> 'practice'")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        trials = bind(load_table(data, Path(folder)), data, Columns(), Needs({"choice": None}), "m")
    check_reading(Reading(trials, data))
    return trials.coded.sort("subject", maintain_order=True).select("subject", "scored", "choice", "reward").rows()


def saved(rows, form):
    """The content and name of a file. A row may be short, and text is not quoted."""
    if form == "xlsx":
        with Workbook(content := io.BytesIO()) as book:
            sheet = book.add_worksheet()
            for r, row in enumerate(rows):
                for c, cell in enumerate(row):
                    sheet.write_formula(r, c, "=NA()", None, cell) if cell[:1] == "#" else sheet.write(r, c, cell)
        return content.getvalue(), "a.xlsx"
    separator, line_end, encoding = form
    text = "".join(separator.join(row) + line_end for row in rows)
    return (gzip.compress(text.encode()), "a.csv.gz") if encoding == "gzip" else (text.encode(encoding), "a.csv")


FORMS = st.just("xlsx") | st.tuples(
    st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gzip"])
)
EXPECTED = trials_in(CLEAN.write_csv().encode(), "a.csv")
RESPELLINGS = [str.upper, str.title, " {} ".format, lambda label: label.replace("s", "s0")]
DAMAGE = ["#REF!", "#DIV/0!", "?", '"', '"x', "-999", "1 0"]


def rows_of(table):
    return [table.columns, *map(list, table.rows())]


@given(form=FORMS, columns=st.permutations(CLEAN.columns), order=st.permutations(range(CLEAN.height)))
def test_a_harmless_change_gives_the_same_trials(form, columns, order):
    assert trials_in(*saved(rows_of(CLEAN.select(columns)[order]), form)) == EXPECTED


@settings(max_examples=400)
@given(
    form=FORMS,
    columns=st.permutations(CLEAN.columns),
    order=st.none() | st.permutations(range(CLEAN.height)),
    trial=st.sampled_from(["trial", None]),
    reward=st.just(PAYOFFS) | st.permutations(PAYOFFS),
    respelled=st.lists(st.tuples(ROW, st.sampled_from(["id", "choice"]), st.sampled_from(RESPELLINGS)), max_size=1),
    damaged=st.lists(st.tuples(ROW, st.sampled_from(CLEAN.columns[3:]), st.sampled_from(DAMAGE)), max_size=2),
    lost=st.lists(st.tuples(ROW, st.integers(0, CLEAN.width - 1)), max_size=1),
)
def test_a_disturbed_file_gives_the_same_trials_or_a_refusal(
    form, columns, order, trial, reward, respelled, damaged, lost
):
    rows = rows_of(CLEAN.select(columns)[order or slice(None)])
    for row, name, respell in respelled:
        rows[row + 1][columns.index(name)] = respell(rows[row + 1][columns.index(name)])
    for row, name, cell in damaged:
        rows[row + 1][columns.index(name)] = cell
    for row, column in lost if form != "xlsx" else ():  # in a sheet, a cell keeps its column
        del rows[row + 1][column]
    try:
        found = trials_in(*saved(rows, form), reward, trial)
    except InputError:
        event("refused")
    else:
        assert found == EXPECTED
