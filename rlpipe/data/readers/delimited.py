"""CSV, TSV and the like."""

import csv
import io
import re
from contextlib import suppress

import polars as pl

from rlpipe.data.names import Expected
from rlpipe.data.readers.decimals import with_decimal_points
from rlpipe.data.readers.grid import HEADER_WITHIN, headed, header_score
from rlpipe.data.readers.rows import check_rows
from rlpipe.data.usual_names import candidates
from rlpipe.errors import InputError

SEPARATORS = ",\t;| "


def read_delimited(text: str, file: str, expected: Expected) -> pl.DataFrame:
    lines = text.split("\n", HEADER_WITHIN)
    skipped, separator = _find_header(lines[:HEADER_WITHIN], expected)
    body = text[sum(len(line) + 1 for line in lines[:skipped]) :]
    if _has_row_names(lines[skipped:HEADER_WITHIN], separator):
        body = f'""{separator}{body}'
    width = len(_split(body.partition("\n")[0], separator))
    grid, offsets = _parse_regular(body, separator, width) or _parse(body, separator, file, skipped)
    numbers = offsets + skipped + 1
    if separator != " ":
        check_rows(body, grid, numbers, separator, file, expected.short_rows)
    frame = headed(grid, numbers, file, expected)
    return with_decimal_points(frame.with_columns(_file=pl.lit(file), _row=0), separator, expected)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))


def _find_header(lines: list[str], expected: Expected) -> tuple[int, str]:
    """The line and separator that show most of the config's columns."""
    filled = [n for n, line in enumerate(lines) if line.strip()]
    candidates = {}
    for n, below in zip(filled, filled[1:] + filled[-1:], strict=True):
        for separator in [mark for mark in SEPARATORS if mark in lines[n]] or ",":
            # A title splits on spaces too, but not into as many cells as the line below it.
            if separator != " " or _heads(lines[n], lines[below]):
                n_expected, n_words = header_score(_split(lines[n], separator), expected)
                candidates[n, separator] = (n_words > 1, n_expected, separator != " ", n_words)
    return max(candidates, key=candidates.__getitem__, default=(0, ","))


def _heads(line: str, below: str) -> bool:
    """With spaces for separators. The row below may start with R's name for it."""
    return len(_split(below.strip(), " ")) - len(_split(line.strip(), " ")) in (0, 1)


def _has_row_names(lines: list[str], separator: str) -> bool:
    """R's `write.table` starts each row with a name of its own, which has no cell in the header."""
    header, *rows = (_split(line.strip(" "), separator) for line in lines if line.strip())
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    if header[-1] and not any(row[-1] for row in rows):  # the extra cell is only a trailing separator
        return False
    names = [row[0] for row in rows]
    quoted = all(line.startswith('"') for line in lines if line.strip())
    # Without quotes they could be trial numbers, with a decimal comma or an unnamed column further on.
    numbered = separator != "," and all(map(str.isdecimal, names)) and not candidates("trial", header[:1])
    return len(set(names)) == len(names) and (quoted or numbered)


def _parse_regular(body: str, separator: str, width: int) -> tuple[pl.DataFrame, pl.Series] | None:
    """Cells and each row's line offset, quickly; None for a file that needs `_parse`."""
    padded_quotes = '"' in body and re.search(f'[\n{separator}] +"', body)
    if separator == " " or padded_quotes:
        return None
    schema = {f"column_{n}": pl.String for n in range(1, width + 1)}
    with suppress(pl.exceptions.PolarsError):
        grid = pl.read_csv(body.encode(), has_header=False, separator=separator, schema=schema)
        offsets = pl.int_range(grid.height, eager=True)
        if '"' in body:
            breaks = grid.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))).to_series()
            offsets += breaks.cum_sum() - breaks
        return grid, offsets
    return None


def _parse(body: str, separator: str, file: str, skipped: int) -> tuple[pl.DataFrame, pl.Series]:
    """The same, allowing padding and inch marks, and naming the line of a broken row."""
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    offsets = [0]
    try:
        for row in reader:
            while separator == " " and row and not row[-1]:
                row.pop()
            width = len(rows[0] if rows else row)
            # With spaces for separators, nothing shows which cell a short row lacks.
            if any(cell.strip() for cell in row[width:]) or (separator == " " and 0 < len(row) < width):
                raise InputError(
                    f"{file}, line {skipped + offsets[-1] + 1}: {len(row)} cells under a header of {width}. "
                    "Name every column, write NA for a blank, and quote cells that hold the separator "
                    "(such as decimal commas)."
                )
            rows.append(row[:width] + [""] * (width - len(row)))
            offsets.append(reader.line_num)
    except csv.Error as error:
        line = skipped + offsets[-1] + 1
        raise InputError(f"{file}, line {line}: cannot split this row ({error}). Check its quotes.") from None
    if not rows or not rows[0]:
        raise InputError(f"{file} has no header. Put the column names on its first line.")
    return pl.DataFrame(rows, orient="row"), pl.Series(offsets[:-1])
