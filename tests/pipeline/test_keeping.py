"""Nothing that took computing, and nothing of the user's, is destroyed unasked."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import polars as pl
import pytest
import yaml
from support import simulated_learners
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app
from rlpipe.pipeline import fingerprints
from rlpipe.pipeline.folder.exported import EXPORTED
from rlpipe.pipeline.replicates import workers
from rlpipe.reporting.render import console, page
from rlpipe.studies.fit.parts import Part
from rlpipe.studies.recovery.case import Case

CONFIG = """\
data:
  path: trials.csv
  columns: {subject: id, trial: trial, choice: choice, reward: [pay1, pay2]}
models:
  delta:
    family: bandit2arm_delta
    parameters: {alpha: ~ 1, tau: ~ 1}
fit: {intervals: wald}
simulate: {n_sim: 3}
recovery: {n_rep: 3}
"""
RIVAL = "--set=models.rival={family: bandit2arm_delta, parameters: {alpha: '~ 1', tau: 2}}"
RESULTS = Path("results/study")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits on a process")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    simulated_learners(8, 50).drop("session").write_csv("trials.csv")
    Path("study.yaml").write_text(CONFIG)


@pytest.fixture
def computed(monkeypatch):
    """The free parameters of each model that is fitted to the data, and the number of each replicate that is run."""
    calls, tables, run = [], Part.tables, Case.run

    def fit(part, *rest):
        calls.append(" ".join(part.model.spec.free))
        return tables(part, *rest)

    def replicate(case, replicates, threads=1):
        calls.extend(replicates)
        return run(case, replicates, threads)

    monkeypatch.setattr(Part, "tables", fit)
    monkeypatch.setattr(Case, "run", replicate)
    return calls


def cli(*args, status=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def tables(folder=RESULTS):
    return {path.name: path.read_bytes() for path in folder.glob("*.parquet")}


def damage(path):
    """One byte in the middle, so that the file still looks whole."""
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("command", "option", "key"),
    [
        ("recover", "--n-rep=5", "recovery.n_rep"),
        ("recover", "--seed=2", "seed"),
        ("fit", "--set=fit.method=mle", "fit.method"),
        ("fit", RIVAL, "models.rival"),
    ],
)
def test_a_report_shows_what_the_folder_holds(command, option, key, computed, caplog):
    CliRunner().invoke(app, [command, "study.yaml", option], catch_exceptions=False)
    before, replicates = tables(), list(RESULTS.glob("replicates/*/*"))
    computed.clear()
    rlpipe.report("study.yaml")
    assert before and not computed and tables() == before and all(path.exists() for path in replicates)
    assert (RESULTS / "report.html").exists() and f"would differ in {key}." in caplog.text


def test_a_report_says_that_the_data_have_changed_and_needs_none(caplog):
    cli("fit", "study.yaml")
    cli("report", "study.yaml")
    assert not caplog.text
    pl.read_csv("trials.csv").filter(pl.col("id") != 1).write_csv("trials.csv")
    cli("report", "study.yaml")
    assert "would differ in the data." in caplog.text
    Path("trials.csv").unlink()
    assert rlpipe.report("study.yaml").fits["n_obs"].item() == 400


def test_a_report_refuses_settings_that_its_results_were_not_made_with():
    for call in (rlpipe.fit, rlpipe.report):
        call("study.yaml", overrides=["fit.method=mle"])
    assert "made with another fit.method" in cli("report", "study.yaml", "--set=fit.method=bayes", status=2)


def test_a_report_from_python_never_passes_off_another_studys_results():
    config = yaml.safe_load(CONFIG)
    rlpipe.fit(config, overrides=["models.delta.parameters.tau=2"])
    assert rlpipe.report(config).fits["n_par"].item() == 1
    config["data"]["path"] = pl.read_csv("trials.csv").head(200)
    with pytest.raises(rlpipe.InputError, match=r"made with another data\.path"):
        rlpipe.report(config)


def test_another_stage_keeps_a_study_of_another_size():
    cli("recover", "study.yaml", "--n-rep=5")
    cli("simulate", "study.yaml")
    results = rlpipe.open_results(RESULTS)
    assert results.recovery["rep"].max() == results.run["config"]["recovery"]["n_rep"] == 5


def test_results_that_are_replaced_are_set_aside_and_come_back_for_nothing(computed):
    seen = []
    for seed in (1, 2, 3):
        seen.append(rlpipe.recover("study.yaml", seed=seed).recovery)
    for folder, expected in zip(("stale/1", "stale", "."), seen, strict=True):
        assert rlpipe.open_results(RESULTS / folder).recovery.equals(expected)
    computed.clear()
    assert rlpipe.recover("study.yaml", seed=1).recovery.equals(seen[0]) and not computed


def test_another_configs_folder_is_refused_before_any_work(computed):
    shutil.copytree(".", "../exp2")
    cli("fit", "study.yaml")
    before = tables()
    for command in ("run", "report"):
        assert "Give this config a folder of its own" in cli(command, "../exp2/study.yaml", status=2)
    assert tables() == before and len(computed) == 1


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_project_in_a_new_place_keeps_its_results_and_exports(relocate, computed, tmp_path, monkeypatch):
    cli("fit", "study.yaml")
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(relocate("project", "else[where]"))
    assert len(pl.read_csv(rlpipe.export(RESULTS, "regressors")[0])) == 400
    cli("simulate", "study.yaml")
    assert len(computed) == 1


def test_a_results_folder_that_is_moved_alone_exports(tmp_path):
    cli("fit", "study.yaml")
    assert len(pl.read_csv(rlpipe.export(shutil.move(RESULTS, tmp_path / "moved"), "regressors")[0])) == 400


def test_a_fit_is_reused_when_another_model_is_added_or_changed(computed):
    first = rlpipe.fit("study.yaml")
    assert "Already fitted with these data and settings: delta." in cli("fit", "study.yaml", RIVAL)
    cli("fit", "study.yaml", RIVAL.replace("tau: 2", "tau: 3"))
    assert computed == ["alpha tau", "alpha", "alpha"]
    again = rlpipe.fit("study.yaml")
    assert all(getattr(again, name).equals(getattr(first, name)) for name in first.tables)


def test_a_fit_that_ended_survives_a_kill(computed):
    script = f"""
