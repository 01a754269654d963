"""YAML to plain values, with the line of every key.

PyYAML only builds the node tree. Its own constructors follow YAML 1.1 (`1e-3` is text, `no` is false, `010`
is 8), let a repeated key win silently and forget line numbers.
"""

import re
from collections.abc import Callable
from typing import Any

import yaml

from rlpipe.config.problems import dotted
from rlpipe.errors import InputError, Key

MAX_DEPTH = 20
MAX_VALUES = 50_000  # counted with aliases expanded

_PLAIN, _CORE = "plain", "tag:yaml.org,2002:"
_TYPED = {_PLAIN, *(_CORE + name for name in ("null", "bool", "int", "float"))}
_TAGS = _TYPED | {_CORE + name for name in ("str", "seq", "map")}
_SCALARS: dict[str, Callable[[str], Any]] = {
    r"|~|null|Null|NULL": lambda _: None,
    r"true|True|TRUE|false|False|FALSE": lambda text: text.lower() == "true",
    r"[-+]?[0-9]{1,100}": int,
    r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}": lambda text: int(text, 0),
    r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?": float,
    r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)": lambda text: float(text.replace(".", "")),
}
_TOO_DEEP = f"entries are nested more than {MAX_DEPTH} deep. Remove the nesting, or an alias to itself."
_BACKSLASH = (
    "between double quotes, a backslash starts an escape code. Put single quotes round a Windows path or a pattern, "
    "as in 'C:\\Users\\me\\trials.csv'."
)
_PATH = re.compile(r"^[A-Za-z]:|\.[A-Za-z]\w{1,6}(:\w+)?$")


class _Loader(yaml.BaseLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return _PLAIN if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)


def parse(text: str, place: Callable[[int], str]) -> tuple[Any, dict[Key, int]]:
    """The document's values and each key's line. `place` names a line in messages."""
    try:
        root = yaml.compose(text, _Loader)
    except RecursionError:
        raise InputError(f"{place(1)}: {_TOO_DEEP}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        since = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f" ({error.context}{since})" if error.context else ""
        if "escape" in str(error.problem):
            raise InputError(f"{place(line)}: {_BACKSLASH}") from None
        raise InputError(
            f"{place(line)}: not valid YAML: {error.problem}{context}. Indent with spaces, close brackets "
            "and quotes, and put quotes round text that holds ': ' or starts with a symbol."
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{place(line)}: a control character is not valid YAML. Delete it.") from None
    builder = _Builder(place)
    return (builder.value(root, (), 0) if root else None), builder.lines


class _Builder:
    def __init__(self, place: Callable[[int], str]) -> None:
        self.place = place
        self.lines: dict[Key, int] = {}
        self.n_values = 0

    def value(self, node: yaml.Node, key: Key, depth: int) -> Any:
        self._admit(node, depth)
        self.lines.setdefault(key, _line(node))
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, key, depth)
            self.lines |= {(*key, name): line for name, (line, _) in entries.items()}
            return {name: self.value(item, (*key, name), depth + 1) for name, (_, item) in entries.items()}
        if getattr(node, "style", None) == '"' and not node.value.isprintable() and _PATH.search(node.value):
            raise self._refusal(node, _BACKSLASH)  # as in "data\trials.csv", which holds a tab
        if node.tag in _TYPED:
            for pattern, convert in _SCALARS.items():
                if re.fullmatch(pattern, node.value):
                    return convert(node.value)
        return node.value

    def _entries(self, node: yaml.Node, key: Key, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        """A mapping's lines and nodes by name. Its own entries beat merged ones, and earlier merges later."""
        if not isinstance(node, yaml.MappingNode):
            raise self._refusal(node, "`<<` merges only mappings. Write `<<: *name`.")
        own: dict[str, tuple[int, yaml.Node]] = {}
        for name, item in node.value:
            self._admit(name, depth)
            if not isinstance(name, yaml.ScalarNode):
                raise self._refusal(name, "a key must be a plain name. Remove the extra brackets.")
            if name.value in own:
                where = dotted((*key, name.value))
                raise self._refusal(name, f"{where}: repeats the key on line {own[name.value][0]}. Keep one.")
            own[name.value] = (_line(name), item)
        merged: dict[str, tuple[int, yaml.Node]] = {}
        if "<<" in own:
            _, item = own.pop("<<")
            for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                self._admit(source, depth)
                entries = self._entries(source, key, depth + 1)
                merged |= {name: entry for name, entry in entries.items() if name not in merged}
        return merged | own

    def _admit(self, node: yaml.Node, depth: int) -> None:
        self.n_values += 1
        if depth > MAX_DEPTH:
            raise self._refusal(node, _TOO_DEEP)
        if self.n_values > MAX_VALUES:
            raise self._refusal(node, f"more than {MAX_VALUES:,} values with aliases expanded. Use fewer.")
        if node.tag not in _TAGS:
            raise self._refusal(node, f"the tag '{node.tag}' is not allowed. Remove it, or quote the text.")

    def _refusal(self, node: yaml.Node, message: str) -> InputError:
        return InputError(f"{self.place(_line(node))}: {message}")


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1
