"""Validation lists every mistake once, and invents none."""

import re
from pathlib import Path

import polars as pl
import pytest
from support import simulated_learners
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app

CONFIG = """\
data:
  path: trials.csv
  columns: {subject: id, trial: trial, choice: choice, reward: [pay1, pay2]}
models:
  a:
    family: bandit2arm_delta
    parameters:
      alpha: ~ 1
      tau: ~ 1 + (1 | id)
      q0: 0
  b: {family: bandit2arm_dual}
  c:
    family: bandit2arm_dual
    fit: {method: mle}
    parameters: {Arew: 0.3, tau: ~ trial}
    truth: {Apun: 0.4}
task: {name: bandit2arm, p: [1, 0]}
simulate: {by: [trial]}
report: {subjects: [3]}
"""
SLIPS = {
    "models.a.parameters.alpha": ("alpha: ~ 1", "alpha: ~ grop"),
    "models.a.parameters.tau": ("~ 1 + (1 | id)", "~ log(age) + (1 | id)"),
    "models.a.parameters.q1": ("q0", "q1"),
    "models.b.family": ("bandit2arm_dual}", "dual}"),
    "models.c.parameters.Arew": ("0.3", "3"),
    "models.c.parameters.tau": ("~ trial", "~ id"),
    "models.c.truth.Apun.value": ("0.4", "4"),
    "task.p.0": ("[1, 0]", "[2, 0]"),
    "simulate.by": ("[trial]", "[choice]"),
    "report.subjects": ("[3]", "[30]"),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated_learners(6, 20).drop("session").write_csv("trials.csv")


def complaints(slips):
    text = CONFIG
    for key in slips:
        text = text.replace(*SLIPS[key])
    Path("study.yaml").write_text(text)
    result = CliRunner().invoke(app, ["validate", "study.yaml"], catch_exceptions=False)
    assert result.exit_code == 2
    return re.findall(r"(?m)^Error: study.yaml:\d+: ([\w.]+): ", result.output), result.output


@pytest.mark.parametrize("key", SLIPS)
def test_one_mistake_gives_one_complaint(key):
    assert complaints([key])[0] == [key]


def test_all_are_listed_at_once():
    assert sorted(complaints(SLIPS)[0]) == sorted(SLIPS)


def test_bad_data_do_not_hide_the_config_s_mistakes_or_drive_the_terminal():
    frame = pl.read_csv("trials.csv")
    frame.rename({"pay2": "\x1b[2J[red]"}).with_columns(pay2=0, choice=frame["choice"].scatter(4, 7)).write_csv(
        "trials.csv"
    )
    slips = ["models.a.parameters.tau", "models.b.family", "task.p.0"]
    keys, output = complaints(slips)
    assert keys[1:] == slips
    assert output.count("trials.csv, line 6: column 'choice' holds") == 1
    assert "\x1b" not in output and r"\x1b[2J[red]" in output


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("hierarchical", "alpha beta(2, 2) on the natural scale config There is no prior on tau."),
        ("mle", "priors are ignored by mle"),
        ("bayes", "sd(tau) half_t(3, 1) on the link scale default"),
        ("abc", "tau Intercept normal(1.1, 0.9) on the link scale default"),
    ],
)
def test_validation_shows_the_priors_in_force(capsys, method, words):
    models = {"m": {"family": "bandit2arm_delta", "parameters": {"alpha": {"prior": "beta(2, 2)"}}}}
    rlpipe.validate({"task": {"name": "reversal"}, "models": models, "fit": {"method": method}}, quiet=False)
    assert words in " ".join(capsys.readouterr().out.split())
