"""What a report concludes is what its numbers bear out, and no more."""

import math
import re

import polars as pl
import pytest
from support import COLUMNS, POOLED, simulated_learners, study

import rlpipe
from rlpipe.reporting import recovery, replay
from rlpipe.reporting.recovery import confusion, sweep, sweep_figures
from rlpipe.reporting.render.page import page_files
from rlpipe.reporting.view import View
from rlpipe.results import MODEL_RECOVERY
from rlpipe.studies.recovery.coverage import wilson

DELTA = {"family": "bandit2arm_delta"}
RATED = """
import torch
from rlpipe.families import Softmax, family, rate

@family(parameters={"alpha": rate("rate", 0.3)}, state=lambda p: {"q": [0, 0]}, responses={"choice": 2, "conf": 3})
def rated(s, p, trial):
    chosen = trial.choose(Softmax(3 * s.q))
    trial.VERB(Softmax(torch.zeros(3)), "conf")
    s.q = s.q + p.alpha * (trial.reward() - s.q) * chosen
"""


@pytest.fixture(scope="module")
def planned():
    model = DELTA | {"parameters": {"alpha": "~ after_reversal", "tau": 3}}
    model["truth"] = {"alpha": {"value": 0.3, "effects": {"after_reversal[after]": 1}}}
    config = {"task": {"name": "reversal", "n_trials": 40}, "models": {"m": model}, "fit": {"intervals": "wald"}}
    return rlpipe.recover(config | {"recovery": {"n_rep": 20, "sweep": {"n_subjects": [6, 120]}}}, save=False)


def test_a_behaviour_is_summed_up_over_trials_and_not_over_bins():
    # One long session fills most of the bins, and none of its trials pays.
    data = simulated_learners(12, 100).filter((pl.col("id") == 1) | (pl.col("trial") <= 10))
    data = data.with_columns((pl.col(name) * (pl.col("id") != 1)).alias(name) for name in ("pay1", "pay2"))
    results = rlpipe.simulate(study(data, {"alpha": 0.3, "tau": 3}, simulate={"n_sim": 5}), save=False)
    (row,) = (row for row in replay.summary(View(results, "m"))[0].rows if row[0] == "payoff")
    received = pl.when(choice=1).then("pay1").otherwise("pay2").mean()
    assert row[1:3] == tuple(f"{trials.select(received).item():.3f}" for trials in (data, results.simulations))


@pytest.mark.parametrize(("verb", "n_outcomes"), [("choose", 6), ("observe", 2)])
def test_only_the_responses_that_are_scored_decide_comparison_and_chance(verb, n_outcomes, tmp_path):
    (tmp_path / "own.py").write_text(RATED.replace("VERB", verb))
    data = simulated_learners(6, 30).with_columns(conf=pl.col("trial") % 3 + 1)
    config = study(data, POOLED, columns=COLUMNS)
    config["models"]["rated"] = {"family": f"{tmp_path}/own.py:rated", "parameters": {"alpha": "~ 1"}}
    results = rlpipe.fit(config, save=False)
    assert ("comparison" in results) == (verb == "observe")
    assert verb == "observe" or "the other 'choice' and 'conf'" in results.run["skipped"]["compare"]
    assert results.chance.filter(model="rated")["chance"][0] == pytest.approx(-30 * math.log(n_outcomes))


@pytest.mark.parametrize(
    ("share", "n", "claim"),
    [
        (0.8, 20, "may reach 80% with (n_subjects = 6: 80% [58, 92]), but it takes more replicates"),
        (0.9, 200, "reaches 80% with (n_subjects = 6: 90% [85, 93])."),
        (0.7, 200, "reaches 80% in no design"),
    ],
)
def test_power_is_claimed_no_more_strongly_than_its_interval(planned, edited, share, n, claim):
    lower, upper = wilson(pl.lit(share), pl.lit(n))
    results = edited(planned, coverage={"power": share, "power_lower": lower, "power_upper": upper, "n_intervals": n})
    assert claim in sweep.verdict(View(results, "m").pairs[0]).reason


def test_an_axis_of_designs_has_plain_numbers(planned):
    figure = next(sweep_figures.figures(View(planned, "m").pairs[0]))
    files = page_files({"": [figure]}, run=planned.run, source="", verdicts={})
    assert {"6", "120"} <= set(re.findall(r">([^<>]+)</text>", files["figures/power.svg"].decode()))


def test_recovery_is_claimed_no_more_strongly_than_its_intervals(demo, edited):
    results = edited(demo, subject_recovery={"correlation": 0.71, "correlation_mcse": 0.03})
    reason = recovery.verdict(View(results, "delta").pairs[0]).reason
    assert "on the border of recovering" in reason and "cannot rule out a coverage as low as" in reason


@pytest.mark.parametrize(("share", "n", "answer"), [(0.75, 20, "Too few to tell"), (0.8, 200, "Yes"), (0.6, 200, "No")])
def test_models_are_told_apart_only_beyond_monte_carlo_error(demo, share, n, answer):
    lower, upper = wilson(pl.lit(share), pl.lit(n))
    row = {"generating": pl.lit("delta"), "fitted": pl.lit("delta"), "share": share, "n_judged": n}
    table = pl.select(**row, wilson_lower=lower, wilson_upper=upper)
    assert confusion.verdict(type(demo)(demo.run, {**demo.tables, "confusion": table.clone})).answer == answer


def test_very_many_models_are_compared_but_not_each_fitted_to_every_other():
    models = {f"m{k}": DELTA | {"parameters": {"q0": k / 100}} for k in range(51)}
    skipped = rlpipe.validate({"task": {"name": "bandit2arm", "n_subjects": 4}, "models": models}).run["skipped"]
    assert list(skipped) == [MODEL_RECOVERY] and "recovery.fit" in skipped[MODEL_RECOVERY]
