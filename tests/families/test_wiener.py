"""The diffusion's density and draws, against long series and numerical integration."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from support import EAGER, FUSED, build, evaluate, fit

from rlpipe import family_study
from rlpipe.config import load_config
from rlpipe.families.rules import Categorical, Lapsing
from rlpipe.families.wiener import Wiener
from rlpipe.pipeline.study import Study

DRIFTS, SEPARATIONS, STARTS = st.floats(-8, 8), st.floats(0.4, 4), st.floats(0.03, 0.97)
SHARES = st.one_of(st.floats(1e-9, 1 - 1e-9), st.sampled_from([1e-12, 0.5, 1 - 1e-12]))


def number(value):
    return torch.tensor(value, dtype=torch.float64)


def log_density(t, v, a, w, option):
    v, w = (-v, 1 - w) if option else (v, w)
    u, k = t / a**2, np.arange(-30, 31)
    if u < 1:
        images = (w + 2 * k) @ np.exp((w**2 - (w + 2 * k) ** 2) / (2 * u))
        standard = math.log(images / math.sqrt(2 * math.pi * u**3)) - w**2 / (2 * u)
    else:
        k = k[k > 0]
        waves = (k * np.sin(k * math.pi * w)) @ np.exp((1 - k**2) * math.pi**2 * u / 2)
        standard = math.log(math.pi * waves) - math.pi**2 * u / 2
    return standard - v * a * w - v * v * t / 2 - 2 * math.log(a)


def mass(until, *process):
    """Integrated over the logarithm of time, on which the peak is never narrow."""

    def integrand(y):
        return math.exp(y + log_density(math.exp(y), *process))

    return quad(integrand, -16, math.log(until), epsabs=0, epsrel=1e-12, limit=200)[0]


@given(DRIFTS, SEPARATIONS, STARTS, st.sampled_from([0, 1]))
def test_the_density(v, a, w, option):
    rule = Wiener(*map(number, (v, a, w, 0.3)))
    nearest = (1 - w if option else w) ** 2 / 99
    for t in a**2 * np.append(np.geomspace(nearest, 30, 20), [0.4999, 0.5001]):
        found = rule.log_prob(torch.eye(2).double()[option], number(0.3 + t))
        assert float(found) == pytest.approx(log_density(t, v, a, w, option), rel=1e-10, abs=1e-9)


@pytest.mark.parametrize(("start", "published"), [(0.5, 0.85814894), (0.3, 0.67895608)])
def test_the_chance_of_the_upper_boundary_that_frmtmb_learn_publishes(start, published):
    rule = Wiener(*map(number, (1.2, 1.5, start, 0)))
    integral = quad(lambda t: float(rule.log_prob(number([0, 1]), number(t)).exp()), 0, 30, points=[0.1, 1])[0]
    assert [integral, float(rule.probabilities()[1])] == pytest.approx([published] * 2, abs=1e-8)


@given(st.one_of(DRIFTS, st.just(0.0)), SEPARATIONS, STARTS, SHARES, SHARES)
def test_draws_invert_the_distribution(v, a, w, first, second):
    rule = Wiener(*map(number, (v, a, w, 0.3)))
    option, rt = rule.sample(map(number, (first, second)).__next__)
    process = v, a, w, int(option)
    total = mass(20 * a**2, *process)
    assert float(rule.probabilities()[int(option)]) == pytest.approx(total, abs=1e-9)
    assert mass(float(rt) - 0.3, *process) / total == pytest.approx(second, abs=1e-9)


def test_past_the_fastest_response_the_gradient_points_back():
    frame = pl.DataFrame({"subject": 1, "choice": [1, 2, 2], "reward": [1, 0, 1], "rt": [0.4, 0.9, 1.3]})
    model = build(frame, {"alpha": 0.3, "drift": 2, "bs": 1.5, "bias": 0.5, "ndt": "~ 1"}, "rlddm", columns={})
    lanes = torch.cat([torch.linspace(0.35, 0.45, 101), torch.tensor([1, 50])]).double().log()[None, None]
    loglik, gradient = evaluate(model, lanes)
    torch.testing.assert_close((loglik, gradient), evaluate(model.on(EAGER), lanes))
    assert loglik.isfinite().all() and (loglik.diff() < 0).all() and (gradient < 0).all()
    assert loglik[0, 50] < -80


def test_a_fit_keeps_each_non_decision_time_below_its_subjects_fastest_response():
    sizes = ["task.n_subjects=12", "fit.intervals=wald", "models.rlddm.truth.ndt={value: 0.35, sd: 0.4}"]
    frame = Study(load_config(family_study("rlddm"), sizes), FUSED).table.frame
    pooled = {"alpha": "~ 1", "drift": "~ 1", "bias": 0.5}
    results = fit(frame, pooled, "rlddm", fit={"intervals": "wald"})
    fastest = frame.group_by("id", maintain_order=True).agg(pl.col("rt").min())["rt"]
    margin = fastest - results.subjects.filter(parameter="ndt")["estimate"]
    assert results.fits["status"].item() == "converged"
    assert margin.is_between(0, 0.2).all()


def test_any_rule_takes_plain_numbers():
    chosen, rt = torch.tensor([0.0, 1.0], dtype=torch.float64), torch.tensor(0.8, dtype=torch.float64)
    numbers = 1.0, 2, 0.5, 0.2
    assert Wiener(*numbers).log_prob(chosen, rt) == Wiener(*torch.tensor(numbers, dtype=torch.float64)).log_prob(
        chosen, rt
    )
    assert Lapsing([0, rt], 1).log_prob(chosen).exp() == pytest.approx(0.5)
    assert Categorical([0.3, 0.7]).log_prob(chosen).exp() == pytest.approx(0.7)
