"""From a file or mapping, and `--set` overrides, to a checked config."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rlpipe.config.fields import describe
from rlpipe.config.parse import parse
from rlpipe.config.problems import Origin, dotted, problems
from rlpipe.config.study import Config, TaskConfig
from rlpipe.config.text import decode
from rlpipe.errors import InputError, Key

MAX_BYTES = 256 * 1024


def load_config(source: str | Path | Mapping[str, Any] | Config, overrides: Sequence[str] = ()) -> Config:
    """Read and check a config. Each override is `key.path=value`, with the value in YAML."""
    values: Any
    if isinstance(source, Config):
        values, origin = _written(source), source._origin
    elif isinstance(source, Mapping):
        values, origin = source, Origin()
    else:
        values, origin = _read(Path(source).expanduser())
    for override in overrides:
        key, value = _parse_override(override)
        key = _where_written(key, values)
        values = _with(values, key, value)
        origin = replace(origin, overridden=(*origin.overridden, key))
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        found = sorted(problems(Config, values, error), key=lambda problem: origin.line(problem[0]))
        raise InputError("\n".join(origin.blame(*problem) for problem in found)) from None
    config._origin = origin
    return config


def _read(file: Path) -> tuple[dict[str, Any], Origin]:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: cannot read the config: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{file}: a config is at most {MAX_BYTES // 1024} KB. Is this the data file?")
    values, lines = parse(decode(raw, str(file)), lambda line: f"{file}:{line}")
    if not isinstance(values, dict):
        raise InputError(f"{file}:1: this is not a config. Write a YAML file with `data:` and `models:`.")
    return values, Origin(file, file.absolute().parent, lines)


def _parse_override(override: str) -> tuple[Key, Any]:
    path, equals, text = override.partition("=")
    steps = path.strip().split(".")
    if not equals or not all(steps):
        raise InputError(f"--set: cannot use {describe(override)}. Write key.path=value, as in seed=2.")
    value, _ = parse(text, lambda _: f"--set: {path}")
    return tuple(int(step) if step.isdecimal() else step for step in steps), value


def _where_written(key: Key, values: Mapping[str, Any]) -> Key:
    """A task's option beside its name beats the one under `options`, so that is the one to change."""
    task = values.get("task")
    beside_name = task.keys() - TaskConfig.model_fields.keys() if isinstance(task, Mapping) else set()
    if key[:2] == ("task", "options") and len(key) > 2 and key[2] in beside_name:
        return ("task", *key[2:])
    return key


def _written(section: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in section if name in section.model_fields_set}


def _with(values: Any, key: Key, value: Any, depth: int = 0) -> Any:
    """A copy of `values` with one entry replaced."""
    if depth == len(key):
        return value
    step = key[depth]
    if isinstance(values, BaseModel):
        values = _written(values)
    if values is None or isinstance(values, Mapping):
        entries = dict(values or {})
        return entries | {str(step): _with(entries.get(str(step)), key, value, depth + 1)}
    if isinstance(values, list | tuple) and isinstance(step, int) and step < len(values):
        return [*values[:step], _with(values[step], key, value, depth + 1), *values[step + 1 :]]
    parent = dotted(key[:depth])
    raise InputError(
        f"--set: {dotted(key)}: {parent} is {describe(values)}, with no entry '{step}'. Set {parent} whole."
    )
