import csv
import zipfile

import fastexcel
import polars as pl
import pytest
from support import simulated_learners, study
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app
from rlpipe.errors import InputError
from rlpipe.pipeline import exports
from rlpipe.pipeline.exports import export

NAMES = ["=CMD()", "007", "@Zoë", "<r>x</r>", "-1"]


@pytest.fixture
def folder(tmp_path):
    """Of a fit to shuffled rows, one of them missed and some filtered out."""
    frame = simulated_learners(5, 12).with_columns(
        pl.col("id").replace_strict(range(1, 6), NAMES),
        pl.when(pl.col("trial") != 5).then("choice"),
        onset=pl.col("trial") * 2.5,
    )
    frame.sample(fraction=1, shuffle=True, seed=1).write_csv(path := tmp_path / "trials.csv")
    config = study(str(path), {"alpha": 0.5, "tau": 2, "q0": 0}, data_keys={"filter": "trial <= 10"})
    return rlpipe.fit(config, out=tmp_path / "out", threads=1).folder


def test_text_stays_text_in_csv(folder):
    with export(folder, "trace")[0].open(encoding="utf-8-sig") as file:
        assert {row["subject"] for row in csv.DictReader(file)} == {"'=CMD()", "007", "'@Zoë", "<r>x</r>", "-1"}


def test_text_stays_text_in_excel(folder):
    (path,) = export(folder, ["trace"], "xlsx")
    found, trace = pl.DataFrame(fastexcel.read_excel(path).load_sheet(0)), rlpipe.open_results(folder).trace
    assert found["subject"].to_list() == trace["subject"].to_list()
    assert found["p"].to_list() == pytest.approx(trace["p"].to_list(), abs=1e-15)
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


def test_regressors_lie_beside_the_rows_that_they_came_from(folder):
    table = pl.read_csv(export(folder, "regressors")[0], schema_overrides={"id": pl.String})
    source = pl.read_csv(folder.parent / "trials.csv").with_row_index("_row", 1).filter(pl.col("trial") <= 10)
    assert table.select("_row", "onset").rows() == source.select("_row", "onset").rows()
    values = [0.0, 0.0]
    for row in table.filter(id="007").sort("trial").iter_rows(named=True):
        if row["choice"] is None:
            assert row["m_pe"] is None
            continue
        assert row["m_pe"] == pytest.approx(row[f"pay{row['choice']}"] - values[row["choice"] - 1])
        values[row["choice"] - 1] += 0.5 * row["m_pe"]


def test_regressors_are_refused_once_the_data_change(folder):
    pl.read_csv(path := folder.parent / "trials.csv").reverse().write_csv(path)
    with pytest.raises(InputError, match="data have changed"):
        export(folder, "regressors")


def test_a_table_too_long_for_excel_is_refused_before_anything_is_written(folder, monkeypatch):
    monkeypatch.setattr(exports, "EXCEL_ROWS", 49)
    with pytest.raises(InputError, match="'trace' has 50 rows, and Excel holds 49"):
        export(folder, format="xlsx")
    assert not (folder / "export").exists()


def test_the_command(folder):
    def run(*arguments):
        return CliRunner().invoke(app, ["export", str(folder), *arguments])

    assert run().exit_code == run().exit_code == 0 and (folder / "export/fits.csv").exists()
    assert "Did you mean 'trace'" in run("trase").output
    assert "exists already" in run("fits", "--out", str(folder / "export")).output
