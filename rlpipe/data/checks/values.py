"""Can each number be what it is taken for?"""

import re
from typing import Any

import numpy as np
import polars as pl

from rlpipe.data.cells import is_text
from rlpipe.data.checks.reading import Reading, if_meant
from rlpipe.data.coding.responses import meaning_of
from rlpipe.data.messages import Problems, holding, some
from rlpipe.data.usual_names import plain, words
from rlpipe.errors import InputError

FASTEST = 0.1  # seconds: to see a stimulus and move a finger takes longer
OTHER_UNIT = 100  # times the median; milliseconds are a thousand times
USUAL_CODES = {sign * code for sign in (-1, 1) for code in (99.0, 999.0, 9999.0, 99999.0)}
APART = 3  # times the widest gap between the other values
MOST_CODES, MOST_NAMED_CODES = 6, 20
CATEGORY = re.compile(r"group|grp|cond(ition)?|site|cohort|diagnosis|dx|type|category|treatment|drug|arm|sex|gender")
QUANTITY = re.compile(
    r"trial|block|session|day|week|year|visit|run|time|^age|dose|size|load|level|count|delay|lag|rating|score|iter|"
    r"magnitude|amount|reward|stake|difficulty|exposure|repetition|^n$"
)


def check_response_times(reading: Reading) -> None:
    """One fast guess holds its subject's non-decision time below it, and one time in other units swamps the rest."""
    if "rt" not in reading.trials.columns:
        return
    (name,), times = reading.names("rt"), reading.coded["rt"]
    usual, problems = float(np.median(times.to_numpy())), Problems()
    least, most = max(FASTEST, usual / OTHER_UNIT), usual * OTHER_UNIT
    for rows, what, condition in (
        (times < least, "too fast to be responses", f"< {least:.2g}"),
        (times > most, f"over {OTHER_UNIT} times the median of {usual:.3g}", f"> {most:.0f}"),
    ):
        if rows.any():
            subjects = reading.coded["subject"].filter(rows).unique(maintain_order=True)
            message = (
                f"{holding(reading.table, name, rows)}. These {rows.sum():,} response time(s), of subject(s) "
                f"{some(subjects)}, are {what}. If they are in other units, such as milliseconds, convert them in "
                f"`data.derive`. Otherwise list their code as `missing`, or leave them out with "
                f"`skip: {name} {condition}`. {if_meant('response_times')}"
            )
            problems.errors.append(InputError(message, ("data", "columns", "rt")))
    problems.raise_any()


def check_codes(reading: Reading) -> None:
    """A code for a missing value, such as an age of -999, is no more a value than a blank is."""
    listed, played = set(map(meaning_of, reading.data.missing)), reading.trials.coded["played"]
    table = reading.trials.table.filter(played)
    numbers = {code for code in listed if isinstance(code, float)}
    codes: list[Any]
    for name in reading.covariates:
        cells = table[name]
        if is_text(cells):
            codes = [label for label in cells.drop_nulls().unique() if isinstance(label, str) and label in listed]
        else:
            codes = _outlying(cells, numbers | USUAL_CODES) if cells.dtype.is_numeric() else []
        if codes and name not in reading.names("subject"):
            cells = cells.cast(pl.String if is_text(cells) else pl.Float64)
            raise _code_error(holding(table, name, cells.is_in(codes).fill_null(False)))
    for role in reading.outcomes:
        # Among payoffs, 0 and -1 are values even where they also stand for no response.
        received = reading.trials.coded[role].filter(played)
        if codes := _outlying(received, {code for code in numbers if abs(code) >= 99} | USUAL_CODES):
            name = " or ".join(reading.names(role))
            raise _code_error(
                holding(table.with_columns(received.alias(name)), name, received.is_in(codes).fill_null(False))
            )


def _outlying(cells: pl.Series, codes: set[float]) -> list[float]:
    """Those far from all other values. Where 0 means no response, it is still a value of a covariate of 0 and 1."""
    values = cells.drop_nulls().unique().cast(pl.Float64).sort().to_numpy()
    is_code = np.isin(values, list(codes))
    others = values[~is_code]
    if not (is_code.any() and len(others)):
        return []
    gap = APART * np.diff(others).max() if len(others) > 1 else 99
    return [float(code) for code in values[is_code] if not others[0] - gap <= code <= others[-1] + gap]


def _code_error(where: str) -> InputError:
    return InputError(
        f"{where}, which looks like a code for a missing value, but the model reads it. Correct the cells, or drop "
        f"the rows with `data.filter`. {if_meant('codes')}",
        ("data", "missing"),
    )


def check_slopes(reading: Reading) -> None:
    """Groups numbered 1, 2 and 3 must not be fitted as a straight line unasked."""
    for name, key in reading.slopes.items():
        cells = reading.table[name]
        if not cells.dtype.is_numeric() or cells.n_unique() > MOST_NAMED_CODES:
            continue
        values = cells.drop_nulls().unique().sort().cast(pl.Float64).to_numpy()
        if len(values) < 3 or (values % 1).any() or values[0] < 0:
            continue
        counts_up = len(values) <= MOST_CODES and values[0] <= 1 and (np.diff(values) == 1).all()
        if any(map(CATEGORY.fullmatch, words(name))) or (counts_up and not QUANTITY.search(plain(name))):
            written = name if name.isidentifier() else f"`{name}`"
            raise InputError(
                f"'{name}' holds {some(values.astype(int).tolist(), 8)}, which may be the codes of categories, but "
                f"would be fitted as a slope. Write factor({written}) for an effect of each, or "
                f"I({written}) for the slope.",
                key,
            )
