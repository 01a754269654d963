import html
import math
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest

from rlpipe.reporting.report import render_report
from rlpipe.results import TABLES, Results

FIGURES = ["estimates", "levels", "subjects", "trace", "replay", "overall", "coverage", "recovery", "tradeoffs"]
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def page_of(results):
    return (results.folder / "report.html").read_text("utf-8")


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def labels_of(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_every_figure_is_in_the_page_and_in_two_files(demo):
    page = page_of(demo)
    assert re.findall(r'<figure id="(\w+)-delta"', page) == FIGURES
    for name in FIGURES:
        assert labels_of((demo.folder / f"figures/{name}-delta.svg").read_bytes())
        assert (demo.folder / f"figures/{name}-delta.png").read_bytes().startswith(b"\x89PNG")
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_verdict_comes_first_and_the_numbers_are_the_tables(demo):
    words = words_of(page_of(demo))
    assert words.index("Simulated data") < words.index("Did the fit converge? Yes.") < words.index("Estimates")
    for estimate, lower, upper in demo.subjects.select("estimate", "lower", "upper").rows():
        assert f"{estimate:.3f} [{lower:.3f}, {upper:.3f}]" in words
    assert "{:.3f} {:.3f} [{:.3f}, {:.3f}]".format(*demo.estimates["estimate", "se", "lower", "upper"].row(0)) in words


def test_users_text_stays_text(awkward):
    page = page_of(awkward)
    assert not re.search(r"<script|<b>|<i>|\x1b", page)
    assert "<script>alert(1)</script>" in words_of(page) and "Simulated data" not in page
    names = [name for name in awkward.run["stages"]["report"]["files"] if name != "report.html"]
    assert all(re.fullmatch(r"figures/[a-z0-9_-]+\.(svg|png)", name) for name in names)
    assert len({name for name in names if re.match(r"figures/trace.*svg", name)}) == 3
    labels = labels_of((awkward.folder / "figures/estimates-1-script.svg").read_bytes())
    assert f"tau {awkward.estimates['term'][2]}" in labels


def test_a_skipped_stage_says_why(awkward):
    words = words_of(page_of(awkward))
    assert "Do the parameters recover? Skipped. These data cannot be simulated" in words
    assert "[bold]fixed Nothing to estimate." in words


def test_a_recovery_study_alone(demo):
    files = render_report(Results(demo.run, {name: demo.tables[name] for name in TABLES["recovery"] if name in demo}))
    assert {name for name in files if name.endswith("svg")} == {f"figures/{n}-delta.svg" for n in FIGURES[-3:]}
    words = words_of(files["report.html"].decode())
    assert "Did the fit converge? Not run." in words and "by adaptive quadrature" in words


@pytest.mark.parametrize("ends", [(None, None), (-math.inf, math.inf), (0.0, 1e300)])
def test_failed_fits_and_endless_intervals(demo, edited, ends):
    bounds = {name: pl.lit(end, pl.Float64) for name, end in zip(("lower", "upper"), ends, strict=True)}
    nothing, status = pl.lit(None, pl.Float64), {"status": pl.lit("not_converged")}
    unknown = dict.fromkeys(("bias", "mcse", "rmse", "coverage", "wilson_lower", "wilson_upper"), nothing)
    results = edited(
        demo,
        fits=status | {"loglik": nothing},
        estimates=bounds | {"se": nothing},
        subjects=bounds,
        recovery=status,
        statuses=status,
        coverage=unknown | {"n_failed": pl.col("n_rep")},
    )
    files = render_report(results)
    words = words_of(files["report.html"].decode())
    assert "Did the fit converge? No." in words and "No fit converged in 20 replicates" in words
    assert not re.search(r"\b(None|nan)\b", words)
    assert not any(b"NaN" in content for name, content in files.items() if name.endswith("svg"))


def test_2000_subjects_make_a_small_file(demo):
    copies = pl.DataFrame({"copy": range(100)})
    tables = {
        name: getattr(demo, name).join(copies, how="cross").with_columns(subject=pl.format("{}-{}", "subject", "copy"))
        for name in ("subjects", "recovery")
    }
    page = render_report(Results(demo.run, {**demo.tables, **{n: t.clone for n, t in tables.items()}}))["report.html"]
    assert b"200 of the 2,000" in page
    assert len(page) < 2_000_000


def test_a_browser_draws_every_figure_without_complaint(demo, tmp_path):
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not browser:
        pytest.skip("there is no Chromium on the PATH")
    # The report allows no script, so a second page looks into it.
    (tmp_path / "probe.html").write_text(
        f'<iframe src="{(demo.folder / "report.html").as_uri()}"></iframe><script>onload = () => {{'
        "const drawn = [...frames[0].document.images].filter(image => image.naturalWidth > 200);"
        "console.log('drawn', drawn.map(image => image.parentNode.id).join()) }</script>"
    )
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--allow-file-access-from-files"]
    flags += [
        "--enable-logging=stderr",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'user'}",
    ]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    log = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stderr
    messages = [line for line in log.splitlines() if ":CONSOLE" in line]
    assert len(messages) == 1, messages
    assert f"drawn {','.join(f'{name}-delta' for name in FIGURES)}" in messages[0]
