"""The separate fits that `fit.by` asks for. Without it, a model has one part."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl
import torch

from rlpipe.config import Fit
from rlpipe.errors import InputError, under
from rlpipe.estimators import ESTIMATORS, Estimates
from rlpipe.estimators.individual.fit import summarise_subjects
from rlpipe.model import Model
from rlpipe.results import part_name
from rlpipe.results.tables import RESULT_COLUMNS
from rlpipe.studies.fit.evidence import evidence_table
from rlpipe.studies.fit.tables import Tables, estimates_table, fit_tables


@dataclass(frozen=True)
class Part:
    model: Model
    keys: pl.DataFrame
    """The values of the `by` columns, in one row."""

    def tables(self, settings: Fit, seed: int, folds: int | None) -> Tables:
        """With `evidence`, if the estimator gives any; `folds` asks for that of held-out subjects."""
        tables, found = fit_tables(self.model, settings, seed)
        if found.subject_logliks is not None:
            tables["evidence"] = evidence_table(self.model, tables["fits"], found, settings, seed, folds)
        return self._labelled(tables, found, settings)

    def _labelled(self, tables: Tables, found: Estimates, settings: Fit) -> Tables:
        return {name: _with_keys(table, self.keys) for name, table in tables.items()}


class Batch(Part):
    """All the parts of an estimator that fits subjects alone. A subject within a part passes for a subject.

    `keys` has a row for each: the `by` columns, the real `subject`, and the number that stands for both.
    """

    def _labelled(self, tables: Tables, found: Estimates, settings: Fit) -> Tables:
        assert found.subject_terms is not None
        by = settings.by
        fitted = self.keys.filter(pl.col("_unit").is_in(self.model.subjects)).with_row_index("_place")
        summaries = []
        for part in fitted.partition_by(by):
            terms = found.subject_terms[:, torch.tensor(part["_place"].to_list())]
            population = summarise_subjects(terms)
            summaries.append(_with_keys(estimates_table(self.model, found.quantities, population[0]), part[0, by]))
        labels = self.keys.drop("_unit")
        by_subject = {
            name: labels[table["subject"].cast(pl.Int64)].hstack(table.drop(labels.columns, strict=False))
            for name, table in tables.items()
            if "subject" in table
        }
        return tables | by_subject | {"estimates": pl.concat(summaries)}


def parts_of(model: Model, settings: Fit) -> list[Part]:
    """Checked, and ready to fit. Errors' keys are relative to the model."""
    estimator = ESTIMATORS[settings.method]
    if not settings.by:
        estimator.check(model, settings)
        return [Part(model, pl.DataFrame())]
    with under("fit", "by"):
        keys = _keys(model, settings.by)
    groups = keys.with_row_index("_place").group_by(keys.columns).agg("_place").sort(keys.columns)
    if estimator.alone:
        batch = _batch(model, keys, groups["_place"].explode())
        estimator.check(batch.model, settings)
        return [batch]
    parts = []
    for k, rows in enumerate(groups["_place"]):
        if model.trials.coded["scored"][rows].any():
            own = groups[k, keys.columns]
            try:
                parts.append(Part(_on_rows(model, rows, keys), own))
                estimator.check(parts[-1].model, settings)
            except InputError as error:
                raise InputError(f"where {part_name(own.row(0, named=True))}: {error}", error.key) from None
    return parts


def stack(tables: Iterable[Tables]) -> Tables:
    """Tables of one name, one below the other."""
    pieces: dict[str, list[pl.DataFrame]] = {}
    for name, table in (item for own in tables for item in own.items()):
        pieces.setdefault(name, []).append(table)
    return {name: pl.concat(own, how="diagonal_relaxed", rechunk=False) for name, own in pieces.items()}


def _keys(model: Model, by: list[str]) -> pl.DataFrame:
    trials, traced = model.trials, model.learner("trace").outputs
    for name in by:
        if name.casefold() in RESULT_COLUMNS or name in traced or name.startswith("_"):
            raise InputError(f"the results have their own column '{name}'. Copy it to another name in data.derive.")
    everywhere = pl.repeat(True, trials.coded.height, eager=True)
    return pl.DataFrame({name: trials.column(name, rows=everywhere) for name in by})


def _batch(model: Model, keys: pl.DataFrame, rows: pl.Series) -> Batch:
    stacked, coded = _on_rows(model, rows, keys, alone=True), model.trials.coded[rows]
    labels = keys[rows].with_columns(coded["subject"], _unit=stacked.trials.coded["subject"])
    return Batch(stacked, labels.unique("_unit", maintain_order=True))


def _on_rows(model: Model, rows: pl.Series, keys: pl.DataFrame, alone: bool = False) -> Model:
    """Each part is fitted as if the others' trials had been filtered out."""
    trials, part = model.trials, keys[rows].to_struct("_part").rle_id()
    table, coded = trials.table[rows], trials.coded[rows]
    coded = coded.with_columns(
        pl.struct(name, part).rle_id().cast(pl.Int64).alias(name) for name in ("unit", "sequence")
    )
    if alone:
        coded = coded.with_columns(subject=pl.col("unit").cast(pl.String))
        table = table.with_columns(coded["subject"].alias(str(trials.columns["subject"])))
    return Model(model.spec, replace(trials, table=table, coded=coded), model.backend, model.payoffs)


def _with_keys(table: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    if not keys.width:
        return table
    return keys.join(table.drop(keys.columns, strict=False), how="cross", maintain_order="right")
