"""Refuse an expression whose result could fill the memory, before it runs."""

import re

import polars as pl

from rlpipe.data.names import matching
from rlpipe.data.sql.tokens import Token, arguments, name_of, texts
from rlpipe.errors import InputError

MAX_BYTES = 500_000_000
LISTS = {"GENERATE_SERIES", "RANGE", "ARRAY_AGG", "STRING_AGG", "LISTAGG", "GROUP_CONCAT"}


def refuse_growth(frame: pl.DataFrame, tokens: list[Token]) -> None:
    """The bound is all the text that goes in, with any padding, times each factor by which a call can lengthen it."""
    columns = [frame[name] for token in tokens for name in matching(name_of(token), frame.columns)]
    widths = [float(cells.str.len_bytes().sum()) / frame.height if cells.dtype == pl.String else 8 for cells in columns]
    width = given = 1.0 + sum(widths) + sum(map(len, texts(tokens)))
    factor, lengthens = 1.0, any(token[0] == "||" for token in tokens)
    for function, parts in arguments(tokens):
        if function in LISTS:
            raise InputError(f"{function} would put many values in one cell. Write an expression that gives one.")
        if function == "REPEAT" and len(parts) > 1:
            factor *= max(1, _count(function, parts[1]))
        elif function in ("LPAD", "RPAD") and len(parts) > 1:
            width += _count(function, parts[1])
        elif function in ("FORMAT", "PRINTF"):
            width += sum(map(float, re.findall(r"\d+", " ".join(texts(tokens)))))
        elif function in ("REPLACE", "REGEXP_REPLACE") and len(parts) > 2:
            old, new = (len(part[0][0]) - 2 if len(part) == 1 and part[0]["text"] else None for part in parts[1:3])
            factor *= max(1, (given if new is None else new) / (old or 1))
        lengthens |= function.startswith("CONCAT")
    if (lengthens or width * factor > given) and width * factor * frame.height > MAX_BYTES:
        raise InputError(f"this could make more than {MAX_BYTES // 10**6} MB of text. Make the values shorter.")


def _count(function: str, part: list[Token]) -> float:
    if len(part) != 1 or not part[0]["number"]:
        raise InputError(f"the length given to {function} must be a plain number, as in LPAD(id, 3, '0').")
    return float(part[0][0])
