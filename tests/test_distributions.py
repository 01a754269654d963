import numpy as np
import pytest
import torch
from scipy import stats

from rlpipe import InputError
from rlpipe.model.distributions import parse_distribution

CASES = {
    "normal(1, 2)": stats.norm(1, 2),
    "student_t(3, -1, 2)": stats.t(3, -1, 2),
    "cauchy(0, scale=2)": stats.cauchy(0, 2),
    "logistic(1, 0.5)": stats.logistic(1, 0.5),
    "uniform(-1, 3)": stats.uniform(-1, 4),
    "Beta(1.1, 2)": stats.beta(1.1, 2),
    "gamma(3, rate=2)": stats.gamma(3, scale=0.5),
    "exponential(scale=2)": stats.expon(scale=2),
    "lognormal(1, 0.5)": stats.lognorm(0.5, scale=np.e),
    "half_normal(0.2)": stats.halfnorm(scale=0.2),
    "half_t(1, 2)": stats.halfcauchy(scale=2),
    "half_cauchy(5)": stats.halfcauchy(scale=5),
}


@pytest.mark.parametrize("text", CASES)
def test_densities_and_quantiles(text):
    distribution, shares = parse_distribution(text), torch.tensor([0.01, 0.3, 0.9], dtype=torch.float64)
    x = distribution.quantile(shares)
    np.testing.assert_allclose(x, CASES[text].ppf(shares))
    np.testing.assert_allclose(distribution.log_density(x), CASES[text].logpdf(x))
    assert parse_distribution(str(distribution)) == distribution


def test_quantiles_within_bounds():
    median = parse_distribution("exponential(rate=1)").quantile(torch.tensor([0.5]), 0, 1)
    assert median.item() == pytest.approx(-np.log((1 + np.exp(-1)) / 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma(3, 1)", "rate= or scale="),
        ("normal(0)", r"Write normal\(mean, sd\)"),
        ("normal(0, -1)", "sd is out of range"),
        ("nromal(0, 1)", "Did you mean 'normal'"),
        ("normal(0, exit())", "cannot read"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(InputError, match=message):
        parse_distribution(text)
