"""The model that `load_model` gives, against a plain loop and against the pipeline."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from support import COLUMNS, random_trials, simulated_learners, study

import rlpipe
from rlpipe.engine import Fused

TRIALS = random_trials(longest=20)
VALUES = {"alpha": 0.3, "tau": 3.0}


@pytest.fixture(scope="module")
def model():
    return rlpipe.load_model(study(TRIALS))


def plain_loop(subject, alpha, tau):
    total = 0.0
    for session in TRIALS.filter(id=int(subject)).partition_by("session"):
        q = np.zeros(2)
        for choice, *payoffs in session.select(pl.col("choice") - 1, "pay1", "pay2").rows():
            total += tau * q[choice] - np.logaddexp(*tau * q)
            q[choice] += alpha * (payoffs[choice] - q[choice])
    return total


@pytest.mark.parametrize("engine", ["fused", "eager"])
def test_values_broadcast_and_may_lie_at_the_ends_of_their_range(engine):
    model = rlpipe.load_model(study(TRIALS, {"alpha": "~ x + (1 | id)"}), engine=engine)
    alphas, taus = np.array([0, 0.3, 1]), [[0, 1, 2, 3], [4, 5, 6, 7]]
    found = model.loglik(tau=taus, alpha=alphas[:, None, None])
    expected = [[list(map(plain_loop, model.subjects, [alpha] * 4, row)) for row in taus] for alpha in alphas]
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    picked = model.select(4, 1, "2").select("2", "4")
    np.testing.assert_allclose(picked.loglik(alpha=pl.Series([0.3, 1]), tau=[5, 7]), [found[1, 1, 1], found[2, 1, 3]])


def test_a_surface_is_one_call_of_the_kernel_without_a_gradient(model, monkeypatch):
    calls, in_lanes = [], Fused._in_lanes
    monkeypatch.setattr(Fused, "_in_lanes", lambda *given: calls.append(given[1]) or in_lanes(*given))
    alpha, tau = torch.linspace(0, 1, 100), torch.linspace(0, 10, 100)
    surface = model.select("3").loglik(alpha=alpha[:, None, None], tau=tau[:, None])
    assert calls == ["values"] and surface.shape == (100, 100, 1)
    assert float(surface[17, 62]) == pytest.approx(plain_loop("3", float(alpha[17]), float(tau[62])), rel=1e-12)


@pytest.mark.parametrize("engine", ["fused", "eager"])
def test_the_gradient_passes_gradcheck(engine):
    model = rlpipe.load_model(study(TRIALS.filter(pl.col("trial") < 6), {"q0": "~ 1"}), engine=engine).select(3, 1)
    given = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ([[0.2], [0.7]], [1.0, 4.0], 0.4)]
    assert torch.autograd.gradcheck(lambda alpha, tau, q0: model.loglik(alpha=alpha, tau=tau, q0=q0), given)


def test_a_hessian_is_refused_and_not_given_wrongly(model):
    with pytest.raises(NotImplementedError, match="finite differences"):
        torch.autograd.functional.hessian(lambda x: model.loglik(alpha=x.sigmoid(), tau=2).sum(), torch.tensor(0.5))


def test_the_how_to_runs_and_reaches_the_answer_of_mle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/how-to/python-model.md").read_text("utf-8"), {}
    Path("study.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    model, estimates, results = names["model"], names["estimates"], rlpipe.open_results("results/study")
    np.testing.assert_allclose(model.loglik(**estimates), results.fits["loglik"], rtol=0, atol=1e-6)
    by_mle = {name: results.subjects.filter(parameter=name)["estimate"] for name in estimates}
    for name, found in estimates.items():
        np.testing.assert_allclose(found, by_mle[name], rtol=1e-3)
    assert_frame_equal(model.trace(**by_mle), results.trace.drop("model"))


@pytest.mark.parametrize("keys", [{}, {"columns": COLUMNS | {"reward": "pay1"}, "task": {"name": "bandit2arm"}}])
def test_it_simulates_as_the_pipeline_does(keys):
    config = study(simulated_learners(3, 30), VALUES, simulate={"n_sim": 2}, seed=5, **keys)
    expected = rlpipe.simulate(config, save=False).simulations.drop("model")
    fixed = rlpipe.load_model(config)
    model = rlpipe.load_model(config, overrides=["models.m.parameters={alpha: '~ 1', tau: '~ 1'}"])
    assert_frame_equal(model.simulate(alpha=[[0.3], [0.3]], tau=3), expected)
    first = expected.filter(sim=1).drop("sim")
    assert_frame_equal(fixed.simulate(), first)
    assert_frame_equal(model.select(3, 2).simulate(alpha=[0.3, 0], tau=[3, 0]).filter(id=3), first.filter(id=3))
    assert not model.simulate(**VALUES, seed=6).equals(first)
    torch.testing.assert_close(fixed.loglik(), model.loglik(**VALUES))


def test_traces_of_several_points_add_up_to_their_likelihoods(model):
    picked, values = model.select(3, 2), {"alpha": [[0.1, 0.2], [0.8, 0.9]], "tau": 2}
    totals = picked.trace(**values).group_by("point", "subject").agg(pl.sum("loglik")).sort("point", "subject")
    np.testing.assert_allclose(totals["loglik"], picked.loglik(**values).flip(1).flatten())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpah": 0.3}, "Did you mean 'alpha'"),
        ({"q0": 0.5}, "q0 is fixed at 0"),
        ({"alpha": [0.5, 0.5, 1.2, 0.5]}, "1.2 is out of range"),
        ({"tau": -1}, "between 0 and inf"),
        ({"tau": float("nan")}, "out of range"),
        ({"tau": "high"}, "Give a number"),
        ({"tau": []}, "Give a number"),
        ({"tau": [1, 2, 3]}, "4 subjects"),
    ],
)
def test_values_that_cannot_be_used_are_refused(model, changes, message):
    for method in (model.loglik, model.simulate, model.trace):
        with pytest.raises(rlpipe.InputError, match=message):
            method(**VALUES | changes)


def test_other_mistakes_come_with_their_remedy(model):
    two = study(TRIALS) | {"models": {name: {"family": "bandit2arm_delta"} for name in ("first", "second")}}
    unpaid = rlpipe.load_model(study(TRIALS, columns=COLUMNS | {"reward": "pay1"}))
    for call, message in [
        (lambda: model.loglik(alpha=0.3), "needs a value for tau"),
        (lambda: model.select(9), "no subject '9'"),
        (lambda: model.select(1, "1"), "each once"),
        (lambda: rlpipe.load_model(two), "several models: first and second"),
        (lambda: rlpipe.load_model(two, "secnd"), "Did you mean 'second'"),
        (lambda: rlpipe.load_model(study(TRIALS, {"alpha": "~ age"})), r"models\.m\.parameters\.alpha"),
        (lambda: unpaid.simulate(**VALUES), "Add a `task`"),
    ]:
        with pytest.raises(rlpipe.InputError, match=message):
            call()


def test_models_and_results_print_and_a_users_text_stays_text():
    trials = simulated_learners(4, 40).with_columns(group=pl.format("<b>\x1b{}", pl.col("id") % 2))
    config = study(trials, {"alpha": "~ group", "tau": "~ 1"}, fit={"intervals": "wald"})
    model, results = rlpipe.load_model(config), rlpipe.fit(config, save=False)
    assert re.search(r"alpha +learning rate +free, from 0 to 1\n", repr(model)) and "fixed at 0" in model._repr_html_()
    assert f"{results.estimates['estimate'][1]:.3f}" in repr(results) and r"group[<b>\x1b1]" in repr(results)
    assert r"<td>group[&lt;b&gt;\x1b1]</td>" in results._repr_html_() and "<b>" not in results._repr_html_()
    assert "no tables" in repr(rlpipe.validate(config))
