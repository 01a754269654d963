import polars as pl
import pytest
from support import FUSED

import rlpipe
from rlpipe.config import load_config
from rlpipe.errors import InputError
from rlpipe.pipeline.study import Study

GROUPS = {"condition": ["treatment", "control"], "site": ["a", "b", "c"]}


def frame_of(**task):
    task = {"name": "bandit2arm", "n_subjects": 24, "n_trials": 8, **task}
    return Study(load_config({"task": task, "models": {"m": {"family": "bandit2arm_delta"}}}), FUSED).table.frame


def test_groups_are_crossed_and_balanced():
    subjects = frame_of(groups=GROUPS).select("id", *GROUPS).unique(maintain_order=True)
    assert subjects["condition"].to_list() == ["treatment", "control"] * 12
    assert subjects.group_by(*GROUPS).len()["len"].to_list() == [4] * 6


def test_orders_within_subjects_are_crossed_with_the_groups():
    within = {"drug": {"levels": ["off", "on"], "by": "session"}}
    within["frame"] = {"levels": ["gain", "loss"], "by": "block", "counterbalance": False}
    frame = frame_of(groups=GROUPS | within, n_sessions=2, block_length=4)
    assert frame.group_by("id", *within).len()["len"].to_list() == [4] * 96
    assert frame.filter(session=1, trial=1).group_by(*GROUPS, "drug").len()["len"].to_list() == [2] * 12
    assert frame.filter(block=1)["frame"].unique().to_list() == ["gain"]


def test_a_subject_keeps_its_covariates_in_a_larger_study():
    covariates = {"age": "normal(30, 8)", "x": {"distribution": "uniform(0, 1)", "by": "trial"}}
    small, large = (frame_of(covariates=covariates, n_subjects=n) for n in (5, 1000))
    assert small.select(*covariates).equals(large.head(40).select(*covariates))
    assert (large["age"].n_unique(), large["x"].n_unique()) == (1000, 8000)
    assert large.select(pl.mean("age"), sd=pl.std("age")).row(0) == pytest.approx((30, 8), abs=0.8)


def test_the_first_level_is_the_reference():
    task = {"name": "bandit2arm", "n_subjects": 60, "groups": {"condition": GROUPS["condition"]}}
    model = {"family": "bandit2arm_delta", "parameters": {"alpha": "~ 1", "tau": "~ condition"}}
    model["truth"] = {"alpha": 0.3, "tau": {"value": 3, "sd": 0, "effects": {"condition": -0.7}}}
    estimates = rlpipe.fit({"task": task, "models": {"m": model}}, save=False, threads=1).estimates
    assert estimates.filter(term="condition[control]")["estimate"].item() == pytest.approx(-0.7, abs=0.25)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"groups": {"Trial": ["a", "b"]}}, "already has a column"),
        ({"groups": {"g": ["a", "a"]}}, "a is there twice"),
        ({"groups": {"g": {"levels": ["a", "b"], "by": "session"}}}, "Raise `n_sessions`"),
        ({"groups": {"g": {"levels": ["a", "b"], "by": "block"}}}, "block_length"),
        ({"covariates": {"age": "gauss(1, 2)"}}, "no distribution"),
    ],
)
def test_mistakes(task, message):
    with pytest.raises(InputError, match=message):
        frame_of(**task)
