"""Decimal commas and thousands separators. `1,250` is read only when something says which it is."""

import polars as pl

from rlpipe.data.messages import holding
from rlpipe.data.names import Expected, squash
from rlpipe.errors import InputError

_OTHER = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d+)?([eE][+-]?\d+)?$"
    for mark, group in _OTHER.items()
}


def with_decimal_points(frame: pl.DataFrame, separator: str, expected: Expected) -> pl.DataFrame:
    """Respell the numbers in a frame of text with a point and no grouping."""
    columns = [c for c in frame if c.dtype == pl.String and squash(c.name) not in expected.labels]
    commas = any(cells.str.contains(r"^[+-]?[\d.]*,\d").any() for cells in columns)
    if separator == "," and expected.decimal != "," and not commas:
        return frame
    readings = {cells.name: _readings(cells) for cells in columns}
    in_file = {mark for proven, _ in readings.values() for mark in proven}
    respelled = []
    for name, (proven, doubtful) in readings.items():
        if not proven and not len(doubtful):
            continue
        if separator == "," and len(in_file) > 1 and not expected.decimal:
            continue  # beside decimal points, "1,2" is likelier a list: leave it as text
        marks = {expected.decimal} if expected.decimal else proven or in_file
        if len(marks) == 1:
            respelled.append(_respelled(name, *marks))
        elif len(doubtful):
            raise InputError(
                f"{holding(frame, name, frame[name].is_in(doubtful.implode()))}, where the mark could be a "
                'decimal or group thousands. Give the decimal mark: `decimal: "."` or `decimal: ","`.'
            )
    return frame.with_columns(respelled)


def _readings(cells: pl.Series) -> tuple[set[str], pl.Series]:
    """The marks that some cell proves, and the cells that read both ways."""
    marked = cells.filter(cells.str.contains(r"\d[.,]|[.,]\d"))
    fits = {mark: marked.str.contains(pattern) for mark, pattern in _NUMBER.items()}
    proven = {mark for mark, other in _OTHER.items() if (fits[mark] & ~fits[other]).any()}
    return proven, marked.filter(fits["."] & fits[","])


def _respelled(name: str, mark: str) -> pl.Expr:
    cell = pl.col(name)
    number = cell.str.replace_all(_OTHER[mark], "", literal=True).str.replace(mark, ".", literal=True)
    return pl.when(cell.str.contains(_NUMBER[mark])).then(number).otherwise(cell)
