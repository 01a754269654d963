"""The cue learner, against multiRL's reference values and a plain loop."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FUSED, assert_engines_agree, assert_gradient_is_the_slope, build, random_trials, study

import rlpipe
from rlpipe import InputError
from rlpipe.config import load_config
from rlpipe.design.schedule import simulated_table
from rlpipe.model import Likelihood, check_model
from rlpipe.pipeline.fingerprints import Fingerprints
from rlpipe.pipeline.fits import FitPlan
from rlpipe.pipeline.study import Study

MULTIRL = {"columns": {}, "data_keys": {"layout": "multirl"}}
TAB = {"shown": ["L_choice", "R_choice"], "reward": ["L_reward", "R_reward"], "choice": "Sub_Choose"}
COLOURS, DIRECTIONS = ["Red", "Green", "Blue", "Pink", "Grey"], ["Up", "Down", "Left"]
PLAIN = {"alpha": 0.3, "beta": 0.5}


def learner(frame, parameters=PLAIN, family="cue_learner", **options):
    return build(frame, parameters, family, model={"options": options}, **MULTIRL)


def nothing(model, *leading):
    return torch.zeros(*leading, len(model.subjects), 0, dtype=torch.float64)


def displays(seed=0, n_trials=16, directions_repeat=False, blanks=False):
    """Three slots of Colour_Direction, answered with a direction."""
    rng, rows = np.random.default_rng(seed), []
    for subject, t in np.ndindex(2, n_trials):
        pointing = rng.choice(DIRECTIONS, 3, replace=directions_repeat)
        objects = [f"{c}_{d}" for c, d in zip(rng.choice(COLOURS, 3, replace=False), pointing, strict=True)]
        payoffs = rng.integers(-3, 4, 3).tolist()
        if blanks and t % 3 == 1:
            objects[t % 2] = payoffs[t % 2] = None
        action = rng.choice([o for o in objects if o]).split("_")[1]
        rows.append((subject, "ab"[t // 5 % 2], t % 5, *objects, *payoffs, action, 2 + t % 4))
    slots = [f"{stem}_{k}" for stem in ("Object", "Reward") for k in (1, 2, 3)]
    return pl.DataFrame(rows, ["Subject", "Block", "Trial", *slots, "Action", "size"], orient="row")


def test_every_reference_row(shared):
    tab = pl.read_csv(shared / "data/multirl/TAB.csv").filter(pl.col("Subject") <= 3)
    cases = pl.read_csv(shared / "reference/multirl-loglik.csv", infer_schema_length=None).filter(dataset="TAB")
    assert cases.height == 69
    for rows in cases.partition_by("case"):
        row = rows.row(0, named=True)
        same = "alpha alphaN alphaP beta gamma delta epsilon zeta bonus sticky Q0 reset".split()  # noqa: SIM905
        parameters = {name: row[name] for name in same if row[name] is not None}
        parameters |= {"lapse": 2 * row["lapse"], "sticky_response": "sticky", "sticky_slot": "sticky"}
        if row["system"] != "RL":
            parameters |= {"weight": row["weight"] if "RL" in row["system"] else 0, "zeta_wm": "zeta"}
        options = {
            "count_bonus": "multirl",
            "threshold": row["threshold"],
            "initial": "first_outcome" if row["Q0"] is None else "Q0",
            "exploration": "greedy" if row["threshold"] else "decreasing",
        }
        model = build(tab, parameters, "cue_learner", **MULTIRL | {"columns": TAB}, model={"options": options})
        found = Likelihood(model)(torch.arange(3), nothing(model)[:, :, None])[0][:, 0]
        np.testing.assert_allclose(found, rows["loglik_corrected"], rtol=0, atol=1e-8, err_msg=row["case"])


@pytest.mark.parametrize(
    ("family", "parameters", "expected"),
    [
        ("td", {"alpha": 0.3, "beta": 0.1}, -271.224141),
        ("rstd", {"alphaN": 0.2, "alphaP": 0.6, "beta": 0.1}, -292.083308),
        ("utility", {"alpha": 0.3, "beta": 0.5, "gamma": 0.6}, -293.384755),
    ],
)
def test_the_presets_are_the_textbook_models(shared, family, parameters, expected):
    tab = pl.read_csv(shared / "data/multirl/TAB.csv").filter(Subject=1)
    model = build(tab, parameters, family, **MULTIRL | {"columns": TAB})
    assert list(model.spec.parameters) == list(parameters)
    assert model.trace(nothing(model))["loglik"].sum() == pytest.approx(expected, abs=1e-6)
    assert model.chance_loglik.sum() == pytest.approx(360 * math.log(0.5))


EXTRAS = {
    "gamma": 0.7,
    "delta": 0.4,
    "novelty": 0.6,
    "sticky": 0.3,
    "sticky_response": -0.2,
    "sticky_slot": 0.5,
    "lapse": 0.1,
    "zeta": 0.2,
    "bonus": 0.1,
    "Q0": 1.5,
    "reset": -0.5,
    "weight": 0.4,
}


def plain_loop(rows, p):
    """Colours are learned, and directions answered."""
    p = {"gamma": 1, "weight": 1, "reset": None} | p
    p = dict.fromkeys([*EXTRAS, "zeta_wm", "capacity"], 0) | p
    q, wm, n = (dict.fromkeys(COLOURS, first) for first in (p["Q0"], p["Q0"], 0))
    last, block = (None, None, None), rows[0]["Block"]
    for t, row in enumerate(rows, 1):
        if row["Block"] != block and p["reset"] is not None:
            q, wm, n = (dict.fromkeys(COLOURS, value) for value in (p["reset"], p["reset"], 0))
        shown = [(*row[f"Object_{k}"].split("_"), k) for k in (1, 2, 3) if row[f"Object_{k}"]]
        (chosen,) = (option for option in shown if option[1] == row["Action"])
        m = []
        for table in (q, wm):
            weights = {}
            for option in shown:
                bias = p["delta"] * math.sqrt(math.log(t + 1) / (n[option[0]] + 1)) + p["novelty"] * (n[option[0]] == 0)
                for name, now, before in zip(("sticky", "sticky_response", "sticky_slot"), option, last, strict=True):
                    bias += p[name] * (now == before)
                weights[option] = math.exp(p["beta"] * (table[option[0]] + bias))
            m.append(weights[chosen] / sum(weights.values()))
        share = (1 - p["weight"]) * min(1, p["capacity"] / row["size"])
        yield math.log((1 - p["lapse"]) * ((1 - share) * m[0] + share * m[1]) + p["lapse"] / len(shown))
        r = row[f"Reward_{chosen[2]}"]
        for table, rate, decay in ((q, p["alpha"], p["zeta"]), (wm, 1, p["zeta_wm"])):
            for colour, value in table.items():
                learned = value + rate * (np.sign(r) * abs(r) ** p["gamma"] - value)
                decayed = value + decay * (p["Q0"] - value) - p["bonus"] * np.sign(r)
                table[colour] = learned if colour == chosen[0] else decayed
        n[chosen[0]] += 1
        last, block = chosen, row["Block"]


@settings(max_examples=12)
@given(st.sets(st.sampled_from(sorted(EXTRAS))), st.booleans())
def test_any_parts_equal_a_plain_loop(names, blanks):
    parameters = PLAIN | {name: EXTRAS[name] for name in names}
    parameters |= {"capacity": 3, "zeta_wm": 0.3} if "weight" in names else {}
    frame = displays(blanks=blanks)
    model = learner(frame, parameters, cues=COLOURS, set_size="size")
    expected = [term for rows in frame.partition_by("Subject") for term in plain_loop(rows.to_dicts(), parameters)]
    np.testing.assert_allclose(model.trace(nothing(model))["loglik"], expected, rtol=1e-12)


@pytest.mark.parametrize("without", [(), ("zeta", "zeta_wm", "bonus", "lapse", "epsilon", "weight", "capacity")])
def test_engines_agree_and_the_gradient_is_right(without):
    names = {*EXTRAS, "alphaN", "alphaP", "beta", "epsilon", "capacity", "zeta_wm"} - {*without}
    options = {"initial": "first_outcome", "threshold": 2, "exploration": "greedy" if without else "decreasing"}
    model = learner(displays(blanks=True), dict.fromkeys(names, "~ 1"), cues=COLOURS, set_size="size", **options)
    assert_engines_agree(model, scale=0.5)
    assert_gradient_is_the_slope(model)


def test_a_part_that_is_off_keeps_no_state():
    program = Likelihood(learner(displays(), cues=COLOURS)).engine.program
    assert (program.n_plain, [lookup.width for lookup in program.lookups]) == (1, [1])


def test_without_objects_it_is_the_delta_rule():
    frame = random_trials()
    cues, delta = build(frame, {"alpha": 0.3, "beta": 2}, "td"), build(frame, {"alpha": 0.3, "tau": 2})
    np.testing.assert_allclose(*(model.trace(nothing(model))["q1", "q2", "loglik"] for model in (cues, delta)))


def test_an_action_may_name_an_object_an_element_or_a_slot():
    frame = displays()
    slot = sum(k * pl.col(f"Object_{k}").str.ends_with(pl.col("Action")).cast(int) for k in (1, 2, 3))
    whole = pl.concat_list("^Object_.$").list.get(slot - 1)
    actions = pl.col("Action"), slot, whole, whole.str.split("_").list.first()
    models = [learner(frame.with_columns(Action=action), cues=COLOURS) for action in actions]
    first, *others = (model.trace(nothing(model))["loglik"] for model in models)
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-12)


def test_shared_responses_simulate_but_have_no_likelihood():
    frame = displays(n_trials=60, directions_repeat=True)
    model = learner(frame, {"alpha": 0.3, "beta": 0}, cues=COLOURS)
    assert "several of the cues" in model.why_no_likelihood
    config = study(frame, PLAIN, "td", **MULTIRL, model=COLOURED)
    for refused in (lambda: Likelihood(model).engine, lambda: rlpipe.fit(config), rlpipe.load_model(config).loglik):
        with pytest.raises(InputError, match="method: abc"):
            refused()
    assert learner(frame).why_no_likelihood is None  # learning directions, a repeated one counts once

    simulated = model.simulate(nothing(model, 100), range(100), 1)
    np.testing.assert_allclose(np.bincount(simulated["slot"].astype(int).ravel()) / 12_000, 1 / 3, atol=0.015)
    rows = simulated_table(model.trials, simulated, 0).to_dicts()
    for row, slot, reward in zip(rows, simulated["slot"][0].astype(int), simulated["reward"][0], strict=True):
        assert (row["Action"], reward) == (row[f"Object_{slot + 1}"].split("_")[1], row[f"Reward_{slot + 1}"])


COLOURED = {"options": {"cues": COLOURS}}
PARTS = """
import torch
from rlpipe.families import Softmax, part, positive, rate

