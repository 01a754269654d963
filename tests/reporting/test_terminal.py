import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from rlpipe.errors import InputError
from rlpipe.families import FAMILIES
from rlpipe.reporting.catalogue import catalogue_markdown, show_catalogue
from rlpipe.reporting.terminal import Terminal


@pytest.fixture(autouse=True)
def plain_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def show_all(results, quiet=False):
    terminal = Terminal(quiet)
    terminal.show_study(results.run, show_skipped=True)
    for stage in ("fit", "simulate", "recovery"):
        with terminal.progress(stage, 2) as advance:
            advance(2)
        terminal.show_stage(stage, results)
    terminal.show_saved(Path("out"), results.run, stale={"recovery"})


def test_a_piped_run_is_plain_and_fits_the_screen(demo, capsys):
    show_all(demo)
    out, err = capsys.readouterr()
    assert not err and "\x1b" not in out
    assert max(map(len, out.splitlines())) <= 80
    for words in ("Simulated data", "converged", "~ after_reversal + (1 | id)", "Coverage", str(Path("out/stale"))):
        assert words in out
    assert f"{demo.fits['loglik'][0]:.2f}" in out
    assert re.search(rf"on the natural scale +{demo.estimates['natural'][0]:.3f}", out)


@pytest.mark.parametrize("columns", [20, 50, 80])
def test_no_number_is_cut(demo, edited, capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    change = {"term": pl.lit("long" * 30), "estimate": -12345.678, "lower": -23456.789, "upper": 34567.891}
    Terminal(False).show_stage("fit", edited(demo, estimates=change))
    out = capsys.readouterr().out
    assert out.count("-12345.678") == out.count("[-23456.789, 34567.891]") == len(demo.estimates)


def test_only_a_spread_that_may_be_zero_gets_a_remark(demo, edited, capsys):
    lower = pl.when(parameter="tau").then(0.0).otherwise(0.1)
    Terminal(False).show_stage("fit", edited(demo, estimates={"lower": lower}))
    out = " ".join(capsys.readouterr().out.split())
    assert "sd(tau) includes zero" in out and "estimates of tau are pulled together" in out
    assert out.count("includes zero") == 1


def test_users_text_stays_text(awkward, capsys):
    show_all(awkward)
    out = " ".join(capsys.readouterr().out.split())
    for words in ("[red] (1)", r"\x1b[2J (1)", "'[/b]' is option 2", "Fit of [bold]fixed", "cannot be simulated"):
        assert words in out
    assert "\x1b" not in out and "Simulated data" not in out


def test_quiet_prints_nothing(demo, capsys):
    show_all(demo, quiet=True)
    assert capsys.readouterr() == ("", "")


def test_quiet_imports_nothing_heavy():
    code = (
        "import sys; from rlpipe.reporting.terminal import Terminal; Terminal(True).show_stage('fit', None);"
        "assert not {'rich', 'torch', 'vl_convert', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_progress_counts_across_threads_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Terminal(False).progress("[/red] model", 200) as advance, ThreadPoolExecutor(4) as pool:
        list(pool.map(advance, [1] * 200))
    out, err = capsys.readouterr()
    assert not out and "[/red] model" in err and "200/200" in err


def test_the_catalogue_has_every_family_in_full(capsys):
    show_catalogue(None)
    overview, page = capsys.readouterr().out, catalogue_markdown()
    for name, family in FAMILIES.items():
        show_catalogue(name)
        entry = " ".join(capsys.readouterr().out.split())
        assert name in overview and f"## {name}\n" in page
        for fact in (*family.parameters, *family.options.model_fields, *family.layouts, family.task, family.citation):
            assert fact in entry and fact in page


def test_an_unknown_family_gets_a_suggestion():
    with pytest.raises(InputError, match="bandit2arm_delta"):
        show_catalogue("bandit2arm_delt")
