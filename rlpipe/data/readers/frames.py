"""Data frames: of pandas, R, SPSS, Stata and SAS."""

import io
import warnings
from typing import Any

import polars as pl

from rlpipe.data.messages import some
from rlpipe.data.names import Expected
from rlpipe.errors import InputError, suggest


def read_statistical(raw: bytes, kind: str) -> pl.DataFrame:
    """The codes as stored, and not their value labels. What the file declares missing is blank."""
    import pyreadstat

    return getattr(pyreadstat, f"read_{kind}")(io.BytesIO(raw), output_format="polars")[0]


def read_r(raw: bytes, file: str, expected: Expected) -> pl.DataFrame:
    """The data frame named, or else the only one."""
    import pandas as pd
    import rdata

    with warnings.catch_warnings(action="ignore"):  # it warns of each class that it does not know, such as a tibble
        content: Any = rdata.read_rds(io.BytesIO(raw))  # which for a workspace gives its objects by name
    objects = content if isinstance(content, dict) else {expected.sheet: content}
    frames = {str(name): value for name, value in objects.items() if isinstance(value, pd.DataFrame)}
    if not frames:
        raise InputError(f"{file} holds no data frame. Save one with `saveRDS`.")
    if expected.sheet and expected.sheet not in frames:
        raise InputError(f"{file} has no data frame '{expected.sheet}'. {suggest(expected.sheet, frames)}")
    if len(frames) > 1 and not expected.sheet:
        raise InputError(f"{file} holds the data frames {some(list(frames))}. Name one as `sheet`.")
    return from_pandas(frames[expected.sheet or next(iter(frames))])


def from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, so that one of mixed types becomes text, and a factor keeps the order of its levels."""
    frame = frame.reset_index(level=[name for name in frame.index.names if name and name not in frame])
    columns = []
    for name, cells in frame.items():
        if cells.to_numpy().dtype.kind in "biuf":
            column = pl.Series(str(name), cells.to_numpy())
        else:
            column = pl.Series(str(name), cells.astype(object).where(cells.notna(), None).tolist(), strict=False)
        if cells.dtype == "category" and column.dtype == pl.String:
            column = column.cast(pl.Enum([str(level) for level in cells.cat.categories]))
        columns.append(column)
    return pl.DataFrame(columns)
