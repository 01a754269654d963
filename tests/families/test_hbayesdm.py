"""Log-likelihoods that hBayesDM's own Stan programs computed, from its own files."""

import json

import polars as pl
import pytest
import torch
from support import build

from rlpipe.families import FAMILIES
from rlpipe.model import Likelihood, check_model


def renamed(**ours):
    return lambda p: (
        {name: value for name, value in p.items() if name not in ours.values()}
        | {name: p[theirs] for name, theirs in ours.items()}
    )


MAPS = {
    "bandit2arm_delta": renamed(alpha="A"),
    "bandit4arm2_kalman_filter": renamed(tau="beta", center="theta", sigma0="s0", sigmaD="sD"),
    "prl_fictitious": lambda p: {"alpha": p["eta"], "tau": p["beta"], "bias": -p["beta"] * p["alpha"]},
    "igt_pvl_delta": lambda p: {"alpha": p["A"], "shape": p["alpha"], "lambda": p["lambda"], "tau": 3 ** p["cons"] - 1},
    "igt_orl": lambda p: renamed(k="K")(p) | {"betaP": p["betaP"] / 3 ** p["K"]},
    "ts_par7": lambda p: (
        renamed(alpha1="a1", alpha2="a2", tau1="beta1", tau2="beta2", pers="pi")(p)
        | {"pers": p["pi"] / p["beta1"], "lambda": p["lambda"] * (1 - p["a2"])}
    ),
    "rlddm": lambda p: renamed(bs="a", drift="v", ndt="tau")(p) | {"bias": 0.5, "q0": 0.5},
}
NOT_IN_HBAYESDM = {"bandit2arm_dual"}
NAMES = [name for name, family in FAMILIES.items() if "hBayesDM" in family.elsewhere and name not in NOT_IN_HBAYESDM]


@pytest.mark.parametrize("name", NAMES)
def test_log_likelihoods(shared, name):
    theirs, tolerance = ("pstRT_rlddm1", 1e-7) if name == "rlddm" else (name, 1e-8)
    rows = pl.read_csv(shared / "reference/hbayesdm-loglik.csv").filter(model=theirs).to_dicts()
    assert len(rows) == 4
    values = [MAPS.get(name, dict)(json.loads(row["parameters"])) for row in rows]
    # With identity links, a coefficient is the parameter itself, and one kernel serves all four rows.
    free = {parameter: {"formula": "~ 1", "link": "identity"} for parameter in values[0]}
    path = shared / "data/hbayesdm" / rows[0]["data_file"]
    model = build(path, free, name, columns={}, data_keys={"layout": "hbayesdm"})
    check_model(model)
    units = torch.tensor([model.subjects.index(str(row["subject"])) for row in rows])
    lanes = [[[p[parameter]] for parameter, _ in model.predictors.coefficients] for p in values]
    found = Likelihood(model)(units, torch.tensor(lanes, dtype=torch.float64))[0][:, 0]
    assert found.tolist() == pytest.approx([row["loglik"] for row in rows], rel=0, abs=tolerance)
