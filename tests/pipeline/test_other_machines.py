"""What goes differently on Windows, imitated here."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import typer
import yaml
from support import COLUMNS, POOLED, simulated_learners, study
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for (subject,), own in simulated_learners(4, 40).group_by("id"):
        own.with_columns(pl.col("choice").replace_strict([1, 2], ["左", "右"])).write_csv(f"sub{subject}.csv")
    config = study("sub*.csv", POOLED, data_keys={"choices": ["左", "右"]}, recovery={"n_rep": 2})
    Path("study.yaml").write_text(yaml.safe_dump(config))


def test_globs_reach_the_commands_as_they_were_typed(monkeypatch):
    asked, main = [], typer.core.TyperGroup.main
    monkeypatch.setattr(typer.core.TyperGroup, "main", lambda *args, **keys: asked.append(keys) or main(*args, **keys))
    for shard in (1, 2):
        rlpipe.recover("study.yaml", shard=f"{shard}/2", out=f"shards/{shard}")
    assert CliRunner().invoke(app, ["merge", "study.yaml", "shards/*"]).exit_code == 0
    assert asked[0]["windows_expand_args"] is False


def test_piped_output_takes_any_label():
    command = [sys.executable, "-m", "rlpipe", "validate", "study.yaml"]
    process = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.returncode == 0 and rb"'\u5de6' is option 1" in process.stdout


def test_data_config_and_results_may_lie_on_different_drives(monkeypatch):
    def on_another_drive(*_):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    with monkeypatch.context() as patch:
        for name in ("relpath", "commonpath"):
            patch.setattr(os.path, name, on_another_drive)
        said = ["data.choices=[左, 右]", f"data.columns={COLUMNS}"]
        results = rlpipe.fit(rlpipe.init("sub*.csv", "elsewhere.yaml", overrides=said).path)
        (path,) = rlpipe.export(results.folder, "regressors")
    assert len(pl.read_csv(path)) == 160


@pytest.mark.parametrize("path", [r"C:\Users\me\trials.csv", r"C:\my\x.csv", r"C:\temp\new.csv", r"raw\trials.csv"])
def test_a_windows_path_in_double_quotes_gets_the_right_advice(path):
    Path("study.yaml").write_text(f'models: {{m: {{family: bandit2arm_delta}}}}\ndata:\n  path: "{path}"\n')
    with pytest.raises(rlpipe.InputError, match=r"study\.yaml:3: .* single quotes"):
        rlpipe.validate("study.yaml")
