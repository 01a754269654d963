"""Comparing models, and fitting the parts of the data separately."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from support import COLUMNS, ONE_EFFECT, POOLED, build, fit, random_trials, simulated_learners, study

import rlpipe
from rlpipe.errors import InputError
from rlpipe.studies.compare.nesting import find_nesting
from rlpipe.studies.compare.selection import select_models

WALD = {"intervals": "wald"}


@pytest.fixture(scope="module")
def learners():
    truth = {"alpha": {"value": 0.35, "sd": 0.6}, "tau": 4}
    return simulated_learners(12, 80, truth=truth, task="reversal")


def delta(parameters=None, **keys):
    return {"family": "bandit2arm_delta", "parameters": parameters or {}, **keys}


def config(data, models, **sections):
    return {"data": {"path": data, "columns": COLUMNS}, "models": models, **sections}


def compare(*args, **sections):
    return rlpipe.fit(config(*args, **sections), save=False, threads=1)


def test_a_fit_on_a_bound_is_compared_and_tested(learners):
    bounded = {"formula": "~ 1", "bounds": [0, 0.05]}
    models = {"fixed": delta({"alpha": 0.02, "tau": "~ 1"}), "free": delta({"alpha": bounded, "tau": "~ 1"})}
    results = compare(learners, models, fit=WALD, compare={"criterion": "held_out", "folds": 2})
    assert results.fits["status"][1] == "at_bound" and not results.failures
    assert results.comparison["converged"].all() and results.evidence["converged"].all()
    assert results.ratio_tests["p"].item() < 0.001


@given(st.integers(2, 5), st.integers(1, 40), st.integers(0, 1000))
def test_exceedance_is_how_often_a_dirichlet_draw_is_largest(n_models, n_subjects, seed):
    random = np.random.default_rng(seed)
    found = select_models(random.normal(0, 3, (n_subjects, n_models)) - 500)
    winners = random.dirichlet(found.counts, 40_000).argmax(1)
    np.testing.assert_allclose(found.exceedance, np.bincount(winners, minlength=n_models) / 40_000, atol=0.0125)
    assert found.counts.sum() == pytest.approx(n_models + n_subjects) and found.protected.sum() == pytest.approx(1)


def test_with_decisive_evidence_the_selection_is_exact():
    found = select_models(np.array([[0, -100.0]] * 9 + [[-100.0, 0]] * 2))
    assert found.counts == pytest.approx([10, 3])
    assert found.exceedance[0] == pytest.approx(stats.beta.sf(0.5, 10, 3), abs=1e-9)
    assert found.risk == pytest.approx(0.5**11 / (0.5**11 + special.beta(10, 3)))


def test_totals_differences_and_tests_follow_from_the_fits(learners):
    models = {
        "pooled": delta(POOLED),
        "spread": delta(ONE_EFFECT),
        "phase": delta(ONE_EFFECT | {"tau": "~ after_reversal"}),
    }
    results = compare(learners, models, fit=WALD)
    fits, table = results.fits, results.comparison
    np.testing.assert_allclose(
        table.select("loglik", "aic", "bic", "n_par"), fits.select("loglik", "aic", "bic", "n_par")
    )
    np.testing.assert_allclose(table["difference"], fits["bic"] - fits["bic"].min(), atol=1e-9)
    logliks = results.evidence["loglik"].to_numpy().reshape(3, 12)
    gaps = 2 * (logliks - logliks[fits["bic"].arg_min()])
    np.testing.assert_allclose(table["se"], 12 * stats.sem(gaps, 1), atol=1e-9)
    assert results.evidence.group_by("subject").agg(pl.sum("best"))["best"].to_list() == [1] * 12

    pooled, spread, phase = 2 * fits["loglik"]
    assert {row[:2]: row[2] for row in results.ratio_tests.select("smaller", "larger", "p").rows()} == pytest.approx(
        {
            ("pooled", "spread"): stats.chi2.sf(spread - pooled, 1) / 2,
            ("pooled", "phase"): stats.chi2.sf(phase - pooled, [1, 2]).mean(),
            ("spread", "phase"): stats.chi2.sf(phase - spread, 1),
        }
    )


def test_a_held_out_subject_is_scored_in_a_population_fitted_without_them(learners):
    models = {"pooled": delta(POOLED), "spread": delta(ONE_EFFECT)}
    results = compare(learners, models, compare={"criterion": "held_out", "folds": 12})
    mean, log_tau, sd = fit(learners.filter(pl.col("id") != 3), ONE_EFFECT, fit=WALD).estimates["estimate"]

    def likelihood(u):
        alpha, q, product = special.expit(u), [0.0, 0.0], 1.0
        for choice, *pay in learners.filter(id=3).select("choice", "pay1", "pay2").iter_rows():
            product *= 2 * special.expit(np.exp(log_tau) * (q[choice - 1] - q[2 - choice]))
            q[choice - 1] += alpha * (pay[choice - 1] - q[choice - 1])
        return product * stats.norm.pdf(u, mean, sd)

    expected = np.log(integrate.quad(likelihood, mean - 8 * sd, mean + 8 * sd)[0]) - 80 * np.log(2)
    assert results.evidence.filter(model="spread", subject="3")["held_out"].item() == pytest.approx(
        -2 * expected, abs=0.02
    )
    assert (results.comparison["held_out"] > -2 * results.comparison["loglik"]).all()


@pytest.mark.parametrize(
    ("small", "large", "reference"),
    [
        ({"Arew": "~ x"}, {"Arew": "~ scale(x) + trial"}, "chi-square"),
        ({"Arew": "~ x"}, {"Arew": "~ trial + session"}, None),
        ({"Apun": "Arew"}, {}, "chi-square"),
        ({"Apun": 0.3}, {}, "chi-square"),
        ({"Apun": 0}, {}, "conservative"),
        ({"tau": 50}, {"tau": {"formula": "~ 1", "bounds": [0, 20]}}, None),
        ({"tau": 2}, {"tau": 3, "Arew": "~ x"}, None),
        ({"tau": 2}, {"tau": "~ 0 + x"}, None),
        ({}, {"tau": "~ (1 | id)"}, "mixture"),
        ({}, {"tau": "~ (1 | id)", "Arew": "~ (1 | id)"}, "conservative"),
        ({"tau": "~ (1 | id)"}, {"tau": "~ x + trial"}, None),
        ({"tau": "~ (1 | id)", "Arew": "~ (1 | id)"}, dict.fromkeys(("tau", "Arew"), "~ (1 | p | id)"), "chi-square"),
        ({"Arew": "~ (1 | id)", "Apun": "Arew"}, dict.fromkeys(("Arew", "Apun"), "~ (1 | id)"), None),
        ({"Arew": "~ (1 | id)", "Apun": "Arew"}, dict.fromkeys(("Arew", "Apun"), "~ (1 | p | id)"), "conservative"),
    ],
)
def test_nesting(small, large, reference):
    pooled = dict.fromkeys(("Arew", "Apun", "tau"), "~ 1")
    small, large = (build(random_trials(), pooled | own, "bandit2arm_dual") for own in (small, large))
    assert find_nesting(small, large) == reference and find_nesting(large, small) is None


def test_subjects_fitted_alone_are_tested_alone(learners):
    models = {"one": delta(), "two": {"family": "bandit2arm_dual"}}
    tests = compare(learners, models, fit={"method": "mle"}, compare={"nested": [["one", "two"]]}).ratio_tests
    assert tests["df"].to_list() == [1] * 12 and tests["statistic"].min() > -1e-5


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"fit": {"method": "mle"}}, "different kinds of likelihood"),
        ({"fit": {"integration": "laplace"}}, "only one uses Laplace"),
        ({"columns": {"choice": "other"}}, "one scores 'choice', and the other 'other'"),
        ({"columns": {"subject": "pair", "session": "id"}}, "different rows or subjects"),
    ],
)
def test_unlike_fits_are_never_compared(learners, other, message):
    data = learners.with_columns(other=3 - pl.col("choice"), pair=pl.col("id") // 2)
    models = {"a": delta(POOLED), "b": delta(POOLED, **other)}
    with pytest.raises(InputError, match=message):
        rlpipe.validate(config(data, models, compare={"criterion": "auto"}))
    results = compare(data, models)
    assert "comparison" not in results and message in results.run["skipped"]["compare"]


def test_another_criterion_makes_the_fit_stale(learners, tmp_path):
    both = config(learners, {"a": delta(POOLED), "b": delta(POOLED | {"tau": 3})}, simulate={"n_sim": 1})
    rlpipe.fit(both, out=tmp_path)
    assert rlpipe.simulate(both, out=tmp_path).comparison["criterion"][0] == "bic"
    assert rlpipe.simulate(both | {"compare": {"criterion": "aic"}}, out=tmp_path).comparison["criterion"][0] == "aic"


@pytest.mark.parametrize("method", ["hierarchical", "mle", "em"])
def test_each_part_is_the_fit_of_its_own_rows(learners, method):
    data = learners.with_columns(half=(pl.col("trial") - 1) // 40).filter((pl.col("id") != 2) | (pl.col("half") == 0))
    parts, one = fit(data, fit={"method": method, "by": "half"}), fit(data.filter(half=1), fit={"method": method})
    for name, column in {"fits": "loglik", "estimates": "estimate", "subjects": "estimate", "trace": "p"}.items():
        found, expected = getattr(parts, name).filter(half=1), getattr(one, name)
        assert found.columns[:2] == ["model", "half"]
        assert "subject" not in found or found["subject"].equals(expected["subject"])
        np.testing.assert_allclose(found[column], expected[column], rtol=1e-6)
    assert set(parts.run["skipped"]) == {"simulate", "recovery"}


def test_mistakes_in_by_are_named(learners):
    for by, message in {"dya": "fit.by: .*dya", "trial": "their own column", "id": "where id = 1: one subject"}.items():
        with pytest.raises(InputError, match=message):
            fit(learners, fit={"by": by})
    data = learners.with_columns(q1="after_reversal", reference="after_reversal")
    with pytest.raises(InputError, match="their own column 'q1'"):
        fit(data, fit={"by": "q1"})
    with pytest.raises(InputError, match="their own column 'reference'"):
        compare(
            data, {"a": delta(POOLED), "b": delta(ONE_EFFECT)}, fit={"by": "reference"}, compare={"criterion": "bic"}
        )
    with pytest.raises(InputError, match="cannot run simulate"):
        rlpipe.simulate(study(learners, fit={"by": "after_reversal"}), save=False)


def test_a_model_may_be_called_subject(learners):
    evidence = compare(learners, {"pooled": delta(POOLED), "subject": delta(ONE_EFFECT)}, fit=WALD).evidence
    pooled, subject = evidence.partition_by("model")
    assert subject["best"].to_list() == (subject["bic"] < pooled["bic"]).to_list()
    assert subject["probability"].arg_sort().equals((pooled["bic"] - subject["bic"]).arg_sort())
