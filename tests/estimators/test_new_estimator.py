"""A new estimator takes one new file and one word in a list."""

import shutil
import subprocess
import sys
from pathlib import Path

import yaml

import rlpipe

GUESS = '''
import polars as pl
import torch

from rlpipe.estimators.methods.base import Estimator
from rlpipe.estimators.result import Estimates, quantities
from rlpipe.results import Status


def fit(model, likelihood, settings, seed):
    """Every coefficient is zero."""
    estimated, shape = quantities(model.predictors, []), likelihood.units.shape

    def zeros(*sizes):
        return torch.zeros(sizes, dtype=torch.float64)

    return Estimates(
        pl.DataFrame({"loglik": [None] * shape[0], "status": "guessed"}),
        estimated,
        zeros(shape[0], len(estimated), 4),
        model.to_natural(zeros(*shape, len(model.spec.free), 3)),
        zeros(*shape, len(model.predictors.coefficients)),
    )


ESTIMATOR = Estimator(
    fit, lambda account: "The estimates were guessed.", statuses=(Status("guessed", "Try fitting.", usable=True),)
)
'''


def test_a_throwaway_estimator_runs_from_config_to_report(tmp_path):
    package = Path(shutil.copytree(Path(rlpipe.__file__).parent, tmp_path / "rlpipe"))
    (package / "estimators/methods/guess.py").write_text(GUESS)
    listing = package / "config/models.py"
    listing.write_text(listing.read_text("utf-8").replace("Method = Literal[", 'Method = Literal["guess", '), "utf-8")
    config = {
        "task": {"name": "reversal", "n_subjects": 4, "n_trials": 20},
        "models": {"m": {"family": "bandit2arm_delta"}},
        "fit": {"method": "guess"},
        "stages": ["fit", "simulate", "report"],
        "simulate": {"n_sim": 2},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "rlpipe", "run", "study.yaml"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Its status is guessed. Try fitting." in " ".join(run.stdout.split())
    assert "The estimates were guessed." in (tmp_path / "results/study/report.html").read_text("utf-8")
