"""Excel and OpenDocument workbooks."""

from collections import defaultdict
from typing import Any

import polars as pl

from rlpipe.data.cells import as_text
from rlpipe.data.messages import some
from rlpipe.data.names import Expected
from rlpipe.data.readers.grid import HEADER_WITHIN, headed, header_score
from rlpipe.errors import InputError, suggest

ERRORS = {"NA": "#N/A", "Ref": "#REF!", "Div0": "#DIV/0!", "Value": "#VALUE!", "Name": "#NAME?", "Num": "#NUM!"}


def read_excel(raw: bytes, file: str, expected: Expected) -> pl.DataFrame:
    """The sheet named, or else the one that holds the config's columns."""
    import fastexcel

    book = fastexcel.read_excel(raw)
    if expected.sheet and expected.sheet not in book.sheet_names:
        raise InputError(f"{file} has no sheet '{expected.sheet}'. {suggest(expected.sheet, book.sheet_names)}")

    def load(sheet: str, dtype: Any) -> Any:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)

    names = [expected.sheet] if expected.sheet else book.sheet_names
    grids = {sheet: _as_displayed(load(sheet, "string")) for sheet in names}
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
        for text, exact in zip(grids[sheet], pl.DataFrame(load(sheet, "float")), strict=True)
    )
    return headed(grid[top:], pl.int_range(top + 1, grid.height + 1, eager=True), file, expected)


def _as_displayed(sheet: Any) -> pl.DataFrame:
    """With the text of each failed formula, as a CSV would have it. Left blank, it would pass for a missed trial."""
    if not sheet.width:
        return pl.DataFrame()
    cells, failures = sheet.to_arrow_with_errors()
    columns, texts = pl.DataFrame(cells).get_columns(), defaultdict[int, dict[int, str]](dict)
    for failure in failures.errors if failures else ():
        row, column = failure.offset_position
        texts[column][row] = next((text for name, text in ERRORS.items() if f"({name})" in failure.detail), "#ERROR!")
    for column, by_row in texts.items():
        columns[column] = columns[column].scatter(list(by_row), list(by_row.values()))
    return pl.DataFrame(columns)
