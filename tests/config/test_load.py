import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import polars as pl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from rlpipe.config import Fit, ParameterConfig, Truth, json_schema, load_config, validated
from rlpipe.errors import InputError

STUDY = """\
data:
  path: data/*.csv
  columns: {subject: id, session: day, reward: [pay1, pay2]}
  join: {path: âges.csv, by: id}
  missing: 0
models:
  delta:
    family: mine.py:delta
    columns: {session: null}
    fit: {intervals: wald}
    parameters:
      alpha: ~ after + (1 | p | id)
      tau: 1e-3
      rate: alpha
      bias: {formula: ~ 1, bounds: [0, 30]}
    truth: {alpha: 0.3, tau: {value: 3, effects: {after: 1}}}
    truth_cor: [[alpha, tau, 0.5]]
fit: {integration: laplace}
task: {name: reversal, n_subjects: 40, p: [0.7, 0.3]}
"""
SMALL = "task: {name: t}\nmodels: {m: {family: f}}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides):
        Path("lab.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config("lab.yaml", overrides)

    return load


def refusal(load, *args):
    with pytest.raises(InputError) as caught:
        load(*args)
    return str(caught.value)


def test_short_forms_are_expanded(load, tmp_path):
    config = load(STUDY)
    model = config.models["delta"]
    assert model.parameters == {
        "alpha": ParameterConfig(formula="~ after + (1 | p | id)"),
        "tau": ParameterConfig(value=0.001),
        "rate": ParameterConfig(tie="alpha"),
        "bias": ParameterConfig(formula="~ 1", bounds=(0, 30)),
    }
    assert model.truth == {"alpha": Truth(value=0.3, sd=0), "tau": Truth(value=3, effects={"after": 1})}
    assert (config.task.n_trials, config.task.options) == (None, {"p": [0.7, 0.3]})
    assert (config.data.missing, config.data.join[0].by) == ([0], ["id"])
    assert config.fit_of("delta") == Fit(integration="laplace", intervals="wald")
    assert (config.name, config.folder) == ("lab", tmp_path)


def test_resolved_means_the_same_from_anywhere(load, tmp_path, monkeypatch):
    resolved = json.loads(json.dumps(load(STUDY).resolved()))
    monkeypatch.chdir(tmp_path.parent)
    again = load_config(resolved)
    assert again.resolved() == resolved
    assert again.data.path == str(tmp_path / "data/*.csv")
    assert again.models["delta"].family == str(tmp_path / "mine.py:delta")
    assert again.models["delta"].columns.model_fields_set == {"session"}
    assert again.fit_of("delta").integration == "laplace"


def test_resolved_anchors_the_cue_learners_parts(load, tmp_path):
    config = load(SMALL, "models.m.options.parts={utility: parts.py:prospect, bias: null}")
    parts = config.resolved()["models"]["m"]["options"]["parts"]
    assert parts == {"utility": str(tmp_path / "parts.py:prospect"), "bias": None}
    assert config.models["m"].options["parts"]["utility"] == "parts.py:prospect"


@pytest.mark.parametrize("written", ["p: [1, 0]", "options: {p: [1, 0]}"])
@pytest.mark.parametrize("key", ["task.p", "task.options.p"])
def test_a_tasks_option_is_overridden_wherever_it_was_written(load, written, key):
    assert load(SMALL.replace("name: t", f"name: t, {written}"), f"{key}=[0, 1]").task.options == {"p": [0, 1]}


def test_a_frame_passes_through_and_shows_as_a_placeholder():
    frame = pl.DataFrame({"a": [1, 2]})
    config = load_config(load_config({"data": {"path": frame}, "models": {"m": {"family": "f"}}}), ["seed=2"])
    assert config.data.path is frame
    assert config.resolved()["data"]["path"] == "<frame of 2 rows>"


def test_the_schema_admits_short_forms_and_holds_limits(load):
    schema = json_schema()
    jsonschema.validate(yaml.safe_load(STUDY), schema)
    jsonschema.validate(load(STUDY).resolved(), schema)
    limits = "recovery: {n_rep: 0}", "recovery: {require: {level: 1}}", "fit: {chains: 65}", "compare: {folds: 1}"
    for extra in ("sead: 1", *limits):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(SMALL + extra), schema)
    for section in (schema, *schema["$defs"].values()):
        assert all(field.get("description") or "$ref" in field for field in section["properties"].values())


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("no", "no"), ("010", 10), ("0x10", 16), ("1:30", "1:30"), ("1_000", "1_000"),
     ("2024-01-02", "2024-01-02"), ("TRUE", True), ("'1'", "1"), ("!!str 1", "1"), ("~", None)],
)  # fmt: skip
def test_scalars_follow_yaml_1_2(load, text, value):
    found = load(SMALL, f"task.x={text}").task.options["x"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_encodings_and_line_ends(load, encoding, end):
    assert load(STUDY.replace("\n", end).encode(encoding)).resolved() == load(STUDY).resolved()


def test_merges_and_overrides_leave_the_anchor_alone(load):
    text = "task: {name: t}\nmodels:\n  a: &a {family: f, parameters: {x: 1}}\n  b: {<<: *a, family: g}\n"
    models = load(text, "models.b.parameters.x=~ 1 + (1 | id)").models
    assert (models["a"].family, models["a"].parameters["x"].value) == ("f", 1)
    assert (models["b"].family, models["b"].parameters["x"].formula) == ("g", "~ 1 + (1 | id)")


def test_an_empty_heading_takes_the_defaults(load):
    assert load(SMALL + "fit:\n  # intervals: wald\n").fit == Fit()


def test_every_problem_is_listed_with_its_line(load):
    text = STUDY.replace("subject:", "subjet:").replace("1e-3", "true").replace("[0, 30]", "[30, 0]")
    assert refusal(load, text, "recovery.n_rep=0").splitlines() == [
        "--set: recovery.n_rep: cannot use 0. Write a number of at least 1.",
        "lab.yaml:3: data.columns.subjet: unknown key. Did you mean 'subject'?",
        "lab.yaml:13: models.delta.parameters.tau: cannot use true. Write a number.",
        "lab.yaml:15: models.delta.parameters.bias.bounds: 30 is not below 0. Write [lower, upper].",
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("models.m.parameters.a=~", "YAML reads a bare ~"),
        ("models.m.parameters.a=1 + x", "formula that starts with ~"),
        ("models.m.parameters.a=0,35", "cannot use '0,35'"),
        ("models.m.parameters.a=.nan", "finite number"),
        ("models.m.parameters.a={value: 1, tie: b}", "value and tie exclude each other"),
        ("models.m.truth.a.sd=-1", "at least 0"),
        ("models.m.truth_cor=[[a, b, 1.5]]", "at most 1"),
        ("models.m.options.x=.inf", "finite numbers"),
        ("models.n.options.x=1", "models.n.family: this key is required"),
        ("fit.intervals=exact", "Write 'auto', 'wald', 'profile' or 'bootstrap'"),
        ("simulate.n_sim=1e9", "at most 1,000,000"),
        ("seed=1.5", "whole number"),
        ("task=", "Add `data`"),
        ("data={path: a, choices: [a, a]}", "different labels"),
        ("data={path: a, choices: [0, 1], missing: [0]}", "0 is in `choices` and in `missing`"),
        ("data={path: a, columns: {reward: [a, a]}}", "different ones"),
        ("data.path=3", "a file, a glob"),
        ("task.name.x=1", "Set task.name whole"),
        ("seed", "key.path=value"),
        ("seed=[1", "not valid YAML"),
    ],
)
def test_bad_overrides_blame_set(load, override, message):
    text = refusal(load, SMALL, override)
    assert text.startswith("--set: ")
    assert message in text


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(SMALL + "seed: 1\nseed: 2", "lab.yaml:4: seed: repeats the key on line 3", id="repeat"),
        pytest.param(SMALL + "fit:\n\tmethod: x", "lab.yaml:4: not valid YAML", id="tab"),
        pytest.param(SMALL + "seed: !!python/name:os.getcwd", "lab.yaml:3: the tag", id="tag"),
        pytest.param(SMALL + "seed: \x01", "lab.yaml:3: a control character", id="control"),
        pytest.param("a: &a [*a]", "nested more than 20 deep", id="cycle"),
        pytest.param("a: &a {<<: *a}", "nested more than 20 deep", id="merge cycle"),
        pytest.param("- " * 2000, "nested more than 20 deep", id="deep"),
        pytest.param(LAUGHS, "more than 50,000 values", id="aliases"),
        pytest.param("#" * 300_000, "at most 256 KB", id="large"),
        pytest.param("", "this is not a config", id="empty"),
        pytest.param("task: {name: t}", "lab.yaml:1: models: this key is required", id="no models"),
    ],
)
def test_bad_files(load, text, message):
    assert message in refusal(load, text)


