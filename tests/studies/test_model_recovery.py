"""Generating and fitted models that differ, the truths that they are held to, and the sweeps."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import logit
from support import ONE_EFFECT, POOLED, simulated_learners, study

import rlpipe
from rlpipe.config import load_config
from rlpipe.engine import Backend
from rlpipe.pipeline.study import Study
from rlpipe.reporting.report import render_report
from rlpipe.studies.recovery import case as recovery
from rlpipe.studies.recovery.coverage import subject_table, tradeoff_table, wins

DELTA = {"family": "bandit2arm_delta", "parameters": ONE_EFFECT}
REVERSAL = {"alpha": "~ after_reversal + (1 | id)", "tau": "~ 1"}
EFFECT = {"alpha": {"value": 0.3, "sd": 0.5, "effects": {"after_reversal": 1}}, "tau": 3}


def config(models, task=(), settings=(), **asked):
    task = {"name": "reversal", "n_subjects": 10, "n_trials": 60, **dict(task)}
    return {"task": task, "models": models, "fit": {"intervals": "wald", **dict(settings)}, "recovery": asked}


def recover(*args, **keys):
    return rlpipe.recover(config(*args, **keys), save=False, threads=1)


def population(model, **task):
    found = Study(load_config(config({"m": model}, task)), Backend())
    return found.truth("m", found.models["m"], {})


def test_truths_are_matched_where_they_mean_the_same():
    models = {
        "true": DELTA | {"parameters": REVERSAL, "truth": EFFECT},
        "cells": DELTA | {"parameters": {"alpha": "~ 0 + after_reversal + (1 | id)"}},
        "blind": DELTA,
        "probit": DELTA | {"parameters": {"alpha": {"formula": "~ 1", "link": "probit"}, "tau": "~ 1"}},
        "dual": {"family": "bandit2arm_dual", "parameters": {"Arew": "~ 1", "Apun": "~ 1", "tau": "~ 1"}},
    }
    results = recover(models, n_rep=2, generate="true", fit=list(models))
    truths = {name: own["truth"].to_list() for (name,), own in results.coverage.group_by("model")}
    alpha, tau = logit(0.3), np.log(3)
    assert truths["true"] == pytest.approx([alpha, 1, tau, 0.5])
    assert truths["cells"] == pytest.approx([alpha, alpha + 1, tau, 0.5, 0])
    assert truths["blind"] == pytest.approx([None, tau, 0.5])
    assert truths["probit"] == pytest.approx([None, tau])
    assert truths["dual"] == pytest.approx([None, None, tau])
    subjects = results.recovery.filter(kind="subject", parameter="alpha")  # on the natural scale, whatever the link
    assert subjects.filter(model="probit")["truth"].equals(subjects.filter(model="true")["truth"])
    assert results.coverage["generating"].unique().to_list() == ["true"]


def test_a_replicate_is_what_a_fit_to_its_data_gives_even_if_the_generator_ignored_the_payoffs():
    models = {"delta": DELTA | {"parameters": POOLED, "fit": {"method": "mle"}}, "guess": {"family": "biased_random"}}
    frame = simulated_learners(4, 50)
    asked = study(frame) | {"models": models, "recovery": {"n_rep": 1, "generate": "guess", "fit": "delta"}}
    found = rlpipe.recover(asked, save=False)
    built = Study(load_config(asked), Backend())
    fitted = {tuple(row[:3]): row[3] for row in found.estimates.filter(model="guess").drop("model").rows()}
    truth = built.truth("guess", built.models["guess"], fitted)
    choices = truth.model.simulate(truth.draw([1], 1), [1], 1)["choice"][0].astype(int) + 1
    direct = rlpipe.fit(study(frame.with_columns(choice=choices), POOLED, fit={"method": "mle"}), save=False).fits
    np.testing.assert_allclose(found.refits["loglik", "bic"], direct["loglik", "bic"], atol=1e-5)


def test_the_confusion_matrix_counts_the_lowest_bic_of_each_subject():
    truth = {"Arew": {"value": 0.7, "sd": 0.3}, "Apun": {"value": 0.1, "sd": 0.3}}
    models = {"delta": {"family": "bandit2arm_delta"}, "dual": {"family": "bandit2arm_dual", "truth": truth}}
    asked = config(models, {"n_trials": 200}, {"method": "mle"}, n_rep=3, fit=list(models))
    results = rlpipe.recover(asked, save=False)
    scores = results.refits.pivot("model", index=["generating", "rep", "subject"], values="bic")
    shares = [
        [(own["delta"] < own["dual"]).mean(), (own["dual"] < own["delta"]).mean()]
        for own in scores.partition_by("generating")
    ]
    assert shares[1][1] > 5 * shares[0][1]
    np.testing.assert_allclose(results.confusion["share"], np.ravel(shares))
    np.testing.assert_allclose(results.confusion["inversion"], np.ravel(shares / np.sum(shares, 0)))
    assert results.confusion["n_judged"].to_list() == [30] * 4
    files = render_report(results)
    assert "figures/confusion.svg" in files and b"Can the models be told apart?" in files["report.html"]


def test_by_default_rivals_at_most_double_the_fits():
    models = {"a": DELTA, "b": DELTA | {"parameters": POOLED}, "c": DELTA | {"parameters": {"alpha": 0.3, "tau": 3}}}
    results = recover(models, n_rep=6)
    assert len(results.refits) == 2 * 3 * 6
    assert results.confusion["n_judged"].to_list() == [3] * 9
    assert results.recovery["model"].equals(results.recovery["generating"])
    alone = recover({"a": DELTA}, n_rep=6)
    assert_frame_equal(results.coverage.filter(model="a"), alone.coverage)
    assert "confusion" not in alone


def test_ties_are_shared_and_failed_fits_are_counted():
    rows = pl.DataFrame(
        {
            "rep": np.repeat([1, 2, 3, 4], 2),
            "model": ["a", "b"] * 4,
            "bic": [1.0, 2, 3, 3, 9, 1, None, 1],
            "status": ["converged", "flat", "converged", "converged", "not_converged", "converged", "error", "flat"],
        }
    ).with_columns(kind=pl.lit("fit"), subject=pl.lit(None, pl.String))
    assert wins(rows, ["a", "b"], "bic").rows() == [("a", 1.5, 2, 2), ("b", 0.5, 2, 2)]


def test_models_whose_likelihoods_differ_in_kind_get_no_confusion_matrix():
    results = recover({"a": DELTA, "b": DELTA | {"fit": {"method": "mle"}}}, n_rep=2, generate="a", fit=["a", "b"])
    assert "confusion" not in results and "different kinds of likelihood" in results.run["skipped"]["model recovery"]
    assert results.statuses.group_by("model").agg(pl.sum("n_fits")).sort("model")["n_fits"].to_list() == [2, 20]


def test_a_distribution_draws_subjects_within_the_bounds_and_keeps_correlations():
    model = {
        "family": "bandit2arm_delta",
        "parameters": {"tau": {"bounds": [0, 2]}},
        "truth": {"alpha": "beta(2, 5)", "tau": "exponential(rate=1)"},
        "truth_cor": [["alpha", "tau", 0.6]],
    }
    drawn = population(model, n_subjects=50, n_trials=5)
    values = drawn.model.subject_values(drawn.draw(range(1, 101), 1))
    alpha, tau = values["alpha"].numpy().ravel(), values["tau"].numpy().ravel()
    assert stats.kstest(alpha, stats.beta(2, 5).cdf).pvalue > 0.001
    assert stats.kstest(tau, stats.truncexpon(2).cdf).pvalue > 0.001
    assert stats.spearmanr(alpha, tau)[0] == pytest.approx(6 / np.pi * np.arcsin(0.3), abs=0.03)

    model = DELTA | {"truth": {"alpha": "beta(2, 5)", "tau": 3}}
    models = {"m": model, "alone": model | {"fit": {"method": "mle"}}}
    truths = recover(models, n_rep=1, generate="m", fit=list(models)).coverage.filter(parameter="alpha")["truth"]
    links = logit(alpha)
    expected = [links.mean(), links.std(), np.median(links), stats.median_abs_deviation(links, scale="normal")]
    np.testing.assert_allclose(truths, expected, atol=0.05)


def test_slopes_and_groups_take_their_spreads_by_name():
    spreads = {"after_reversal": 0.9, "site": 1e-9}
    model = DELTA | {
        "parameters": {"alpha": "~ after_reversal + (1 + after_reversal | id) + (1 | site)", "tau": "~ 1"},
        "truth": {"alpha": {"value": 0.5, "sd": 0.3, "spreads": spreads}},
        "truth_cor": [["alpha", "alpha.after_reversal", -0.5]],
    }
    drawn = population(model, n_subjects=40, groups={"site": ["a", "b", "c", "d"]})
    effects = drawn.draw(range(1, 201), 1).flatten(0, 1)[:, :2].numpy()
    np.testing.assert_allclose([*effects.std(0), np.corrcoef(effects.T)[0, 1]], [0.3, 0.9, -0.5], atol=0.03)
    assert drawn.values["alpha", "Intercept | site", "sd"] == 1e-9


def test_after_fits_to_each_subject_the_truths_are_those_subjects():
    results = rlpipe.recover(study(simulated_learners(6), fit={"method": "mle"}, recovery={"n_rep": 8}), save=False)
    real = results.subjects.pivot("parameter", index="subject", values="estimate").drop("subject").to_numpy()
    drawn = results.recovery.filter(kind="subject").pivot("parameter", index=["rep", "subject"], values="truth")
    gaps = np.abs(drawn["alpha", "tau"].to_numpy()[:, None] - real).max(2)
    assert gaps.min(1).max() < 1e-6 and len(set(gaps.argmin(1))) == 6
    np.testing.assert_allclose(results.coverage["truth"], results.estimates["estimate"])


def test_summaries_of_subjects_and_tradeoffs_agree_with_plain_numpy():
    results = recover({"m": {"family": "bandit2arm_delta"}}, n_rep=12)
    rows = results.recovery.with_columns(status=pl.when(rep=3).then(pl.lit("flat")).otherwise("status"))
    found = subject_table(rows.lazy(), pl.lit(120)).row(1, named=True)
    own = rows.filter(kind="subject", parameter="tau", status="converged")
    truth, estimate, lower, upper = own["truth", "estimate", "lower", "upper"].to_numpy().T
    expected = {
        "correlation": np.corrcoef(truth, estimate)[0, 1],
        "bias": (estimate - truth).mean(),
        "rmse": np.sqrt(((estimate - truth) ** 2).mean()),
        "coverage": ((lower <= truth) & (truth <= upper)).mean(),
        "n_failed": 120 - len(own),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected) and found["n_failed"] >= 10
    fixed = results.recovery.filter(kind="fixed", status="converged").pivot("parameter", index="rep", values="estimate")
    ranked = stats.spearmanr(fixed["alpha"], fixed["tau"])[0]
    assert results.tradeoffs.filter(kind="fixed")["correlation"].item() == pytest.approx(ranked)
    renamed = tradeoff_table(results.recovery.with_columns(pl.col("parameter").replace("tau", "rep")).lazy(), 12)
    assert renamed.filter(kind="fixed")["second", "correlation"].row(0) == ("rep", pytest.approx(ranked))


def test_a_sweep_gives_power_for_each_design():
    model = DELTA | {"parameters": REVERSAL, "truth": EFFECT}
    sweep = {"n_subjects": [32, 8], "effect_scale": [0, 1]}
    results = recover({"m": model}, settings={"intervals": "auto"}, n_rep=40, sweep=sweep)
    effect = results.coverage.filter(term="after_reversal[after]")
    assert effect["n_subjects", "truth"].rows() == [(8, 0), (8, 1), (32, 0), (32, 1)]
    null, weak, _, strong = effect["power"]
    assert null == pytest.approx(1 - effect["coverage"][0]) and null < weak < strong
    assert effect["rmse"][3] < 0.75 * effect["rmse"][1]
    plain = recover({"m": model}, {"n_subjects": 8}, {"intervals": "auto"}, n_rep=40).coverage
    assert_frame_equal(results.coverage.filter(n_subjects=8, effect_scale=1).drop(*sweep), plain)
    assert {f"figures/{name}-m.svg" for name in ("power", "precision", "correlation")} <= render_report(results).keys()


def test_more_trials_recover_subjects_better():
    short, long = recover({"m": DELTA}, n_rep=10, sweep={"n_trials": [20, 400]}).subject_recovery.drop_nulls()["rmse"]
    assert long < 0.7 * short


def test_a_replay_of_a_replicate_tells_the_true_model_from_one_that_does_not_learn():
    models = {"delta": DELTA, "guess": {"family": "biased_random"}}
    results = recover(models, {"n_subjects": 40}, n_rep=1, generate="delta", fit=list(models), replay=True)
    shares = results.recovery_replay.filter(statistic="choice share")
    inside = shares.group_by("model").agg(pl.col("observed").is_between("lower", "upper").mean()).sort("model")
    assert inside["observed"][0] > 0.8 > 0.5 > inside["observed"][1]
    assert "figures/recovery_replay-delta.svg" in render_report(results)


def test_an_exception_in_one_replicate_is_counted_and_fails_the_run(monkeypatch):
    sound, seen, estimate = recover({"m": DELTA}, n_rep=5), [], recovery.estimate

    def fussy(model, likelihood, settings, seed):
        seen.append(likelihood.simulated["choice"])
        if (seen[-1] == seen[0][3]).all(1).any():
            raise ZeroDivisionError("no luck")
        return estimate(model, likelihood, settings, seed)

    monkeypatch.setattr(recovery, "estimate", fussy)
    results = recover({"m": DELTA}, n_rep=5)
    assert results.coverage["n_failed"].to_list() == [1, 1, 1]
    assert "first in number 4 of m: ZeroDivisionError: no luck" in results.failures[0]
    assert_frame_equal(results.recovery, sound.recovery.filter(pl.col("rep") != 4), abs_tol=1e-5, rel_tol=1e-3)


@pytest.mark.parametrize(
    ("model", "asked", "words"),
    [
        ({}, {"generate": "n"}, "recovery.generate: this study has no model 'n'"),
        ({}, {"fit": ["m", "m"]}, "m is there twice"),
        ({}, {"require": {"coverage": 95}}, "recovery.require.coverage"),
        ({}, {"sweep": {"effect_scale": [0, 1]}}, "no true effect to scale"),
        ({"truth": {"alpha": "uniform(2, 3)"}}, {}, "truth.alpha: uniform(2, 3) has no spread between 0 and 1"),
        ({"truth": {"alpha": {"spreads": {"dose": 1}}}}, {}, "truth.alpha.spreads.dose: 'dose' does not name"),
    ],
)
def test_mistakes_are_found_before_any_fit(model, asked, words):
    with pytest.raises(rlpipe.InputError) as error:
        rlpipe.validate(config({"m": DELTA | model}, **asked))
    assert words in str(error.value)


def test_a_model_that_reads_no_rewards_generates_for_one_that_does():
    models = {"delta": {"family": "bandit2arm_delta"}, "kernel": {"family": "choice_kernel"}}
    config = {"task": {"name": "bandit2arm", "n_subjects": 5}, "fit": {"method": "mle"}, "models": models}
    confusion = rlpipe.recover(config | {"recovery": {"n_rep": 2, "fit": list(models)}}, save=False).confusion
    assert set(confusion["generating"]) == set(models)
