"""Is each subject there once, under one name?"""

import math

import polars as pl

from rlpipe.data.cells import as_text, is_text
from rlpipe.data.checks.reading import Reading, if_meant
from rlpipe.data.messages import places, some
from rlpipe.data.spellings import unspelled, unspelled_ids
from rlpipe.data.usual_names import candidates
from rlpipe.errors import InputError

SPARE_BITS = 8  # beyond those that tell every pair of records apart
BY_DESIGN = 4  # records; no slip turns this many, and half of a single file, into copies under new names


def check_spellings(reading: Reading) -> None:
    """Also of sessions, stimuli and factors, where a second spelling likewise makes two of one."""
    table, subject = reading.trials.table, reading.names("subject")
    groups = [subject, *map(reading.names, ("session", "context", "shown")), *([name] for name in reading.covariates)]
    for names in groups:
        if not (names and all(is_text(table[name]) for name in names)):
            continue
        labels = pl.concat(as_text(table[name]) for name in names).drop_nulls().unique(maintain_order=True)
        keys = unspelled_ids(labels) if names == subject else unspelled(labels)
        if (twice := keys.is_duplicated()).any():
            alike = labels.filter(keys == keys.filter(twice)[0])
            rows = table.select(pl.any_horizontal(pl.col(names).cast(pl.String) == alike[1])).to_series()
            others = keys.filter(twice).n_unique() - 1
            raise InputError(
                f"{places(table, rows.fill_null(False))}: {some(alike)} in {some(names)} would count as different, "
                f"though they differ only in spelling{f', and so would {others:,} more sets' if others else ''}. "
                f"Correct the cells, or respell them in `data.derive`. {if_meant('spellings')}",
                ("data", "columns"),
            )


def check_copies(reading: Reading) -> str | None:
    """Two subjects, or two sessions, whose records agree on more than chance could make them."""
    coded, table = reading.coded, reading.table
    times = [table[name] for name in candidates("rt", reading.spare) if table[name].dtype.is_numeric()][:1]
    record = coded.select(
        *reading.trials.labels.keys() & coded.columns, *reading.outcomes, pl.selectors.matches("^rt$")
    )
    rows = coded.select("unit", "sequence", "choice", row=record.with_columns(times).hash_rows())
    for level in ("unit", "sequence"):
        records = rows.group_by(level, maintain_order=True).agg(
            # A sum of hashes that know their place stands for the whole record.
            whole=(pl.struct("row", pl.int_range(pl.len()).alias("place")).hash() // 2**32).sum(),
            length=pl.len(),
            changes=pl.col("row").rle_id().max(),
            switches=pl.col("choice").rle_id().max(),
        )
        # Those who stay with one option meet the same outcomes wherever the schedule is fixed.
        is_own = (pl.col("switches") > 1) | bool(times or "rt" in record)
        records = records.filter(is_own, pl.col("changes") >= SPARE_BITS + 2 * math.log2(records.height))
        twins = records.group_by("whole", "length", maintain_order=True).agg(level).filter(pl.col(level).list.len() > 1)
        n_twins = twins[level].list.len().sum()
        if n_twins >= max(BY_DESIGN, records.height / 2) and table["_file"].n_unique() == 1:
            return f"{n_twins:,} subjects or sessions share {twins.height:,} record(s) of trials, as made-up data do."
        if twins.height:
            starts = coded[level].is_in(twins[level][0].implode()) & coded[level].is_first_distinct()
            who = coded.filter(starts).select(pl.concat_str("subject", "session", separator=", ", ignore_nulls=True))
            names = coded["subject"].filter(starts) if level == "unit" else who.to_series()
            raise InputError(
                f"{places(table, starts)}: {'subjects' if level == 'unit' else 'sessions'} {some(names)} have the "
                f"same responses and outcomes on all {twins['length'][0]:,} trials, so one looks like a copy. Leave "
                f"it out of `data.path`, or drop it with `data.filter`. {if_meant('copies')}",
                ("data", "path"),
            )
    return None
