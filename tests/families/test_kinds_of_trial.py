"""Forced trials, trials without feedback, forgone outcomes and blank ratings, against plain loops."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from support import COLUMNS, FUSED, POOLED, assert_engines_agree, build, evaluate, random_trials, study

import rlpipe
from rlpipe.config import load_config
from rlpipe.design.schedule import simulated_table, with_subjects
from rlpipe.errors import InputError
from rlpipe.families import FAMILIES, Categorical, Softmax, family, positive, rate, real
from rlpipe.model import Likelihood, Model, check_model
from rlpipe.pipeline.study import Study
from rlpipe.studies.replay.behaviour import Behaviour

KINDS = {"forced": "told", "feedback": "saw"}
RECEIVED = COLUMNS | {"reward": "got"}
LEARNING = {"alpha": rate("learning rate", 0.3), "tau": positive("inverse temperature", 2)}
ALPHA, TAU, STICKY = 0.3, 2.0, 0.7


@family(parameters=LEARNING | {"sticky": real("bonus", 0.5)}, state=lambda p: {"q": [0, 0], "last": [0, 0]})
def sticky(s, p, trial):
    s.last = trial.choose(Softmax(p.tau * s.q + p.sticky * s.last))
    pe = trial.reward() - s.q @ s.last
    trial.record(pe=pe)
    s.q[s.last.argmax()] += p.alpha * pe


@family(parameters=LEARNING, state=lambda p: {"q": [0, 0]})
def both(s, p, trial):
    trial.choose(Softmax(p.tau * s.q))
    payoffs, seen = trial.payoffs()
    s.q = s.q + p.alpha * seen * (payoffs - s.q)


@family(parameters=LEARNING, state=lambda p: {"q": [0, 0]}, responses={"choice": 2, "sure": 3})
def rated(s, p, trial):
    chosen = trial.choose(Softmax(p.tau * s.q))
    trial.choose(Categorical([0.2, 0.3, 0.5]), "sure")
    s.q = s.q + p.alpha * chosen * (trial.reward() - s.q)


def reading(column):
    @family(parameters=LEARNING, state=lambda p: {"q": [0, 0]})
    def reads(s, p, trial):
        chosen = trial.choose(Softmax(p.tau * s.q))
        s.q = s.q + p.alpha * (torch.where(chosen > 0, trial.reward(), trial[column]) - s.q)

    return reads


def mixed_trials(seed=0):
    frame, rng = random_trials(seed, 5, 40), np.random.default_rng(seed)
    told, saw, full = (rng.random(frame.height) < share for share in (0.3, 0.7, 0.6))
    first = pl.col("choice") == 1
    return frame.with_columns(told=told, saw=saw.astype(int), full=full).with_columns(
        got=pl.when(pl.col("saw") == 1).then(pl.when(first).then("pay1").otherwise("pay2")),
        rest=pl.when(first).then("pay2").otherwise("pay1"),
        partly=pl.when("full").then(pl.when(first).then("pay2").otherwise("pay1")),
    )


def plain_loglik(frame, bonus=0.0, forgone=None, decay=0.0):
    total = 0.0
    for session in frame.partition_by("id", "session"):
        q, last = [0.0, 0.0], None
        for row in session.iter_rows(named=True):
            c = row["choice"] - 1
            weights = [math.exp(TAU * q[k] + bonus * (k == last)) for k in (0, 1)]
            if not row["told"]:
                total += math.log(weights[c] / sum(weights))
            if row["saw"]:
                q[c] += ALPHA * (row["got"] - q[c])
                q[1 - c] *= 1 - decay
                if forgone and row[forgone] is not None:
                    q[1 - c] += ALPHA * (row[forgone] - q[1 - c])
            last = c
    return total


def point(model, **values):
    values = {"alpha": ALPHA, "tau": TAU, "beta": TAU} | values
    row = [model.spec.free[name].link(values[name]) for name, _ in model.predictors.coefficients]
    return torch.tensor(row, dtype=torch.float64).repeat(len(model.subjects), 1)


def loglik(model, **values):
    return float(evaluate(model, point(model, **values)[:, :, None])[0].sum())


def replayed(model, **values):
    return model.simulate(point(model, **values)[None], [1], 0)


@pytest.mark.parametrize("columns", [COLUMNS, RECEIVED])
def test_a_built_in_family_learns_from_forced_trials_and_not_without_feedback(columns):
    frame = mixed_trials()
    model = build(frame, columns=columns | KINDS)
    assert loglik(model) == pytest.approx(plain_loglik(frame), rel=1e-12)
    assert model.n_obs == (~frame["told"]).sum()
    assert_engines_agree(model, simulate=columns is COLUMNS)


def test_a_choice_without_feedback_is_still_the_last_one():
    frame = mixed_trials()
    model = build(frame, family=sticky, columns=COLUMNS | KINDS)
    check_model(model)
    assert loglik(model, sticky=STICKY) == pytest.approx(plain_loglik(frame, STICKY), rel=1e-12)
    trace = model.trace(point(model, sticky=STICKY))
    assert trace["pe"].is_null().equals(frame["saw"] == 0) and trace["p"].is_null().equals(frame["told"])
    assert_engines_agree(model)


def test_the_cue_learner_does_the_same():
    frame = mixed_trials()
    parameters = {"sticky": STICKY / TAU, "zeta": 0.2}
    model = build(frame, parameters, "td", columns=COLUMNS | KINDS)
    assert loglik(model) == pytest.approx(plain_loglik(frame, STICKY, decay=0.2), rel=1e-12)
    trace = model.trace(point(model))
    expected = frame["got"] - trace["q1"].zip_with(frame["choice"] == 1, trace["q2"])
    np.testing.assert_allclose(trace["pe"].to_numpy(), expected.to_numpy())
    assert_engines_agree(model)


def test_a_first_outcome_is_the_first_that_was_shown():
    frame = pl.DataFrame({"id": 1, "choice": [1, 1, 1, 2], "got": [None, 0.8, 0.2, 0.0], "saw": [0, 1, 1, 1]})
    columns = {"subject": "id", "reward": "got", "feedback": "saw"}
    model = build(frame, family="td", columns=columns, model={"options": {"initial": "first_outcome"}})
    assert model.trace(point(model))["q1"].to_list() == pytest.approx([0, 0, 0.8, 0.8 - ALPHA * 0.6])


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("banditNarm_kalman_filter", ["mu", "s"]),
        ("prl_ewa", ["n", "q"]),
        ("ts_par7", ["q2", "qmf"]),
        ("igt_orl", ["ef", "ev"]),
        ("gng_m3", ["q", "v"]),
        ("banditNarm_lapse", ["qp", "qr"]),
        ("rlddm", ["q"]),
        ("choice_kernel", []),
    ],
)
def test_what_outcomes_teach_is_held_and_what_is_forced_is_kept(name, held):
    config = load_config(rlpipe.family_study(name), ["task.n_subjects=3", "task.n_trials=24"])
    plain = next(iter(Study(config, FUSED).models.values()))
    frame = plain.trials.table.with_columns(told=pl.col("trial") % 3 == 0, saw=pl.col("trial") % 4 != 1)
    model = build(frame, family=name, columns=plain.trials.columns | KINDS)
    assert model.learner("likelihood").held == held
    assert_engines_agree(model, scale=0.3)
    simulated = model.simulate(torch.zeros(1, 3, len(model.predictors.coefficients), dtype=torch.float64), [1], 0)
    table = simulated_table(model.trials, simulated, 0)
    responses = [*FAMILIES[name].responses, *FAMILIES[name].measures]
    assert table.filter("told")[responses].equals(frame.filter("told")[responses])
    assert not table["choice"].equals(frame["choice"])


def test_a_simulation_is_scored_as_its_own_table_is():
    frame = mixed_trials()
    keys = {"family": both, "columns": RECEIVED | KINDS | {"forgone": "rest"}}
    model = build(frame, **keys)
    simulated = replayed(model)
    table = simulated_table(model.trials, simulated, 0)
    first, paid = table["choice"] == 1, frame["saw"] == 1
    assert not first.equals(frame["choice"] == 1)
    assert table["got"].equals(frame["pay1"].zip_with(first, frame["pay2"]).set(~paid, None))
    assert table["rest"].equals(frame["pay2"].zip_with(first, frame["pay1"]).set(~paid, None))
    refit = Likelihood(model, simulated)(torch.arange(5), point(model)[:, :, None])[0].sum()
    assert float(refit) == pytest.approx(plain_loglik(table, forgone="rest"), rel=1e-12)


@pytest.mark.parametrize(
    ("columns", "shown"),
    [
        (RECEIVED | {"forgone": "rest"}, "rest"),
        (RECEIVED | {"forgone": "partly"}, "partly"),
        (COLUMNS | {"forgone": "partly"}, "partly"),
        (COLUMNS | {"forgone": ["pay1", "pay2"]}, "rest"),
    ],
)
def test_forgone_outcomes_teach_where_they_were_shown(columns, shown):
    frame = mixed_trials()
    model = build(frame, family=both, columns=columns | KINDS)
    assert loglik(model) == pytest.approx(plain_loglik(frame, forgone=shown), rel=1e-12)
    assert bool(model.trials.no_schedule) == (columns["reward"] == "got" and shown == "partly")
    assert_engines_agree(model, simulate=not model.trials.no_schedule)


def test_with_more_options_the_forgone_outcomes_come_in_their_order():
    frame = pl.DataFrame({"id": 1, "choice": [1, 2, 3], "got": [1, 5, 9], "a": [2, 4, 7], "b": [3, 6, 8]})
    model = build(frame, family="banditNarm_delta", columns={"subject": "id", "reward": "got", "forgone": ["a", "b"]})
    assert model.trials.coded["reward_0", "reward_1", "reward_2"].rows() == [(1, 2, 3), (4, 5, 6), (7, 8, 9)]
    table = simulated_table(model.trials, replayed(model, A=ALPHA), 0)
    for first, (choice, got, a, b) in zip((1, 4, 7), table["choice", "got", "a", "b"].rows(), strict=True):
        assert got == first + choice - 1 and [a, b] == [x for x in range(first, first + 3) if x != got]


def test_payoffs_pieced_together_from_the_choice_can_be_replayed():
    derive = {
        "p1": "CASE WHEN choice = 1 THEN won ELSE rest END",
        "p2": "CASE WHEN choice = 2 THEN won ELSE rest END",
    }
    frame = mixed_trials().with_columns(won=pl.col("pay1") + pl.col("pay2") - pl.col("rest"))
    model = build(frame, family=reading("p1"), columns=COLUMNS | {"reward": ["p1", "p2"]}, data_keys={"derive": derive})
    assert {"won", "rest"}.isdisjoint(simulated_table(model.trials, replayed(model), 0).columns)


@pytest.mark.parametrize(
    ("column", "columns"),
    [
        ("rest", COLUMNS),
        ("rest", COLUMNS | {"forgone": "rest"}),
        ("cents", COLUMNS),
        ("left", COLUMNS),
        ("before", COLUMNS),
        ("forgone", RECEIVED | KINDS),
        ("only1", COLUMNS | {"reward": ["only1", "only2"]}),
    ],
)
def test_a_column_that_follows_the_real_choice_is_not_replayed(column, columns):
    frame = mixed_trials().with_columns(
        left=2 - pl.col("choice"),
        before=pl.col("choice").shift(fill_value=0).over("id", "session"),
        forgone="rest",
        cents=100 * pl.col("rest"),
        only1=pl.col("pay1") * (pl.col("choice") == 1),
        only2=pl.col("pay2") * (pl.col("choice") == 2),
    )
    assert f"reads column '{column}'" in build(frame, family=reading(column), columns=columns).why_no_simulation


def test_a_column_of_the_design_is_replayed_on_copies_too():
    model = build(mixed_trials(), family=reading("x"))
    assert not model.why_no_simulation
    assert not Model(model.spec, with_subjects(model.trials, 100), FUSED).why_no_simulation


def test_feedback_that_follows_the_real_choice_is_not_replayed():
    frame = mixed_trials().with_columns(saw=pl.col("choice") == 1)
    assert "`feedback` comes from" in build(frame, columns=COLUMNS | KINDS).why_no_simulation


def test_a_blank_rating_leaves_the_choice_scored():
    frame = mixed_trials().with_columns(sure=pl.when(pl.col("trial") % 3 == 0).then(pl.col("trial") % 2 + 2))
    model = build(frame, family=rated, columns=COLUMNS | KINDS)
    free = frame.filter(~pl.col("told"))
    ratings = sum(math.log((0.2, 0.3, 0.5)[k - 1]) for k in free["sure"].drop_nulls())
    assert loglik(model) == pytest.approx(plain_loglik(frame) + ratings, rel=1e-12)
    chance = model.chance_loglik[~frame["told"].to_numpy()].sum()
    assert chance == pytest.approx(-free.height * math.log(2) - free["sure"].count() * math.log(3))
    assert simulated_table(model.trials, replayed(model), 0)["sure"].is_null().equals(frame["sure"].is_null())
    assert_engines_agree(model)


def test_replay_counts_free_choices_after_any_trial():
    frame = mixed_trials()
    behaviour = Behaviour(build(frame, columns=COLUMNS | KINDS))
    table = behaviour.labels().with_columns(value=behaviour.summarise(behaviour.observed)[0])
    assert table.filter(statistic="choice share")["n_obs"].sum() == (~frame["told"]).sum()
    before = frame.select(pl.col("choice", "saw").shift().over("id", "session"))
    stayed = (frame["choice"] == before["choice"]).filter(~frame["told"] & (before["saw"] == 0))
    assert table.filter(level="after no feedback")["n_obs", "value"].row(0) == pytest.approx(
        (len(stayed), stayed.mean())
    )


def test_columns_and_roles_that_only_share_a_name_mean_what_they_did():
    @family(parameters=LEARNING, state=lambda p: {"q": [0, 0]}, outcomes=("feedback",))
    def named(s, p, trial):
        s.q = s.q + p.alpha * trial.choose(Softmax(p.tau * s.q)) * (trial.reward("feedback") - s.q)

    frame = mixed_trials().with_columns(forced="told", feedback=pl.col("got").fill_null(0))
    model = build(frame, family=named, columns={key: COLUMNS[key] for key in ("subject", "session", "trial")})
    expected = plain_loglik(frame.with_columns(told=False, saw=1, got="feedback"))
    assert loglik(model) == pytest.approx(expected, rel=1e-12)
    assert model.learner("likelihood").named("coded") == ["choice", "feedback"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": RECEIVED}, "columns.feedback"),
        ({"columns": COLUMNS | {"forced": "trial"}}, "must be true or false"),
        ({"columns": COLUMNS | {"forgone": "x"}}, "not what `reward` says"),
        ({"columns": COLUMNS | {"forgone": ["x", "pay1", "pay2"]}}, "for 2 options"),
        ({"family": both}, "columns.forgone"),
        ({"columns": COLUMNS | KINDS, "parameters": {"tau": "~ told"}}, "only on forced trials"),
        ({"columns": COLUMNS | KINDS, "parameters": {"alpha": "~ saw"}}, "only on trials without feedback"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        check_model(build(mixed_trials(), **keys))


def test_a_task_can_show_forgone_outcomes_and_test_new_pairs(tmp_path):
    learning = [{"left": 1, "right": 2, "saw": 1, "other": 0}, {"left": 3, "right": 4, "saw": 1}]
    design = pl.DataFrame(learning * 20 + [{"left": 1, "right": 4, "saw": 0}] * 10)
    design.write_csv(tmp_path / "design.csv")
    columns = {"shown": ["left", "right"], "feedback": "saw", "forgone": "other"}
    task = {"name": "pst", "n_subjects": 3, "trials": {"path": str(tmp_path / "design.csv"), "columns": columns}}
    model = Study(load_config({"task": task, "models": {"m": {"family": "pst_Q"}}}), FUSED).models["m"]
    frame = model.trials.table
    other = frame["pay2"].zip_with(frame["choice"] == 1, frame["pay1"])
    assert frame["other"].equals(other.set(frame["right"] != 2, None))
    tested = model.trace(point(model)).filter((frame["saw"] == 0) & (frame["id"] == 1))
    assert tested["q1", "q2"].n_unique() == 1 and tested["q1"][0] > 0


@pytest.mark.parametrize("method", ["hierarchical", "mle", "abc"])
def test_a_task_with_forced_trials_and_a_test_phase_is_recovered(method, tmp_path):
    trial = pl.int_range(1, 121, eager=True)
    design = pl.DataFrame(
        {"session": 1, "trial": trial, "told": trial % 3 == 0, "side": trial % 2 + 1, "saw": trial % 20 < 15}
    )
    design.write_csv(tmp_path / "design.csv")
    trials = {"path": str(tmp_path / "design.csv"), "columns": KINDS | {"choice": "side"}}
    model = {"family": "bandit2arm_delta", "parameters": POOLED, "truth": {"alpha": ALPHA, "tau": 4}}
    config = {"task": {"name": "prl", "n_subjects": 60, "trials": trials}, "models": {"m": model}}
    frame = Study(load_config(config), FUSED).table.frame
    assert frame.filter("told")["choice"].equals(frame.filter("told")["side"])
    settings = {"method": method} | ({"n_sim": 3000} if method == "abc" else {})
    parameters = {} if method != "hierarchical" else POOLED
    results = rlpipe.fit(study(frame, parameters, columns=COLUMNS | KINDS, fit=settings), save=False)
    assert results.fits["n_obs"].sum() == 60 * 80
    assert results.subjects.filter(parameter="alpha")["estimate"].median() == pytest.approx(ALPHA, abs=0.05)
