"""What is said of the other estimators, of separate fits, and of comparisons."""

import polars as pl
import pytest

import rlpipe
from rlpipe.reporting import comparison, fit
from rlpipe.reporting.view import views

PRIORS = {"alpha": {"formula": "~ after_reversal", "prior": "beta(2, 2)"}}


def run(folder, settings, parameters=None, **sections):
    config = {
        "task": {"name": "reversal", "n_subjects": 8, "n_trials": 60},
        "models": {"delta": {"family": "bandit2arm_delta", "parameters": parameters or {}}},
        "fit": settings,
        "simulate": {"n_sim": 2},
        "recovery": {"n_rep": 2},
    }
    results = rlpipe.run(config | sections, out=folder, quiet=False, threads=1)
    return results, (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "parameters", "printed", "reported"),
    [
        ({"method": "map"}, PRIORS, "There is no prior on tau", "alpha, after_reversal = before"),
        ({"method": "em"}, None, "expectation-maximisation", "Huys, Q. J. M."),
        ({"method": "mle", "by": "after_reversal"}, None, "tau (after_reversal = after)", "Of 16 fits, 16 converged"),
        ({"by": "after_reversal"}, None, "Fit of delta (after_reversal = after)", "separately for each after_reversal"),
    ],
)
def test_every_method_is_described(tmp_path, capsys, settings, parameters, printed, reported):
    assert reported in run(tmp_path, settings, parameters)[1]
    assert printed in capsys.readouterr().out


def test_the_comparison_and_its_verdicts(tmp_path, capsys, edited):
    models = {"free": {"family": "bandit2arm_delta"}}
    models["random"] = models["free"] | {"parameters": {"alpha": 0.5, "tau": 0}}
    results, page = run(tmp_path, {"method": "mle"}, models=models, stages=["fit", "report"])
    assert "random in free" in capsys.readouterr().out
    assert "figures/comparison.svg" in page and "Rigoux, L." in page
    assert comparison.verdict(results).answer == "free"
    assert comparison.verdict(edited(results, comparison={"se": pl.col("difference")})).answer == "None clearly"
    assert comparison.verdict(edited(results, comparison={"converged": pl.lit(False)})).answer == "Cannot tell"

    status = pl.when(pl.col("subject") == "3").then(pl.lit("not_converged")).otherwise("status")
    failed = edited(results, fits={"status": status})
    assert fit.verdict(views(failed)[0]).answer == "In part"
    assert failed.failures[0].startswith("the fit of free (subject = 3) is not_converged")
