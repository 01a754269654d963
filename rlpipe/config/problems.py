"""Turn pydantic's complaints into sentences that say where the mistake is and how to mend it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rlpipe.config.fields import describe
from rlpipe.errors import InputError, Key, suggest

M = TypeVar("M", bound=BaseModel)

# What to write instead, by the start of pydantic's name for the error.
_EXPECTED = {
    "int_": "a whole number",
    "float_": "a number",
    "finite_number": "a finite number",
    "bool_": "true or false",
    "string_too_short": "some text, or remove the key",
    "string_": "text",
    "path_": "a path",
    "list_": "a list, as in [a, b]",
    "tuple_": "a list, as in [a, b]",
    "dict_": "`key: value` entries, indented under it",
    "model_": "`key: value` entries, indented under it",
    "greater_than_equal": "a number of at least {ge:,}",
    "greater_than": "a number above {gt:,}",
    "less_than_equal": "a number of at most {le:,}",
    "less_than": "a number below {lt:,}",
    "too_short": "at least {min_length} item(s)",
    "too_long": "at most {max_length} item(s)",
}


@dataclass(frozen=True)
class Origin:
    """Where a config came from, and where each of its keys was written."""

    file: Path | None = None
    folder: Path = field(default_factory=Path.cwd)
    lines: Mapping[Key, int] = field(default_factory=dict)
    overridden: tuple[Key, ...] = ()

    def blame(self, key: Key, message: str) -> str:
        if key[:2] == ("task", "options") and key[:3] not in self.lines:
            key = ("task", *key[2:])  # a task's options are usually written beside its name
        return ": ".join(part for part in (self._place(key), dotted(key), message) if part)

    def line(self, key: Key) -> int:
        """The line of the key, or of its nearest ancestor that is in the file."""
        return next((self.lines[key[:n]] for n in range(len(key), -1, -1) if key[:n] in self.lines), 1)

    def _place(self, key: Key) -> str:
        # An override also answers for the headings that it had to create.
        absent = [key[:n] for n in range(1, len(key) + 1) if key[:n] not in self.lines]
        for changed in self.overridden:
            created = any(changed[: len(part)] == part for part in (absent if self.file else absent[-1:]))
            if key[: len(changed)] == changed or created:
                return "--set"
        return f"{self.file}:{self.line(key)}" if self.file else ""


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def validated(model: type[M], values: Mapping[str, Any]) -> M:
    """Validate any pydantic model. The error's key is relative to `values`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        found = problems(model, values, error)
    if len(found) == 1:
        raise InputError(found[0][1], found[0][0])
    lines = "".join(f"\n  {Origin().blame(key, message)}" for key, message in found)
    raise InputError(f"{len(found)} problems:{lines}")


def problems(model: type[BaseModel], values: Any, error: ValidationError) -> list[tuple[Key, str]]:
    """One sentence for each key at fault."""
    found: dict[Key, str] = {}
    for details in error.errors():
        key = _written_part(details["loc"], values)
        if details["type"] == "missing" and isinstance(details["loc"][-1], str):
            key = (*key, details["loc"][-1])
        found.setdefault(key or details["loc"][:1], _sentence(model, details))
    return list(found.items())


def _written_part(location: Key, values: Any) -> Key:
    """Drop the steps of pydantic's location that name a union member or an expanded short form."""
    key: list[str | int] = []
    for step in location:
        in_list = isinstance(values, list | tuple) and isinstance(step, int) and step < len(values)
        if in_list or (isinstance(values, Mapping) and step in values):
            key.append(step)
            values = values[step]
    return tuple(key)


def _sentence(model: type[BaseModel], details: ErrorDetails) -> str:
    kind, context, location = details["type"], details.get("ctx", {}), details["loc"]
    if kind == "extra_forbidden":
        return f"unknown key. {suggest(str(location[-1]), _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return "this key is required. Add it." if isinstance(location[-1], str) else "too few items. Add one."
    if kind == "value_error":
        return str(context["error"])
    if kind in ("literal_error", "enum"):
        remedy = f"Write {context['expected']}"
    elif expected := next((text for start, text in _EXPECTED.items() if kind.startswith(start)), None):
        remedy = f"Write {expected.format(**context)}"
    else:
        remedy = details["msg"]
    return f"cannot use {describe(details['input'])}. {remedy}."


def _keys_at(annotation: Any, location: Key) -> list[str]:
    """The keys that are valid at a place inside a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {info.alias or name: info.annotation for name, info in annotation.model_fields.items()}
        return _keys_at(fields.get(str(location[0])), location[1:]) if location else list(fields)
    inside = location[1:] if get_origin(annotation) in (dict, list, tuple) else location
    return [key for member in get_args(annotation) for key in _keys_at(member, inside)]
