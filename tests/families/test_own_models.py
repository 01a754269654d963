"""Users' model files: ordinary PyTorch works on both engines, and each mistake is blamed on its line."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from scipy.special import log_softmax
from support import EAGER, FUSED, POOLED, assert_engines_agree, build, evaluate, random_trials, study

import rlpipe
from rlpipe import InputError
from rlpipe.families import Options, Softmax, family, find_family, positive
from rlpipe.model import Likelihood, check_model

HEAD = """\
import math, random
import numpy as np
import torch
from rlpipe.families import *
seen = []
@family(parameters={"alpha": rate("", 0.3), "tau": positive("", 2)}, state=lambda p: {"q": [0, 0]})
def own(s, p, trial):
"""
CHOOSE = "c = trial.choose(Softmax(p.tau * s.q))"
LEARN = "s.q = s.q + p.alpha * (trial.reward() - s.q) * c"
PICK = f"{CHOOSE}; i = c.argmax(); r = trial.reward()"
TRIALS = random_trials()


def write(folder, *lines, name="model.py"):
    (folder / name).write_text(HEAD + textwrap.indent("\n".join(lines), "    ") + "\n")
    return f"{folder / name}:own"


def at_a_point(model):
    return evaluate(model, torch.tensor([0.3, 0.6], dtype=torch.float64).repeat(len(model.subjects), 1)[:, :, None])


DELTA_RULES = {
    "index": [PICK, "s.q[i] = s.q[i] + p.alpha * (r - s.q[i])"],
    "float index": [PICK, "k = c[1]", "s.q[k] += p.alpha * (r - s.q[k])"],
    "rows": [PICK, "m = torch.stack([s.q, s.q])", "m[1 - i][i] += p.alpha * (r - m[..., i][0])", "s.q = m[1 - i, :]"],
    "views": [PICK, "m = s.q[None].repeat(2, 1)", "m[i].view(2, 1)[:, 0] += p.alpha * (r - s.q) * c", "s.q = m[i]"],
    "fill in": [
        "u = torch.zeros(2)",
        "u[0], u[1] = p.tau * s.q[0], p.tau * s.q[1]",
        "c = trial.choose(Categorical(u.softmax(0)))",
        "r = trial.reward(); r -= s.q @ c; r *= p.alpha",
        "s.q += r * c",
    ],
    "constructors": [
        "c = trial.choose(Softmax(torch.tensor([p.tau * s.q[0], p.tau * s.q[1]], dtype=torch.float32)))",
        "hot = torch.nn.functional.one_hot(c.argmax(), 2).float()",
        "new = s.q + torch.full((2,), 1.0) * p.alpha * (trial.reward() - s.q).clamp(max=9 + p.tau)",
        "new[hot == 0] = 0",
        "s.q = [s.q[0] * c[1] + new[0], s.q[1] * c[0] + new[1]]",
    ],
    "roots at zero": [
        "size = (s.q**2).sqrt() / 2 + (s.q.abs() ** p.alpha) ** (1 / p.alpha) / 2",
        "c = trial.choose(Softmax(p.tau * s.q.sign() * size))",
        LEARN,
    ],
    "distributions": [
        "z = p.tau * (s.q[0] - s.q[1])",
        "nothing = torch.distributions.Normal(0, 1).cdf(z) - torch.special.ndtr(z)",
        "c = trial.choose(Softmax(p.tau * s.q + nothing * torch.arange(2)))",
        LEARN,
    ],
}


@pytest.mark.parametrize("case", DELTA_RULES)
def test_ways_to_write_the_delta_rule(tmp_path, case):
    model = build(TRIALS, POOLED, write(tmp_path, *DELTA_RULES[case]))
    check_model(model)
    torch.testing.assert_close(at_a_point(model), at_a_point(build(TRIALS, POOLED)), rtol=1e-10, atol=1e-10)
    assert_engines_agree(model)


# The line to blame ends in #. Otherwise it is the model's first.
MISTAKES = {
    "if": ("torch.where", [CHOOSE, "if trial.reward() > 0: #", f"    {LEARN}"]),
    "max": ("torch.maximum", [CHOOSE, "x = max(p.alpha, 0.1) #"]),
    "math": ("torch.exp", [CHOOSE, "x = math.exp(p.alpha) #"]),
    "numpy": ("torch.exp", [CHOOSE, "x = np.exp(s.q) #"]),
    "legacy constructor": ("plain number", [CHOOSE, "x = torch.Tensor([p.alpha, 1]) #"]),
    "hidden item": ("plain number", [CHOOSE, "s.q = torch.add(s.q, c, alpha=p.alpha) #"]),
    "list": ("index a list", [PICK, "x = [1, 2][i] #"]),
    "one-hot index": ("q @ chosen", [CHOOSE, "x = s.q[c] #"]),
    "mask": ("torch.where", [CHOOSE, "x = s.q[c > 0] #"]),
    "shape": (r"shape \[3\].*2 options", ["trial.choose(Softmax(torch.zeros(3))) #"]),
    "outcome": ("not among the model's `outcomes`", [CHOOSE, "r = trial.reward('gain') #"]),
    "measure": (r"measures=\('rt',\)", ["trial.choose(Wiener(s.q[0], p.tau, p.alpha, p.alpha)) #"]),
    "column number": ("column's name", [CHOOSE, "x = trial[0] #"]),
    "no rule": ("needs a rule", ["trial.choose(s.q) #"]),
    "growing state": ("keep its shape", [CHOOSE, "s.q = torch.cat([s.q, c]) #"]),
    "state name": ("Did you mean 'q'", [CHOOSE, "s.Q = c #"]),
    "parameter name": ("Did you mean 'alpha'", [CHOOSE, "x = p.alfa #"]),
    "no choice": ("never calls", ["s.q = s.q + p.alpha"]),
    "two choices": ("twice", [CHOOSE, f"{CHOOSE} #"]),
    "returns": ("returns", [CHOOSE, "return s.q + c"]),
    "peeks": ("not chosen yet", ["r = trial.reward() #", CHOOSE]),
    "sum": ("sum to", ["c = trial.choose(Categorical((p.tau * s.q).sigmoid())) #", LEARN]),
    "negative": ("include -", ["c = trial.choose(Categorical(torch.tensor([p.tau, 1 - p.tau]))) #", LEARN]),
    "NaN": ("NaN.*log-likelihood", [CHOOSE, "r = trial.reward().log() #", "s.q = s.q + p.alpha * r * c"]),
    "impossible": ("infinity", ["c = trial.choose(Categorical(torch.tensor([1.0, 0]))) #", LEARN]),
    "unused branch": (
        "NaN.*gradient.*both branches",
        [PICK, "u = torch.where(r > 0, r**p.alpha, r) #", "s.q = s.q + u * c"],
    ),
    "out of range": ("counts from 0", [PICK, "x = s.q[i + 1] #", "s.q = s.q + p.alpha * (r - x) * c"]),
    "detached": ("gradient for 'alpha'", ["s.q = s.q.detach() / 2 + s.q / 2", CHOOSE, LEARN]),
    "unused": ("'alpha' do not change", [CHOOSE, "s.q = s.q + c"]),
    "random": ("random", [CHOOSE, "x = torch.rand(2) #"]),
    "Python's random": ("disagree", [CHOOSE, LEARN, "s.q = s.q * random.random()"]),
    "memory outside": ("changes 'seen'", [CHOOSE, LEARN, "seen.append(1)"]),
    "exception": ("ZeroDivisionError", [CHOOSE, "x = 1 / 0 #"]),
    "syntax": ("Correct the Python", [CHOOSE, "x = = 1 #"]),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_is_blamed_on_its_line(tmp_path, case):
    remedy, lines = MISTAKES[case]
    line = next((n for n, text in enumerate(lines, 8) if text.endswith("#")), 6)
    for backend in (FUSED, EAGER) if case in ("if", "hidden item", "NaN") else (FUSED,):
        with pytest.raises(InputError, match=rf"model\.py:{line}: .*{remedy}"):
            check_model(build(TRIALS, POOLED, write(tmp_path, *lines), backend))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (None, "own", "cannot read"),
        ("import nowhere", "own", "model.py:1: ModuleNotFoundError"),
        (HEAD + "    pass", "onw", "Did you mean 'own'"),
        ("def own(s, p, trial): pass", "own", "not a family"),
        (HEAD.replace('rate("", 0.3)', "0.3") + "    pass", "own", "model.py:6: declare 'alpha'"),
        (HEAD.replace("lambda p: ", "") + "    pass", "own", "model.py:6: `state` must be a function"),
        (HEAD.replace("state=", "options={}, state=") + "    pass", "own", "model.py:6: `options` must be"),
        (HEAD.replace("state=", "responses=['choice'], state=") + "    pass", "own", "model.py:6: `responses` must be"),
        (HEAD.replace("[0, 0]", "Table(0, by=['a', 'b'])") + "    pass", "own", "model.py:6: a table goes by one"),
        (HEAD.replace("[0, 0]", "Table(0, by='shown')") + "    pass", "own", "as `columns.shown`"),
        ("from rlpipe.families import part\n@part\ndef own(v, p, trial): pass", "own", "model.py:2: `parameters` must"),
        (HEAD.replace("[0, 0]", "p.q0") + "    pass", "own", "model.py:6: 'q0' is not among"),
    ],
)
def test_a_bad_file(tmp_path, text, name, message):
    if text:
        (tmp_path / "model.py").write_text(text)
    with pytest.raises(InputError, match=message):
        rlpipe.validate(study(TRIALS, family=f"{tmp_path}/model.py:{name}"))


def test_an_option_may_be_a_list():
    class Biases(Options):
        biases: list[float]

    @family(parameters={"tau": positive("", 1)}, state=lambda p: {}, options=Biases)
    def biased(s, p, trial):
        trial.choose(Softmax(p.tau * torch.tensor(p.biases)))

    for biases in ([0, 1], [2, 0]):
        model = build(TRIALS, {"tau": 1}, biased, model={"options": {"biases": biases}})
        found = evaluate(model, torch.zeros(4, 0, 1, dtype=torch.float64))[0].sum()
        assert float(found) == pytest.approx(log_softmax(biases)[TRIALS["choice"] - 1].sum())


def test_files_of_one_name_stay_apart_and_leave_nothing_behind(tmp_path):
    for folder, line in (("a", LEARN), ("b", "pass")):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder, CHOOSE, line)
    first, second = (find_family("model.py:own", tmp_path / folder) for folder in "ab")
    assert first.step.__code__.co_code != second.step.__code__.co_code
    assert find_family("a/model.py:own", tmp_path) is first
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["model.py"]


def test_editing_the_file_makes_the_fit_stale(tmp_path):
    TRIALS.write_csv(tmp_path / "trials.csv")
    config = study("trials.csv", {"alpha": 0.3, "tau": 2}, "model.py:own", simulate={"n_sim": 1})
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    logliks = []
    for line in (LEARN, "pass"):
        write(tmp_path, CHOOSE, line)
        logliks.append(rlpipe.simulate(tmp_path / "study.yaml", out=tmp_path / "out", threads=1).fits["loglik"][0])
    assert logliks[0] != logliks[1] == pytest.approx(TRIALS.height * np.log(0.5))


def test_a_family_object(tmp_path):
    own, fixed = find_family(write(tmp_path, CHOOSE, LEARN)), {"alpha": 0.3, "tau": 2}
    found, expected = (rlpipe.fit(study(TRIALS, fixed, name), save=False).fits for name in (own, "bandit2arm_delta"))
    assert found["loglik"][0] == pytest.approx(expected["loglik"][0])


@pytest.mark.parametrize("column", ["CHOICE", "last"])
def test_observed_behaviour_is_never_simulated_from(tmp_path, column):
    own = write(tmp_path, CHOOSE, LEARN, f"s.q = s.q * trial['{column}']")
    config = study(TRIALS, POOLED, own, data_keys={"derive": {"last": "COALESCE(LAG(choice) OVER (ORDER BY _row), 1)"}})
    assert column in rlpipe.validate(config).run["skipped"]["recovery"]
    with pytest.raises(InputError, match="what the real subject did"):
        rlpipe.simulate(config, save=False)


def test_a_payoff_column_follows_the_schedule(tmp_path):
    own = write(tmp_path, CHOOSE, "s.q = s.q + p.alpha * (torch.stack([trial['pay1'], trial['pay2']]) - s.q)")
    model, fixed = build(TRIALS, {"alpha": 1, "tau": 500}, own), torch.zeros(1, 4, 0, dtype=torch.float64)
    schedule = {"reward_0": np.zeros((1, TRIALS.height)), "reward_1": np.ones((1, TRIALS.height))}
    simulated = model.simulate(fixed, [1], 1, schedule)
    assert simulated["choice"][0, TRIALS["trial"] > 1].all()
    refit = Likelihood(model, simulated)(torch.arange(4), fixed[0, :, :, None])[0]
    assert refit.sum() == pytest.approx((TRIALS["trial"] == 1).sum() * np.log(0.5))


def test_the_how_to_runs_through_every_stage(tmp_path):
    page = (Path(__file__).parents[2] / "docs/own-models.md").read_text()
    for kind, name in (("python", "my_model.py"), ("yaml", "study.yaml")):
        (tmp_path / name).write_text(re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1])
    smaller = ["task.n_subjects=12", "simulate.n_sim=2", "recovery.n_rep=2", "fit.intervals=wald"]
    results = rlpipe.run(tmp_path / "study.yaml", out=tmp_path / "out", threads=1, overrides=smaller)
    assert results.fits["status"].to_list() == ["converged"]
    assert (tmp_path / "out/report.html").exists()
