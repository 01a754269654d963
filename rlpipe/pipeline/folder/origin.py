"""Which config a results folder belongs to, and where that lies now."""

import os
from contextlib import suppress
from pathlib import Path

from rlpipe.config import Config
from rlpipe.errors import InputError
from rlpipe.pipeline.folder.record import Record


def origin_of(config: Config, folder: Path) -> dict[str, str | None]:
    """Where the config lies, also as seen from the results, which still holds when both are moved together."""
    origin = {"file": config.file.name if config.file else None, "folder": str(config.folder), "from_results": None}
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        origin["from_results"] = Path(os.path.relpath(config.folder.resolve(), folder.resolve())).as_posix()
    return origin


def homes(folder: Path, record: Record) -> list[Path]:
    """The folders that its config may be in: moved with the results, or where it was."""
    if not (origin := record.get("origin")):
        return []
    moved = [(folder.resolve() / origin["from_results"]).resolve()] if origin["from_results"] else []
    return [*moved, Path(origin["folder"])]


def refuse_anothers(folder: Path, record: Record, config: Config, data_hash: str | None) -> None:
    """A config that has been moved or renamed keeps its folder, since no other is left to claim it."""
    if name := record.get("origin", {}).get("file"):
        owners = [home / name for home in homes(folder, record) if (home / name).is_file()]
        ours = config.file and (config.folder / config.file.name)
        other = str(owners[0]) if owners and not (ours and ours.exists() and any(map(ours.samefile, owners))) else None
    else:  # only its data can tell
        paths = [(own["data"] or {}).get("path") for own in (record["config"], config.resolved())] if record else []
        differs = config.file and paths and paths[0] != paths[1] and record["data_hash"] != data_hash
        other = "a config with other data" if differs else None
    if other:
        raise InputError(
            f"{folder} holds the results of {other}. Give this config a folder of its own, with `output:` or --out."
        )
