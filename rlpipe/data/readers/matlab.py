"""MATLAB structs and tables. An entry, such as one session, has vectors over its trials and scalars for them all."""

import io
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rlpipe.data.messages import some
from rlpipe.data.names import Expected, squash
from rlpipe.data.readers.structs import Entry, structs_in
from rlpipe.errors import InputError, suggest

VERSION_7_3 = (b"\0\2IM", b"\2\0MI")  # in either byte order
LONGER_THAN_A_WORD = 12  # letters


def read_matlab(raw: bytes, path: Path, file: str, expected: Expected) -> pl.DataFrame:
    variables = {name: value for name, value in _load(raw, path).items() if not name.startswith("__")}
    entries = _chosen(structs_in(variables), file, expected)
    tables: list[dict[str, pl.Series]] = []
    for number, entry in enumerate(entries, 1):
        if any(value.size for value in entry.fields.values()):  # MATLAB fills the gaps of an array with empty entries
            tables.append(_columns(entry, number, f"{file}, entry {number}", expected))
    # A field that misfits in one entry goes from all: blanks there would pass for missed trials.
    names = [name for name in tables[0] if all(name in table for table in tables)] if tables else []
    if all(name.startswith("_entry") for name in names):
        raise InputError(f"{file} holds no trials. Save a table, or a struct with a vector for each column.")
    return pl.concat([pl.DataFrame({name: table[name] for name in names}) for table in tables], how="vertical_relaxed")


def _load(raw: bytes, path: Path) -> dict[str, Any]:
    """SciPy reads neither version 7.3 nor objects such as tables and strings, whose place the header gives."""
    if raw[124:128] not in VERSION_7_3 and not raw[116:124].strip(b"\0 "):
        from scipy.io import loadmat

        return loadmat(io.BytesIO(raw))
    with warnings.catch_warnings(action="ignore"):  # of pandas' options, and of each object that it cannot open
        from matio import load_from_mat

        return load_from_mat(path)


def _chosen(structs: dict[str, list[Entry]], file: str, expected: Expected) -> list[Entry]:
    """The struct named, or else the one that holds the config's columns."""
    if expected.sheet:
        if expected.sheet not in structs:
            raise InputError(
                f"{file} has no struct '{expected.sheet}'. {suggest(expected.sheet, filter(None, structs))}"
            )
        return structs[expected.sheet]

    def score(entries: list[Entry]) -> int:
        """How many of them it has that could vary from trial to trial."""
        names = {name for entry in entries for name, value in entry.fields.items() if value.size > 1 or entry.place}
        return len(set(map(squash, names)) & (expected.names - expected.labels))

    scores = {name: score(entries) for name, entries in structs.items()}
    best = [name for name in scores if scores[name] == max(scores.values())]
    if not scores[best[0]]:
        best = [name for name in best if name and "." not in name] or [""]
    if len(best) > 1 and best[0]:
        raise InputError(f"{file} holds the structs {some(best)}. Name one as `sheet`.")
    return structs[best[0]]


def _columns(entry: Entry, number: int, where: str, expected: Expected) -> dict[str, pl.Series]:
    """The fields that are scalars or have a value for each trial. A matrix gives `name_1`, `name_2`..."""
    fields = {name: value for name, value in (entry.inherited | entry.fields).items() if value.dtype.kind in "biufUTO"}
    roles = [name for name in fields if squash(name) in expected.roles]
    n = _count_trials(fields, expected)
    fields = {name: _letters(name, value, n, expected) for name, value in fields.items()}
    n = _count_trials(fields, expected)
    subscripts = {f"_entry_{k}": index for k, index in enumerate(entry.place, 1) if len(entry.place) > 1}
    fields |= {name: np.array(index) for name, index in ({"_entry": number} | subscripts).items()}
    columns = {}
    for name, value in fields.items():
        if value.size <= 1:
            columns[name] = _series(value.ravel() if value.size else np.array([None])).new_from_index(0, n)
        elif value.shape == (n,):
            columns[name] = _series(value)
        elif value.ndim == 2 and n in value.shape:
            vectors = value.T if len(value) == n else value
            columns |= {f"{name}_{k}": _series(vector) for k, vector in enumerate(vectors, 1)}
        elif value.ndim == 1 and n == 1:
            columns |= {f"{name}_{k + 1}": _series(value[k : k + 1]) for k in range(len(value))}
    if misfits := [name for name in roles if name not in columns]:
        raise InputError(
            f"{where}: {some(misfits)} has neither one value nor one for each trial. "
            "Make the fields vectors of the same length."
        )
    return columns


def _count_trials(fields: dict[str, NDArray[Any]], expected: Expected) -> int:
    lengths = {name: len(value) if value.ndim else 1 for name, value in fields.items()}
    named = [length for name, length in lengths.items() if squash(name) in expected.names]
    vectors = Counter(length for length in lengths.values() if length > 1)
    return max(named) if named else max(vectors, key=lambda length: (vectors[length], length), default=1)


def _letters(name: str, value: NDArray[Any], n_trials: int, expected: Expected) -> NDArray[Any]:
    """MATLAB stores a letter for each trial just as it stores a word, so only its length and use can tell."""
    if value.dtype.kind != "U" or value.ndim or squash(name) in expected.labels:
        return value
    text, is_named = str(value), squash(name) in expected.names
    repetitive = len(text) > max(LONGER_THAN_A_WORD, 3 * len(set(text)))
    return np.array(list(text)) if sum((len(text) == n_trials, is_named, repetitive)) >= 2 else value


def _series(values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind in "biuf":
        return pl.Series(values.tolist())
    cells = [cell.item() if isinstance(cell, np.ndarray | np.generic) and cell.size == 1 else cell for cell in values]
    # What is no single value shows as text, since a blank would pass for a missed trial.
    plain = [cell if cell is None or np.isscalar(cell) else str(cell) if np.size(cell) else None for cell in cells]
    return pl.Series(plain, strict=False)
