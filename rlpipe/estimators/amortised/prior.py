"""The proper prior of one subject's terms, from which `abc` and `rnn` draw what they simulate.

Both work with *scores*: independent standard normal variables, each of which a prior's quantile function turns into
a term or a cell's value. So no estimate can leave a parameter's range, and a wide prior looks like a narrow one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.errors import InputError, under
from rlpipe.estimators.individual.cells import Cells
from rlpipe.estimators.population_priors import term_priors
from rlpipe.model import Model
from rlpipe.model.distributions import Distribution

SCORES = torch.linspace(-5, 5, 2001, dtype=torch.float64)
LEVEL_WIDTH, EFFECT_WIDTH = 3, 2  # of the default priors, in usual spreads between subjects
AT_BOUND = 36.0  # a predictor that stands in for infinity
COLUMNS = {"parameter": pl.String, "term": pl.String, "prior": pl.String, "scale": pl.String, "default": pl.Boolean}

Entry = tuple[tuple[str, str, str, str, bool], Tensor]


@dataclass(frozen=True)
class SubjectPrior:
    table: pl.DataFrame
    """A row for each score."""
    quantiles: list[Tensor]
    """For each, its values at `SCORES`. Interpolating these is far faster than inverting a distribution."""
    to_terms: Tensor

    @classmethod
    def of(cls, model: Model, designs: list[Cells]) -> "SubjectPrior":
        entries: list[Entry] = []
        blocks = [SCORES.new_zeros(0, 0)]
        for design in designs:
            prior = model.spec.free[design.name].prior
            with under("parameters", design.name, "prior"):
                if isinstance(prior, Distribution):
                    entries += _on_cells(design, prior)
                    blocks.append(design.rows.inverse())
                else:
                    entries += _on_terms(model, design, term_priors(design.terms, prior or {}))
                    blocks.append(torch.eye(len(design.terms), dtype=torch.float64))
        table = pl.DataFrame([row for row, _ in entries], COLUMNS, orient="row")
        return cls(table, [values for _, values in entries], torch.block_diag(*blocks))

    def terms(self, scores: Tensor) -> Tensor:
        """[..., term] from [..., score]."""
        values = scores.to(torch.float64, copy=True)
        for k, quantiles in enumerate(self.quantiles):
            values[..., k] = torch.from_numpy(np.interp(values[..., k].numpy(), SCORES.numpy(), quantiles.numpy()))
        return values @ self.to_terms.T


def _on_cells(design: Cells, prior: Distribution) -> list[Entry]:
    if not design.labels or len(design.labels) != len(design.terms):
        raise InputError(
            "a prior on the natural scale is drawn from once for each cell, which needs a formula of factors with all "
            "their interactions. Give priors on the link scale, as {Intercept: 'normal(0, 1)', effects: ...}."
        )
    link = design.link
    natural = prior.quantile(torch.special.ndtr(SCORES), link.lower, link.upper)
    if not natural[len(SCORES) // 2].isfinite():
        raise InputError(f"{prior} gives no weight to the parameter's range. Use a prior that does.")
    values = link.to_predictor(natural.clamp(link.lower, link.upper)).nan_to_num(None, AT_BOUND, -AT_BOUND)
    return [((design.name, label or design.terms[0], str(prior), "natural", False), values) for label in design.labels]


def _on_terms(model: Model, design: Cells, priors: list[Distribution | None]) -> Iterator[Entry]:
    name, shares = design.name, model.predictors.level_shares(design.name)
    for term, column, given in zip(design.terms, design.rows.T, priors, strict=True):
        width = (LEVEL_WIDTH if shares[term] else EFFECT_WIDTH) * model.scales[name].sd / float(column.abs().max())
        centre = shares[term] * model.scales[name].centre
        prior = given or Distribution("normal", (float(f"{centre:.3g}") + 0, float(f"{width:.3g}")))
        yield (name, term, str(prior), "link", not given), prior.quantile(torch.special.ndtr(SCORES))
