import polars as pl
import pytest

from rlpipe.reporting import fit, recovery, replay
from rlpipe.reporting.view import View
from rlpipe.results import ADVICE

SOUND = {"bias": 0.0, "coverage": 0.95, "wilson_upper": 0.99, "n_rep": 200, "n_failed": 0, "n_intervals": 200}
EXACT = {"correlation": 1.0, "coverage": 0.95}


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
    results, n_failed = edited(demo, coverage=SOUND | change, subject_recovery=EXACT), (SOUND | change)["n_failed"]
    ends = pl.DataFrame({"status": ["converged", "flat"], "n_fits": [200 - n_failed, n_failed]})
    results.tables["statuses"] = demo.statuses[0].drop(ends.columns).join(ends, how="cross").clone
    found = recovery.verdict(View(results, "delta"))
    assert found.answer == answer
    assert words in found.reason


def test_good_coverage_does_not_excuse_useless_subject_estimates(demo, edited):
    found = recovery.verdict(View(edited(demo, coverage=SOUND, subject_recovery={"correlation": 0.0}), "delta"))
    assert "only weakly for alpha (r = 0.00) and tau (r = 0.00)" in found.reason


def test_subjects_intervals_that_are_too_narrow_are_named(demo, edited):
    found = recovery.verdict(View(edited(demo, coverage=SOUND, subject_recovery=EXACT | {"coverage": 0.7}), "delta"))
    assert "too seldom for subjects' alpha (70%)" in found.reason


def test_the_generating_model_reproduces_its_data(demo):
    assert replay.verdict(View(demo, "delta")).answer == "Yes"


def test_a_missed_behaviour_is_named(demo, edited):
    shifted = pl.when(pl.col("level") == "after any other").then(pl.col("upper") + 0.2).otherwise("mean")
    found = replay.verdict(View(edited(demo, replay={"observed": shifted}), "delta"))
    assert found.answer == "In part"
    assert "misses: stay after any other (by up to 0.2" in found.reason and ";" not in found.reason
    assert replay.verdict(View(edited(demo, replay={"observed": pl.col("upper") + 0.2}), "delta")).answer == "No"