import os, rlpipe
from rlpipe.studies.fit.parts import Part
tables = Part.tables
Part.tables = lambda part, *rest: tables(part, *rest) if "tau" in part.model.spec.free else os._exit(9)
rlpipe.fit("study.yaml", overrides=[{RIVAL.removeprefix("--set=")!r}])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    cli("fit", "study.yaml", RIVAL)
    assert computed == ["alpha"]


def test_fits_go_stale_with_rlpipes_own_code(computed, monkeypatch):
    cli("fit", "study.yaml")
    monkeypatch.setattr(fingerprints, "code_digest", lambda: "another")
    cli("simulate", "study.yaml")
    assert len(computed) == 2 and (RESULTS / "stale/fits.parquet").exists()


def test_what_is_damaged_is_named_or_made_again(computed):
    cli("recover", "study.yaml")
    first = rlpipe.open_results(RESULTS)
    expected = first.estimates, first.recovery
    for path in (RESULTS / "estimates.parquet", *RESULTS.glob("saved_fits/*"), *RESULTS.glob("replicates/*/*")):
        damage(path)
    for command in (["report", "study.yaml"], ["export", RESULTS]):
        assert "estimates.parquet is missing or damaged. Run `rlpipe fit`" in cli(*command, status=2)
    computed.clear()
    again = rlpipe.recover("study.yaml")
    assert computed == ["alpha tau", 1, 2, 3]
    assert again.estimates.equals(expected[0]) and again.recovery.equals(expected[1])


def test_a_users_files_and_edited_figures_stay(caplog):
    cli("report", "study.yaml")
    own = [RESULTS / "figures/estimates-delta.svg", RESULTS / "figures/trace1-delta.png", RESULTS / "report.html"]
    for path in own:
        path.write_text("mine")
    for tau in (2, 3):
        cli("run", "study.yaml", f"--set=models.delta.parameters.tau={tau}", "--set=report.subjects=[2]")
        assert [path.read_text() for path in own] == ["mine"] * 3
    assert (RESULTS / "figures/estimates-delta.new.svg").read_text().startswith("<svg")
    assert "fixed at 3" in (RESULTS / "report.new.html").read_text("utf-8") and "estimates-delta.new.svg" in caplog.text


def test_an_export_never_mixes_runs_or_overwrites_a_users_work():
    cli("simulate", "study.yaml")
    cli("export", RESULTS)
    (RESULTS / "export" / EXPORTED).unlink()  # as in an export by the first release
    cli("export", RESULTS, "estimates", "--out=paper")
    cli("export", RESULTS, "estimates", "--format=xlsx")
    assert (RESULTS / "export/replay.csv").exists()
    (RESULTS / "export/notes.txt").write_text("mine")
    cli("fit", "study.yaml", "--set=models.delta.parameters.tau=2")
    cli("export", RESULTS, "fits")
    assert {path.name for path in RESULTS.glob("export/[!.]*")} == {"fits.csv", "notes.txt"}
    assert "not from the present results" in cli("export", RESULTS, "fits", "--out=paper", status=2)
    (RESULTS / "export/fits.csv").write_text("mine")
    assert "may hold your own work" in cli("export", RESULTS, status=2)
    assert (RESULTS / "export/fits.csv").read_text() == "mine"


