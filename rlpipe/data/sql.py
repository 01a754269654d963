"""SQL expressions over the table's own columns, and nothing else."""

import re
from collections.abc import Mapping

import polars as pl

from rlpipe.data.cells import as_numbers, widened
from rlpipe.data.messages import PROVENANCE, holding, reason
from rlpipe.data.names import Fold, find, matching
from rlpipe.errors import InputError, under

MAX_LENGTH = 50_000
MAX_OPERATIONS = 300  # polars recurses over an expression, and would overflow its stack

_TOKEN = re.compile(
    r"""(?P<text>'[^']*') | (?P<quoted>"[^"]*"|`[^`]*`) | (?P<word>[^\W\d]\w*)
    | (?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?) | (?P<comment>--|/\*) | (?P<symbol>[^\s,()])""",
    re.VERBOSE,
)
# Looked for even inside quotes, so that safety does not rest on splitting tokens just as polars does.
_READER = re.compile(r"read_(csv|ipc|json|ndjson|parquet)", re.IGNORECASE)


def mentioned(expression: str) -> set[str]:
    """Every word that could be a column's name."""
    return {token[0].strip('"`') for token in _TOKEN.finditer(expression) if token["word"] or token["quoted"]}


def derived(frame: pl.DataFrame, expressions: Mapping[str, str], fold: Fold = str.casefold) -> pl.DataFrame:
    """The frame with each column added in turn. One that exists is replaced."""
    for name, expression in expressions.items():
        with under(name):
            if name.casefold() in PROVENANCE:
                raise InputError(f"'{name}' is reserved. Choose another name.")
            target = next(iter(matching(name, frame.columns, fold)), name)
            frame = frame.with_columns(evaluate(frame, expression, fold).alias(target))
    return frame


def condition(frame: pl.DataFrame, expression: str) -> pl.Series:
    """True or false for each row, or null where a blank leaves it open."""
    values = evaluate(frame, expression)
    if values.dtype != pl.Boolean:
        raise InputError(f"`{expression}` is not true or false. Write a comparison, as in `trial > 9`.")
    return values


def evaluate(frame: pl.DataFrame, expression: str, fold: Fold = str.casefold) -> pl.Series:
    _check(expression)
    columns: dict[str, str] = {}
    try:
        # Without brackets, polars would take the `y` of `x y` for an alias and ignore it.
        parsed = pl.sql_expr(f"({_TOKEN.sub(_as_float, expression)})")
        hint = "Text goes in single quotes, and a column name with spaces or dots in double quotes."
        columns = {name: find(name, frame.columns, (), fold, hint) for name in parsed.meta.root_names()}
        inputs = frame.with_columns(frame[actual].alias(name) for name, actual in columns.items())
        return widened(inputs.with_columns(parsed.alias("_value")).select("_value")).to_series()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        remedy = _remedy(frame, list(columns.values()))
        raise InputError(f"cannot evaluate `{expression[:200]}`: {reason(error)}. {remedy}") from None


def _check(expression: str) -> None:
    tokens = list(_TOKEN.finditer(expression[:MAX_LENGTH]))
    if len(expression) > MAX_LENGTH or sum(bool(t["word"] or t["symbol"]) for t in tokens) > MAX_OPERATIONS:
        raise InputError(
            f"an expression has at most {MAX_LENGTH:,} characters and {MAX_OPERATIONS} names and operators. "
            "Split it into steps under `derive`."
        )
    if _READER.search(expression) or any(token[0].lower() == "select" for token in tokens):
        raise InputError("an expression cannot hold a query or read a file. Use `data.join` to add a table.")
    if any(token["comment"] for token in tokens):
        raise InputError("`--` and `/*` would start a comment. Remove it, or write `- -` for two minus signs.")


def _as_float(token: re.Match[str]) -> str:
    """Polars reads `260.0` as a decimal, whose arithmetic rounds, but `260.0e0` as a float."""
    return f"{token[0]}e0" if token["number"] and "." in token[0] and "e" not in token[0].lower() else token[0]


def _remedy(frame: pl.DataFrame, columns: list[str]) -> str:
    for name in columns:
        if frame[name].dtype == pl.String and (values := as_numbers(frame[name])).count():
            stray = values.is_null() & frame[name].is_not_null()
            why = f"{holding(frame, name, stray)}, so it is text" if stray.any() else f"'{name}' is text"
            return f'{why}. Compare it with quoted text, or write TRY_CAST("{name}" AS DOUBLE).'
    return "Check the SQL: text goes in single quotes, and numbers in none."
