"""run.json, and the tables that it lists."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rlpipe.errors import InputError
from rlpipe.pipeline.folder.files import Stamp, digest, stamp
from rlpipe.results import Results

FORMAT_VERSION = 1
RECORD = "run.json"
STALE = "stale"
"""Where results go when a run puts others in their place, or they no longer match the config."""

Record = Mapping[str, Any]


def read_record(folder: Path) -> dict[str, Any]:
    """Empty if there is none."""
    if not (folder / RECORD).is_file():
        return {}
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if int(record["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{folder}: a newer rlpipe wrote these results. Upgrade, or choose another --out.")
        listed_files(record)
    except (ValueError, KeyError, TypeError, AttributeError):
        message = "this is damaged, or rlpipe did not write this. Move it, or choose another --out."
        raise InputError(f"{folder / RECORD}: {message}") from None
    return record


def listed_files(record: Record) -> dict[str, str]:
    """Each file, with the stage that made it."""
    made = ((name, stage) for stage, entry in record.get("stages", {}).items() for name in entry["files"])
    return {name: stage for name, stage in made if not Path(name).anchor and ".." not in Path(name).parts}


def is_table(name: str) -> bool:
    return name.endswith(".parquet")


def written_digest(record: Record, name: str) -> str | None:
    """Of the file as rlpipe wrote it. The first folders of format 1 have none."""
    return record.get("digests", {}).get(name)


def is_whole(folder: Path, record: Record, stage: str) -> bool:
    """Whether all the stage's files are there, and none of its tables is damaged."""
    names = record["stages"][stage]["files"]
    return all(_is_sound(folder, record, name) if is_table(name) else (folder / name).exists() for name in names)


def results_in(folder: Path, record: Record) -> Results:
    names = filter(is_table, listed_files(record))
    tables = {Path(name).stem: partial(_scan, folder, record, name, stamp(folder / name)) for name in names}
    return Results(record, tables, folder)


def _scan(folder: Path, record: Record, name: str, opened: Stamp | None) -> pl.LazyFrame:
    """Tables are read when they are asked for, by when a later run may have put its own in their place."""
    path = folder / name
    if stamp(path) != opened:
        raise InputError(f"{path} has been moved or replaced since these results were opened. Open them again.")
    if not _is_sound(folder, record, name):
        command = listed_files(record)[name].replace("recovery", "recover")
        raise InputError(f"{path} is missing or damaged. Run `rlpipe {command}` to make it again.")
    return pl.scan_parquet(path, glob=False)


def _is_sound(folder: Path, record: Record, name: str) -> bool:
    if written := written_digest(record, name):
        return digest(folder / name) == written
    try:
        pl.scan_parquet(folder / name, glob=False).select(pl.all().hash().max()).collect(engine="streaming")
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False
    return True
