"""Builders that several test files share. All their data are simulated."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

import rlpipe
from rlpipe.config import load_config
from rlpipe.data import bind, load_table
from rlpipe.engine import Backend
from rlpipe.families import FAMILIES, Family
from rlpipe.model import Likelihood, Model, specify
from rlpipe.pipeline.study import Study

COLUMNS = {"subject": "id", "session": "session", "trial": "trial", "choice": "choice", "reward": ["pay1", "pay2"]}
POOLED = {"alpha": "~ 1", "tau": "~ 1"}
ONE_EFFECT = {"alpha": "~ 1 + (1 | id)", "tau": "~ 1"}
CORRELATED = {"alpha": "~ 1 + (1 | p | id)", "tau": "~ 1 + (1 | p | id)"}
FUSED, EAGER = Backend("fused"), Backend("eager")


def random_trials(seed=0, n_subjects=4, longest=12, graded=True):
    """Choices at random, in one to three sessions of unequal length."""
    rng = np.random.default_rng(seed)
    rows = [
        (subject, session, trial)
        for subject in range(1, n_subjects + 1)
        for session in range(1, rng.integers(2, 5))
        for trial in range(1, rng.integers(3, longest + 2))
    ]
    frame = pl.DataFrame(rows, ["id", "session", "trial"], orient="row")
    n = len(rows)
    payoffs = rng.uniform(-1, 1, (2, n)) if graded else rng.integers(0, 2, (2, n))
    choice = rng.permutation(np.arange(n) % 2 + 1)
    return frame.with_columns(choice=choice, pay1=payoffs[0], pay2=payoffs[1], x=rng.normal(size=n))


def study(data, parameters=None, family="bandit2arm_delta", columns=COLUMNS, model=(), data_keys=(), **sections):
    return {
        "data": {"path": data, "columns": columns, **dict(data_keys)},
        "models": {"m": {"family": family, "parameters": parameters or {}, **dict(model)}},
        **sections,
    }


def build(data, parameters=None, family="bandit2arm_delta", backend=FUSED, **keys):
    """A model. `family` may be a `Family` that is not in the catalogue."""
    known = dict(FAMILIES)
    if isinstance(family, Family):
        FAMILIES[family.name], family = family, family.name
    try:
        config = load_config(study(data, parameters, family, **keys))
        spec = specify(config.models["m"])
    finally:
        FAMILIES.clear()
        FAMILIES.update(known)
    trials = bind(load_table(config.data, Path()), config.data, config.models["m"].columns, spec.family.needs, "m")
    return Model(spec, trials, backend)


def random_coefficients(model, n_lanes, seed=0, scale=1.0):
    shape = len(model.subjects), len(model.predictors.coefficients), n_lanes
    return torch.from_numpy(np.random.default_rng(seed).normal(0, scale, shape))


def evaluate(model, coefficients):
    return Likelihood(model)(torch.arange(len(coefficients)), coefficients)


def assert_engines_agree(model, backend=FUSED, seed=0, scale=1.0, simulate=True):
    """In value, gradient, trace and simulation."""
    fast, plain = model.on(backend), model.on(EAGER)
    assert Likelihood(fast).engine.name == backend.engine
    coefficients = random_coefficients(model, 11, seed, scale)
    for found, expected in zip(evaluate(fast, coefficients), evaluate(plain, coefficients), strict=True):
        assert expected.isfinite().all()
        torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)
    for engine in (fast, plain):
        values = Likelihood(engine).values(torch.arange(len(coefficients)), coefficients)
        torch.testing.assert_close(values, evaluate(plain, coefficients)[0], rtol=1e-10, atol=1e-10)
    traces = [m.trace(coefficients[:, :, 0]).to_numpy() for m in (fast, plain)]
    np.testing.assert_allclose(*traces, rtol=1e-10, atol=1e-10)
    if simulate:
        found, expected = (m.simulate(coefficients.permute(2, 0, 1)[:2], [1, 2], seed) for m in (fast, plain))
        for role in expected:
            np.testing.assert_allclose(found[role], expected[role], rtol=1e-10)


def assert_gradient_is_the_slope(model, seed=0):
    coefficients = random_coefficients(model, 1, seed, 0.5)
    steps = 1e-6 * torch.eye(coefficients.shape[1], dtype=torch.float64)
    slope = (evaluate(model, coefficients + steps)[0] - evaluate(model, coefficients - steps)[0]) / 2e-6
    torch.testing.assert_close(evaluate(model, coefficients)[1][:, :, 0], slope, rtol=1e-5, atol=1e-6)


def simulated_learners(n_subjects=30, n_trials=60, seed=1, truth=None, parameters=None, task="bandit2arm", **model):
    """Delta-rule learners drawn from `truth`, in the columns `COLUMNS`."""
    entry = {"family": "bandit2arm_delta", "parameters": parameters or {}, "truth": truth or {}, **model}
    task = {"name": task, "n_subjects": n_subjects, "n_trials": n_trials}
    return Study(load_config({"task": task, "models": {"m": entry}, "seed": seed}), FUSED).table.frame


def fit(*args, **keys):
    return rlpipe.fit(study(*args, **keys), save=False)
