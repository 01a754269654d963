"""From a path, glob, list or frame to one table that remembers where each row came from."""

import glob
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from rlpipe.config.data import is_frame
from rlpipe.config.fields import listed
from rlpipe.data.cells import tidied, widened
from rlpipe.data.messages import PROVENANCE, Problems, reason, some
from rlpipe.data.names import Expected, matching, squash
from rlpipe.data.readers.formats import read_file
from rlpipe.data.readers.frames import from_pandas
from rlpipe.errors import InputError, suggest


@dataclass(frozen=True)
class Source:
    frame: pl.DataFrame
    digest: str
    untyped: frozenset[str]
    """Columns still in text because their format has no types."""


def read(source: Any, folder: Path, expected: Expected) -> Source:
    if is_frame(source):
        frame = _from_memory(source)
        plain = ~(pl.selectors.nested() | pl.selectors.binary() | pl.selectors.object() | pl.selectors.duration())
        digest = hashlib.sha256(frame.select(plain).write_csv().encode())
        return Source(_stamped(frame, None), digest.hexdigest(), frozenset())
    frames, untyped, digest, problems = {}, set[str](), hashlib.sha256(), Problems()
    for file, path in _expand(listed(source), folder).items():
        with problems.noted():
            frame, has_types, raw = read_file(path, file, expected)
            digest.update(os.fsencode(file) + hashlib.sha256(raw).digest())
            frames[file] = _stamped(frame, file)
            untyped.update(() if has_types else frame.columns)
    problems.raise_any()
    return Source(_stacked(frames, expected), digest.hexdigest(), frozenset(untyped - set(PROVENANCE)))


def _expand(patterns: list[str], folder: Path) -> dict[str, Path]:
    """Files by their path below the folder that they share. A glob's are in natural order: 2 before 10."""
    paths: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        names = [pattern] if os.path.exists(folder / pattern) else glob.glob(pattern, root_dir=folder, recursive=True)
        # Excel leaves a lock file named ~$... beside an open workbook.
        found = [folder / name for name in names if (folder / name).is_file() and "~$" not in Path(name).name]
        if not found:
            raise InputError(_not_found(folder / pattern))
        paths += sorted((Path(os.path.abspath(path)) for path in found), key=_natural)
    try:
        root = os.path.commonpath([path.parent for path in paths])
    except ValueError:  # on Windows, two drives share no folder
        return {path.as_posix(): path for path in paths}
    return {path.relative_to(root).as_posix(): path for path in paths}


def _natural(path: Path) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _not_found(path: Path) -> str:
    if os.path.isdir(path):
        return f"{path} is a folder. Name its files with a glob, as in {path.name}/*.csv."
    beside = [Path(name).name for name in glob.glob("*.*", root_dir=path.parent)]
    offer = f" {suggest(path.name, sorted(beside))}" if beside else ""
    return f"no file matches {path}. Paths are relative to the config.{offer}"


def _from_memory(frame: Any) -> pl.DataFrame:
    try:
        return tidied(frame if isinstance(frame, pl.DataFrame) else from_pandas(frame))
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise InputError(f"cannot use the frame: {reason(error)}. Keep only columns of plain values.") from error


def _stamped(frame: pl.DataFrame, file: str | None) -> pl.DataFrame:
    if frame.is_empty():
        raise InputError(f"{file or 'the frame'} has no rows under its header. Leave it out, or add trials.")
    line = pl.col("_line") if "_line" in frame.columns else pl.lit(None, pl.Int64)
    stamps = {"_file": pl.lit(file, pl.String), "_row": pl.int_range(1, pl.len() + 1), "_line": line}
    return widened(frame.select(pl.exclude(PROVENANCE), **stamps))


def _stacked(frames: dict[str, pl.DataFrame], expected: Expected) -> pl.DataFrame:
    """One frame, with each column spelled as in the first file that has it."""
    names: list[str] = []
    for file, frame in frames.items():
        others = [name for name in names if name not in frame.columns]
        respelled = {new: old[0] for new in frame.columns if new not in names and (old := matching(new, others))}
        frames[file] = frame.rename(respelled)
        names += [name for name in frames[file].columns if name not in names]
    for name in names:
        lacking = [file for file, frame in frames.items() if name not in frame.columns]
        if lacking and squash(name) in expected.roles:
            raise InputError(
                f"column '{name}' is in some files but not in {some(lacking)}. Add it, or leave those out."
            )
    try:
        return pl.concat(frames.values(), how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the files' columns differ in type: {reason(error)}. Save them alike.") from None
