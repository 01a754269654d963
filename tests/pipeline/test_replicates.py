"""However the replicates are split up, interrupted or spread out, the results are the same."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats
from support import ONE_EFFECT, simulated_learners, study
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app
from rlpipe.config import Require
from rlpipe.pipeline.folder import locked
from rlpipe.pipeline.replicates import stage, workers
from rlpipe.pipeline.replicates.chunks import Chunk, Chunks
from rlpipe.studies.recovery.case import Case
from rlpipe.studies.recovery.gate import gate_table

OWN = """
from rlpipe.families import Softmax, family, positive, rate

def error(reward, expected):
    return reward - expected

@family(parameters={"alpha": rate("rate", 0.35), "tau": positive("heat", 3)}, state=lambda p: {"q": [0, 0]})
def learner(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.q))
    s.q = s.q + p.alpha * error(trial.reward(), s.q @ chosen) * chosen
"""
DELTA = {
    "family": "bandit2arm_delta",
    "parameters": ONE_EFFECT,
    "truth": {"alpha": {"value": 0.35, "sd": 0.5}, "tau": 3},
}
SMALL = {
    "task": {"name": "bandit2arm", "n_subjects": 8, "n_trials": 40},
    "models": {
        "own": DELTA | {"family": "own.py:learner"},
        "pooled": DELTA | {"parameters": {"alpha": "~ 1", "tau": 3}},
    },
    "fit": {"intervals": "wald"},
    "recovery": {"n_rep": 12},
}
SESSIONS = {
    "task": {"name": "bandit2arm", "n_subjects": 40, "n_trials": 100, "n_sessions": 2},
    "models": {"declared": DELTA, "ignored": DELTA | {"columns": {"session": None}}},
    "fit": {"intervals": "wald"},
    "recovery": {"n_rep": 100, "generate": "declared", "require": {"coverage": 0.93, "failures": 0.01}},
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN)
    Path("small.yaml").write_text(json.dumps(SMALL))


@pytest.fixture
def whole():
    return rlpipe.recover("small.yaml", save=False, threads=1)


@pytest.fixture
def ran(monkeypatch):
    """Each generating model and replicate that is run."""
    calls, run = [], Case.run

    def noted(case, replicates, threads=1):
        calls.extend((case.labels["generating"], rep) for rep in replicates)
        return run(case, replicates, threads)

    monkeypatch.setattr(Case, "run", noted)
    return calls


def cli(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--threads=1"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def assert_same(found, expected):
    for name in ("recovery", "coverage", "subject_recovery", "confusion", "statuses"):
        assert_frame_equal(getattr(found, name), getattr(expected, name), abs_tol=1e-4, rel_tol=1e-3)


def saved(folder="results/small"):
    return sorted(Path(folder).glob("replicates/*/*.parquet"))


@pytest.mark.parametrize(("threads", "chunk_size"), [(1, 1), (3, 5)])
def test_threads_and_chunks_change_nothing(whole, threads, chunk_size, monkeypatch):
    monkeypatch.setattr(stage, "HELD_IN_MEMORY", 0)
    assert_same(rlpipe.recover("small.yaml", threads=threads, chunk_size=chunk_size), whole)
    assert_same(rlpipe.open_results("results/small"), whole)


def test_more_replicates_add_only_the_new_ones(whole, ran):
    cli("recover", "small.yaml", "--n-rep", 7)
    ran.clear()
    assert "14 of 24 replicates are already saved" in cli("recover", "small.yaml")
    assert sorted(ran) == [(name, rep) for name in SMALL["models"] for rep in range(8, 13)]
    assert_same(rlpipe.open_results("results/small"), whole)
    assert rlpipe.recover("small.yaml", overrides=["recovery.n_rep=3"]).recovery["rep"].max() == 3
    assert len(ran) == 10


def test_shards_merge_into_the_whole(whole, ran):
    for shard, folder in enumerate("aab", 1):
        cli("recover", "small.yaml", "--shard", f"{shard}/3", "--out", folder)
    assert len(ran) == len(set(ran)) == 24
    assert "8 of 24 replicates are missing" in cli("merge", "small.yaml", "a", status=2)
    assert "no replicates of this study" in cli("merge", "small.yaml", "a", "b", "--seed=2", status=2)
    cli("merge", "small.yaml", "a", "b", "b")
    assert len(ran) == 24
    assert_same(rlpipe.open_results("results/small"), whole)
    assert "Write I/N" in cli("recover", "small.yaml", "--shard", "0/3", status=2)


def test_shards_take_their_truth_from_the_fit_to_the_data():
    config = study(simulated_learners(8, 40), ONE_EFFECT, recovery={"n_rep": 4})
    rlpipe.fit(config, out="a")
    rlpipe.fit(config, out="b", overrides=["models.m.parameters.tau=1"])
    for shard, folder in enumerate("ab", 1):
        rlpipe.recover(config, shard=f"{shard}/2", out=folder)
    merged = rlpipe.merge(config, ["a", "b"], out="a")
    assert_frame_equal(merged.recovery, rlpipe.recover(config, save=False).recovery, abs_tol=1e-4, rel_tol=1e-3)


@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 40))
def test_shards_hold_each_replicate_once_and_are_even(n_rep, n_cases, n_shards):
    shares = [[stage._share(n_rep, k, n_cases, i + 1, n_shards) for k in range(n_cases)] for i in range(n_shards)]
    assert all([rep for own in case for rep in own] == list(range(1, n_rep + 1)) for case in zip(*shares, strict=True))
    assert np.ptp([sum(map(len, shard)) for shard in shares]) <= 1


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(0, 6))), st.integers(1, 25))
def test_chunks_that_overlap_give_each_replicate_once(spans, n_rep):
    store, wanted = Chunks(None, ""), range(1, n_rep + 1)
    for chunk in (Chunk(0, first, first + more) for first, more in spans):
        store.save(chunk, pl.DataFrame({"rep": chunk.replicates}))
    held = [rep for piece in store.pieces(0, wanted) for rep in piece.collect()["rep"]]
    assert held == [rep for rep in wanted if any(first <= rep <= first + more for first, more in spans)]
    assert sorted(held + [rep for gap in store.missing(0, wanted) for rep in gap.replicates]) == list(wanted)


def test_a_killed_study_resumes_and_leaves_earlier_results_whole(whole, ran):
    earlier = rlpipe.recover("small.yaml", seed=5, overrides=["recovery.n_rep=2"])
    n_before, command = len(saved()), [sys.executable, "-m", "rlpipe", "recover", "small.yaml", "-q", "--threads=1"]
    with subprocess.Popen([*command, "--chunk-size=1", "--n-rep=100000"]) as process:
        while len(saved()) < n_before + 3 and process.poll() is None:
            time.sleep(0.01)
        refusal = cli("recover", "small.yaml", status=2)
        process.kill()
    assert "another run is writing here" in refusal
    assert_same(rlpipe.open_results("results/small"), earlier)
    newest = max(saved(), key=lambda path: path.stat().st_mtime)
    newest.write_bytes(newest.read_bytes()[:-20])
    ran.clear()
    assert_same(rlpipe.recover("small.yaml"), whole)
    assert 12 <= len(ran) <= 22


@pytest.mark.parametrize("change", ["seed", "config", "data", "code"])
def test_another_study_in_the_same_folder_never_lends_its_replicates(change, ran):
    simulated_learners(8, 40).write_csv("data.csv")
    config = study("data.csv", ONE_EFFECT, "own.py:learner", model={"truth": DELTA["truth"]}, recovery={"n_rep": 2})
    first = rlpipe.recover(config, out="out").recovery
    if change == "data":
        simulated_learners(8, 40, seed=2).write_csv("data.csv")
    if change == "code":
        Path("own.py").write_text(OWN.replace("reward - expected", "2 * reward - expected"))
    overrides = {"seed": ["seed=2"], "config": ["models.m.truth.tau=4"]}.get(change, [])
    second = rlpipe.recover(config, out="out", overrides=overrides).recovery
    assert len(ran) == 4 and not second.equals(first)
    assert_frame_equal(second, rlpipe.recover(config, save=False, overrides=overrides).recovery)


def test_a_shard_may_run_while_another_study_holds_the_folder():
    with locked(Path("results/small")):
        cli("recover", "small.yaml", "--shard", "1/12")
    assert len(saved()) == 2 and not Path("results/small/run.json").exists()


def test_a_cluster_that_loses_a_worker_gives_the_same(whole, monkeypatch):
    distributed = pytest.importorskip("distributed")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster:
        save, lost = Chunks.save, []

        def save_then_lose_a_worker(store, chunk, rows):
            save(store, chunk, rows)
            if len(saved()) == 1:
                Path("own.py").unlink()  # the code travels with the study
                lost.append(cluster.workers[0].pid)
                os.kill(lost[0], getattr(signal, "SIGKILL", signal.SIGTERM))

        monkeypatch.setattr(Chunks, "save", save_then_lose_a_worker)
        assert_same(rlpipe.recover("small.yaml", scheduler=cluster.scheduler_address, chunk_size=1), whole)
        assert lost and lost[0] not in [nanny.pid for nanny in cluster.workers.values()]


def test_the_gate_passes_declared_sessions_and_fails_ignored_ones():
    Path("r2.yaml").write_text(json.dumps(SESSIONS))
    both = "--set", "recovery.fit=[declared, ignored]"
    assert "checks? Yes" in cli("recover", "r2.yaml", *both, "--set", "recovery.require.models=declared")
    assert ElementTree.parse("results/r2/junit.xml").getroot().get("failures") == "0"
    output = cli("recover", "r2.yaml", *both, "--quiet", status=1)
    assert "tau Intercept" in output and "at least 93.0%" in output and "missed 1 of its 8 checks" in output
    missed = rlpipe.open_results("results/r2").gate.filter(~pl.col("passed"))
    assert missed["model", "parameter", "statistic"].rows() == [("ignored", "tau", "coverage")]
    failure = ElementTree.parse("results/r2/junit.xml").find(".//testcase[failure]")
    assert failure.get("name").startswith("tau Intercept") and "FAILED" in Path("results/r2/summary.md").read_text()


def test_a_limit_that_nothing_can_be_held_to_is_a_miss():
    changes = "--set=models.pooled.truth.alpha=0.3", "--set=recovery.require={correlation: 0.1, models: pooled}"
    assert "something to measure" in cli("recover", "small.yaml", "--n-rep=2", *changes, status=1)


def test_a_baseline_catches_a_study_that_got_worse():
    more = "--n-rep=60", "--set", "recovery.generate=pooled", "--set", "recovery.fit=pooled"
    cli("recover", "small.yaml", *more, "--out", "before")
    cli("recover", "small.yaml", *more, "--seed=2", "--baseline", "before")
    assert "rmse" in cli("recover", "small.yaml", *more, "--set", "task.n_trials=6", "--baseline", "before", status=1)
    other = "--n-rep=2", "--set", "recovery.fit=own"
    assert "in common" in cli("recover", "small.yaml", *other, "--baseline", "before", status=2)
    assert "no run.json" in cli("recover", "small.yaml", "--baseline", "nowhere", status=2)


def test_the_gate_seldom_fails_a_study_that_just_meets_its_limits(whole):
    rng, n, require = np.random.default_rng(0), 200, Require(coverage=0.95, bias=0.1, models=["own"])
    tables = {name: getattr(whole, name) for name in ("statuses", "subject_recovery")}
    rows = whole.coverage[[0] * 10].with_columns(term=pl.int_range(10).cast(str), n_rep=n, n_failed=0, n_intervals=n)

    def gate(coverage):
        errors = rng.normal(0.1, 1, (n, 10))
        drawn = {"coverage": rng.binomial(n, coverage, 10) / n, "bias": errors.mean(0), "mcse": stats.sem(errors)}
        return gate_table(tables | {"coverage": rows.with_columns(**drawn)}, require, None)

    assert np.mean([not gate(0.95)["passed"].all() for _ in range(200)]) <= 0.05
    assert np.mean([not gate([0.85] + [0.95] * 9)["passed"].all() for _ in range(40)]) >= 0.9
    first = gate(0.9).row(0, named=True)
    assert first["p"] == pytest.approx(stats.binomtest(round(n * first["observed"]), n, 0.95, "less").pvalue)


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, silence_logs=50, **settings) as cluster:
        yield cluster


def test_a_cluster_without_workers_is_waited_for_and_then_named(cluster, monkeypatch):
    monkeypatch.setattr(workers, "WORKER_SECONDS", 1)
    assert "has no workers. Start some" in cli(
        "recover", "small.yaml", "--scheduler", cluster.scheduler_address, status=1
    )


def test_a_cluster_with_another_python_is_refused(cluster, monkeypatch):
    cluster.scale(1)
    monkeypatch.setattr(workers, "PYTHON", "3.9")
    assert "a worker has Python" in cli("recover", "small.yaml", "--scheduler", cluster.scheduler_address, status=2)


def test_a_lost_scheduler_is_named_and_the_study_resumes(cluster, whole, monkeypatch):
    cluster.scale(1)
    save = Chunks.save

    def save_then_lose_the_scheduler(store, chunk, rows):
        save(store, chunk, rows)
        if len(saved()) == 1:
            cluster.sync(cluster.scheduler.close)

    with monkeypatch.context() as patch:
        patch.setattr(Chunks, "save", save_then_lose_the_scheduler)
        output = cli("recover", "small.yaml", "--chunk-size=1", "--scheduler", cluster.scheduler_address, status=1)
    assert "was lost" in output and saved()
    assert_same(rlpipe.recover("small.yaml"), whole)
