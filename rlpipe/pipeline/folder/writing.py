"""Change a results folder all at once or not at all, and destroy nothing that it holds.

New files are written to a draft beside the old. Renaming the draft commits the run; moving its files into
place can then be repeated safely, and the next run does so if this one was killed halfway.
"""

import errno
import json
import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from rlpipe.errors import InputError
from rlpipe.pipeline.folder.files import changing, digest, digest_of, move
from rlpipe.pipeline.folder.record import (
    RECORD,
    STALE,
    Record,
    is_table,
    listed_files,
    read_record,
    results_in,
    written_digest,
)
from rlpipe.results import DECLARED, Frame, Results

ROWS_AT_ONCE = 50_000
DRAFT, COMMITTED, LOCK = ".rlpipe-draft", ".rlpipe-committed", ".rlpipe-lock"
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)

Files = dict[str, Frame | bytes]

log = logging.getLogger(__name__)


def open_results(folder: str | Path) -> Results:
    """The results that an earlier run wrote."""
    folder = Path(folder)
    if (folder / COMMITTED).exists():
        with locked(folder):  # which finishes the move
            pass
    if not (record := read_record(folder)):
        raise InputError(f"{folder}: there is no {RECORD} here. Name a folder that rlpipe wrote results to.")
    return results_in(folder, record)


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
        cause = "this file system cannot lock files" if error.errno in NO_LOCKS else error.strerror
        raise InputError(f"{folder}: cannot write here: {cause}. Choose another --out.") from None
    try:
        _settle(folder)
        record = read_record(folder)
        own = listed_files(record)
        for name in (f"{table}.parquet" for table in DECLARED):
            if name not in own and (folder / name).exists():
                raise InputError(f"{folder / name}: rlpipe did not write this. Move it, or choose another --out.")
        yield record
    finally:
        shutil.rmtree(folder / DRAFT, ignore_errors=True)
        lock.release()


def commit(folder: Path, record: dict[str, Any], files: Files) -> set[str]:
    """Make the folder hold what `record` lists. Those of its files that are not in `files` are there already.

    The record gains the files' digests. Returns the stages of which earlier results were set aside.
    """
    before, draft = read_record(folder), folder / DRAFT
    names = {name: _free_name(folder, before, name, content) for name, content in files.items()}
    for entry in record["stages"].values():
        entry["files"] = [names.get(name, name) for name in entry["files"]]
    shutil.rmtree(draft, ignore_errors=True)
    for name, content in files.items():
        with changing(folder / name):
            _write(draft / names[name], content)
    record["digests"] = {name: digest(draft / name) or written_digest(before, name) for name in listed_files(record)}

    outgoing = _only(before, set(_outgoing(folder, before, record)))
    with changing(folder / RECORD):
        _write(draft / RECORD, _json(record))
        if outgoing["stages"]:
            _write(draft / STALE / RECORD, _json(outgoing))
    if outgoing["stages"]:
        _make_room(folder / STALE)
    draft.rename(folder / COMMITTED)
    try:
        _settle(folder)
    except KeyboardInterrupt:
        _settle(folder)
        raise
    return set(outgoing["stages"])


def _is_users(folder: Path, record: Record, name: str) -> bool:
    """Whether they made the file, or edited it. A table that has changed counts as damaged instead."""
    if is_table(name) or not (folder / name).exists():
        return False
    return name not in listed_files(record) or written_digest(record, name) not in (None, digest(folder / name))


def _free_name(folder: Path, before: Record, wanted: str, content: Frame | bytes) -> str:
    name = PurePosixPath(wanted)
    while (
        isinstance(content, bytes)
        and _is_users(folder, before, str(name))
        and digest(folder / name) != digest_of(content)
    ):
        name = name.with_suffix(f".new{name.suffix}")
    if str(name) != wanted:
        log.warning("%s is your own or has been edited, so it stays. The new one is %s.", folder / wanted, name.name)
    return str(name)


def _outgoing(folder: Path, before: Record, record: Record) -> Iterator[str]:
    """The files that the new record neither keeps nor makes again from the same inputs."""
    kept = listed_files(record)
    for name, stage in listed_files(before).items():
        inputs = [own["stages"].get(stage, {}).get("fingerprint") for own in (before, record)]
        same = name in kept and inputs[0] == inputs[1] and (is_table(name) or written_digest(before, name))
        if not same and (folder / name).exists() and not _is_users(folder, before, name):
            yield name


def _only(record: Record, names: Collection[str]) -> dict[str, Any]:
    """The record of a folder that holds just these files."""
    entries = record.get("stages", {}).items()
    stages = {stage: entry | {"files": [name for name in entry["files"] if name in names]} for stage, entry in entries}
    return {**record, "stages": {stage: entry for stage, entry in stages.items() if entry["files"]}}


def _make_room(stale: Path) -> None:
    """What was set aside before goes into a numbered folder."""
    held = list(stale.iterdir()) if stale.is_dir() else []
    number = 1 + max((int(path.name) for path in held if path.name.isdecimal()), default=0)
    for path in held:
        if not path.name.isdecimal():
            move(path, stale / str(number) / path.name)


def _settle(folder: Path) -> None:
    """Each of the two moves ends with its record, so neither is made twice."""
    new = folder / COMMITTED
    for plan, source, target in ((new / STALE, folder, folder / STALE), (new, new, folder)):
        if record := read_record(plan):
            for name in listed_files(record):
                if (source / name).exists():
                    move(source / name, target / name)
            move(plan / RECORD, target / RECORD)
    shutil.rmtree(new, ignore_errors=True)


def _write(path: Path, content: Frame | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pl.LazyFrame):
        content.sink_parquet(path, row_group_size=ROWS_AT_ONCE)
    elif isinstance(content, pl.DataFrame):
        content.write_parquet(path)
    else:
        path.write_bytes(content)


def _json(record: Record) -> bytes:
    return json.dumps(record, indent=2).encode()
