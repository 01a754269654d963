import numpy as np
import polars as pl
import pytest

from rlpipe import pipeline

DELTA = {"family": "bandit2arm_delta"}


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Every stage, on simulated data."""
    config = {
        "task": {"name": "reversal", "n_subjects": 20, "n_trials": 80},
        "models": {"delta": DELTA | {"parameters": {"alpha": "~ after_reversal + (1 | id)"}}},
        "simulate": {"n_sim": 40},
        "recovery": {"n_rep": 20},
    }
    return pipeline.run(config, out=tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="session")
def swept():
    """A sweep of two designs."""
    config = {"task": {"name": "reversal", "n_subjects": 6}, "models": {"delta": DELTA}, "fit": {"intervals": "wald"}}
    return pipeline.recover(config | {"recovery": {"n_rep": 2, "sweep": {"n_trials": [30, 60]}}}, save=False, threads=1)


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """Odd names everywhere, missed trials, models with little to estimate, and data that cannot be simulated."""
    folder, random = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    subjects = ["<script>alert(1)</script>", "[red]", "=CMD()", "\x1b[2J", "'+datum.x+'"]
    rows = []
    for subject in subjects:
        values = np.zeros(2)
        for trial in range(60):
            choice = int(random.random() < 1 / (1 + np.exp(4 * (values[0] - values[1]))))
            reward = int(random.random() < (0.7, 0.3)[choice])
            values[choice] += 0.3 * (reward - values[choice])
            missed = subject in subjects[:4] and trial == 5
            rows.append((subject, None if missed else ("<b>", "[/b]")[choice], reward, ("a", "<i>\"'")[trial % 2]))
    pl.DataFrame(rows, ["id", "choice", "reward", "cue"], orient="row").write_parquet(folder / "data.parquet")
    columns = {"subject": "id", "choice": "choice", "reward": "reward"}
    config = {
        "data": {"path": str(folder / "data.parquet"), "columns": columns, "choices": ["<b>", "[/b]"]},
        "models": {
            "../<script>": DELTA | {"parameters": {"alpha": "~ 1", "tau": "~ cue + (1 | id)"}},
            "Script": DELTA | {"parameters": {"alpha": "~ 1", "tau": "~ 1"}},
            "[bold]fixed": DELTA | {"parameters": {"alpha": 0.3, "tau": 4}},
        },
    }
    return pipeline.run(config, out=folder / "results")


@pytest.fixture
def edited():
    """Results with columns of their tables replaced: `edited(results, fits={"status": pl.lit("flat")})`."""

    def edit(results, **changes):
        tables = {name: getattr(results, name).with_columns(**columns).clone for name, columns in changes.items()}
        return type(results)(results.run, {**results.tables, **tables})

    return edit
