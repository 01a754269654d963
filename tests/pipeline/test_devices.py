"""Which device a run takes, and that a study's results do not depend on it."""

from pathlib import Path

import pytest
import torch
from polars.testing import assert_frame_equal

import rlpipe
from rlpipe import family_study
from rlpipe.config import Fit, load_config
from rlpipe.engine import cuda
from rlpipe.pipeline import devices
from rlpipe.pipeline.study import Study
from rlpipe.studies.recovery import case as recovery

R2 = Path(__file__).parents[2] / "configs/studies/r2.yaml"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def chosen(n_subjects, n_trials, n_sets=1, asked="auto", **fit):
    sizes = [f"task.n_subjects={n_subjects}", f"task.n_trials={n_trials}"]
    backend = devices.choose_backend("fused", asked, 2)
    model = Study(load_config(family_study("bandit2arm_delta"), sizes), backend).models["bandit2arm_delta"]
    return devices.backend_for(backend, [(model, Fit(**fit), n_sets)]).device


def test_auto_takes_a_gpu_only_for_work_that_is_large_and_wide(monkeypatch):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: None)
    monkeypatch.setattr(devices, "has_fast_doubles", lambda: True)
    assert chosen(40, 100) == chosen(40, 100, 200) == chosen(40, 100, method="abc") == "cpu"
    assert chosen(40, 100, 10_000) == chosen(1000, 200, method="bayes") == "cuda"
    assert chosen(40, 100, 10_000, method="bayes") == "cpu"  # long, but in steps too small
    assert chosen(2, 100_000, method="bayes") == "cpu"
    assert chosen(40, 100, 10_000, asked="cpu") == "cpu"
    monkeypatch.setattr(devices, "has_fast_doubles", lambda: False)
    assert chosen(40, 100, 10_000) == "cpu"


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert chosen(40, 100, 10_000) == "cpu"
    with pytest.raises(rlpipe.InputError, match=r"finds no GPU here\. Use --device cpu"):
        rlpipe.fit(R2, device="cuda", save=False)


def test_a_batch_too_large_for_the_gpu_is_split_and_never_counted_as_failed(monkeypatch):
    estimate, room = recovery.estimate, 2

    def cramped(model, likelihood, *rest):
        if likelihood.n_sets > room:
            raise torch.OutOfMemoryError
        return estimate(model, likelihood, *rest)

    small = {"overrides": ["recovery.n_rep=5", "task.n_subjects=10"], "save": False}
    expected = rlpipe.recover(R2, **small).recovery
    monkeypatch.setattr(recovery, "estimate", cramped)
    assert_frame_equal(rlpipe.recover(R2, **small).recovery, expected)
    room = 0
    with pytest.raises(OSError, match="the GPU ran out of memory"):
        rlpipe.recover(R2, **small)


@needs_gpu
@pytest.mark.parametrize("engine", ["fused", "eager"])
def test_every_stage_gives_the_same_tables_on_a_gpu(engine):
    study = family_study("bandit2arm_delta") | {"stages": ["fit", "simulate", "recovery"], "fit": {"intervals": "wald"}}
    sizes = ["recovery.n_rep=4", "simulate.n_sim=5", "task.n_subjects=20", "task.n_trials=30"]
    expected = rlpipe.run(study, overrides=sizes, device="cpu", save=False)
    found = rlpipe.run(study, overrides=sizes, device="cuda", engine=engine, save=False)
    assert found.run["device"] == "cuda"
    for name in ("trace", "simulations", "replay"):
        assert_frame_equal(getattr(found, name), getattr(expected, name), abs_tol=1e-6)
    assert_frame_equal(found.recovery.drop("upper"), expected.recovery.drop("upper"), abs_tol=1e-4)


@needs_gpu
def test_a_users_model_runs_on_a_gpu(tmp_path):
    (tmp_path / "own.py").write_text("""
import torch
from rlpipe.families import Softmax, family, positive, rate

@family(parameters={"alpha": rate("rate", 0.35), "tau": positive("heat", 3)}, state=lambda p: {"q": [0, 0]})
def learner(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.q + torch.tensor([0.1, 0])))
    s.q = s.q + p.alpha * (trial.reward() - s.q) * chosen
""")
    study = {"task": {"name": "bandit2arm"}, "models": {"m": {"family": f"{tmp_path}/own.py:learner"}}}
    found, expected = (rlpipe.fit(study, device=device, save=False) for device in ("cuda", "cpu"))
    assert_frame_equal(found.estimates, expected.estimates, abs_tol=1e-6)


@pytest.mark.parametrize(
    ("capability", "usable"), [((7, 0), False), ((7, 5), True), ((8, 9), True), ((10, 0), False), ((13, 0), True)]
)
def test_a_gpu_that_pytorch_was_not_built_for_is_passed_over(capability, usable, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(cuda, "find_spec", lambda name: name)
    monkeypatch.setattr(devices, "has_fast_doubles", lambda: True)
    assert chosen(40, 100, 10_000) == ("cuda" if usable else "cpu")
    assert usable or "has no code for this GPU" in cuda.why_no_gpu()
