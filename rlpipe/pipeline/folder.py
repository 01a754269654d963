"""The results folder. A run changes it all at once at its end, or not at all.

New files are written to a draft beside the old. Renaming the draft commits the run; moving its files into
place can then be repeated safely, and the next run does so if this one was killed halfway.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from rlpipe.errors import InputError
from rlpipe.results import TABLES, Frame, Results

FORMAT_VERSION = 1
RECORD = "run.json"
ROWS_AT_ONCE = 50_000
DRAFT, COMMITTED, LOCK = ".rlpipe-draft", ".rlpipe-committed", ".rlpipe-lock"
STALE = "stale"
"""Where results go that no longer match the config, and that the run did not replace."""

Files = dict[str, Frame | bytes]


def open_results(folder: str | Path) -> Results:
    """The results that an earlier run wrote."""
    folder = Path(folder)
    if (folder / COMMITTED).exists():
        with locked(folder):  # which finishes the move
            pass
    record = read_record(folder)
    if not record:
        raise InputError(f"{folder}: there is no {RECORD} here. Name a folder that rlpipe wrote results to.")
    paths = (folder / name for name in _files(record) if name.endswith(".parquet"))
    return Results(record, {path.stem: partial(_scan, path, _stamp(path)) for path in paths}, folder)


def _scan(path: Path, stamp: tuple[int, int] | None) -> pl.LazyFrame:
    """Tables are read when they are asked for, by when a later run may have put its own in their place."""
    if stamp is None or _stamp(path) != stamp:
        raise InputError(f"{path} is missing, or has been replaced since these results were opened. Open them again.")
    return pl.scan_parquet(path, glob=False)


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def snapshot(folder: Path, names: Iterable[str]) -> Results | None:
    """Some tables, read without the lock. None if they are not there, or if a run changed them meanwhile."""
    record, paths = read_record(folder), {name: folder / f"{name}.parquet" for name in names}
    try:
        tables = {name: pl.read_parquet(path, glob=False).clone for name, path in paths.items()}
    except OSError:
        return None
    steady = not (folder / COMMITTED).exists() and read_record(folder) == record
    return Results(record, tables, folder) if record and steady else None


def read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).exists():
        return {}
    try:
        record = json.loads((folder / RECORD).read_bytes())
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / RECORD}: rlpipe did not write this. Move it, or choose another --out.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{folder}: a newer rlpipe wrote these results. Upgrade, or choose another --out.")
    return record


@contextmanager
def locked(folder: Path) -> Iterator[dict[str, Any]]:
    """Keep other runs out of the folder, and give its record."""
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder}: another run is writing here. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}. Choose another --out.") from None
    try:
        _settle(folder)
        record = read_record(folder)
        _refuse_to_overwrite(folder, record, [f"{name}.parquet" for names in TABLES.values() for name in names])
        yield record
    finally:
        shutil.rmtree(folder / DRAFT, ignore_errors=True)
        lock.release()


def commit(folder: Path, record: Mapping[str, Any], files: Files) -> None:
    """Make the folder hold what `record` lists. Those of its files that are not in `files` are there already."""
    _refuse_to_overwrite(folder, read_record(folder), list(files))
    shutil.rmtree(folder / DRAFT, ignore_errors=True)
    for name, content in {**files, RECORD: json.dumps(record, indent=2).encode()}.items():
        (path := folder / DRAFT / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.LazyFrame):
            content.sink_parquet(path, row_group_size=ROWS_AT_ONCE)
        elif isinstance(content, pl.DataFrame):
            content.write_parquet(path)
        else:
            path.write_bytes(content)
    (folder / DRAFT).rename(folder / COMMITTED)
    try:
        _settle(folder)
    except KeyboardInterrupt:
        _settle(folder)
        raise


def _settle(folder: Path) -> None:
    new = folder / COMMITTED
    if (new / RECORD).exists():
        kept = _files(read_record(new))
        old = [name for name in _files(read_record(folder)) if name not in kept and (folder / name).exists()]
        for name in old:
            _move(folder / name, folder / STALE / name)
        for name in kept:
            if (new / name).exists():
                _move(new / name, folder / name)
        _move(new / RECORD, folder / RECORD)
    shutil.rmtree(new, ignore_errors=True)


def _files(record: Mapping[str, Any]) -> list[str]:
    names = (name for stage in record.get("stages", {}).values() for name in stage["files"])
    return [name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts]


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _refuse_to_overwrite(folder: Path, record: Mapping[str, Any], names: list[str]) -> None:
    for name in sorted(set(names) - set(_files(record))):
        if (folder / name).exists():
            raise InputError(f"{folder / name}: rlpipe did not write this. Move it, or choose another --out.")
