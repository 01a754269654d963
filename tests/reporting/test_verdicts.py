import polars as pl
import pytest

from rlpipe.reporting import fit, recovery, replay
from rlpipe.reporting.view import View
from rlpipe.results import ADVICE

SOUND = {"bias": 0.0, "coverage": 0.95, "wilson_upper": 0.99, "n_rep": 200, "n_failed": 0}
EXACT = {"estimate": pl.col("truth")}


@pytest.mark.parametrize("status", ADVICE)
def test_a_failed_fit_says_what_to_try(demo, edited, status):
    found = fit.verdict(View(edited(demo, fits={"status": pl.lit(status)}), "delta"))
    assert (found.answer, found.tone) == ("No", "bad")
    assert ADVICE[status] in found.reason


@pytest.mark.parametrize(
    ("change", "answer", "words"),
    [
        ({}, "Yes", "Every population quantity recovers"),
        ({"coverage": 0.9, "wilson_upper": 0.93}, "Yes", "90%"),
        ({"coverage": 0.8, "wilson_upper": 0.85}, "In part", "too seldom for alpha Intercept (80%)"),
        ({"bias": 0.3, "rmse": 0.4, "mcse": 0.1}, "Yes", "Every"),
        ({"bias": 0.3, "rmse": 0.4, "mcse": 0.01}, "In part", "biased for alpha Intercept"),
        ({"n_failed": 50}, "In part", "50 of 200 fits failed"),
        ({"n_failed": 190}, "Too few to tell", "this study has 10"),
        ({"n_failed": 200}, "No", "No fit converged"),
    ],
)
def test_recovery_allows_for_monte_carlo_error(demo, edited, change, answer, words):
    found = recovery.verdict(View(edited(demo, coverage=SOUND | change, recovery=EXACT), "delta"))
    assert found.answer == answer
    assert words in found.reason


def test_good_coverage_does_not_excuse_useless_subject_estimates(demo, edited):
    found = recovery.verdict(View(edited(demo, coverage=SOUND, recovery={"estimate": 0.5}), "delta"))
    assert "only weakly for alpha (r = 0.00) and tau (r = 0.00)" in found.reason


def test_correlations_leave_out_failed_fits(demo, edited):
    failed = pl.col("rep") <= 10
    change = {
        "status": pl.when(failed).then(pl.lit("flat")).otherwise(pl.lit("converged")),
        "estimate": pl.when(failed).then(-pl.col("truth")).otherwise("truth"),
    }
    view = View(edited(demo, recovery=change), "delta")
    assert recovery.subject_correlations(view) == pytest.approx({"alpha": 1, "tau": 1})
    assert recovery.summary(view)[0].items["Failed fits"].startswith("10 flat")


def test_the_generating_model_reproduces_its_data(demo):
    assert replay.verdict(View(demo, "delta")).answer == "Yes"


def test_a_missed_behaviour_is_named(demo, edited):
    shifted = pl.when(pl.col("level") == "after any other").then(pl.col("upper") + 0.2).otherwise("mean")
    found = replay.verdict(View(edited(demo, replay={"observed": shifted}), "delta"))
    assert found.answer == "In part"
    assert "misses: stay after any other (by up to 0.2" in found.reason and ";" not in found.reason
    assert replay.verdict(View(edited(demo, replay={"observed": pl.col("upper") + 0.2}), "delta")).answer == "No"
