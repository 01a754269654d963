"""Shapes of model that the family function has to allow, each against a plain loop."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
import torch
from support import COLUMNS, assert_engines_agree, assert_gradient_is_the_slope, build, random_trials

from rlpipe.families import Categorical, Softmax, Table, family, positive, rate, real

PARAMETERS = {"alpha": rate("", 0.3), "tau": positive("", 2), "q0": real("", 0.1)}
FIXED = {"alpha": 0.3, "tau": 2.0, "q0": 0.4}
VARYING = {"alpha": "~ x", "tau": "~ 1", "q0": "~ x"}


def log_softmax(utilities, k):
    return utilities[k] - math.log(sum(map(math.exp, utilities)))


@family(parameters=PARAMETERS, state=lambda p: {"q": Table([p.q0, 0], by="cue"), "last": [0, 0]})
def by_stimulus(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.q + trial["x"] * s.last))
    s.q = s.q + p.alpha * (trial.reward() - s.q) * chosen
    s.last = chosen


def by_stimulus_loop(rows):
    q, last = {}, None
    for row in rows:
        values, c = q.setdefault(row["cue"], [0.4, 0]), row["choice"] - 1
        yield log_softmax([2 * values[k] + row["x"] * (k == last) for k in (0, 1)], c)
        values[c] += 0.3 * (row[f"pay{c + 1}"] - values[c])
        last = c


@family(parameters=PARAMETERS, state=lambda p: {"v": Table(p.q0, by="shown")})
def changing_options(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.v))
    s.v = s.v + p.alpha * (trial.reward() - s.v) * chosen


def changing_options_loop(rows):
    v = {}
    for row in rows:
        shown, c = [row["left"], row["right"]], row["choice"] - 1
        values = [v.get(item, 0.4) for item in shown]
        yield log_softmax([2 * value for value in values], c)
        values[c] += 0.3 * (row[f"pay{c + 1}"] - values[c])
        v |= {shown[1]: values[1]} | {shown[0]: values[0]}  # of an item shown twice, the first slot counts


@family(
    parameters=PARAMETERS,
    state=lambda p: {"q": p.q0 * torch.ones(2, 2)},
    responses={"choice": 2, "state2": 2, "choice2": 2},
    paid_by=("state2", "choice2"),
)
def two_stages(s, p, trial):
    transitions = torch.tensor([[0.7, 0.3], [0.3, 0.7]])
    first = trial.choose(Softmax(p.tau * (transitions @ s.q.amax(1))))
    state = trial.observe(Categorical(first @ transitions), "state2")
    second = trial.choose(Softmax(p.tau * (state @ s.q)), "choice2")
    s.q = s.q + p.alpha * (trial.reward() - s.q) * torch.outer(state, second)


def two_stages_loop(rows):
    q = [[0.4, 0.4], [0.4, 0.4]]
    for row in rows:
        a, s, b = row["choice"] - 1, row["state2"] - 1, row["choice2"] - 1
        planned = [2 * (0.7 * max(q[k]) + 0.3 * max(q[1 - k])) for k in (0, 1)]
        yield log_softmax(planned, a) + log_softmax([2 * value for value in q[s]], b)
        q[s][b] += 0.3 * (row[f"pay{2 * s + b + 1}"] - q[s][b])


@dataclass
class Race(Softmax):
    """Independent exponential racers."""

    measures = ("rt",)

    def log_prob(self, chosen, rt):
        return self.utilities @ chosen - self.utilities.exp().sum() * rt

    def sample(self, uniform):
        return *super().sample(uniform), -uniform().log() / self.utilities.exp().sum()


@family(parameters=PARAMETERS, state=lambda p: {"q": [p.q0, p.q0]}, measures=("rt",))
def timed(s, p, trial):
    chosen = trial.choose(Race(p.tau * s.q))
    s.q = s.q + p.alpha * (trial.reward() - s.q) * chosen


def timed_loop(rows):
    q = [0.4, 0.4]
    for row in rows:
        c = row["choice"] - 1
        yield 2 * q[c] - sum(math.exp(2 * value) for value in q) * row["rt"]
        q[c] += 0.3 * (row[f"pay{c + 1}"] - q[c])


@family(parameters=PARAMETERS, state=lambda p: {"q": [0, 0], "last": [0, 0]}, sees_unscored=True)
def sees_misses(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.q + p.q0 * s.last))
    s.q = 0.9 * (s.q + p.alpha * (trial.reward() - s.q) * chosen)
    s.last = trial.response()


def sees_misses_loop(rows):
    q, last = [0, 0], None
    for row in rows:
        c = row["choice"] and row["choice"] - 1
        if c is not None and row["trial"] != 2:
            yield log_softmax([2 * q[k] + 0.4 * (k == last) for k in (0, 1)], c)
            q[c] += 0.3 * (row[f"pay{c + 1}"] - q[c])
        q, last = [0.9 * value for value in q], c


def trials():
    frame = random_trials(3)
    rng, n = np.random.default_rng(4), frame.height
    return frame.with_columns(
        **{name: pl.Series(rng.choice(list("ABCDE"), n)) for name in ("cue", "left", "right")},
        **{name: rng.integers(1, 3, n) for name in ("state2", "choice2")},
        **{name: rng.uniform(0.1, 1, n) for name in ("pay3", "pay4", "rt")},
    )


FOUR_PAYOFFS = COLUMNS | {"reward": ["pay1", "pay2", "pay3", "pay4"]}
WITH_MISSES = trials().with_columns(choice=pl.when(pl.col("x") < 0.8).then("choice"))
CASES = {
    "table": (by_stimulus, by_stimulus_loop, trials(), {}),
    "shown": (changing_options, changing_options_loop, trials(), {"columns": COLUMNS | {"shown": ["left", "right"]}}),
    "two stages": (two_stages, two_stages_loop, trials(), {"columns": FOUR_PAYOFFS}),
    "response time": (timed, timed_loop, trials(), {}),
    "unscored": (sees_misses, sees_misses_loop, WITH_MISSES, {"data_keys": {"skip": "trial = 2"}}),
}


@pytest.mark.parametrize("case", CASES)
def test_likelihood_equals_a_plain_loop(case):
    learner, loop, frame, keys = CASES[case]
    model = build(frame, FIXED, learner, **keys)
    expected = [term for rows in frame.partition_by("id", "session") for term in loop(rows.to_dicts())]
    found = model.trace(torch.zeros(len(model.subjects), 0, dtype=torch.float64))["loglik"].drop_nulls()
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_engines_agree_and_the_gradient_is_right(case):
    learner, _, frame, keys = CASES[case]
    model = build(frame, VARYING, learner, **keys)
    assert_engines_agree(model)
    assert_gradient_is_the_slope(model)
