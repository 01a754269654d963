"""The example models in configs/, against what their authors published."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from support import FUSED, evaluate

from rlpipe.config import load_config
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study

CONFIGS = Path(__file__).parents[2] / "configs"


@cache
def models(name):
    return Study(load_config(CONFIGS / f"{name}.yaml"), FUSED).models


def loglik(model, fits, column=lambda name, term: name):
    """At natural values in a table with a row for each subject. Also returns that table in the model's order."""
    fits = pl.DataFrame({"subject": model.subjects}).join(fits.cast({"subject": str}), "subject", maintain_order="left")
    coefficients = torch.zeros(len(model.subjects), len(model.predictors.coefficients), 1, dtype=torch.float64)
    for k, (name, term) in enumerate(model.predictors.coefficients):
        if source := column(name, term):
            natural = torch.tensor(fits[source].to_list(), dtype=torch.float64)
            coefficients[:, k, 0] = model.spec.free[name].link.to_predictor(natural).clamp(-700, 700)
    assert Likelihood(model).engine.name == "fused"
    return evaluate(model, coefficients)[0][:, 0].numpy(), fits


@pytest.mark.parametrize("name", ["a0b", "a0bs1232"])
def test_mice(shared, name):
    published = pl.read_csv(shared / "data/chase2024_mice/published/session_fits.csv").filter(file="female_ns2")
    found, fits = loglik(
        models("chase2024_mice")[name], published.rename({"session": "subject"}), lambda p, _: f"{name}_{p}"
    )
    assert len(found) == 55
    np.testing.assert_allclose(found, fits[f"{name}_loglik"], rtol=0, atol=1e-7)


def test_two_step(shared):
    names = ["row", "alpha", "beta_mb", "beta_mf", "beta", "lam", "stickiness", "objective", "subject"]
    path = shared / "data/nussenbaum2020_twostep/published/online_fits.txt"
    published = pl.read_csv(path, separator="\t", has_header=False, new_columns=names)
    found, fits = loglik(models("nussenbaum2020_twostep")["hybrid"], published)
    prior = stats.norm(0, 10).logpdf(fits["stickiness"])
    prior += stats.beta(1.1, 1.1).logpdf(fits["alpha", "lam"].to_numpy()).sum(1)
    prior += stats.gamma(3).logpdf(fits["beta_mb", "beta_mf", "beta"].to_numpy()).sum(1)
    assert len(found) == 151
    np.testing.assert_allclose(-found - prior, fits["objective"], rtol=0, atol=1e-4)  # published to four decimals


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("one_LR", ["alpha_pos"]),
        ("two_LR", ["alpha_pos", "alpha_neg"]),
        ("four_LR", ["alpha_pos Good", "alpha_neg Good", "alpha_pos Bad", "alpha_neg Bad"]),
    ],
)
def test_casino(shared, name, rates):
    names = ["subject", "cost", "posterior", "aic", "bic", "beta", *rates]
    path = shared / f"data/nussenbaum2022_casino/published/{name}.csv"
    published = pl.read_csv(path, has_header=False, new_columns=names, infer_schema_length=None)

    def column(parameter, term):
        wanted = parameter if term == "Intercept" else f"{parameter} {term.split()[-1].rstrip(']')}"
        return wanted if wanted in names else None

    found, fits = loglik(models("nussenbaum2022_casino")[name], published, column)
    assert len(found) == 142
    np.testing.assert_allclose(-found, fits["cost"], rtol=0, atol=0.0051)  # published to two decimals


def test_kalman_bandit_equals_a_plain_loop(shared):
    model = models("gershman2018_bandit")["hybrid"]
    found, _ = loglik(model, pl.DataFrame({"subject": model.subjects}).with_columns(w_directed=0.2, w_random=0.9))
    expected = 0
    for block in pl.read_csv(shared / "data/gershman2018_bandit/data2.csv").filter(subject=1).partition_by("block"):
        m, v = [0, 0], [100, 100]
        for choice, reward in block["choice", "reward"].rows():
            z = 0.9 * (m[0] - m[1]) / math.sqrt(sum(v)) + 0.2 * (math.sqrt(v[0]) - math.sqrt(v[1]))
            expected += stats.norm.logcdf(z if choice == 1 else -z)
            gain = v[choice - 1] / (v[choice - 1] + 10)
            m[choice - 1] += gain * (reward - m[choice - 1])
            v[choice - 1] *= 1 - gain
    assert found[0] == pytest.approx(expected, abs=1e-9)


def test_go_no_go_equals_a_plain_loop(shared):
    model = models("zorowitz2023_gonogo")["m2"]
    found, _ = loglik(model, pl.DataFrame({"subject": model.subjects}).with_columns(beta=5.5, tau=0.5, eta=0.3))
    rows = pl.read_csv(shared / "data/zorowitz2023_gonogo/s1/pgng.csv", infer_schema=False)
    expected, values = 0, {}
    for stimulus, choice, outcome in rows.filter(subject=model.subjects[0])["stimulus", "choice", "outcome"].rows():
        q = values.setdefault(stimulus, {"0": 0.5, "1": 0.5})
        go = 1 / (1 + math.exp(-5.5 * (q["1"] - q["0"]) - 0.5))
        expected += math.log(go if choice == "1" else 1 - go)
        q[choice] += 0.3 * ((outcome in ("+10", "-1")) - q[choice])
    assert len(found) == 110
    assert found[0] == pytest.approx(expected, abs=1e-9)
