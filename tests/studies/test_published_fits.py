"""The configs in configs/published, against their authors' results."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rlpipe

CONFIGS = Path(__file__).parents[2] / "configs/published"


def fit(name, *overrides):
    results = rlpipe.fit(CONFIGS / f"{name}.yaml", overrides=overrides, save=False, threads=1)
    assert not results.failures
    return results


def assert_no_worse(ours, theirs, rounding):
    """Nor better for most, which would mean another objective."""
    gain = (ours - theirs).to_numpy()
    assert (gain >= -rounding).mean() >= 0.99 and abs(np.median(gain)) <= rounding


def test_casino(shared):
    fits = fit("nussenbaum2022_casino").fits
    for model in ("one_LR", "two_LR", "four_LR"):
        path = shared / f"data/nussenbaum2022_casino/published/{model}.csv"
        theirs = pl.read_csv(path, has_header=False).select(subject=pl.nth(0).cast(str), peak=pl.nth(2), BIC=pl.nth(4))
        both = fits.filter(model=model).join(theirs, "subject")
        assert len(both) == 142
        assert_no_worse(both["log_posterior"], both["peak"], 0.005)
        assert (both["bic"] - both["BIC"]).abs().median() <= 0.005


def test_two_step(shared):
    path = shared / "data/nussenbaum2020_twostep/published/online_fits.txt"
    theirs = pl.read_csv(path, has_header=False, separator="\t").select(peak=-pl.nth(7), subject=pl.nth(8))
    both = fit("nussenbaum2020_twostep").fits.join(theirs, "subject")
    assert len(both) == 151
    assert_no_worse(both["log_posterior"], both["peak"], 5e-5)


def test_mice(shared):
    theirs = pl.read_csv(shared / "data/chase2024_mice/published/session_fits.csv").filter(file="female_ns2")
    fits = fit("chase2024_mice").fits
    for model in ("a0b", "a0bs1232"):
        both = fits.filter(model=model).join(theirs, left_on=["session", "subject"], right_on=["session", "animal"])
        assert len(both) == 55
        assert_no_worse(both["loglik"], both[f"{model}_loglik"], 1e-5)


@pytest.mark.parametrize(
    ("experiment", "counts", "protected", "risk"),
    [
        (1, [20.165, 2.901, 24.135, 1.800], [0.2728, 0, 0.7271, 0], 2.77e-5),
        (2, [7.947, 2.790, 31.657, 5.607], [0.0001, 0, 0.9999, 0], 6.64e-5),
    ],
)
def test_model_selection(shared, experiment, counts, protected, risk):
    models = ("ucb", "thompson", "hybrid", "value") if experiment == 2 else ()
    variances = [f"models.{model}.parameters.v{arm}=100" for model in models for arm in (1, 2)]
    path = shared / f"data/gershman2018_bandit/data{experiment}.csv"
    found = fit("gershman2018_bandit", f"data.path={path}", *variances).comparison
    np.testing.assert_allclose(found["count"], counts, atol=0.01)
    np.testing.assert_allclose(found["protected_exceedance"], protected, atol=0.002)
    assert found["omnibus_risk"][0] == pytest.approx(risk, rel=0.01)


def test_multirl_tutorial(shared):
    """Subjects 1 to 3 have reference values. Those added to them have rugged likelihoods."""
    fits = fit("multirl_tutorial", "data.filter=Subject IN (1, 2, 3, 16, 26, 39, 42, 72, 79, 103, 119, 129)").fits
    td, rstd, utility = fits["loglik"].to_numpy().reshape(3, -1)
    best_known = [[-239.498, -168.064, -113.158], [-234.665, -168.064, -112.432], [-238.568, -168.064, -113.158]]
    assert (np.array([td, rstd, utility])[:, :3] > np.array(best_known) - 0.001).all()
    assert (np.minimum(rstd, utility) > td - 1e-6).all()
