"""Result tables for other programs, and trial-level values beside the rows that they came from."""

import glob
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import polars as pl

from rlpipe.config import Data
from rlpipe.config.fields import listed
from rlpipe.config.study import anchored
from rlpipe.data import load_table
from rlpipe.errors import InputError, suggest
from rlpipe.pipeline.folder import open_results
from rlpipe.pipeline.folder.exported import FORMATS, REGRESSORS, ExportFolder
from rlpipe.pipeline.folder.origin import homes
from rlpipe.results import ROW_KEYS, Results

ON_REQUEST = ("simulations", REGRESSORS)
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS, EXCEL_DIGITS = 1_048_575, 16_384, 32_767, 15


def export(
    folder: str | Path,
    tables: str | Sequence[str] = (),
    format: Literal["csv", "xlsx"] = "csv",
    out: str | Path | None = None,
) -> list[Path]:
    """Write a file for each table, by default all but `simulations` and `regressors`.

    In <folder>/export they replace those of an earlier export. In any other `out`, nothing is overwritten.
    """
    if format not in FORMATS:
        raise InputError(f"cannot write '{format}'. Choose csv or xlsx.")
    results = open_results(folder)
    names = listed(tables) or sorted(results.tables.keys() - set(ON_REQUEST))
    if not results.tables:
        raise InputError(f"{folder}: there are no tables here yet. Run `rlpipe fit` first.")
    made = {name: _plain(_table(results, name)) for name in names}
    if format == "xlsx":
        for name, table in made.items():
            _check_fits_excel(name, table)
    place = ExportFolder(Path(out or Path(folder, "export")), results, is_ours=not out)
    for name in place.unlisted():
        with suppress(InputError):
            place.recognise(f"{name}.csv", _csv(_plain(_table(results, name))))
    place.make_way([f"{name}.{format}" for name in made])
    return [
        place.write(f"{name}.{format}", _csv(table) if format == "csv" else _workbook(table, name))
        for name, table in made.items()
    ]


def regressors(results: Results) -> pl.DataFrame:
    """The data's rows in the order of their files, with each model's trace as <model>_<value>."""
    table = _source(results)
    for (model,), trace in results.trace.group_by("model", maintain_order=True):
        labels = "model", "subject", "session", "trial", *results.run["models"][model]["fit"].get("by", ())
        values = [column.name for column in trace.drop(*labels, *ROW_KEYS, strict=False) if column.count()]
        own = trace.select(*ROW_KEYS, *(pl.col(name).alias(f"{model}_{name}") for name in values))
        table = table.join(own, ROW_KEYS, "left", suffix="_fitted", maintain_order="left")
    return table.select(*ROW_KEYS, pl.exclude(*ROW_KEYS, "_line"))


def _source(results: Results) -> pl.DataFrame:
    """Read again, since results hold no copy of the data."""
    run, instead = results.run, "Export `trace`, which has each trial's subject, session and number"
    if not run["config"]["data"] or results.trace["_file"].has_nulls():
        raise InputError(f"these trials did not come from a file. {instead}.")
    roles = (names for about in run["models"].values() for names in about["columns"].values())
    wanted = [name for names in roles for name in listed(names)]
    assert results.folder
    written, problem = run.get("origin", {}).get("folder", ""), None
    for home in homes(results.folder, run) or [Path(written)]:
        data = run["config"]["data"]
        joins = [join | {"path": _moved(join["path"], written, home)} for join in data["join"]]
        moved = Data.model_validate(data | {"path": _moved(data["path"], written, home), "join": joins})
        try:
            if (table := load_table(moved, Path(), wanted)).digest == run["data_hash"]:
                return table.frame
            problem = "the data have changed since the fit, so their rows may not match. Run `rlpipe fit` again."
        except InputError as error:
            problem = problem or f"cannot read the data again: {error} {instead}."
    raise InputError(str(problem))


def _moved(path: Any, old: str, new: Path) -> Any:
    """A path that was relative to the config's folder, once that has moved."""
    if isinstance(path, list):
        return [_moved(one, old, new) for one in path]
    for start in (os.path.join(old, ""), os.path.join(glob.escape(old), "")):
        if old and path.startswith(start):
            return anchored(path.removeprefix(start), new)
    return path


def _table(results: Results, name: str) -> pl.DataFrame:
    if name == REGRESSORS and "trace" in results:
        return regressors(results)
    if name not in results:
        known = [*results.tables, REGRESSORS] if "trace" in results else list(results.tables)
        raise InputError(f"{results.folder}: there is no table '{name}'. {suggest(name, known)}")
    return results.scan(name).collect()


def _plain(table: pl.DataFrame) -> pl.DataFrame:
    """Only numbers, booleans and text."""

    def cells(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return column.fill_nan(None) if column.dtype.is_float() else column
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
            return pl.Series(column.name, [None if x is None else str(x) for x in column.to_list()], pl.String)
        return column.cast(pl.String)

    return pl.DataFrame([cells(column) for column in table])


def _csv(table: pl.DataFrame) -> bytes:
    def inert(text: pl.Expr) -> pl.Expr:
        """A spreadsheet would run such a cell as a formula, quoted or not."""
        runs = text.str.contains(r"^\s*[=+@-]") & ~text.str.contains(r"^[-+]\d*\.?\d+$")
        return pl.when(runs).then("'" + text).otherwise(text)

    names = pl.select(inert(pl.lit(pl.Series(table.columns)))).to_series()
    table = table.with_columns(inert(pl.col(pl.String)).name.keep())
    table.columns = names.to_list()
    # Excel reads UTF-8 only after a byte-order mark, which some other programs take for part of a name.
    marked = any(text.str.contains(r"[^\x00-\x7f]").any() for text in (names, *table.select(pl.col(pl.String))))
    table.write_csv(content := BytesIO(), include_bom=marked)
    return content.getvalue()


def _check_fits_excel(name: str, table: pl.DataFrame) -> None:
    longest = (text.str.len_chars().max() or 0 for text in table.select(pl.col(pl.String)))
    sizes: list[tuple[Any, int, str]] = [
        (table.height, EXCEL_ROWS, "rows"),
        (table.width, EXCEL_COLUMNS, "columns"),
        *((length, EXCEL_CHARACTERS, "characters in a cell") for length in longest),
    ]
    for size, limit, what in sizes:
        if size > limit:
            raise InputError(
                f"the table '{name}' has {size:,} {what}, and Excel holds {limit:,}. Use --format csv, or name "
                "only other tables."
            )


def _workbook(table: pl.DataFrame, name: str) -> bytes:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    content = BytesIO()
    with Workbook(content, {"constant_memory": True, "use_zip64": table.height * table.width > 10**7}) as book:
        sheet = book.add_worksheet(name[:31])
        text, bold = book.add_format({"num_format": "@"}), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        for c, column in enumerate(table.columns):
            sheet.set_column(c, c, min(40, max(12, len(column) + 2)))
            sheet.write_string(0, c, column, bold)
        for r, row in enumerate(table.iter_rows(), 1):
            for c, value in enumerate(row):
                if isinstance(value, bool):
                    sheet.write_boolean(r, c, value)
                elif _is_number_in_excel(value):
                    sheet.write_number(r, c, value)
                elif value is not None:
                    sheet.write_string(r, c, str(value), text)
    return content.getvalue()


def _is_number_in_excel(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 10**EXCEL_DIGITS
    return isinstance(value, float) and math.isfinite(value)
