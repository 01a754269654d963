"""A first config for a data file."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlpipe.config import Columns, load_config
from rlpipe.data import load_table
from rlpipe.data.usual_names import TELLING
from rlpipe.errors import InputError
from rlpipe.families import FAMILIES
from rlpipe.pipeline import validate
from rlpipe.pipeline.starter.proposal import Proposal
from rlpipe.wording import printable

MEANINGS = {
    "trial": "orders the rows",
    "session": "learned values restart in each",
    "reward": "what was received, or a list of what each option would pay",
    "shown": "what each slot holds",
    "choices": "the labels, in the order of the options",
    "layout": "that package's column names and coding",
}
MODEL_MEANINGS = {
    "family": "a model to start from; `rlpipe families` lists the others",
    "session": "so values carry across",
}
ENDING = """\
    # Each parameter varies by subject. To test an effect, or to fix a value:
    # parameters:
    #   {parameter}: ~ condition + (1 | subject)

fit:
  method: {method}  # hierarchical fits all subjects together; mle and map fit each alone
"""
NO_SCHEDULE = """
# These data do not say what other choices would have paid. For replay and recovery, describe the task, as in:
# task: {{name: {task}}}
"""


@dataclass(frozen=True)
class Starter:
    path: Path
    text: str
    doubts: list[str]
    """The guesses that the data could not confirm. They are marked CHECK in the file."""


def init(
    data: str | Path | Sequence[str | Path],
    out: str | Path = "study.yaml",
    family: str | None = None,
    overrides: Sequence[str] = (),
) -> Starter:
    """Write a config for a file, glob or list of them, once it has passed `validate`. Nothing is overwritten.

    `overrides` settle what the data cannot, each as `data.key=value`.
    """
    out, files = Path(out), [os.path.expanduser(path) for path in ([data] if isinstance(data, str | Path) else data)]
    if os.path.lexists(out):
        raise InputError(f"{out} exists already. Move it, or choose another --out.")
    if others := [entry for entry in overrides if not entry.startswith("data.") or entry.startswith("data.path")]:
        raise InputError(f"cannot use '{others[0]}' here. Set only how the data are read, and edit the rest later.")
    given = load_config({"data": {"path": files}, "models": {"m": {"family": "unknown"}}}, overrides).data
    assert given
    proposal = Proposal(load_table(given, Path(), TELLING).frame, given, family)
    name = re.split(r"[:/]", proposal.family)[-1]
    method = "hierarchical" if proposal.n_subjects > 1 else "mle"
    config = {"data": {"path": files} | proposal.data, "models": {name: {"family": proposal.family} | proposal.model}}
    try:
        run = validate(config | {"fit": {"method": method}}, save=False).run
    except InputError as error:
        tried = f"the family {proposal.family} with the columns {_yaml(proposal.columns)}"
        raise InputError(f"{tried} does not work. Mend the file, or use --set data.KEY=VALUE.\n{error}") from None

    about = run["models"][name]
    if n_idle := about["n_subjects_unscored"]:
        proposal.doubts["subject"] = f"{n_idle:,} subject(s) never respond. If that is a row of totals, filter it out"
    paths = [_seen_from(out, file) for file in files]
    entries = {"path": paths if len(paths) > 1 else paths[0]} | proposal.data
    entries["columns"] = {role: proposal.columns[role] for role in Columns.model_fields if role in proposal.columns}
    for join in proposal.data.get("join", ()):
        join["path"] = _seen_from(out, join["path"])
    comments = MEANINGS | {key: f"CHECK: {doubt}" for key, doubt in proposal.doubts.items()}
    written = _seen_from(out, proposal.family) if ".py:" in proposal.family else proposal.family
    lines = [
        f"# {about['n_subjects']:,} subject(s), {about['n_trials']:,} trials, {about['n_missed']:,} of them missed.",
        "# `rlpipe validate` shows how this config reads them, and `rlpipe run` writes a report.\n",
        *_lines({"data": entries}, comments),
        "",
        *_lines({"models": {name: {"family": written} | proposal.model}}, MODEL_MEANINGS),
        ENDING.format(parameter=next(iter(about["parameters"]), "alpha"), method=method),
    ]
    text = "\n".join(lines)
    if "simulate" in run["skipped"]:
        text += NO_SCHEDULE.format(task=_task_of(proposal.family))
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    return Starter(out, text, list(proposal.doubts.values()))


def _task_of(family: str) -> str:
    task = FAMILIES[family].task if family in FAMILIES else "bandit2arm"
    return f"{task}, p: [0.7, 0.3]" if task == "bandit2arm" else task


def _seen_from(config: Path, path: Any) -> Any:
    if isinstance(path, list):
        return [_seen_from(config, one) for one in path]
    try:
        return path if os.path.isabs(path) else Path(os.path.relpath(path, config.parent.resolve())).as_posix()
    except ValueError:  # on Windows, no relative path leads to another drive
        return Path(path).absolute().as_posix()


def _lines(entries: Mapping[str, Any], comments: Mapping[str, str], indent: str = "") -> Iterator[str]:
    for key, value in entries.items():
        comment = f"  # {printable(comments[key])}" if key in comments else ""
        if isinstance(value, dict) and value:
            yield f"{indent}{_yaml(key)}:{comment}"
            yield from _lines(value, {} if key == "derive" else comments, indent + "  ")
        else:
            yield f"{indent}{_yaml(key)}: {_yaml(value)}{comment}"


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    is_plain = isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)$)(\.\./|[A-Za-z_/])[\w./-]*", value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)
