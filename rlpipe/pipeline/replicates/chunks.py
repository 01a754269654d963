"""The replicates that are done. They are kept under a key of all that they depend on, so none is ever mistaken."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from rlpipe.errors import InputError
from rlpipe.pipeline.folder.files import digest, digest_of, write_whole

REPLICATES = "replicates"
NAME = re.compile(r"(\d+)-(\d+)-(\d+)-(\w+)\.parquet")


class Chunk(NamedTuple):
    case: int
    first: int
    last: int

    @property
    def replicates(self) -> range:
        return range(self.first, self.last + 1)


class Chunks:
    """Without a folder, they are held in memory. A file appears whole or not at all, so runs may share a folder."""

    def __init__(self, folder: Path | None, key: str) -> None:
        self.key, self.place = key, folder and folder / REPLICATES / key
        self._held: dict[Chunk, Any] = dict(_found(self.place)) if self.place else {}
        """Paths, or without a folder, frames."""

    def save(self, chunk: Chunk, rows: pl.DataFrame) -> None:
        if not self.place:
            self._held[chunk] = rows
            return
        rows.write_parquet(content := BytesIO())
        path = self.place / "{}-{}-{}-{}.parquet".format(*chunk, digest_of(content.getvalue()))
        write_whole(path, content.getvalue())
        self._held[chunk] = path

    def take_from(self, folder: Path) -> None:
        if not (place := folder / REPLICATES / self.key).is_dir():
            raise InputError(
                f"{folder}: no replicates of this study are here. Give merge the config, data, --seed and --set that "
                "the shards had, and the same version of rlpipe."
            )
        for chunk, path in _found(place):
            if chunk not in self._held:
                self.save(chunk, pl.read_parquet(path, glob=False))

    def missing(self, case: int, wanted: range) -> list[Chunk]:
        gaps, first = [], wanted.start
        for _, used in self._cover(case, wanted):
            gaps.append(Chunk(case, first, used.start - 1))
            first = used.stop
        return [gap for gap in (*gaps, Chunk(case, first, wanted.stop - 1)) if gap.replicates]

    def pieces(self, case: int, wanted: range, n_chunks: int | None = None) -> Iterator[pl.LazyFrame]:
        """The rows of each replicate once and in order, however the chunks overlap. A piece has at most `n_chunks`."""
        # One scan of many files streams in far less memory than many scans do.
        for whole, run in groupby(self._cover(case, wanted), lambda part: part[0].replicates == part[1]):
            while parts := list(islice(run, n_chunks if whole else 1)):
                held, used = [self._held[chunk] for chunk, _ in parts], parts[0][1]
                rows = pl.scan_parquet(held, glob=False) if self.place else pl.concat(held).lazy()
                yield rows if whole else rows.filter(pl.col("rep").is_between(used[0], used[-1]))

    def _cover(self, case: int, wanted: range) -> Iterator[tuple[Chunk, range]]:
        first = wanted.start
        for chunk in sorted(chunk for chunk in self._held if chunk.case == case):
            if used := range(max(first, chunk.first), min(wanted.stop, chunk.last + 1)):
                yield chunk, used
                first = used.stop


def _found(place: Path) -> Iterator[tuple[Chunk, Path]]:
    """A file that is damaged no longer matches the digest in its name, and counts as missing."""
    for path in place.iterdir() if place.is_dir() else ():
        if (match := NAME.fullmatch(path.name)) and digest(path) == match[4]:
            yield Chunk(*map(int, match.groups()[:3])), path.absolute()
