"""The methods paragraph says what was run."""

from copy import deepcopy

import pytest

from rlpipe import pipeline
from rlpipe.config.models import Truth
from rlpipe.reporting.methods import paragraph
from rlpipe.reporting.view import View
from rlpipe.results import Results

ALPHA = {"value": 0.3, "sd": 0.5}


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        ({}, ["adaptive quadrature", "points a subject", "clustered by subject", "profile likelihood"], "Fisher"),
        ({"integration": "laplace", "intervals": "wald"}, ["Laplace", "log scale", "Fisher's z"], "profile"),
        ({"integration": "importance", "intervals": "profile"}, ["lattice", "effects are by profile"], "Wald"),
    ],
)
def test_the_methods_state_what_was_run(settings, said, unsaid):
    task = {"name": "reversal", "n_subjects": 10, "n_trials": 60}
    results = pipeline.fit({"task": task, "models": {"m": {"family": "bandit2arm_delta"}}, "fit": settings}, save=False)
    text = paragraph(View(results, "m"))
    assert all(words in text for words in [*said, "600 scored trials from 10 subjects", "simulated"])
    assert unsaid not in text and "recovery" not in text


@pytest.mark.parametrize(
    ("truth", "said"),
    [
        ({"alpha": ALPHA, "tau": 3}, "(alpha 0.3, SD 0.5; tau 3, SD 0), with"),
        ({"alpha": ALPHA, "tau": {"value": 3}}, "tau 3), and otherwise the family's typical values"),
        ({"alpha": ALPHA}, "SD 0.5), and otherwise the family's typical values"),
    ],
)
def test_what_the_truth_leaves_out_is_accounted_for(demo, truth, said):
    run = deepcopy(demo.run)
    run["config"]["models"]["delta"]["truth"] = {k: Truth.model_validate(v).model_dump() for k, v in truth.items()}
    assert said in paragraph(View(Results(run, demo.tables), "delta"))


def test_a_true_correlation_alone_is_stated(demo):
    run = deepcopy(demo.run)
    run["config"]["models"]["delta"]["truth_cor"] = [["alpha", "tau", 0.5]]
    assert "(alpha and tau correlated at 0.5), and otherwise" in paragraph(View(Results(run, demo.tables), "delta"))


def test_a_task_keeps_its_length_when_values_carry_across_sessions():
    model = {"family": "bandit2arm_delta", "columns": {"session": None}}
    results = pipeline.validate(
        {"task": {"name": "reversal", "n_subjects": 4, "n_sessions": 2}, "models": {"m": model}}
    )
    assert "reversal task (n_trials: 100, n_sessions: 2)" in paragraph(View(results, "m"))


def test_a_swept_length_is_not_also_given_as_fixed(swept):
    assert "n_trials 30 and 60 from the family's typical values, with new payoffs from the reversal task, and" in (
        paragraph(View(swept, "delta"))
    )
