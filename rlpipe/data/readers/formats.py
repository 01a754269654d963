"""Excel, JSON and pandas."""

import json
from typing import Any

import polars as pl

from rlpipe.data.cells import as_text, tidied
from rlpipe.data.messages import some
from rlpipe.data.names import Expected
from rlpipe.data.readers.grid import HEADER_WITHIN, headed, header_score
from rlpipe.errors import InputError, suggest


def read_excel(raw: bytes, file: str, expected: Expected) -> pl.DataFrame:
    """The sheet named, or else the one that holds the config's columns."""
    import fastexcel

    book = fastexcel.read_excel(raw)
    if expected.sheet and expected.sheet not in book.sheet_names:
        raise InputError(f"{file} has no sheet '{expected.sheet}'. {suggest(expected.sheet, book.sheet_names)}")

    def load(sheet: str, dtype: Any) -> pl.DataFrame:
        return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype))

    grids = {sheet: load(sheet, "string") for sheet in ([expected.sheet] if expected.sheet else book.sheet_names)}
    scores = {
        (sheet, n): header_score(row, expected)
        for sheet, grid in grids.items()
        for n, row in enumerate(grid.head(HEADER_WITHIN).iter_rows())
    }
    if not scores:
        raise InputError(f"{file} is empty. Check the path.")
    sheet, top = best = max(scores, key=scores.__getitem__)
    rivals = list(dict.fromkeys(name for (name, _), score in scores.items() if score[0] == scores[best][0]))
    if len(rivals) > 1:
        raise InputError(f"{file}: the table could be on any of the sheets {some(rivals)}. Name one as `sheet`.")
    # Read as text, a number is rounded; read as a number, the label 007 loses its zeros.
    grid = pl.DataFrame(
        as_text(exact).zip_with((text.cast(pl.Float64, strict=False) != exact).fill_null(False), text)
        for text, exact in zip(grids[sheet], load(sheet, "float"), strict=True)
    )
    return headed(grid[top:], pl.int_range(top + 1, grid.height + 1, eager=True), file, expected)


def read_json(text: str, file: str, expected: Expected) -> pl.DataFrame:
    """Records (in a list, one to a line, or under a key) or a mapping of columns, all as text."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise InputError(f"{file}: a record repeats one of its keys {some(list(entries))}. Keep one.")
        return entries

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=unique)
    documents, end = [], 0
    try:
        while end < len(text):
            if text[end].isspace():
                end += 1
            else:
                document, end = decoder.raw_decode(text, end)
                documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: not valid JSON ({error.msg}). Mend that line.") from None
    records = _records(documents[0] if len(documents) == 1 else documents)
    if not records:
        raise InputError(f"{file} holds no table. Write a list of records, one for each trial.")
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: [_cell(record.get(name)) for record in records] for name in names}
    return tidied(pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String)))


def _records(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return document if all(isinstance(item, dict) for item in document) else []
    if not isinstance(document, dict):
        return []
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    shared = {name: value for name, value in document.items() if name not in lists}
    tables = [value for value in lists.values() if _records(value)]
    if len(tables) == 1:
        return [shared | record for record in tables[0]]
    if len({len(value) for value in lists.values()}) == 1 and not tables:
        return [shared | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return []


def _cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, since polars' own conversion needs pyarrow."""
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
