"""How an object shows itself at a Python prompt and in a notebook."""

from html import escape

import polars as pl

from rlpipe.wording import number, printable

MAX_ROWS = 30


class Displayed:
    def _summary(self) -> list[str | pl.DataFrame]:
        """Sentences and tables. All of it is text, and none is markup."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(printable(part) if isinstance(part, str) else _as_text(part) for part in self._summary())

    def _repr_html_(self) -> str:
        parts = self._summary()
        return "".join(
            f"<p>{escape(printable(part))}</p>" if isinstance(part, str) else _as_html(part) for part in parts
        )


def _cells(table: pl.DataFrame) -> list[list[str]]:
    rows = [table.columns, *table.head(MAX_ROWS).rows()]
    if table.height > MAX_ROWS:
        rows.append([f"({table.height - MAX_ROWS:,} more)", *[None] * (table.width - 1)])
    return [
        ["" if x is None else number(x) if isinstance(x, float) else printable(str(x)) for x in row] for row in rows
    ]


def _as_text(table: pl.DataFrame) -> str:
    rows = _cells(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    forms = [f"{'>' if kind.is_numeric() else '<'}{width}" for kind, width in zip(table.dtypes, widths, strict=True)]
    return "\n".join("  " + "  ".join(map(format, row, forms)).rstrip() for row in rows)


def _as_html(table: pl.DataFrame) -> str:
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for k, row in enumerate(_cells(table))
        for tag in ["td" if k else "th"]
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
