"""Every family's log-likelihood on small simulated data, so that a fault shows where the reference data are absent.

The values in pinned/logliks.yaml were recorded from code that matched hBayesDM's and multiRL's own numbers
(test_hbayesdm.py, test_cue_learner.py) and, for what those packages lack, plain loops (test_bandits.py,
test_variants.py). Record one again only while those tests pass. No two parameters of a case have the same value, so a
swap shows.
"""

from pathlib import Path

import pytest
import yaml
from support import study

import rlpipe
from rlpipe.families import FAMILIES

FOLDER = Path(__file__).with_name("pinned")
PINNED = yaml.safe_load((FOLDER / "logliks.yaml").read_text("utf-8"))


def test_every_family_is_pinned():
    assert {case["family"] for case in PINNED["cases"]} == FAMILIES.keys()


@pytest.mark.parametrize("case", PINNED["cases"], ids=lambda case: case["family"])
def test_the_log_likelihood_is_unchanged(case):
    path, columns, values = FOLDER / f"{case['data']}.csv", PINNED["columns"][case["data"]], case["values"]
    config = study(path, dict.fromkeys(values, "~ 1"), case["family"], columns, {"options": case.get("options", {})})
    # The eager engine spares compiling, and test_every_family.py holds the fused one against it.
    found = rlpipe.load_model(config, engine="eager").loglik(**values).sum()
    assert float(found) == pytest.approx(case["loglik"], rel=0, abs=1e-8)
