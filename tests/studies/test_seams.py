"""Where features meet: copies of subjects, fitted truths, derived payoffs and cells that a subject never met."""

import numpy as np
import polars as pl
import pytest
from support import COLUMNS, FUSED, POOLED, build, fit, simulated_learners, study

import rlpipe
from rlpipe import InputError
from rlpipe.config import load_config
from rlpipe.design.schedule import with_subjects
from rlpipe.families import Softmax, family, rate
from rlpipe.model import Model, check_model
from rlpipe.pipeline.study import Study

MLE, WALD = {"method": "mle"}, {"intervals": "wald"}
RECEIVED = pl.when(choice=1).then("pay1").otherwise("pay2")


@pytest.fixture(scope="module")
def learners():
    return simulated_learners(12, 60).with_columns(day=(pl.col("trial") > 30).cast(pl.Int64))


def resized(model, count):
    return Model(model.spec, with_subjects(model.trials, count), FUSED)


def recover(*args, **keys):
    return rlpipe.recover(study(*args, **keys), save=False)


def simulate(*args, **keys):
    return rlpipe.simulate(study(*args, simulate={"n_sim": 2}, **keys), save=False)


@pytest.mark.parametrize("group", ["id/day", "visit"])
def test_a_copy_of_a_subject_has_nested_effects_of_its_own(learners, group):
    model = build(learners.with_columns(visit=2 * pl.col("id") + pl.col("day")), {"alpha": f"~ 1 + (1 | {group})"})
    copies = resized(model, 30).predictors
    assert (copies.effects, copies.shared_terms) == (model.predictors.effects, ())


@pytest.mark.parametrize("patient", [pl.col("id") > 6, pl.col("id") % 2 == 0])
@pytest.mark.parametrize("count", [4, 6, 18, 28])
def test_another_number_of_subjects_keeps_the_groups_in_proportion(learners, patient, count):
    model = resized(build(learners.with_columns(patient=patient), {"alpha": "~ patient"}), count)
    assert len(model.subjects) == count
    assert model.trials.table["patient"].mean() == 0.5


def test_a_fitted_effect_is_not_lost_where_the_task_codes_its_variable_differently(learners):
    data, parameters = learners.with_columns(after_reversal="day"), POOLED | {"alpha": "~ after_reversal"}
    keys = {"task": {"name": "reversal", "n_trials": 20}, "recovery": {"n_rep": 1}}
    with pytest.raises(InputError, match="do not carry over"):
        recover(data, parameters, **keys)
    truth = {"alpha": {"value": 0.3, "effects": {"after_reversal": 0.7}}}
    assert recover(data, parameters, model={"truth": truth}, **keys).coverage["truth"][1] == 0.7


def test_the_true_spread_is_that_of_the_subjects_resampled(learners):
    found = recover(learners.filter(id=1), fit=MLE, recovery={"n_rep": 1, "n_subjects": 5})
    assert found.coverage.filter(kind="sd")["truth"].to_list() == [0, 0]


def test_a_stated_spread_of_slopes_generates_after_subjects_were_fitted_alone(learners):
    model = {"truth": {"alpha": {"spreads": {"day": 0.25}}}}
    found = recover(learners, {"alpha": "~ day + (1 + day | id)"}, model=model, fit=MLE | WALD, recovery={"n_rep": 1})
    assert found.coverage.filter(term="day", kind="sd")["truth"].item() == 0.25


def test_an_estimate_that_ran_off_is_counted_and_decides_no_summary():
    config = rlpipe.family_study("bandit2arm_delta") | {"fit": MLE | WALD, "recovery": {"n_rep": 20}}
    results = rlpipe.recover(config, save=False)
    rows, found = results.recovery.filter(kind="subject", parameter="tau"), results.subject_recovery.row(1, named=True)
    kept, far = (rows.filter(status=status) for status in ("converged", "ran_off"))
    assert found["n_failed"] == len(far) > 0
    assert far["estimate"].min() > 3 * rows["truth"].max()
    assert kept["estimate"].max() < 20 * rows["truth"].max()
    assert found["correlation"] == pytest.approx(np.corrcoef(kept["truth"], kept["estimate"])[0, 1])


def test_a_cell_that_a_subject_never_met_has_no_estimate_and_no_vote(learners):
    data, parameters = learners.filter((pl.col("id") > 5) | (pl.col("day") == 0)), {"alpha": "~ day"}
    some, complete = (fit(rows, parameters, fit=MLE) for rows in (data, data.filter(pl.col("id") > 5)))
    blank = some.cells.filter(pl.col("estimate").is_null())
    assert blank.select("subject", "cell").rows() == [(str(k), "day = 1") for k in range(1, 6)]
    found, expected = (r.estimates.filter(term="day").select("estimate", "lower", "upper") for r in (some, complete))
    np.testing.assert_allclose(found.to_numpy(), expected.to_numpy(), rtol=1e-6)


