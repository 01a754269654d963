"""Tell a file's format, and hand it to its reader."""

import gzip
import io
from contextlib import suppress
from pathlib import Path

import polars as pl

from rlpipe.config.text import decode
from rlpipe.data.cells import tidied
from rlpipe.data.messages import reason
from rlpipe.data.names import Expected
from rlpipe.data.readers.delimited import read_delimited
from rlpipe.data.readers.excel import read_excel
from rlpipe.data.readers.frames import read_r, read_statistical
from rlpipe.data.readers.matlab import read_matlab
from rlpipe.data.readers.records import read_json
from rlpipe.errors import InputError

STATISTICAL = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat"}
WORKBOOK_PARTS = (b"xl/workbook", b"opendocument.spreadsheet", "Workbook".encode("utf-16-le"))
LAB_FILES = {
    ".edat2": "an E-Prime data file, which E-DataAid exports as text",
    ".edat3": "an E-Prime data file, which E-DataAid exports as text",
    ".psydat": "a PsychoPy pickle, beside which PsychoPy also writes a CSV",
    ".h5": "an HDF5 file",
    ".hdf5": "an HDF5 file",
    ".npy": "a NumPy array",
    ".npz": "an archive of NumPy arrays",
}


def read_file(path: Path, file: str, expected: Expected) -> tuple[pl.DataFrame, bool, bytes]:
    """The file's table, whether its format has types, and its bytes."""
    try:
        raw = path.read_bytes()
        content = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if (frame := _read_typed(content, path, suffix, file, expected)) is not None:
            return tidied(frame), True, raw
        return _read_untyped(content, suffix, file, expected), False, raw
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"cannot read {file}: {reason(error)}. Check it, or save it again as CSV.") from error


def _read_typed(raw: bytes, path: Path, suffix: str, file: str, expected: Expected) -> pl.DataFrame | None:
    if raw.startswith(b"PAR1"):
        return pl.read_parquet(io.BytesIO(raw))
    if raw.startswith((b"ARROW1", b"FEA1")):
        from pyarrow import feather

        return pl.DataFrame(feather.read_table(io.BytesIO(raw)))
    if raw.startswith(b"MATLAB ") and suffix == ".mat":
        return read_matlab(raw, path, file, expected)
    if suffix in (".rds", ".rda", ".rdata"):
        return read_r(raw, file, expected)
    return read_statistical(raw, STATISTICAL[suffix]) if suffix in STATISTICAL else None


def _read_untyped(raw: bytes, suffix: str, file: str, expected: Expected) -> pl.DataFrame:
    # A workbook goes by its content, since E-Prime and others export text as .xls.
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and any(part in raw for part in WORKBOOK_PARTS):
        return read_excel(raw, file, expected)
    if _is_binary(raw[:8000]):
        raise InputError(f"cannot read {file}: it is {_binary_kind(raw, suffix)}. Export the trials as CSV.")
    text = decode(raw, file)
    if not text or text.isspace():
        raise InputError(f"{file} is empty. Check the path, or leave the file out.")
    return (read_json if suffix in (".json", ".jsonl", ".ndjson") else read_delimited)(text, file, expected)


def _is_binary(start: bytes) -> bool:
    """Text may hold a stray control character, such as a logged backspace, but compressed bytes are 3.5% of them."""
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16
        return False
    return start.startswith(b"%PDF") or sum(map(start.count, range(9))) > len(start) / 100


def _binary_kind(raw: bytes, suffix: str) -> str:
    import puremagic

    if suffix in LAB_FILES:
        return LAB_FILES[suffix]
    with suppress(puremagic.PureError, IndexError):
        return f"a binary file ({puremagic.magic_string(raw, f'file{suffix}')[0].name})"
    if suffix in (".csv", ".tsv", ".txt", ""):
        return "a binary file, or UTF-16 text without a byte-order mark"
    return f"a binary {suffix} file"
