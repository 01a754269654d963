"""Model recovery: which model wins on the data of each."""

from collections.abc import Iterator

import polars as pl

from rlpipe.config import Sweep
from rlpipe.errors import listing
from rlpipe.estimators import ESTIMATORS
from rlpipe.reporting import study
from rlpipe.reporting.recovery import MIN_REPLICATES
from rlpipe.reporting.render.blocks import Block, Figure, Grid, Note, Verdict
from rlpipe.reporting.render.charts import arrange, heat_map
from rlpipe.reporting.view import within
from rlpipe.results import MODEL_RECOVERY, Results
from rlpipe.wording import count, percent, sentence, share_range

QUESTION = "Can the models be told apart?"
MIN_SHARE = 0.7
MAX_DRAWN = 8


def was_tried(results: Results) -> bool:
    return "confusion" in results or MODEL_RECOVERY in results.run["skipped"]


def verdict(results: Results) -> Verdict:
    if "confusion" not in results:
        return study.why_absent(results.run, MODEL_RECOVERY)
    table = results.confusion
    own = table.filter(pl.col("generating") == pl.col("fitted"))
    if own.is_empty():
        return Verdict("Does not apply", "No model that generated was among those fitted.", "aside")
    if (fewest := min(own["n_judged"])) < MIN_REPLICATES:
        reason = f"That takes at least {MIN_REPLICATES} data sets from each model; one has {fewest}."
        return Verdict("Too few to tell", reason, "caution")
    found = [f"{rows['fitted'][0]} won {share_range(rows['share'].to_list())}" for rows in own.partition_by("fitted")]
    reason = f"On its own simulated {_unit(results)}s, {listing(found)}."
    enough, too_little = own["wilson_lower"] >= MIN_SHARE, own["wilson_upper"] < MIN_SHARE
    if enough.all():
        return Verdict("Yes", reason, "good")
    reason += f" Below {MIN_SHARE:.0%}, a model is too often mistaken for another."
    if unsure := own.filter(~enough & ~too_little)["fitted"].unique(maintain_order=True).to_list():
        reason += f" It takes more replicates to tell on which side of that {listing(unsure)} would fall."
    if too_little.all():
        return Verdict("No", reason, "bad")
    return Verdict("In part" if too_little.any() else "Too few to tell", reason, "caution")


def summary(results: Results) -> Iterator[Block]:
    if "confusion" not in results:
        return
    table, unit = results.confusion, _unit(results)
    keys, fitted = ["generating", *_swept(table)], table["fitted"].unique(maintain_order=True).to_list()
    cases = table.partition_by(keys, as_dict=True)

    def grid(column: str, title: str, *counts: str) -> Grid:
        rows = [
            (*map(str, labels), *map(percent, own[column]), *(f"{own[f'n_{name}'][0]:,}" for name in counts))
            for labels, own in cases.items()
        ]
        return Grid((title, *keys[1:], *(f"{name}, %" for name in fitted), *map(sentence, counts)), rows)

    yield grid("share", "Data from", "judged", "failed")
    criterion = table["criterion"][0].upper()
    yield Note(f"Confusion: the share of each row's {unit}s on which each model had the lowest {criterion}.", "aside")
    if table["n_failed"].sum():
        yield Note(f"A {unit} on which any of the fits found no maximum is counted as failed, and not judged.", "aside")
    if table["generating"].n_unique() > 1:
        yield grid("inversion", "Came from")
        key = "Inversion: if a column's model wins, the chance that each row's generated, were all equally likely."
        yield Note(key, "aside")


def figure(results: Results) -> Iterator[Figure]:
    if "confusion" not in results:
        return
    table = results.confusion
    swept, columns = _swept(table), {"Confusion": "share"}
    columns |= {"Inversion": "inversion"} if table["generating"].n_unique() > 1 else {}
    designs = table.partition_by(swept) if swept else [table]
    panels = [
        heat_map(
            within(title, {name: own[name][0] for name in swept}),
            own.select(row="generating", column="fitted", value=column),
            across="Model that won",
            down="Model that generated",
        )
        for own in designs[-MAX_DRAWN:]
        for title, column in columns.items()
    ]
    caption = f"Which model wins on each model's simulated {_unit(results)}s. Confusion adds to 100% along each row"
    caption += ", and inversion down each column." if len(columns) > 1 else "."
    if len(designs) > MAX_DRAWN:
        caption += f" Shown are the last {MAX_DRAWN} of {len(designs)} designs."
    yield Figure("confusion", caption, arrange(panels, 2 if table["fitted"].n_unique() <= 4 else 1))


def paragraph(results: Results) -> str:
    table, unit = results.confusion, _unit(results)
    generating = listing(table["generating"].unique(maintain_order=True).to_list())
    fitted = listing(table["fitted"].unique(maintain_order=True).to_list())
    cases = table.unique(["generating", *_swept(table)])
    n_judged, n_failed = (int(cases[name].sum()) for name in ("n_judged", "n_failed"))
    return (
        f"For model recovery (Wilson & Collins, 2019), {fitted} were fitted to {count(n_judged + n_failed, unit)} "
        f"simulated from {generating}. Each {unit} went to the model whose fit to it had the lowest "
        f"{table['criterion'][0].upper()}, and ties were shared."
    ) + (f" The {n_failed:,} on which a fit found no maximum were not judged." if n_failed else "")


def _swept(table: pl.DataFrame) -> list[str]:
    return [name for name in Sweep.model_fields if name in table]


def _unit(results: Results) -> str:
    method = results.run["models"][results.confusion["fitted"][0]]["fit"]["method"]
    return "subject" if ESTIMATORS[method].alone else "data set"
