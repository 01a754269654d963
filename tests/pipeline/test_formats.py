"""Folders written by each released format, from simulated data, must go on opening. Never regenerate them."""

import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml

import rlpipe
from rlpipe.pipeline.folder import FORMAT_VERSION

FOLDERS = sorted(Path(__file__).parent.glob("format_*"))
every_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
OTHER = {"task": {"name": "reversal", "n_subjects": 6}, "models": {"m": {"family": "bandit2arm_delta"}}}


def test_every_format_has_a_folder():
    assert {int(folder.name.split("_")[1]) for folder in FOLDERS} == set(range(1, FORMAT_VERSION + 1))


@every_folder
def test_an_old_results_folder_opens_whole(folder):
    results, files = rlpipe.open_results(folder), list(folder.glob("*.parquet"))
    assert {"fits", "simulations", "coverage"} <= {file.stem for file in files}
    for file in files:
        assert getattr(results, file.stem).equals(pl.read_parquet(file))
    assert results.failures == []


@every_folder
def test_an_old_results_folder_is_reported_exported_and_never_lost(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "results")
    assert "coverage.csv" in [path.name for path in rlpipe.export(copy)]
    rlpipe.report(OTHER, out=copy)
    assert f"{rlpipe.open_results(folder).fits['loglik'][0]:.2f}" in (copy / "report.html").read_text("utf-8")
    rlpipe.fit(OTHER, out=copy)
    for file in folder.glob("*.parquet"):
        assert getattr(rlpipe.open_results(copy / "stale"), file.stem).equals(pl.read_parquet(file))


def test_an_old_folder_of_other_data_is_refused(tmp_path):
    copy = shutil.copytree(FOLDERS[0].with_name("format_1_two_models"), tmp_path / "results")
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(OTHER))
    with pytest.raises(rlpipe.InputError, match="a config with other data"):
        rlpipe.fit(tmp_path / "study.yaml", out=copy)


def test_a_table_of_an_old_folder_that_was_cut_short_is_named(tmp_path):
    table = shutil.copytree(FOLDERS[0], tmp_path / "results") / "trace.parquet"
    table.write_bytes(table.read_bytes()[:-20])
    with pytest.raises(rlpipe.InputError, match=r"trace\.parquet is missing or damaged"):
        rlpipe.export(table.parent)
