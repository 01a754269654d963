import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support import simulated_learners
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app
from rlpipe.pipeline import folder, runner
from rlpipe.pipeline.folder.writing import LOCK

ROOT = Path(__file__).parents[2]
CONFIG = """\
data:
  path: trials.csv
  columns: {subject: id, trial: trial, choice: choice, reward: [pay1, pay2]}
models:
  delta:
    family: bandit2arm_delta
    parameters:
      alpha: ~ 1 + (1 | id)
      tau: ~ 1
simulate: {n_sim: 3}
recovery: {n_rep: 3}
"""
NO_REPORT = ("--set", "stages=[fit, simulate, recovery]")
RESULTS = Path("results/study")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated_learners(12, 50).drop("session").write_csv("trials.csv")
    Path("study.yaml").write_text(CONFIG)


def cli(*args, status=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def contents():
    return {path: path.read_bytes() for path in RESULTS.glob("*") if path.is_file() and path.name != LOCK}


def test_the_demo_writes_the_documented_tables():
    output = cli("run", ROOT / "configs/study.yaml", "--set", "recovery.n_rep=4", "--set", "simulate.n_sim=4")
    assert "simulated" in output.lower()
    required = {
        "fits": "model subject loglik n_obs n_par aic bic status seconds",
        "estimates": "model parameter term kind estimate se lower upper",
        "subjects": "model subject parameter estimate lower upper",
        "trace": "model subject session trial q1 q2 pe p loglik",
        "simulations": "model sim id trial choice pay1 pay2 after_reversal",
        "recovery": "model rep subject parameter term kind truth estimate lower upper status",
        "coverage": "model parameter term kind truth mean bias mcse rmse coverage wilson_lower wilson_upper "
        "n_rep n_failed",
    }
    for name, columns in required.items():
        assert set(columns.split()) <= set(pl.read_parquet_schema(RESULTS / f"{name}.parquet")), name
    effect = rlpipe.open_results(RESULTS).estimates.filter(term="after_reversal[after]").row(0, named=True)
    assert 0 < effect["lower"] < 1 < effect["upper"]
    record = json.loads((RESULTS / "run.json").read_text())
    assert list(record["stages"]) == ["validate", "fit", "simulate", "recovery", "report"]
    assert (RESULTS / "report.html").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("path", "keys"),
    [
        ("hbayesdm/bandit2arm_exampleData.txt", {"layout": "hbayesdm"}),
        ("gershman2018_bandit/data2.csv", {"columns": {"session": "block", "trial": "trial"}}),
    ],
)
def test_public_data_go_to_a_converged_fit_and_a_report(shared, path, keys):
    config = {"data": {"path": str(shared / "data" / path), **keys}, "models": {"m": {"family": "bandit2arm_delta"}}}
    Path("study.yaml").write_text(json.dumps(config))
    assert "only the outcome received" in cli("run", "study.yaml")
    assert rlpipe.open_results(RESULTS).fits.select("status", "engine").row(0) == ("converged", "fused")
    assert (RESULTS / "report.html").exists()


def test_a_family_needs_no_config():
    cli("recover", "--family", "bandit2arm_dual", "--n-rep", 3, "--quiet")
    coverage = rlpipe.open_results("results/bandit2arm_dual").coverage
    assert coverage.filter(pl.col("truth") > 0, kind="sd")["parameter"].to_list() == ["Arew", "Apun", "tau"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("parameters:", "paramters:", "study.yaml:7: models.delta.paramters: "),
        ("_delta", "_detla", "study.yaml:6: models.delta.family: there is no family 'bandit2arm_detla'. Did you mean"),
        ("tau:", "beta:", "study.yaml:9: models.delta.parameters.beta: bandit2arm_delta has no parameter 'beta'"),
        ("tau: ~ 1", "tau: -2", "study.yaml:9: models.delta.parameters.tau: -2 is out of range"),
        ("tau: ~ 1", "tau: ~ age", "study.yaml:9: models.delta.parameters.tau: "),
        ("tau: ~ 1", "tau: tau", "study.yaml:9: models.delta.parameters.tau: the ties go round"),
        ("alpha: ~ 1 + (1 | id)\n      tau: ~ 1", "alpha: tau\n      tau: 3", "parameters.alpha: 3 is out of range"),
        ("simulate:", "    truth: {alpha: 2}\nsimulate:", "study.yaml:10: models.delta.truth.alpha.value: 2 is out"),
        ("simulate:", "    options: {split: pe}\nsimulate:", "study.yaml:10: models.delta.options.split: "),
        ("simulate:", "task: {name: bandit2arm, p: [2, 0]}\nsimulate:", "study.yaml:10: task.p"),
        ("trials.csv", "trails.csv", "study.yaml:2: data.path: "),
    ],
)
def test_a_bad_config_exits_with_2_and_names_the_line(old, new, message):
    Path("study.yaml").write_text(CONFIG.replace(old, new))
    assert message in cli("run", "study.yaml", status=2)
    assert not RESULTS.exists()


