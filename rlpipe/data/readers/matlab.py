"""MATLAB structs. An entry, such as one session, has vectors over its trials and scalars for them all."""

import io
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from rlpipe.data.messages import some
from rlpipe.data.names import Expected, squash
from rlpipe.errors import InputError, suggest

_RESAVE = "Save a struct of vectors with `save(..., '-v7')`, or a table with `writetable`."


def read_matlab(raw: bytes, file: str, expected: Expected) -> pl.DataFrame:
    from scipy.io import loadmat

    if raw.startswith(b"MATLAB 7.3"):
        raise InputError(f"{file} is in MATLAB's version 7.3 format, which cannot be read. {_RESAVE}")
    contents = loadmat(io.BytesIO(raw), simplify_cells=True)
    variables = {name: value for name, value in contents.items() if not name.startswith("__")}
    entries = []
    for number, entry in enumerate(_entries(_struct(variables, file, expected)), 1):
        entries.append(_columns(entry, expected))
        if misfits := [name for name in entry if squash(name) in expected.roles and name not in entries[-1]]:
            raise InputError(
                f"{file}, entry {number}: {some(misfits)} has neither one value nor one for each trial. "
                "Make the fields vectors of the same length."
            )
    # A field that misfits in one entry goes from all: blanks there would pass for missed trials.
    names = [name for name in entries[0] if all(name in entry for entry in entries)] if entries else []
    if not names:
        raise InputError(f"{file} holds no struct of trials; `table` objects cannot be read. {_RESAVE}")
    frames = [
        pl.DataFrame({name: entry[name] for name in names}).with_columns(_entry=number)
        for number, entry in enumerate(entries, 1)
    ]
    return pl.concat(frames, how="vertical_relaxed")


def _is_struct(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and all(isinstance(v, dict) for v in value))


def _struct(variables: dict[str, Any], file: str, expected: Expected) -> Any:
    structs = [name for name, value in variables.items() if _is_struct(value)]
    if expected.sheet:
        if expected.sheet not in structs:
            raise InputError(f"{file} has no struct '{expected.sheet}'. {suggest(expected.sheet, structs)}")
        return variables[expected.sheet]
    if len(structs) > 1:
        raise InputError(f"{file} holds the structs {some(structs)}. Name one as `sheet`.")
    loose = {name: value for name, value in variables.items() if name not in structs}
    has_trials = any(squash(name) in expected.roles and np.size(value) > 1 for name, value in loose.items())
    return variables[structs[0]] if structs and not has_trials else loose


def _entries(struct: Any) -> list[dict[str, Any]]:
    """A struct array, a struct of cell arrays with one cell for each entry, or a single entry."""
    if isinstance(struct, list):
        return struct
    fields = {name: np.asarray(value) for name, value in struct.items() if not _is_struct(value)}
    nested = [v for v in fields.values() if v.dtype == object and v.ndim and any(np.size(x) > 1 for x in v)]
    if not nested:
        return [fields]
    n = len(nested[0])
    fields = {name: value for name, value in fields.items() if value.shape[:1] in ((), (n,))}
    return [{name: value[i] if value.ndim else value for name, value in fields.items()} for i in range(n)]


def _columns(entry: dict[str, Any], expected: Expected) -> dict[str, pl.Series]:
    """The fields that are scalars or have a value for each trial. A matrix gives `name_1`, `name_2`..."""
    fields = {name: np.asarray(value) for name, value in entry.items() if not _is_struct(value)}
    fields = {name: value for name, value in fields.items() if value.dtype.kind in "biufUO"}
    lengths = {name: len(value) if value.ndim else 1 for name, value in fields.items()}
    named = [length for name, length in lengths.items() if squash(name) in expected.names]
    vectors = Counter(length for length in lengths.values() if length > 1)
    n = max(named) if named else max(vectors, key=lambda length: (vectors[length], length), default=1)
    columns = {}
    for name, value in fields.items():
        if value.size <= 1:
            columns[name] = _series(value.ravel() if value.size else np.array([None])).new_from_index(0, n)
        elif value.shape == (n,):
            columns[name] = _series(value)
        elif value.ndim == 2 and len(value) == n:
            columns |= {f"{name}_{k}": _series(column) for k, column in enumerate(value.T, 1)}
        elif value.ndim == 1 and n == 1:
            columns |= {f"{name}_{k + 1}": _series(value[k : k + 1]) for k in range(len(value))}
    return columns


def _series(values: np.ndarray[Any, Any]) -> pl.Series:
    if values.dtype != object:
        return pl.Series(values.tolist())
    return pl.Series([v if isinstance(v, str | int | float) else None for v in values], strict=False)