def test_a_cell_that_a_subject_never_met_costs_that_subject_nothing(learners):
    config = study(learners.filter((pl.col("id") > 5) | (pl.col("day") == 0)), {"alpha": "~ day"}, fit=MLE)
    config["models"]["plain"] = {"family": "bandit2arm_delta"}
    results = rlpipe.fit(config, save=False)
    by_day, plain = results.fits.partition_by("model")
    assert by_day["n_par"].to_list() == [2] * 5 + [3] * 7
    np.testing.assert_allclose(by_day["bic"][:5], plain["bic"][:5], atol=1e-3)
    assert results.ratio_tests["df"].to_list() == [0] * 5 + [1] * 7
    assert results.ratio_tests["p"].is_null().to_list() == [True] * 5 + [False] * 7


@pytest.mark.parametrize(
    ("roles", "derive"), [({"gain": "won", "loss": "lost"}, {}), ({"reward": "r"}, {"r": "won / 1.0"})]
)
def test_no_simulation_leans_on_what_the_real_payoff_was_computed_from(learners, roles, derive):
    columns = {role: name for role, name in COLUMNS.items() if role != "reward"} | roles
    data = learners.with_columns(won=RECEIVED, lost=0).drop("pay1", "pay2")
    keys = {"columns": columns, "data_keys": {"derive": derive}, "task": {"name": "bandit2arm"}}
    assert "won" not in simulate(data, POOLED, **keys).simulations
    with pytest.raises(InputError, match="reads column 'won'"):
        simulate(data, POOLED | {"alpha": "~ won"}, **keys)


@pytest.mark.parametrize(
    ("formula", "roles"), [("~ 1 + (0 + last | id)", {}), ("~ 1 + (1 | id:last)", {}), ("~ 1", {"context": "last"})]
)
def test_no_slope_group_or_context_may_follow_the_real_choices(learners, formula, roles):
    derive = {"derive": {"last": "COALESCE(LAG(choice) OVER (PARTITION BY id ORDER BY trial), 1)"}}
    assert "'last'" in build(learners, {"alpha": formula}, columns=COLUMNS | roles, data_keys=derive).why_no_simulation


def test_a_task_that_did_not_pay_does_not_say_which_option_was_better(learners):
    alone, beside = (simulate(learners, POOLED, task=task) for task in (None, {"name": "bandit2arm", "p": [0.1, 0.9]}))
    assert beside.replay.equals(alone.replay)


@family(
    parameters={"alpha": rate("learning rate", 0.3), "forget": rate("decay", 0.1)},
    state=lambda p: {"q": [0, 0]},
    sees_unscored=True,
)
def forgets_when_idle(s, p, trial):
    chosen = trial.choose(Softmax(3 * s.q))
    s.q = (1 - p.forget) * s.q + p.alpha * (trial.reward() - s.q @ chosen) * chosen


def test_a_level_found_only_on_missed_trials(learners):
    missed = pl.col("trial") % 7 == 0
    speed = pl.when(missed).then(pl.lit("absent")).otherwise("speed " + pl.col("day").cast(pl.String))
    data = learners.with_columns(pl.when(~missed).then("choice").alias("choice"), speed=speed)
    assert list(build(data, {"alpha": "~ speed"}).predictors.designs["alpha"].columns) == [
        "Intercept",
        "speed[speed 1]",
    ]
    check_model(build(data, {"forget": "~ speed"}, forgets_when_idle))
    with pytest.raises(InputError, match="speed occurs only on missed or skipped trials, where alpha"):
        check_model(build(data, {"alpha": "~ speed"}, forgets_when_idle))


@pytest.mark.parametrize(
    ("renamed", "roles", "n_sessions"),
    [({"day": "block"}, {"session": "block"}, 2), ({"id": "session"}, {"subject": "session", "session": None}, 1)],
)
def test_a_task_s_columns_never_replace_those_named_after_the_data(learners, renamed, roles, n_sessions):
    task = {"name": "bandit2arm", "n_trials": 20, "n_sessions": n_sessions, "block_length": 5}
    config = study(learners.drop("session").rename(renamed), columns=COLUMNS | roles, task=task)
    trials = Study(load_config(config), FUSED).recovery_models(["m"], None, None)["m"].trials
    assert trials.coded["sequence"].unique_counts().to_list() == [20] * 12 * n_sessions
    assert trials.table[trials.columns["block"]].to_list() == np.repeat([1, 2, 3, 4], 5).tolist() * 12 * n_sessions


def test_simulations_name_subjects_who_are_known_by_their_files(learners, tmp_path):
    for subject in (1, 2):
        learners.filter(id=subject).drop("id").write_csv(tmp_path / f"{subject}.csv")
    results = simulate(str(tmp_path / "*.csv"), POOLED, columns=COLUMNS | {"subject": "_file"})
    assert results.simulations.filter(sim=2)["_file"].to_list() == results.trace["subject"].to_list()
