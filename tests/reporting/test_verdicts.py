import polars as pl
import pytest

import rlpipe
from rlpipe.estimators import ESTIMATORS
from rlpipe.reporting import fit, recovery, replay
from rlpipe.reporting.fit import effects, figures
from rlpipe.reporting.recovery import sweep
from rlpipe.reporting.render.blocks import Note, Verdict
from rlpipe.reporting.view import MAX_PARTS, View

SOUND = {"bias": 0.0, "coverage": 0.95, "wilson_upper": 0.99, "n_rep": 200, "n_failed": 0, "n_intervals": 200}
EXACT = {"correlation": 1.0, "coverage": 0.95}


@pytest.mark.parametrize("status", ESTIMATORS["hierarchical"].statuses, ids=lambda status: status.name)
def test_a_fit_on_a_bound_or_a_plateau_is_an_answer_and_the_others_fail(demo, edited, status):
    results = edited(demo, fits={"status": pl.lit(status.name), "detail": pl.lit("It is so.")})
    view, usable = View(results, "delta"), status.name in ("at_bound", "flat")
    found = fit.verdict(view)
    assert (found.answer, found.tone) == (("Yes", "caution") if usable else ("No", "bad"))
    assert f"Its status is {status.name}. It is so. {status.advice}" in found.reason
    assert (Note("Do not rely on these estimates.", "bad") in fit.summary(view)) != usable
    assert bool(results.failures) != usable


def test_a_flat_fit_by_em_fails(edited):
    config = {"task": {"name": "reversal", "n_subjects": 6}, "models": {"m": {"family": "bandit2arm_delta"}}}
    results = edited(rlpipe.fit(config | {"fit": {"method": "em"}}, save=False), fits={"status": pl.lit("flat")})
    assert fit.verdict(View(results, "m")).answer == "No"
    assert results.failures[0].startswith("the fit of m is flat. The data cannot tell")


def test_what_a_converged_fit_remarks_is_shown(demo, edited):
    found = fit.verdict(View(edited(demo, fits={"detail": pl.lit("alpha is low in most subjects.")}), "delta"))
    assert (found.answer, found.tone) == ("Yes", "caution")
    assert "trials. alpha is low in most subjects." in found.reason


def test_open_intervals_are_written_explained_and_drawn(demo, edited):
    open_above = {"upper": pl.lit(float("inf"))}
    results = edited(demo, estimates=open_above | {"se": pl.lit(None, pl.Float64)}, levels=open_above)
    view = View(results, "delta")
    _, table, *notes = fit.summary(view)
    assert table.rows[0][2] == "n/a" and table.rows[0][3].endswith(", inf]")
    assert any("no limit on that side" in note.text for note in notes)
    for figure in (next(figures.forest(view)), next(effects.levels(view))):
        rows = pl.DataFrame(figure.spec["concat"][0]["data"]["values"])
        assert rows["cut"].all() and rows["upper"].is_finite().all() and "runs on beyond the plot" in figure.caption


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


def test_a_quantity_without_intervals_is_not_said_to_recover(demo, edited):
    few = {"n_intervals": pl.when(kind="sd").then(0).otherwise(200)}
    found = recovery.verdict(View(edited(demo, coverage=SOUND | few), "delta"))
    assert found.reason.startswith("Every population quantity with a truth and enough intervals recovers")


def test_only_estimates_that_ran_off_are_said_to_have(edited):
    config = rlpipe.family_study("bandit2arm_delta") | {"fit": {"method": "mle", "intervals": "wald"}}
    results = rlpipe.recover(config | {"recovery": {"n_rep": 8}}, save=False, threads=1)
    n_far = (results.recovery["status"] == "ran_off").sum()
    # A replicate that raises loses all its subjects, but is one failed fit.
    results = edited(results, subject_recovery={"n_failed": pl.col("n_failed") + 40})
    (note,) = recovery.ran_off(View(results, "bandit2arm_delta"))
    assert f"infinity: {n_far} of tau." in note.text


@pytest.mark.parametrize(
    ("each", "answer"),
    [
        (["Yes", "Yes"], "Yes"),
        (["No", "Yes"], "In part"),
        (["In part", "No"], "In part"),
        (["Too few to tell", "No"], "No"),
    ],
)
def test_a_sweep_recovers_in_part_only_if_a_design_does(swept, monkeypatch, each, answer):
    answers = iter(each)
    monkeypatch.setattr(recovery, "verdict", lambda design: Verdict(next(answers), "", "plain"))
    assert sweep.verdict(View(swept, "delta").pairs[0]).answer == answer


def test_a_failed_fit_is_mentioned_even_if_it_is_not_shown(demo):
    fits = demo.fits.drop("status").join(
        pl.DataFrame({"status": ["converged"] * (MAX_PARTS + 1) + ["imprecise"]}), how="cross"
    )
    (note,) = fit.parts_left_out(View(type(demo)(demo.run, {"fits": fits.clone}), "delta"))
    assert note.text.startswith("2 more fits") and note.text.endswith("Of those, 1 did not converge.")


def test_the_generating_model_reproduces_its_data(demo):
    assert replay.verdict(View(demo, "delta")).answer == "Yes"


def test_a_missed_behaviour_is_named(demo, edited):
    shifted = pl.when(pl.col("level") == "after any other").then(pl.col("upper") + 0.2).otherwise("mean")
    found = replay.verdict(View(edited(demo, replay={"observed": shifted}), "delta"))
    assert found.answer == "In part"
    assert "misses: stay after any other (by up to 0.2" in found.reason and ";" not in found.reason
    assert replay.verdict(View(edited(demo, replay={"observed": pl.col("upper") + 0.2}), "delta")).answer == "No"
