"""A folder of exported tables."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from rlpipe.errors import InputError
from rlpipe.pipeline.folder.files import changing, digest, digest_of, write_whole
from rlpipe.pipeline.folder.record import listed_files, written_digest
from rlpipe.results import DECLARED, Results

REGRESSORS = "regressors"
FORMATS = ("csv", "xlsx")
EXPORTED = ".rlpipe-exported"


class ExportFolder:
    """It lists what was exported to it, and from which run, so that it never mixes runs or loses a user's work."""

    def __init__(self, path: Path, results: Results, is_ours: bool) -> None:
        self.path, self.results, self.is_ours = path, results, is_ours
        self.exported: dict[str, dict[str, str | None]] = {}
        with suppress(OSError, ValueError):  # without the list, every file counts as the user's
            self.exported = dict(json.loads((path / EXPORTED).read_bytes()))

    def unlisted(self) -> list[str]:
        """The tables that have a CSV file here which is not in the list, as after a copy without hidden files."""
        names = (table for table in (*self.results.tables, REGRESSORS) if f"{table}.csv" not in self.exported)
        return [table for table in names if self.is_ours and (self.path / f"{table}.csv").exists()]

    def recognise(self, name: str, content: bytes) -> None:
        """List the file, if it is just what an export would write."""
        if digest(self.path / name) == digest_of(content):
            self._list(name, content)

    def make_way(self, names: Collection[str]) -> None:
        """Remove the files of these names, and those of an earlier run."""
        tables = (REGRESSORS, *DECLARED)
        every = [f"{table}.{format}" for table in tables for format in FORMATS]
        outdated = [
            name
            for name in (every if self.is_ours else self.exported)
            if name not in self.exported or self.exported[name]["source"] != self._source(name)
        ]
        in_the_way = [name for name in dict.fromkeys([*names, *outdated]) if (self.path / name).exists()]
        for name in in_the_way:
            if not self.is_ours or self.exported.get(name, {}).get("digest") != digest(self.path / name):
                why = "exists already" if name in names else "is not from the present results"
                own = ", and may hold your own work" if self.is_ours else ""
                raise InputError(f"{self.path / name} {why}{own}. Move or delete it, or choose another --out.")
        for name in in_the_way:
            with changing(self.path / name):
                (self.path / name).unlink()

    def write(self, name: str, content: bytes) -> Path:
        self._list(name, content)
        write_whole(self.path / EXPORTED, json.dumps(self.exported).encode())
        write_whole(self.path / name, content)
        return self.path / name

    def _list(self, name: str, content: bytes) -> None:
        self.exported[name] = {"digest": digest_of(content), "source": self._source(name)}

    def _source(self, name: str) -> str | None:
        """The run that made the table. None if the results no longer have it."""
        run, table = self.results.run, Path(name).stem
        file = f"{'trace' if table == REGRESSORS else table}.parquet"
        stage = listed_files(run).get(file)
        return stage and f"{run['stages'][stage]['fingerprint']} {written_digest(run, file)}"
