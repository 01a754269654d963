"""Threads, and the GPU target as far as it can be checked with and without a GPU."""

import shutil
import subprocess

import pytest
import torch
from support import assert_engines_agree, build, evaluate, random_coefficients, random_trials

from rlpipe import family_study
from rlpipe.config import load_config
from rlpipe.engine import Backend, cpu
from rlpipe.engine.cpu import WIDE_WORK, CpuKernel
from rlpipe.engine.cuda import to_ptx
from rlpipe.engine.kernel import emit, scratch_slots
from rlpipe.engine.schedule import taped
from rlpipe.engine.tracer import trace
from rlpipe.families import FAMILIES, Softmax, Table, family, rate
from rlpipe.model import Likelihood
from rlpipe.pipeline.study import Study


@family(parameters={"alpha": rate("", 0.3)}, state=lambda p: {"q": Table([p.alpha, 0], by="cue"), "last": [0, 0]})
def with_a_table(s, p, trial):
    chosen = trial.choose(Softmax(3 * s.q + s.last))
    s.q = s.q + p.alpha * (trial.reward() - s.q) * chosen
    s.last = p.alpha * chosen


@pytest.fixture(params=["bandit2arm_delta", with_a_table], ids=["plain", "table"])
def model(request):
    frame = random_trials()
    return build(frame.with_columns(cue=frame["trial"] % 3), {"alpha": "~ x"}, request.param)


def one_lane_kernel(program, result="gradient"):
    return emit(program, trace(program, differentiate=result != "outputs"), 1, result)


def test_threads_change_nothing():
    model = build(random_trials(n_subjects=50, longest=200), {"alpha": "~ x"})
    coefficients = random_coefficients(model, 64)
    torch.testing.assert_close(
        evaluate(model.on(Backend(threads=3)), coefficients), evaluate(model, coefficients), rtol=0, atol=0
    )


def test_a_large_call_gives_the_same_numbers_as_small_ones():
    model = build(random_trials(n_subjects=50, longest=200), {"alpha": "~ x"})
    coefficients = random_coefficients(model, WIDE_WORK // model.n_obs + 1)
    small = zip(*(evaluate(model, some) for some in coefficients.split(8, 2)), strict=True)
    torch.testing.assert_close(evaluate(model, coefficients), [torch.cat(x, -1) for x in small], rtol=1e-13, atol=1e-13)


def small_model_of(name):
    config = load_config(family_study(name), ["task.n_subjects=3"])
    return Study(config, Backend()).models[name]


@pytest.mark.parametrize("result", ["gradient", "values", "outputs"])
@pytest.mark.parametrize("name", FAMILIES)
def test_ptx_is_generated_with_no_calls_out(name, result, tmp_path):
    task = "simulate" if result == "outputs" else "likelihood"
    ptx = to_ptx(one_lane_kernel(small_model_of(name).engine(task).program, result))
    assert ".entry launch(" in ptx
    assert ".extern" not in ptx
    if shutil.which("ptxas"):
        (tmp_path / "kernel.ptx").write_text(ptx)
        subprocess.run(["ptxas", "-arch=sm_90", "kernel.ptx"], cwd=tmp_path, check=True)


def test_the_gpu_layout_gives_the_same_numbers_on_the_cpu(model):
    """One lane to a thread, and scratch memory interleaved between threads."""
    likelihood, coefficients, n_threads = Likelihood(model), random_coefficients(model, 5), 7
    program, data = likelihood.engine.program, likelihood.data
    kernel = CpuKernel(one_lane_kernel(program), 1)
    values, gradient = torch.zeros_like(coefficients[:, 0]), torch.zeros_like(coefficients)
    n_scratch = scratch_slots(program, data.longest * len(taped(trace(program, differentiate=True)))) * n_threads
    scratch = torch.full((n_scratch + 100,), torch.nan, dtype=torch.float64)
    units = torch.arange(len(coefficients))
    arrays = scratch, units, data.unit_starts, data.sequence_starts, data.rows, coefficients, values, gradient
    for thread in range(n_threads):
        others = torch.arange(len(scratch)) % n_threads != thread
        before = scratch.clone()
        kernel.work(thread, n_threads, 0, values.numel(), 5, *(array.data_ptr() for array in arrays))
        torch.testing.assert_close(scratch[others], before[others], equal_nan=True)
    assert scratch[n_scratch:].isnan().all()
    torch.testing.assert_close((values, gradient), evaluate(model, coefficients), rtol=1e-12, atol=1e-12)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("scale", [1, 8])
def test_cuda_agrees_with_eager(model, scale):
    assert_engines_agree(model, Backend(device="cuda"), scale=scale)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_agrees_with_eager_on_cuda(name):
    assert_engines_agree(small_model_of(name), Backend(device="cuda"), scale=0.5)


def test_a_kernel_too_large_to_optimise_gives_the_same(monkeypatch):
    monkeypatch.setattr(cpu, "MOST_OPTIMISED", 0)
    assert_engines_agree(build(random_trials(), {"q0": 0.123}))