def test_a_missing_file(tmp_path):
    assert "cannot read the config" in refusal(load_config, tmp_path / "none.yaml")


@pytest.mark.parametrize(
    ("key", "start"),
    [
        (("models", "delta", "parameters", "tau"), "lab.yaml:13: models.delta.parameters.tau: "),
        (("data", "columns", "choice"), "lab.yaml:3: data.columns.choice: "),
        (("data", "join", 0, "by"), "lab.yaml:4: data.join.0.by: "),
        (("task", "options", "p"), "lab.yaml:19: task.p: "),
        (("data", "filter"), "--set: data.filter: "),
        ((), ""),
    ],
)
def test_locate(load, key, start):
    error = load(STUDY, "data.filter=a = 'b'").locate(InputError("wrong", key))
    assert (str(error), error.key) == (f"{start}wrong", ())


def test_validated_words_any_models_errors():
    class Options(BaseModel):
        model_config = ConfigDict(extra="forbid")
        rate: float = Field(default=0.5, gt=0)

    assert validated(Options, {"rate": 2}).rate == 2
    with pytest.raises(InputError, match="Did you mean 'rate'") as caught:
        validated(Options, {"rat": 1})
    assert caught.value.key == ("rat",)
    with pytest.raises(InputError, match=r"2 problems:\n  rate: cannot use 0\. Write a number above 0"):
        validated(Options, {"rate": 0, "x": 1})


KEYS = [
    "data", "data.path", "data.columns", "data.columns.reward", "data.choices", "data.missing", "data.join",
    "data.derive", "models", "models.m", "models.m.parameters.a", "models.m.truth.a", "models.m.truth_cor",
    "models.m.fit", "task", "task.options", "stages", "seed", "output",
]  # fmt: skip
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a~ 1", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["path", "a"]), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("key", KEYS)
@given(value=VALUES)
def test_any_value_is_refused_or_round_trips(key, value):
    base = yaml.safe_load(SMALL) | {"data": {"path": "a.csv"}}
    try:
        resolved = load_config(base, [f"{key}={json.dumps(value)}"]).resolved()
    except InputError:
        return
    assert load_config(resolved).resolved() == resolved


def test_importing_is_light():
    code = "import sys, rlpipe.config; assert not {'polars', 'numpy', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
