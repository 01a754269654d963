"""What is said of levels, smooths, correlations and chosen subjects."""

import pytest

import rlpipe
from rlpipe.reporting.fit import estimates
from rlpipe.reporting.methods import paragraph
from rlpipe.reporting.terminal import Terminal
from rlpipe.reporting.view import View

TASK = {"name": "reversal", "n_subjects": 12, "n_trials": 60, "covariates": {"age": "normal(30, 8)"}}


def config(**parameters):
    return {"task": TASK, "models": {"m": {"family": "bandit2arm_delta", "parameters": parameters}}}


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    study = config(alpha="~ after_reversal + (1 | p | id)", tau="~ s(age, k=5) + (1 | p | id)")
    return rlpipe.report(study, out=tmp_path_factory.mktemp("smooth"), threads=1)


def test_levels_contrasts_and_curves_are_shown(smooth, capsys):
    Terminal(False).show_stage("fit", smooth)
    page = (smooth.folder / "report.html").read_text("utf-8")
    for text in (page, capsys.readouterr().out):
        assert (
            "{:.3f} [{:.3f}, {:.3f}]".format(*smooth.contrasts["natural", "natural_lower", "natural_upper"].row(0))
            in text
        )
        assert "Reliability" in text
    assert 'id="levels-m"' in page and 'id="curves-m"' in page


def test_the_methods_name_each_approximation(smooth, demo, awkward):
    assert "Laplace's approximation around those integrals" in paragraph(View(smooth, "m"))
    plain = paragraph(View(demo, "delta"))
    assert "clustered by subject" in plain and "drawn from their posterior" in plain
    assert "Laplace" not in plain
    pooled = paragraph(View(awkward, "Script"))
    assert "one step ahead" in pooled and "played at their estimates" in pooled and "carried over" in pooled


def test_a_smooth_alone_is_not_called_a_subject_effect(edited):
    results = rlpipe.fit(config(alpha="~ 1", tau="~ s(age, k=5)"), save=False, threads=1)
    assert "no random subject effects" in paragraph(View(results, "m"))
    (remark,) = estimates.spread_remarks(View(edited(results, estimates={"lower": 0.0}), "m"))
    assert "departs from a straight line" in remark.text


def test_a_failed_sampler_gets_only_its_own_advice():
    results = rlpipe.fit(config() | {"fit": {"method": "bayes", "warmup": 50, "draws": 20}}, save=False, threads=1)
    status, detail = results.fits.select("status", "detail").row(0)
    assert results.failures == [f"the fit of m is {status}. {detail}"]


def test_choosing_subjects_redraws_the_report_without_a_new_fit(tmp_path):
    first = rlpipe.report(config(), out=tmp_path, threads=1)
    second = rlpipe.report(config(), out=tmp_path, threads=1, overrides=["report.subjects=[3, 11]"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Subject 3, at their" in page and "Subject 11, at their" in page and "is the median, at" not in page
    assert first.run["stages"]["fit"] == second.run["stages"]["fit"]
