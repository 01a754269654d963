"""SQL expressions over the table's own columns, and nothing else."""

import re
from collections.abc import Iterable, Mapping

import polars as pl

from rlpipe.data.cells import as_numbers, is_text, widened
from rlpipe.data.messages import PROVENANCE, holding, reason, some
from rlpipe.data.names import Fold, find, matching
from rlpipe.data.spellings import unspelled
from rlpipe.data.sql.size import refuse_growth
from rlpipe.data.sql.slips import refuse_slips
from rlpipe.data.sql.tokens import TOKEN, Token, mentioned, texts
from rlpipe.errors import InputError, under

__all__ = ["condition", "derived", "mentioned", "steps_behind"]

MAX_LENGTH = 50_000
MAX_OPERATIONS = 300  # polars recurses over an expression, and would overflow its stack

# Looked for even inside quotes, so that safety does not rest on splitting tokens just as polars does.
_READER = re.compile(r"read_(csv|ipc|json|ndjson|parquet)", re.IGNORECASE)


def derived(frame: pl.DataFrame, expressions: Mapping[str, str], fold: Fold = str.casefold) -> pl.DataFrame:
    """The frame with each column added in turn. One that exists is replaced."""
    for name, expression in expressions.items():
        with under(name):
            if name.casefold() in PROVENANCE:
                raise InputError(f"'{name}' is reserved. Choose another name.")
            target = next(iter(matching(name, frame.columns, fold)), name)
            frame = frame.with_columns(evaluate(frame, expression, fold).alias(target))
    return frame


def steps_behind(names: Iterable[str], expressions: Mapping[str, str]) -> dict[str, str]:
    """The expressions that some columns come from, in their order."""
    needed, steps = set(map(str.casefold, names)), []
    for name, expression in reversed(list(expressions.items())):
        if name.casefold() in needed:
            steps.append((name, expression))
            needed |= set(map(str.casefold, mentioned(expression)))
    return dict(reversed(steps))


def condition(frame: pl.DataFrame, expression: str) -> pl.Series:
    """True or false for each row, or null where a blank leaves it open."""
    values = evaluate(frame, expression)
    if values.dtype != pl.Boolean:
        raise InputError(f"`{expression}` is not true or false. Write a comparison, as in `trial > 9`.")
    return values


def evaluate(frame: pl.DataFrame, expression: str, fold: Fold = str.casefold) -> pl.Series:
    tokens = _checked_tokens(expression)
    refuse_growth(frame, tokens)
    columns: dict[str, str] = {}
    try:
        # Without brackets, polars would take the `y` of `x y` for an alias and ignore it.
        parsed = pl.sql_expr(f"({TOKEN.sub(_as_float, expression)})")
        hint = "Text goes in single quotes, and a column name with spaces or dots in double quotes."
        columns = {name: find(name, frame.columns, (), fold, hint) for name in parsed.meta.root_names()}

        def on(table: pl.DataFrame) -> pl.Series:
            inputs = table.with_columns(table[actual].alias(name) for name, actual in columns.items())
            return widened(inputs.with_columns(parsed.alias("_value")).select("_value")).to_series()

        values = on(frame)
        for name in columns.values():
            meant = _as_written(frame[name], texts(tokens))
            if meant is not None and (changed := on(frame.with_columns(meant)).ne_missing(values)).any():
                raise _respelled(frame, meant, changed)
        return values
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        remedy = _remedy(frame, list(columns.values()))
        raise InputError(f"cannot evaluate `{expression[:200]}`: {reason(error)}. {remedy}") from None


def _checked_tokens(expression: str) -> list[Token]:
    tokens = list(TOKEN.finditer(expression[:MAX_LENGTH]))
    if len(expression) > MAX_LENGTH or sum(bool(t["word"] or t["symbol"]) for t in tokens) > MAX_OPERATIONS:
        raise InputError(
            f"an expression has at most {MAX_LENGTH:,} characters and {MAX_OPERATIONS} names and operators. "
            "Split it into steps under `derive`."
        )
    if _READER.search(expression) or any(token[0].lower() == "select" for token in tokens):
        raise InputError("an expression cannot hold a query or read a file. Use `data.join` to add a table.")
    refuse_slips(tokens)
    return tokens


def _as_written(cells: pl.Series, written: list[str]) -> pl.Series | None:
    """The cells, with `Task` respelled if the expression says only 'task'. None if there is nothing to respell."""
    if not (written and is_text(cells)):
        return None
    labels = cells.cast(pl.String).drop_nulls().unique()
    others = labels.filter(~labels.is_in(written))
    spelling = dict(zip(unspelled(pl.Series(written)), written, strict=True))
    pairs = {label: spelling[key] for label, key in zip(others, unspelled(others), strict=True) if key in spelling}
    return cells.cast(pl.String).replace(pairs) if pairs else None


def _respelled(frame: pl.DataFrame, meant: pl.Series, changed: pl.Series) -> InputError:
    rows = meant.ne_missing(frame[meant.name].cast(pl.String))
    rows = rows & changed if (rows & changed).any() else rows
    return InputError(
        f"{holding(frame, meant.name, rows)}, where the expression has "
        f"{some(meant.filter(rows).unique(maintain_order=True))}. Correct the cells, compare LOWER({meant.name}), "
        "or name each spelling in the expression."
    )


def _as_float(token: Token) -> str:
    """Polars reads `260.0` as a decimal, whose arithmetic rounds, but `260.0e0` as a float."""
    return f"{token[0]}e0" if token["number"] and "." in token[0] and "e" not in token[0].lower() else token[0]


def _remedy(frame: pl.DataFrame, columns: list[str]) -> str:
    for name in columns:
        if frame[name].dtype == pl.String and (values := as_numbers(frame[name])).count():
            stray = values.is_null() & frame[name].is_not_null()
            why = f"{holding(frame, name, stray)}, so it is text" if stray.any() else f"'{name}' is text"
            return f'{why}. Compare it with quoted text, or write TRY_CAST("{name}" AS DOUBLE).'
    return "Check the SQL: text goes in single quotes, and numbers in none."
