"""Write a file whole or not at all, and know it again."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

import polars as pl

Stamp = tuple[int, int, int]


def stamp(path: Path) -> Stamp | None:
    """Changes whenever the file does. None if there is none."""
    if not path.is_file():
        return None
    found = path.stat()
    return found.st_ino, found.st_mtime_ns, found.st_size


def digest(path: Path) -> str | None:
    """None if there is no such file."""
    return (found := stamp(path)) and _digest(path.absolute(), found)


@lru_cache(maxsize=1024)
def _digest(path: Path, _: Stamp) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Put what the system has against a change to this file in plain words."""
    try:
        yield
    except PermissionError:
        remedy = "Close any program that has it open, such as Excel, or check its permissions"
        raise OSError(f"cannot change {path}. {remedy}. Then repeat the command.") from None
    except (OSError, pl.exceptions.ComputeError) as error:  # polars raises either when a disk is full
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise OSError(f"cannot write {path}: {cause}. If the disk is full, make room and repeat the command.") from None


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{uuid4().hex}")
    with changing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    with changing(target if target.exists() else source):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
