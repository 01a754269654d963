"""What no reference table covers: options, initial values, baselines, awkward data and refusals."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from support import (
    assert_engines_agree,
    assert_gradient_is_the_slope,
    build,
    evaluate,
    random_coefficients,
    random_trials,
    study,
)

import rlpipe
from rlpipe.errors import InputError
from rlpipe.reporting.study import model_summary

ROLES = {"subject": "id", "session": "session"}


def awkward(seed=0, n_options=4):
    """Unequal sessions, missed trials, outcomes of 0, a subject who never varies and one who never answers."""
    frame = random_trials(seed, 5, 15)
    rng, n = np.random.default_rng(seed), frame.height
    return frame.with_columns(
        choice=rng.permutation(np.arange(n) % n_options + 1),
        reward=rng.choice([-2.5, -1, 0, 0.5, 1], n),
        gain=rng.choice([0, 1, 2], n),
        loss=rng.choice([0, -1], n),
        cue=rng.integers(0, 5, n),
        rt=rng.uniform(3, 6, n),
        **{name: rng.integers(1, 3, n) for name in ("state2", "choice2")},
    ).with_columns(
        choice=pl.when(id=1).then(1).when((pl.col("id") != 2) & (pl.col("x") < 1.2)).then("choice"),
    )


def sequences(frame):
    for rows in frame.drop_nulls("choice").partition_by("id", "session"):
        yield list(zip(rows["choice"] - 1, rows["reward"], strict=True))


def loglik(frame, values, family, **keys):
    model = build(frame, values, family, columns=ROLES, **keys)
    return float(evaluate(model, random_coefficients(model, 1))[0].sum())


@given(st.integers(0, 100))
def test_the_kalman_bonus_equals_a_plain_loop(seed):
    frame, total = awkward(seed), 0
    for trials in sequences(frame):
        m, s = np.full(4, 0.3), np.full(4, 4.0)
        for c, r in trials:
            total += log_softmax(1.5 * (m + 0.7 * np.sqrt(s)))[c]
            gain = s[c] / (s[c] + 0.25)
            m[c] += gain * (r - m[c])
            s[c] *= 1 - gain
            m, s = 0.9 * m + 0.1 * -0.2, 0.81 * s + 0.16
    values = {"tau": 1.5, "lambda": 0.9, "center": -0.2, "mu0": 0.3, "sigma0": 2, "sigmaD": 0.4, "phi": 0.7}
    options = {"options": {"bonus": True, "sigma_o": 0.5}}
    assert loglik(frame, values, "bandit4arm2_kalman_filter", model=options) == pytest.approx(total)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_baselines_and_initial_values_equal_plain_loops(n):
    frame = awkward(1, n)
    totals = dict.fromkeys(["biased_random", "win_stay_lose_shift", "choice_kernel", "banditNarm_delta"], 0)
    for trials in sequences(frame):
        kernel, q, last = np.zeros(n), np.full(n, 0.8), None
        for c, r in trials:
            totals["biased_random"] += log_softmax([*[0.4, -0.3, 0, 0][: n - 1], 0])[c]
            repeat = 1 / n if last is None else 0.8 if last[1] > 0.5 else 0.3
            totals["win_stay_lose_shift"] += math.log(
                repeat if last is None or c == last[0] else (1 - repeat) / (n - 1)
            )
            totals["choice_kernel"] += log_softmax(2 * kernel)[c]
            totals["banditNarm_delta"] += log_softmax(2 * q)[c]
            kernel, last = 0.7 * kernel + 0.3 * np.eye(n)[c], (c, r)
            q[c] += 0.3 * (r - q[c])
    wins = {"options": {"threshold": 0.5}}
    assert totals == pytest.approx(
        {
            "biased_random": loglik(frame, {"bias": 0.4, "bias2": -0.3}, "biased_random"),
            "win_stay_lose_shift": loglik(frame, {"stay": 0.8, "shift": 0.7}, "win_stay_lose_shift", model=wins),
            "choice_kernel": loglik(frame, {"alpha": 0.3, "tau": 2}, "choice_kernel"),
            "banditNarm_delta": loglik(frame, {"A": 0.3, "tau": 2, "q0": 0.8}, "banditNarm_delta"),
        }
    )


@pytest.mark.parametrize(
    ("family", "n_options", "parameters", "options"),
    [
        ("bandit2arm_dual", 2, {"q0": "~ x"}, {}),
        ("bandit4arm2_kalman_filter", 4, {"mu0": "~ 1", "sigma0": "~ x"}, {"bonus": True}),
        ("banditNarm_lapse_decay", 2, {"q0": "~ 1", "d": "~ x"}, {}),
        ("igt_vpp", 4, {"q0": "~ 1", "w": "~ x"}, {"payscale": 1}),
        ("gng_m4", 2, {"q0": "~ 1"}, {}),
        ("ts_par7", 2, {"q0": "~ 1"}, {"p_common": 0.8}),
        ("rlddm", 2, {"q0": "~ 1", "bs": "~ x", "bias": "~ x"}, {}),
    ],
)
def test_freed_defaults_on_awkward_data(family, n_options, parameters, options):
    model = build(awkward(2, n_options), parameters, family, columns=ROLES, model={"options": options})
    assert_engines_agree(model, scale=0.5, simulate=False)
    assert_gradient_is_the_slope(model)


@pytest.mark.parametrize(
    ("family", "n_options", "change", "message"),
    [
        ("prl_fictitious", 2, {"reward": pl.col("reward").sign().clip(0)}, "from 0 to 1.*losses below 0"),
        ("gng_m3", 2, {"reward": pl.col("reward").sign().clip(0)}, "losses below 0"),
        ("prl_rp", 2, {"reward": pl.col("reward") + 3}, "above 0 as a win"),
        ("win_stay_lose_shift", 2, {"reward": pl.col("reward") + 3}, "above 0 as a win"),
        ("igt_orl", 4, {}, "Set payscale: 1\\."),
        ("igt_vpp", 4, {"reward": 100 * pl.col("gain")}, "gain minus loss"),
        ("banditNarm_4par", 4, {"gain": pl.col("reward")}, "separate columns"),
        ("banditNarm_4par", 4, {"loss": 0}, "banditNarm_delta"),
        ("banditNarm_2par_lapse", 4, {"gain": 100 * pl.col("gain")}, "no sensitivity"),
        ("rlddm", 2, {"rt": 1000 * pl.col("rt")}, "milliseconds"),
        ("pst_Q", 2, {}, "columns.shown"),
        ("ts_par7", 2, {"state2": 3 - pl.col("choice"), "id": 1, "session": 1}, "Swap the labels of state2"),
    ],
)
def test_meaningless_codings_are_refused(family, n_options, change, message):
    with pytest.raises(InputError, match=message):
        rlpipe.validate(study(awkward(3, n_options).with_columns(**change), {}, family, ROLES), save=False)


def test_go_must_be_the_second_option_and_blocks_and_cues_must_be_named():
    frame = awkward(3, 2)
    pressed = frame.with_columns(choice=pl.col("choice") - 1)
    for config, message in [
        (study(pressed, {}, "gng_m2", ROLES, data_keys={"choices": [1, 0]}), "option 1 must be no-go"),
        (study(frame.drop("cue"), {}, "gng_m1", ROLES), "each stimulus"),
        (study(frame, {}, "prl_rp_multipleB", {"subject": "id"}), "columns.session"),
    ]:
        with pytest.raises(InputError, match=message):
            rlpipe.validate(config, save=False)


def test_the_output_explains_a_default_until_the_config_names_the_parameter():
    def summary(parameters):
        config = study(awkward(), parameters, "igt_vpp", ROLES, model={"options": {"payscale": 1}})
        return str(model_summary(rlpipe.validate(config, save=False).run["models"]["m"]))

    assert "w is fixed at 0.5 by default" in summary({}) and "payscale: 1" in summary({})
    assert "by default" not in summary({"w": 0.5}) + summary({"w": "~ 1", "cons": 1})


@pytest.mark.parametrize("family", ["banditNarm_4par", "banditNarm_kalman_filter", "gng_m2", "ts_par7", "rlddm"])
def test_typical_values_give_the_same_likelihood_in_any_unit(family):
    def at_typical_values(unit):
        frame = awkward(4, 2).with_columns(pl.col("reward", "gain", "loss") * unit)
        model = build(frame, {}, family, columns=ROLES)
        return loglik(frame, {name: model.scales[name].typical for name in model.spec.free}, family)

    assert at_typical_values(250) == pytest.approx(at_typical_values(1))


@pytest.mark.parametrize("sign", [1, -1])
def test_gain_and_loss_stand_in_for_a_net_reward(sign):
    frame = awkward().with_columns(won=100 * pl.col("gain"), lost=sign * 250 * pl.col("loss"))
    net = build(frame.with_columns(reward=pl.col("won") - pl.col("lost").abs()), {}, "igt_orl", columns=ROLES)
    apart = build(frame, {}, "igt_orl", columns=ROLES | {"gain": "won", "loss": "lost"})
    assert apart.trials.coded["reward"].equals(net.trials.coded["reward"])
