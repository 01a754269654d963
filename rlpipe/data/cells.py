"""What a cell means: a blank, a number, or a label."""

import polars as pl

from rlpipe.data.messages import holding
from rlpipe.errors import InputError, Key

BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL"]
NUMBER_REMEDY = "Correct the cells, or drop the rows with `data.filter`"


def is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum)


def blanks(n_rows: int, dtype: type[pl.DataType], name: str = "") -> pl.Series:
    return pl.repeat(None, n_rows, dtype=dtype, eager=True).alias(name)


def tidied(frame: pl.DataFrame) -> pl.DataFrame:
    """Text without stray spaces, and null for every way of writing a blank."""
    text = pl.col(pl.String).str.strip_chars()
    return frame.lazy().with_columns(pl.when(~text.is_in(BLANKS)).then(text).name.keep()).collect()


def widened(frame: pl.DataFrame) -> pl.DataFrame:
    """Numbers in 64 bits, so that arithmetic neither wraps nor rounds, and NaN as null."""
    small = pl.selectors.by_dtype(pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
    real = pl.selectors.float() | pl.selectors.decimal()
    return frame.with_columns(small.cast(pl.Int64), real.cast(pl.Float64).fill_nan(None))


def typed(text: pl.Series) -> pl.Series:
    """A column of text as numbers or booleans, if every cell is one."""
    cells = text.set(text == "None", None)  # Python's blank, but only here: among words it may be a level
    if cells.null_count() == len(cells):
        return text if text.count() else text.cast(pl.Float64)
    for dtype in (pl.Int64, pl.Float64):
        values = cells.cast(dtype, strict=False)
        if values.null_count() == cells.null_count():
            return values.fill_nan(None) if dtype == pl.Float64 else values
    if cells.is_in(["true", "True", "TRUE", "false", "False", "FALSE"]).all():
        return cells.str.to_lowercase() == "true"
    return text


def as_text(cells: pl.Series) -> pl.Series:
    """Labels as text. A whole number has no `.0`, whichever type it was stored in."""
    text = cells.cast(pl.String)
    return text.str.strip_suffix(".0") if cells.dtype.is_float() else text


def as_numbers(cells: pl.Series) -> pl.Series:
    """Finite floats, with null for anything else."""
    if is_text(cells):
        cells = cells.cast(pl.String)
    elif not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        return blanks(len(cells), pl.Float64, cells.name)
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype.is_integer() or (finite := values.is_finite()).all():
        return values
    return values.set(~finite, None)


def numbers(frame: pl.DataFrame, name: str, rows: pl.Series | None, key: Key, what: str) -> pl.Series:
    """A column as floats, which must all be there on `rows` (None: on every row)."""
    values = as_numbers(frame[name])
    if values.has_nulls():
        bad = values.is_null() if rows is None else values.is_null() & rows
        if bad.any():
            raise InputError(f"{holding(frame, name, bad)}, but {what} must be a number. {NUMBER_REMEDY}.", key)
    return values
