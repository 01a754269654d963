"""Tell from its values that a column holds what the real subject did or received, where the config does not say so."""

from collections.abc import Iterator

import polars as pl

ENOUGH = 40  # trials, for a perfect match to be no accident


def echoes_behaviour(cells: pl.Series, coded: pl.DataFrame, shown: list[pl.Series]) -> bool:
    """Whether it recodes what followed from this trial's choice or the last one's."""
    rows = coded["scored"]
    if "original" in coded:  # copies of a subject are no further evidence
        rows &= coded.select(pl.col("unit") == pl.col("unit").first().over("original")).to_series()
    follows = coded["sequence"].eq_missing(coded["sequence"].shift())
    return any(
        _recodes(cells, done, rows) or _recodes(cells, done.shift(), rows & follows)
        for done in _consequences(coded, shown)
    )


def _consequences(coded: pl.DataFrame, shown: list[pl.Series]) -> Iterator[pl.Series]:
    yield from coded.select(pl.col("^(choice|reward|gain|loss)$"))
    place = coded.get_column("slot", default=coded["choice"])
    by_option = [coded.select(pl.col(rf"^{role}_\d+$")).get_columns() for role in ("reward", "gain", "loss")]
    for first, second in (pair for pair in (*by_option, shown) if len(pair) == 2):
        if first.dtype == second.dtype and not first.equals(second):
            yield first.zip_with(place.eq_missing(0), second)
            yield second.zip_with(place.eq_missing(0), first)


def _recodes(cells: pl.Series, other: pl.Series, rows: pl.Series) -> bool:
    pairs = pl.DataFrame({"cells": cells, "other": other}).filter(rows).drop_nulls()
    if pairs.height < ENOUGH or (n_values := pairs["other"].n_unique()) < 2:
        return False
    numeric = cells.dtype.is_numeric() and other.dtype.is_numeric()
    if numeric and abs(pairs.select(pl.corr("cells", "other")).item() or 0) > 1 - 1e-9:  # the same in other units
        return True
    # Any two columns whose values hardly repeat go one to one.
    return 4 * n_values <= pairs.height and pairs["cells"].n_unique() == n_values == pairs.n_unique()
