"""A model's priors, as stated and as supplied by its estimator."""

from collections.abc import Iterator

from rlpipe.errors import listing
from rlpipe.estimators import ESTIMATORS
from rlpipe.reporting.render.blocks import Block, Facts, Grid, Note
from rlpipe.wording import Row, quantity


def summary(about: Row) -> Iterator[Block]:
    method, rows = about["fit"]["method"], in_force(about)
    if not rows:
        yield Facts({"Priors": "none"})
        if about["priors"]:
            yield Note(f"The config's priors are ignored by {method}. To use them, choose another method.", "caution")
        return
    lines = [(name_of(row), density(row), "default" if row.get("default") else "config") for row in rows]
    yield Grid(("Quantity", "Prior", "From"), lines, n_labels=3)
    if flat := _flat(about):
        yield Note(f"There is no prior on {listing(flat)}.", "aside")


def in_force(about: Row) -> list[Row]:
    return about["priors"] if ESTIMATORS[about["fit"]["method"]].uses_priors else []


def in_words(about: Row) -> str:
    stated = [f"{name_of(row)} ~ {density(row)}" for row in in_force(about)]
    return "; ".join([*stated, *(f"{name} ~ flat" for name in _flat(about))])


def name_of(row: Row) -> str:
    if "kind" in row:
        return quantity(row)
    natural_intercept = row["term"] == "Intercept" and row["scale"] == "natural"
    return row["parameter"] if row["term"] is None or natural_intercept else f"{row['parameter']} {row['term']}"


def density(row: Row) -> str:
    if row.get("kind") == "cor":
        return row["prior"]
    return f"{row['prior']} on the {row['scale']} scale" + (" at mean covariates" if row.get("centred") else "")


def _flat(about: Row) -> list[str]:
    covered = {row["parameter"] for row in about["priors"]}
    return [name for name, form in about["parameters"].items() if "formula" in form and name not in covered]
