"""Habits from R and Python that are valid SQL, but mean something else there."""

from itertools import groupby, pairwise

from rlpipe.data.sql.tokens import Token, arguments
from rlpipe.errors import InputError

COMPARISONS = {"=", "==", "<", ">", "<=", ">=", "<>", "!="}
TESTS = COMPARISONS | {"IS", "IN", "LIKE", "ILIKE", "BETWEEN"}
BETWEEN_TESTS = {"AND", "OR", "CASE", "WHEN", "THEN", "ELSE", "END", "WHERE"}


def refuse_slips(tokens: list[Token]) -> None:
    if any(token["comment"] for token in tokens):
        raise InputError("`--` and `/*` would start a comment. Remove it, or write `- -` for two minus signs.")
    if any(sign[0] in COMPARISONS and value[0].upper() == "NULL" for sign, value in pairwise(tokens)):
        raise InputError("a comparison with NULL is neither true nor false. Write `x IS NULL` or `x IS NOT NULL`.")
    for part in (part for _, parts in arguments(tokens) for part in parts):
        for _, run in groupby((token[0].upper() for token in part), BETWEEN_TESTS.__contains__):
            _check_one_test(list(run))


def _check_one_test(words: list[str]) -> None:
    if {"&", "|"}.intersection(words) and TESTS.intersection(words):
        raise InputError("in SQL, `&` and `|` act on bits, before any comparison. Join conditions with AND or OR.")
    if sum(word in COMPARISONS for word in words) > 1:
        raise InputError(
            "in SQL, the second of two comparisons in a row would test the result of the first. Join them with AND "
            "or OR, as in `trial > 10 AND trial < 50`."
        )
