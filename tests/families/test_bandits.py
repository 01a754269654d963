import math

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    COLUMNS,
    EAGER,
    POOLED,
    assert_engines_agree,
    assert_gradient_is_the_slope,
    build,
    evaluate,
    fit,
    random_coefficients,
    random_trials,
    simulated_learners,
)

VARIANTS = [
    ("bandit2arm_delta", {"alpha": "~ x"}, {}),
    ("bandit2arm_dual", {"tau": "~ x"}, {"options": {"split": "pe"}}),
    ("bandit2arm_dual", {"Apun": "~ x"}, {"options": {"split": "outcome"}}),
]


def loop(frame, rate_of, tau):
    total = 0
    for rows in frame.partition_by("id", "session"):
        q = [0, 0]
        for row in rows.drop_nulls("choice").to_dicts():
            c = row["choice"] - 1
            total -= math.log1p(math.exp(tau * (q[1 - c] - q[c])))
            reward = row[f"pay{c + 1}"]
            q[c] += rate_of(reward, reward - q[c]) * (reward - q[c])
    return total


def loglik(*args, **keys):
    return fit(*args, **keys).fits["loglik"].item()


def test_the_trace_published_by_frmtmb_learn():
    frame = pl.DataFrame({"subject": 1, "choice": 1, "reward": [1, 1, 1, 0, 1, 0]})
    values = {"alpha": 1 / (1 + math.exp(0.6021218)), "tau": math.exp(1.1888028)}
    published = [
        [0, 1, 0.5],
        [0.3538584, 0.6461416, 0.7616541],
        [0.5825010, 0.4174990, 0.8712927],
        [0.7302365, -0.7302365, 0.9166345],
        [0.4718362, 0.5281638, 0.8247849],
        [0.6587314, -0.6587314, 0.8968508],
    ]
    np.testing.assert_allclose(
        fit(frame, values, columns={}).trace.select("q1", "pe", "p"), published, rtol=0, atol=2e-7
    )


@pytest.mark.parametrize("split", ["pe", "outcome"])
def test_two_rates_equal_a_plain_loop(split):
    frame = random_trials(1)
    found = loglik(frame, {"Arew": 0.6, "Apun": 0.2, "tau": 2}, "bandit2arm_dual", model={"options": {"split": split}})
    assert found == pytest.approx(loop(frame, lambda r, pe: 0.6 if (pe if split == "pe" else r) > 0 else 0.2, 2))


def test_tied_rates_are_the_delta_rule():
    frame = simulated_learners()
    tied = fit(frame, {"Arew": "~ 1", "Apun": "Arew", "tau": "~ 1"}, "bandit2arm_dual").estimates
    np.testing.assert_allclose(tied["estimate"], fit(frame, POOLED).estimates["estimate"], atol=1e-5)


@pytest.mark.parametrize(("family", "parameters", "model"), VARIANTS)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([0.1, 1, 3]), graded=st.booleans())
def test_engines_agree(family, parameters, model, seed, scale, graded):
    built = build(random_trials(seed, 2, 6, graded), parameters, family, model=model)
    assert_engines_agree(built, seed=seed, scale=scale)


@pytest.mark.parametrize(("family", "parameters", "model"), VARIANTS)
def test_gradient(family, parameters, model):
    assert_gradient_is_the_slope(build(random_trials(), parameters, family, model=model))


@pytest.mark.parametrize("family", ["bandit2arm_delta", "bandit2arm_dual"])
def test_engines_agree_at_extreme_parameters(family):
    model = build(random_trials(), family=family)
    rates = [torch.tensor([-800, -40, 0, 40, 800.0])] * (len(model.spec.free) - 1)
    corners = torch.cartesian_prod(*rates, torch.tensor([-800, -30, 0, 8, 30.0])).T.double().expand(4, -1, -1)
    found, expected = evaluate(model, corners), evaluate(model.on(EAGER), corners)
    assert found[0].isfinite().all()
    assert found[1].isfinite().all()
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("filler", [None, math.nan, 1e300])
def test_unchosen_payoffs_change_nothing(filler):
    frame = random_trials(2)
    spoilt = frame.with_columns(
        pl.when(choice=k).then(f"pay{k}").otherwise(pl.lit(filler, pl.Float64)).alias(f"pay{k}") for k in (1, 2)
    )
    models = build(frame), build(spoilt)
    coefficients = random_coefficients(models[0], 3)
    torch.testing.assert_close(*(evaluate(model, coefficients) for model in models), rtol=0, atol=0)


def test_a_missed_trial_is_closed_over_and_keeps_its_row_in_the_trace():
    frame = random_trials(5).with_columns(choice=pl.when(pl.col("x") < 0.7).then("choice"))
    results = fit(frame, {"alpha": 0.4, "tau": 2})
    assert results.fits["loglik"].item() == pytest.approx(loop(frame, lambda *_: 0.4, 2))
    assert results.fits["n_obs"].item() == frame["choice"].count() < frame.height
    assert results.trace["p"].is_null().to_list() == frame["choice"].is_null().to_list()


def test_sessions_restart_the_values_unless_a_model_removes_them():
    frame, values = random_trials(6), {"alpha": 0.4, "tau": 2}
    assert loglik(frame, values) == pytest.approx(loop(frame, lambda *_: 0.4, 2))
    carried = loglik(frame, values, model={"columns": {"session": None}})
    assert carried == pytest.approx(loop(frame.with_columns(session=1), lambda *_: 0.4, 2))


def test_contexts_keep_their_own_values():
    frame = random_trials(7).with_columns(cue=pl.col("x") > 0)
    apart = frame.with_columns(session=pl.col("session") * 2 + pl.col("cue"))
    found = loglik(frame, {"alpha": 0.4, "tau": 2}, columns=COLUMNS | {"context": "cue"})
    assert found == pytest.approx(loop(apart, lambda *_: 0.4, 2))


def test_without_subject_effects_the_trace_sums_to_the_fit():
    results = fit(simulated_learners(task="reversal"), {"alpha": "~ after_reversal", "tau": "~ 1"})
    assert results.trace["loglik"].sum() == pytest.approx(results.fits["loglik"].item(), abs=1e-9)


def test_simulated_choices_follow_the_likelihood():
    frame = simulated_learners(200, 100, truth={"alpha": 0.3, "tau": 4})
    p = fit(frame, {"alpha": 0.3, "tau": 4}).trace["p"].to_numpy()
    first = (frame["choice"] == 1).to_numpy()
    p_first = np.where(first, p, 1 - p)
    for group in np.array_split(p_first.argsort(), 8):
        chance = p_first[group]
        assert abs(first[group].sum() - chance.sum()) < 4 * np.sqrt((chance * (1 - chance)).sum())
