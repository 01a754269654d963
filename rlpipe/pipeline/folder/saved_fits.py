"""The fits that are done. Each is kept under a key of all that it depends on, so none is ever mistaken."""

from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import polars as pl

from rlpipe.pipeline.folder.files import write_whole
from rlpipe.studies.fit.tables import Tables

SAVED_FITS = "saved_fits"


class SavedFits:
    """A fit's tables make one archive, which appears whole or not at all. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.place = folder and folder / SAVED_FITS

    def load(self, key: str) -> Tables | None:
        """One that is damaged fails its checksum, and counts as missing."""
        if not self.place:
            return None
        try:
            with ZipFile(self.place / f"{key}.zip") as archive:
                return {Path(name).stem: pl.read_parquet(archive.read(name)) for name in archive.namelist()}
        except (OSError, BadZipFile, EOFError, RuntimeError, ValueError):
            return None

    def save(self, key: str, tables: Tables) -> None:
        if not self.place:
            return
        with ZipFile(content := BytesIO(), "w") as archive:
            for name, table in tables.items():
                table.write_parquet(member := BytesIO())
                archive.writestr(f"{name}.parquet", member.getvalue())
        write_whole(self.place / f"{key}.zip", content.getvalue())