def test_tables_are_safe_before_any_figure_is_drawn(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(page, "draw", interrupted)
    cli("run", "study.yaml", status=130)
    assert all(name in rlpipe.open_results(RESULTS) for name in ("fits", "replay", "coverage"))


def under_limit(option, *command):
    script = f'ulimit {option} && exec "$@"'
    arguments = ["bash", "-c", script, "bash", sys.executable, "-m", "rlpipe", *command, "--threads=1"]
    return subprocess.run(arguments, capture_output=True, text=True)


@on_linux
def test_a_limit_on_virtual_memory_costs_at_most_the_figures():
    process = under_limit(f"-v {32 * 2**20}", "report", "study.yaml")
    assert process.returncode == 0 and "fits" in rlpipe.open_results(RESULTS) and (RESULTS / "report.html").exists()
    assert (RESULTS / "figures").exists() or "ulimit -v" in process.stderr


@on_linux
def test_a_disk_without_room_gives_a_plain_message_and_keeps_earlier_results():
    cli("fit", "study.yaml")
    before = tables()
    process = under_limit("-f 16", "simulate", "study.yaml", "--set=simulate.n_sim=2000")
    assert process.returncode == 1 and "If the disk is full" in process.stderr and "Traceback" not in process.stderr
    assert tables() == before


def test_a_file_that_another_program_holds_open_delays_the_results_but_loses_none(monkeypatch):
    cli("fit", "study.yaml")
    replace = Path.replace

    def as_on_windows(source, target):
        if RESULTS / "subjects.parquet" in (source, target):
            raise PermissionError(errno.EACCES, "used by another process")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        output = cli("fit", "study.yaml", "--set=models.delta.parameters.tau=2", status=1)
    assert "subjects.parquet. Close any program that has it open" in output
    assert [rlpipe.open_results(folder).fits["n_par"].item() for folder in (RESULTS, RESULTS / "stale")] == [1, 2]


@pytest.mark.filterwarnings("ignore:flock")
@pytest.mark.parametrize(("code", "status"), [(errno.ENOSYS, 0), (errno.ENOLCK, 2)])
def test_a_file_system_without_locks_works_or_says_so(code, status, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    assert ("cannot lock files" in cli("fit", "study.yaml", status=status)) == bool(status)


def test_ctrl_c_stops_the_replicates_that_are_running(monkeypatch):
    stopped, all_submitted, wait = [], threading.Event(), workers.wait

    def endless(*_):
        try:
            all_submitted.wait(60)  # a pool that is interrupted while it starts a thread never waits for that thread
            signal.raise_signal(signal.SIGINT)
            for _ in range(6000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            stopped.append(threading.current_thread())
            raise

    monkeypatch.setattr(Case, "run", endless)
    monkeypatch.setattr(workers, "wait", lambda *given: all_submitted.set() or wait(*given))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        cli("recover", "study.yaml", "--threads=1", status=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(stopped) == 1 and not stopped[0].is_alive()


def test_a_log_shows_which_model_is_running_and_how_far_it_is(monkeypatch):
    logged, run, show_line = threading.Event(), Case.run, console.show_line

    def noted(text):
        show_line(text)
        if "1 of 6 done" in text:
            logged.set()

    def second_waits(case, replicates, threads=1):
        if 2 in replicates:
            logged.wait(60)
        return run(case, replicates, threads)

    monkeypatch.setattr(console, "LOG_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(console, "show_line", noted)
    monkeypatch.setattr(Case, "run", second_waits)
    output = cli("recover", "study.yaml", RIVAL, "--threads=1", "--chunk-size=1")
    assert "Fitting rival (model 2 of 2)" in output and "Recovering: 1 of 6 done after" in output


def test_no_study_simulates_from_a_fit_that_determined_nothing(computed, monkeypatch):
    tables = Part.tables

    def failing(part, *rest):
        made = tables(part, *rest)
        failed = made["fits"].with_columns(status=pl.lit("not_converged"))
        return made | {"fits": failed} if "tau" in part.model.spec.free else made

    monkeypatch.setattr(Part, "tables", failing)
    assert "The recovery of delta is skipped: its fit is not_converged" in cli("run", "study.yaml", status=1)
    assert computed == ["alpha tau"] and "no true values" in (RESULTS / "report.html").read_text("utf-8")
    results = rlpipe.recover("study.yaml", overrides=[RIVAL.removeprefix("--set=")])
    assert set(results.recovery["generating"]) == {"rival"} and "recovery of delta was skipped" in results.failures[-1]
    stated = "models.delta.truth={alpha: 0.3, tau: 3}"
    assert "coverage" in rlpipe.recover("study.yaml", overrides=[stated])
