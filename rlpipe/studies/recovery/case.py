"""Simulate data sets from a known truth, and fit each with one or more models."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit, Simulate
from rlpipe.design.schedule import draw_schedule
from rlpipe.engine import Backend
from rlpipe.errors import InputError
from rlpipe.estimators import ESTIMATORS, Estimates, Quantity, estimate, long_table, quantity_labels
from rlpipe.estimators.effort import Job, batch_size
from rlpipe.model import Coded, Likelihood, Model
from rlpipe.studies.fit.tables import criteria, subject_labels
from rlpipe.studies.population import Population
from rlpipe.studies.recovery.matching import as_read_by, true_quantities, true_subjects
from rlpipe.studies.replay.free_play import Fitted, replay_replicate
from rlpipe.tasks import Task

VALUES = ["truth", "estimate", "lower", "upper"]
FIT = "fit"
"""The `kind` of the rows that describe a fit as a whole, and not one of its quantities."""
RAN_OFF = "ran_off"
"""The `status` of a value so far out that it alone would decide a mean or a correlation."""
RAN_OFF_FACTOR = 20  # times the upper quartile of a replicate's true values
ROWS = pl.Schema(
    {"model": pl.String, "rep": pl.Int64}
    | dict.fromkeys(("subject", "parameter", "term", "kind"), pl.String)
    | dict.fromkeys(VALUES, pl.Float64)
    | dict.fromkeys(("status", "detail"), pl.String)
    | dict.fromkeys(("loglik", "aic", "bic"), pl.Float64)
)


@dataclass(frozen=True)
class Candidate:
    name: str
    model: Model
    settings: Fit
    truths: Mapping[Quantity, float] | None
    """None for a rival, which is fitted only to see which model wins."""

    @classmethod
    def of(cls, name: str, model: Model, settings: Fit, population: Population) -> "Candidate":
        return cls(name, model, settings, true_quantities(population, model, ESTIMATORS[settings.method].alone))

    @classmethod
    def rival(cls, name: str, model: Model, settings: Fit) -> "Candidate":
        return cls(name, model, settings.model_copy(update={"intervals": "wald"}), None)


@dataclass(frozen=True)
class Case:
    """One generating model on one design. A replicate's rows depend only on this and on its number."""

    labels: Mapping[str, Any]
    """`generating`, and the values of whatever is swept."""
    population: Population
    task: Task | None
    """Draws new payoffs for each replicate. Without one, all meet those of the model's trials."""
    candidates: Sequence[Candidate]
    seed: int

    @property
    def at_once(self) -> int:
        return min(batch_size(candidate.model, candidate.settings) for candidate in self.candidates)

    def jobs(self, n_rep: int) -> list[Job]:
        return [(own.model, own.settings, -(-n_rep // self._every(own))) for own in self.candidates]

    def on(self, backend: Backend) -> "Case":
        population = replace(self.population, model=self.population.model.on(backend))
        candidates = [replace(candidate, model=candidate.model.on(backend)) for candidate in self.candidates]
        return replace(self, population=population, candidates=candidates)

    def simulate(self, replicates: Sequence[int]) -> tuple[Tensor, Coded]:
        """The true coefficients, and the data."""
        generating, coefficients = self.population.model, self.population.draw(replicates, self.seed)
        schedule = draw_schedule(self.task, generating.trials, replicates, self.seed) if self.task else {}
        return coefficients, generating.simulate(coefficients, replicates, self.seed, schedule)

    def replays(self, asked: Simulate) -> Iterator[pl.DataFrame]:
        """Of the fits to the first replicate, where they converged."""
        simulated = self.simulate([1])[1]
        for name, model, settings in ((c.name, c.model, c.settings) for c in self.candidates if c.truths is not None):
            data = as_read_by(model, self.population.model, simulated)
            ((_, found),) = self._fit(model, settings, data, np.arange(1))
            if isinstance(found, Estimates) and found.fits["status"][0] == "converged":
                fitted = Fitted(model, found.coefficients[0], found.posteriors)
                yield replay_replicate(fitted, data, self.task, asked, ~self.seed).with_columns(model=pl.lit(name))

    def run(self, replicates: Sequence[int], threads: int = 1) -> pl.DataFrame:
        """In the columns `ROWS`."""
        generating, numbers = self.population.model, np.asarray(replicates)
        coefficients, simulated = self.simulate(replicates)
        parts = [pl.DataFrame(schema=ROWS)]
        for candidate in self.candidates:
            model = candidate.model.on(replace(candidate.model.backend, threads=threads))
            data = as_read_by(model, generating, simulated)
            wanted = np.flatnonzero((numbers - 1) % self._every(candidate) == 0)
            for some, found in self._fit(model, candidate.settings, data, wanted):
                reps = pl.DataFrame({"model": candidate.name, "rep": numbers[some]})
                if isinstance(found, Exception):
                    detail = f"{type(found).__name__}: {found}".partition("\n")[0]
                    parts.append(reps.with_columns(kind=pl.lit(FIT), status=pl.lit("error"), detail=pl.lit(detail)))
                    continue
                parts.append(fits := _fit_rows(model, found, reps))
                if candidate.truths is not None:
                    subjects = true_subjects(generating, coefficients[some], model)
                    parts += _quantity_rows(model, found, reps, fits, candidate.truths, subjects)
        return pl.concat(parts, how="diagonal_relaxed").sort("rep", maintain_order=True).select(ROWS.names())

    def _every(self, candidate: Candidate) -> int:
        """Rivals take one replicate in as many as there are of them, so that together they cost one more fit each."""
        return sum(own.truths is None for own in self.candidates) if candidate.truths is None else 1

    def _fit(
        self, model: Model, settings: Fit, data: Coded, which: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Estimates | Exception]]:
        """A batch that raises is halved until the replicate to blame stands alone, so that the others still count."""
        if not len(which):
            return
        own = data if len(which) == len(data["choice"]) else {name: column[which] for name, column in data.items()}
        found: Estimates | Exception
        try:
            found = estimate(model, Likelihood(model, own), settings, self.seed)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            if len(which) == 1 and isinstance(error, torch.OutOfMemoryError):
                raise  # no fault of this replicate's, so it must not be saved as one
            found = error.with_traceback(None)  # which would hold on to the batch's memory
        if isinstance(found, Estimates) or len(which) == 1:
            yield which, found
        else:
            for half in np.array_split(which, 2):
                yield from self._fit(model, settings, data, half)


def _fit_rows(model: Model, found: Estimates, reps: pl.DataFrame) -> pl.DataFrame:
    """One for each data set, or where subjects are fitted alone, for each subject."""
    fits, n_par, n_obs = found.fits, pl.lit(len(found.quantities)), np.full(len(reps), model.n_obs)
    if found.subject_fits is not None:
        fits, n_par = found.subject_fits, pl.lit(found.subject_fits["n_par"])
        counts = model.trials.coded.filter("scored").group_by("unit", maintain_order=True).len()["len"]
        reps = reps.join(subject_labels(model)[0], how="cross", maintain_order="left_right")
        n_obs = np.tile(counts, len(found.fits))
    rows = reps.hstack([column for column in fits if column.name in ("status", "detail", "loglik")])
    if found.subject_logliks is not None:
        rows = rows.with_columns(criteria(n_par, pl.lit(n_obs)))
    return rows.with_columns(kind=pl.lit(FIT))


def _quantity_rows(
    model: Model,
    found: Estimates,
    reps: pl.DataFrame,
    fits: pl.DataFrame,
    truths: Mapping[Quantity, float],
    true_values: Tensor,
) -> list[pl.DataFrame]:
    reps = reps.with_columns(found.fits["status"])
    population = found.population[:, :, [0, 0, 2, 3]]
    population[:, :, 0] = population.new_tensor([truths.get(quantity, math.nan) for quantity in found.quantities])
    values = torch.cat([true_values[..., None], found.subjects], 3)
    subjects = long_table(values, VALUES, reps, *subject_labels(model)).with_columns(kind=pl.lit("subject"))
    if found.subject_fits is not None:
        subjects = subjects.with_columns(fits["status"].gather(np.arange(len(fits)).repeat(values.shape[2])))
        far = pl.Series(_ran_off(model, values).flatten().numpy()) & (subjects["status"] == "converged")
        subjects = subjects.with_columns(subjects["status"].set(far, RAN_OFF))
    return [long_table(population, VALUES, reps, quantity_labels(found.quantities)), subjects]


def _ran_off(model: Model, values: Tensor) -> Tensor:
    """[data set, subject, parameter]: an unbounded parameter's estimate, or a resampled truth, dwarfs the usual."""
    sizes, free = values[..., :2].abs(), model.spec.free
    typical = [
        abs(model.scales[name].typical) + model.scales[name].sd * (free[name].link.kind == "identity") for name in free
    ]
    usual = sizes[..., 0].quantile(0.75, 1, keepdim=True).maximum(values.new_tensor(typical))
    unbounded = torch.tensor([math.isinf(form.link.upper) for form in free.values()], dtype=torch.bool)
    return (sizes.amax(3) > RAN_OFF_FACTOR * usual) & unbounded