def test_bad_data_exit_with_2_and_leave_earlier_results_whole():
    cli("fit", "study.yaml")
    before = contents()
    frame = pl.read_csv("trials.csv")
    frame.with_columns(frame["choice"].scatter(4, 7)).write_csv("trials.csv")
    output = cli("fit", "study.yaml", status=2)
    assert all(part in output for part in ("trials.csv", "6", "'choice'", "7"))
    assert contents() == before


@pytest.mark.parametrize("reward", ["pay1", "[pay1, same]"])
def test_data_without_a_schedule_fit_but_say_why_they_cannot_be_simulated(reward):
    options = "--set", f"data.columns.reward={reward}", "--set", "data.derive={same: pay1}"
    for asked in (["simulate"], ["recover"], ["run", *NO_REPORT]):
        assert "Add a `task`" in cli(*asked, "study.yaml", *options, status=2)
    assert not RESULTS.exists()
    assert "outcome received" in cli("validate", "study.yaml", *options)


def test_a_fit_on_a_bound_is_an_answer_and_a_failed_fit_exits_with_1():
    bounded = "models.delta.parameters.alpha={formula: '~ 1', bounds: [0, 0.05]}"
    assert "at_bound" in cli("fit", "study.yaml", "--set", bounded)
    hurried = "fit={method: bayes, warmup: 50, draws: 20}"
    assert "the fit of delta is" in cli("fit", "study.yaml", "--set", hurried, "--quiet", status=1)


def test_a_stage_reuses_fresh_results_and_redoes_stale_ones():
    cli("fit", "study.yaml")
    first = (RESULTS / "fits.parquet").read_bytes()
    cli("simulate", "study.yaml", "--seed", 5)
    assert (RESULTS / "fits.parquet").read_bytes() == first
    pl.read_csv("trials.csv").filter(pl.col("id") != 1).write_csv("trials.csv")
    cli("recover", "study.yaml")
    results = rlpipe.open_results(RESULTS)
    assert results.fits["n_obs"].item() == 11 * 50
    assert "simulations" not in results
    assert (RESULTS / "stale/simulations.parquet").exists()


def test_results_from_saved_and_from_new_fits_are_the_same():
    rlpipe.fit("study.yaml")
    assert rlpipe.simulate("study.yaml").simulations.equals(rlpipe.simulate("study.yaml", save=False).simulations)


def test_an_interrupted_run_leaves_earlier_results_whole(monkeypatch):
    cli("run", "study.yaml", *NO_REPORT)
    before = contents()

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "run_replicates", interrupted)
    cli("run", "study.yaml", *NO_REPORT, "--set", "models.delta.parameters.tau=2", status=130)
    assert contents() == before


@pytest.mark.parametrize("n_moves", [0, 2, 20, 26])
def test_a_run_killed_while_it_moves_files_is_completed_on_opening(n_moves):
    cli("run", "study.yaml", *NO_REPORT)
    script = f"""
import itertools, os, rlpipe
from rlpipe.pipeline.folder import writing
move, count = writing.move, itertools.count()
writing.move = lambda *paths: os._exit(9) if next(count) == {n_moves} else move(*paths)
rlpipe.fit("study.yaml", overrides=["models.delta.parameters.tau=2"])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    results = rlpipe.open_results(RESULTS)
    assert (results.fits["n_par"].item(), results.estimates.height, "coverage" in results) == (2, 2, False)


def test_files_that_rlpipe_did_not_write_are_not_overwritten():
    Path("fits.parquet").write_text("mine")
    assert "did not write this" in cli("fit", "study.yaml", "--out", ".", status=2)
    assert Path("fits.parquet").read_text() == "mine"


def test_results_in_hand_never_show_a_later_runs_numbers():
    rlpipe.fit("study.yaml")
    held = rlpipe.simulate("study.yaml"), rlpipe.open_results(RESULTS)
    assert [results.fits["n_par"].item() for results in held] == [3, 3]
    rlpipe.fit("study.yaml", overrides=["models.delta.parameters.tau=2"])
    for results in held:
        with pytest.raises(rlpipe.InputError, match="replaced since"):
            results.fits.item()


def test_two_runs_cannot_share_a_folder():
    with folder.locked(RESULTS):
        assert "another run" in cli("fit", "study.yaml", status=2)


def test_help_and_config_errors_load_no_numerical_library():
    Path("study.yaml").write_text("modles: {}")
    for args in (["--help"], ["schema"], ["fit", "study.yaml"]):
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "rlpipe", *args], capture_output=True
        ).stderr
        assert b"pydantic" in imports
        assert not any(name in imports for name in (b"torch", b"formulaic", b"numpy", b"Traceback"))


def test_the_wheel_works_outside_the_checkout_with_no_compiler(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, "site"], check=True)
    script = "import rlpipe; assert 'site' in rlpipe.__file__; rlpipe.report('study.yaml')"
    subprocess.run([sys.executable, "-c", script], env={"PYTHONPATH": "site", "PATH": ""}, check=True)
    assert (RESULTS / "report.html").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("recovery.n_subjects=500000", "25,000,000 simulated trials, and the limit is 20,000,000"),
        ("simulate={n_sim: 1000000, by: trial}", "3 groups allow at most 333,333 simulations"),
    ],
)
def test_a_study_too_large_for_memory_is_refused_at_once(change, message):
    assert message in cli("run", "study.yaml", "--set", change, status=2)