@part({"loss_aversion": positive("", 2)})
def prospect(v, p, trial):
    return torch.where(v.reward < 0, p.loss_aversion, 1) * v.reward

@part({"eta": rate("", 0.3)})
def learning(v, p, trial): return v.value + p.eta * (v.utility - v.value)
def bias(v, p, trial): return 0.3 * v.same_cue
def choice(v, p, trial): return Softmax(0.5 * (v.systems["RL"] + v.bias))
def exploration(v, p, trial): return 0.1
def decay(v, p, trial): return 0.8 * v.values
def broken(v, p, trial): return max(v.reward, 0)
"""


def test_every_part_can_be_replaced(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    parts = {name: f"{tmp_path}/parts.py:{name}" for name in ("learning", "bias", "choice", "exploration", "decay")}
    parts["utility"], frame = f"{tmp_path}/parts.py:prospect", displays()
    own = learner(frame, {"eta": 0.3, "loss_aversion": 2}, cues=COLOURS, parts=parts)
    doubled = frame.with_columns(pl.col("^Reward_.$") + pl.col("^Reward_.$").clip(upper_bound=0))
    built_in = learner(doubled, PLAIN | {"sticky": 0.3, "epsilon": 0.1, "zeta": 0.2}, cues=COLOURS)
    np.testing.assert_allclose(own.trace(nothing(own)), built_in.trace(nothing(own)), rtol=1e-12)

    free = learner(frame, {}, cues=COLOURS, parts=parts)
    assert set(free.spec.free) == {"eta", "loss_aversion"}
    check_model(free)
    assert_engines_agree(free)
    with pytest.raises(InputError, match=r"parts\.py:15: .*torch.maximum"):
        check_model(learner(frame, parts={"utility": f"{tmp_path}/parts.py:broken"}))


def test_the_part_in_the_manual_is_recovered_and_watched_for_edits(tmp_path):
    page = (Path(__file__).parents[2] / "docs/cue-learner.md").read_text()
    code = page.partition("```python")[2].partition("```")[0]
    entry = {"family": "td", "options": {"parts": {"utility": f"{tmp_path}/my_parts.py:prospect"}}}
    config = {"task": {"name": "cues", "n_subjects": 15}, "models": {"m": entry}, "fit": {"intervals": "wald"}}
    (tmp_path / "my_parts.py").write_text(code)
    results = rlpipe.fit(config, save=False, threads=1)
    found = results.estimates.filter(parameter="loss_aversion", kind="fixed").row(0, named=True)
    assert abs(found["estimate"] - math.log(2)) < 3 * found["se"] < math.log(2)
    (tmp_path / "my_parts.py").write_text(code + "# edited")
    edited = Study(load_config(config), FUSED)
    assert Fingerprints(edited, FitPlan(edited)).stages()["fit"] != results.run["stages"]["fit"]["fingerprint"]


@pytest.mark.parametrize(
    ("parameters", "options", "message"),
    [
        ({"lapsee": 0.1}, {}, "Did you mean 'lapse'"),
        ({"alpha": "~ 1", "alphaN": "~ 1", "alphaP": "~ 1"}, {}, "take the place"),
        ({"epsilon": "~ 1", "lapse": "~ 1"}, {}, "cannot both"),
        ({"zeta_wm": 0.1}, {}, "Name `weight`"),
        ({"weight": 0, "zeta": "~ 1"}, {}, "no effect"),
        ({"weight": 0.5, "capacity": 3}, {}, "set_size"),
        ({"Q0": "reset"}, {}, "'reset' is off"),
        ({}, {"exploration": "decreasing"}, "needs the parameter epsilon"),
        ({}, {"cues": ["Red", "Gren"]}, "Did you mean 'Green'"),
        ({}, {"cues": ["Red", "Green"]}, "no cue shown on that trial"),
    ],
)
def test_mistakes(parameters, options, message):
    with pytest.raises(InputError, match=message):
        learner(displays(), parameters, **options)


def test_numbered_objects_need_saying_what_a_choice_names():
    frame = random_trials().with_columns(left=pl.col("trial") % 2 + 1, right=2 - pl.col("trial") % 2)
    columns = {"subject": "id", "shown": ["left", "right"], "reward": ["pay1", "pay2"]}
    with pytest.raises(InputError, match="action: slot"):
        build(frame, {}, "td", columns=columns)
    for action, slots in (("slot", frame["choice"] - 1), ("object", frame["choice"] != frame["left"])):
        model = build(frame, {}, "td", columns=columns, model={"options": {"action": action}})
        assert model.trials.coded["slot"].to_list() == slots.cast(int).to_list()
