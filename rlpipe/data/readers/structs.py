"""Find the structs in a MATLAB file, however they are nested, and list their entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Fields = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Entry:
    """One element of a struct array, such as a session."""

    place: tuple[int, ...]
    """Its subscripts from 1, in each array on the way to it."""
    fields: Fields
    inherited: Fields
    """The single values of the structs around it, such as the subject's name."""


def structs_in(variables: dict[str, Any]) -> dict[str, list[Entry]]:
    """The entries of each struct, by a name such as `group.people`. The file's own variables are the struct ''."""
    found: dict[str, list[Entry]] = {}

    def visit(name: str, place: tuple[int, ...], members: dict[str, Any], inherited: Fields) -> None:
        fields = dict(_fields(members))
        found.setdefault(name, []).extend(_split_cells(Entry(place, fields, inherited)))
        single = {key: value for key, value in fields.items() if value.size == 1}
        for key in (key for key, value in members.items() if _is_struct(value)):
            around = inherited | {other: value for other, value in single.items() if not other.startswith(f"{key}.")}
            for subscripts, element in _elements(members[key]):
                visit(f"{name}.{key}".lstrip("."), place + subscripts, element, around)

    visit("", (), variables, {})
    return found


def _is_struct(value: Any) -> bool:
    """Tables count, as do cell arrays of either."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return any(map(_is_struct, value.flat))
    return hasattr(value, "columns") or (isinstance(value, np.ndarray) and value.dtype.names is not None)


def _elements(value: Any) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
    if hasattr(value, "columns"):
        yield (), {str(name): _table_column(cells) for name, cells in value.items()}
    elif _is_struct(value):
        for subscripts, element in _subscripted(value):
            if value.dtype.names:
                yield subscripts, {name: element[name] for name in value.dtype.names}
            else:
                yield from ((subscripts + inner, members) for inner, members in _elements(element))


def _table_column(cells: Any) -> NDArray[Any]:
    is_numeric = cells.to_numpy().dtype.kind in "biuf"
    return cells.to_numpy() if is_numeric else cells.to_numpy(object, na_value=None)


def _subscripted(array: NDArray[Any]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Row by row, which keeps a subject's sessions together."""
    array = array.squeeze()
    return ((tuple(k + 1 for k in index), array[index]) for index in np.ndindex(array.shape))


def _fields(members: dict[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Those of a lone struct within are named as in `info.age`."""
    for name, value in members.items():
        if not _is_struct(value):
            yield name, np.asarray(value).squeeze()
        elif isinstance(value, np.ndarray) and value.size == 1:
            for subscripts, inner in _elements(value):
                yield from ((f"{name}.{key}", field) for key, field in _fields(inner) if not subscripts)


def _split_cells(entry: Entry) -> Iterator[Entry]:
    """A struct of cell arrays has an entry for each cell."""
    cells = (value for value in entry.fields.values() if value.dtype == object and value.ndim)
    shape = next((value.shape for value in cells if any(np.size(cell) > 1 for cell in value.flat)), None)
    if shape is None:
        yield entry
        return
    single = {name: value for name, value in entry.fields.items() if not value.ndim}
    for index in np.ndindex(shape):
        own = {
            name: np.asarray(value[index[: value.ndim]]).squeeze()
            for name, value in entry.fields.items()
            if value.ndim and value.shape[: len(shape)] == shape[: value.ndim]
        }
        yield Entry(entry.place + tuple(k + 1 for k in index), single | own, entry.inherited)
