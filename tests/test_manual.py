"""The manual's examples run, and its references name every key, command, table and column."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from support import COLUMNS, simulated_learners
from typer.testing import CliRunner

import rlpipe
from rlpipe.cli import app
from rlpipe.config import json_schema, load_config
from rlpipe.config.parse import parse
from rlpipe.families import FAMILIES
from rlpipe.results import DECLARED

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
PAGE_OF_SECTION = {
    "config": "Config ModelConfig ParameterConfig Fit Report",
    "data": "Data Columns Join",
    "tasks": "TaskConfig Factor Covariate",
    "comparison": "Compare",
    "replay": "Simulate",
    "recovery": "Recovery Sweep Truth",
    "ci": "Require",
}


def text_of(page):
    return PAGES[page].read_text("utf-8")


def examples(page, kinds="sh|yaml|python"):
    return re.findall(rf"```({kinds})\n(.*?)```", text_of(page), re.DOTALL)


def follow(page, *more):
    """As a reader would: save each config as study.yaml, and run each command and script."""
    for kind, code in examples(page):
        if kind == "yaml":
            Path("study.yaml").write_text(code)
        elif kind == "python":
            exec(code, {})
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines() if kind == "sh"):
            if program == "rlpipe":
                result = CliRunner().invoke(app, [*words, *more], catch_exceptions=False)
                assert result.exit_code == 0, result.output


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def choices():
    frame = simulated_learners(12, 60).drop("session")
    frame.with_columns(group=frame["id"] % 2).write_csv("choices.csv")
    frame.select("choice", subjID="id", outcome="pay1").write_csv("bandit2arm_exampleData.txt", separator="\t")


def test_the_tutorial():
    shutil.copytree(ROOT / "configs/tutorial", ".", dirs_exist_ok=True)
    follow("tutorial")
    contrast = rlpipe.open_results("results/study").contrasts.row(0, named=True)
    quoted = "is {natural:.2f} in the learning rate, with an interval from {natural_lower:.2f} to {natural_upper:.2f}"
    assert quoted.format(**contrast) in " ".join(text_of("tutorial").split())
    page = Path("results/study/report.html").read_text("utf-8")
    assert all(words in page for words in ("Subject 07, at their", "None clearly", "Can the models be told apart?"))
    assert "onset" in Path("results/study/export/regressors.csv").read_text().partition("\n")[0]


def test_the_readme(choices, monkeypatch):
    page = text_of("README").replace("--n-rep 200", "--n-rep 2")
    monkeypatch.setitem(PAGES, "README", Path("README.md"))
    PAGES["README"].write_text(page, "utf-8")
    follow("README", "--set", "recovery.n_rep=2", "--set", "simulate.n_sim=2", "--threads", "1")
    assert Path("results/study/report.html").exists() and Path("results/bandit2arm_dual/coverage.parquet").exists()
    assert f"{len(FAMILIES)} [built-in models]" in page


def test_the_configs_for_other_packages_and_the_python_call(choices):
    for _, code in examples("migrating"):
        Path("study.yaml").write_text(code)
        assert rlpipe.validate("study.yaml").run["models"]["delta"]["n_subjects"] == 12
    shutil.copytree(ROOT / "configs", "configs")
    follow("commands")


@pytest.mark.parametrize("page", PAGES)
def test_every_fragment_of_a_config_is_valid(page):
    model = {"family": "bandit2arm_delta"}
    for _, code in examples(page, "yaml"):
        keys, _ = parse(code, str)
        keys = {"models": {"m": model | keys}} if "parameters" in keys else keys
        load_config({"task": {"name": "reversal"}, "models": {"m": model}} | keys)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", text_of(page))):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert page == "README" or f"docs/{page}.md" in text_of("README")


def test_every_config_key_is_on_its_page():
    schema = json_schema()
    sections = {"Config": schema, **schema["$defs"]}
    pages = {section: page for page, names in PAGE_OF_SECTION.items() for section in names.split()}
    assert pages.keys() == sections.keys()
    absent = [
        (section, key)
        for section, page in pages.items()
        for key in sections[section]["properties"]
        if not re.search(rf"`{key}`|\b{key}:", text_of(page))
    ]
    assert not absent


def test_every_command_and_option_is_documented():
    page = text_of("commands")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`rlpipe {name}" in page
        assert all(option.opts[0] in page for option in command.params if option.opts[0].startswith("--"))
    assert all(f"rlpipe.{name}" in page and callable(getattr(rlpipe, name)) for name in rlpipe.__all__)


def test_the_tables_have_the_columns_declared_and_no_others():
    delta = {"family": "bandit2arm_delta"}
    effect = delta | {"parameters": {"alpha": {"formula": "~ after_reversal", "prior": "beta(2, 2)"}}}
    common = {"task": {"name": "reversal", "n_subjects": 6, "n_trials": 40}, "models": {"m": effect}, "stages": ["fit"]}
    everything = {
        "models": {"m": delta, "pooled": delta | {"parameters": {"alpha": "~ 1"}}},
        "compare": {"criterion": "held_out", "folds": 2},
        "simulate": {"n_sim": 2},
        "recovery": {"n_rep": 3, "replay": True, "require": {"failures": 1}},
        "stages": ["fit", "simulate", "recovery"],
    }
    fits = [{"method": "map"}, {"method": "abc", "n_sim": 3000}, {"method": "bayes", "warmup": 50, "draws": 20}]
    seen = {}
    for changes in (everything, *({"fit": fit} for fit in fits)):
        results = rlpipe.run(common | changes, save=False, threads=1)
        for name in results.tables.keys() - {"trace", "simulations"}:  # their columns are the family's and the data's
            seen.setdefault(name, set()).update(results.scan(name).collect_schema())
    shared = {"model", "generating"}
    assert {name: own - shared for name, own in seen.items()} == {
        name: set(DECLARED[name].names) - shared for name in seen
    }


def test_no_column_of_a_fit_can_be_taken_by_fit_by(choices):
    data = {"path": "choices.csv", "derive": {"integration": "trial > 30"}, "columns": COLUMNS | {"session": None}}
    with pytest.raises(rlpipe.InputError, match="the results have their own column 'integration'"):
        rlpipe.fit({"data": data, "models": {"m": {"family": "bandit2arm_delta"}}, "fit": {"by": ["integration"]}})
