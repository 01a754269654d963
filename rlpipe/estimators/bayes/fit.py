"""The full posterior of the hierarchical model, by Markov chain Monte Carlo."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators import result
from rlpipe.estimators.bayes.mixing import mixing
from rlpipe.estimators.bayes.posterior import Point, Posterior
from rlpipe.estimators.bayes.priors import Priors
from rlpipe.estimators.bayes.sampler import Sampler, choose
from rlpipe.estimators.effects import Uncertainty, effect_tables
from rlpipe.estimators.hierarchical.fit import fit_hierarchical
from rlpipe.estimators.intervals import percentile_ends
from rlpipe.estimators.result import Estimates, Quantity, long_table, quantity_labels
from rlpipe.estimators.starts import starting_points
from rlpipe.estimators.subjects import POSTERIOR_DRAWS, subject_tables
from rlpipe.model import Likelihood, Model
from rlpipe.model.coordinates import Coordinates

# The largest R-hat and smallest effective size that pass. Among subjects' many values, some miss the first by chance.
POPULATION_LIMITS, SUBJECT_LIMITS = (1.01, 400), (1.05, 100)
WARMUP = 200
TOTAL_DRAWS = 4000
MIN_DRAWS = 500  # in a shorter chain, R-hat passes its limit by chance
MAX_DOUBLINGS = 3
MAX_DIVERGENT = 0.05
MAX_VALUES = 2**28
MAX_SUBJECT_ROWS = 2_000_000


@dataclass(frozen=True)
class Draws:
    """Each tensor is [draw, chain, ...]."""

    population: Tensor
    terms: Tensor
    """The fixed terms, then the shared effects."""
    coefficients: Tensor
    divergent: Tensor

    def __add__(self, more: "Draws") -> "Draws":
        return Draws(*map(torch.cat, zip(vars(self).values(), vars(more).values(), strict=True)))


def check_bayes(model: Model, settings: Fit) -> None:
    Priors(model)
    for key, least in (("warmup", 50), ("draws", 20)):
        if (getattr(settings, key) or least) < least:
            raise InputError(f"that is too few to learn from. Use at least {least}, or leave it out.", ("fit", key))
    if settings.draws and settings.draws > (most := _most_draws(model, settings)):
        raise InputError(f"so many draws would not fit in memory. Use at most {most:,}.", ("fit", "draws"))


@torch.inference_mode()
def fit_bayes(model: Model, likelihood: Likelihood, settings: Fit, seed: int) -> Estimates:
    if not model.spec.free:
        return fit_hierarchical(model, likelihood, Fit())
    quantities, tables = result.quantities(model.predictors, Coordinates.of(model).pairs), {}
    fits, parts, posteriors = [], [], None
    for draws, diagnostics in sample(model, likelihood, settings, seed):
        fits.append(_fit_row(model, quantities, draws, diagnostics) | {"warmup": settings.warmup or WARMUP})
        population, subjects = draws.population.flatten(0, 1), subject_draws(model, draws).flatten(0, 1)
        parts.append(
            [
                torch.cat([torch.stack([population.mean(0), population.std(0)], 1), percentile_ends(population)], 1),
                torch.cat([subjects.mean(0)[..., None], percentile_ends(subjects)], 2),
                draws.coefficients.mean((0, 1)),
            ]
        )
        if likelihood.n_sets == 1:
            effects = draws.coefficients.flatten(0, 1)[:, :, : len(model.predictors.effects)]
            kept = torch.linspace(0, len(effects) - 1, POSTERIOR_DRAWS).long()
            posteriors = effects[kept].permute(1, 2, 0) if model.predictors.effects else None
            tables = _tables(model, likelihood, quantities, draws)
            tables["priors"] = Priors(model).table([own for own in quantities if own.kind == "cor"])
    schema = {"loglik": pl.Float64, "detail": pl.String}
    population, subjects, coefficients = map(torch.stack, zip(*parts, strict=True))
    frame = pl.DataFrame(fits, schema_overrides=schema)
    return Estimates(frame, quantities, population, subjects, coefficients, posteriors, tables=tables)


@torch.inference_mode()
def sample(model: Model, likelihood: Likelihood, settings: Fit, seed: int) -> Iterator[tuple[Draws, Tensor]]:
    """Each data set's draws, and the `mixing` of the population's quantities and then of the subjects' values.

    Unless `draws` is set, chains that have mixed poorly run on.
    """
    coordinates, priors, units = Coordinates.of(model), Priors(model), likelihood.units
    guesses = starting_points(likelihood, coordinates)[:, 0]
    most = _most_draws(model, settings)
    first = settings.draws or min(most, max(MIN_DRAWS, TOTAL_DRAWS // settings.chains))
    most = settings.draws or min(most, first << MAX_DOUBLINGS)
    for own, guess, rows in zip(units, guesses, likelihood.data.rows.chunk(likelihood.n_sets), strict=True):
        # Keyed by the data, a replicate's draws depend on no batch, yet share no random numbers with another's.
        rng = np.random.default_rng([seed, crc32(rows.numpy(force=True).tobytes())])
        posterior = Posterior(likelihood, own, coordinates, priors)
        sampler = Sampler(posterior, _scatter(posterior, guess, settings.chains, rng), rng)
        sampler.warm_up(settings.warmup or WARMUP)
        draws = _draw(sampler, coordinates, first)
        while _shortfall(draws, diagnostics := _mixing(model, draws)).max() > 1 and 2 * len(draws.terms) <= most:
            draws += _draw(sampler, coordinates, len(draws.population))
        yield draws, diagnostics


def subject_draws(model: Model, draws: Draws) -> Tensor:
    """[draw, chain, subject, free parameter], on the natural scale."""
    return model.to_natural(_predictors(model, draws).flatten(0, 1)).unflatten(0, draws.population.shape[:2])


def _predictors(model: Model, draws: Draws) -> Tensor:
    return torch.einsum("spc,dksc->dksp", model.predictors.averages, draws.coefficients)


def _most_draws(model: Model, settings: Fit) -> int:
    return MAX_VALUES // (settings.chains * max(1, len(model.subjects) * len(model.predictors.coefficients)))


def _scatter(posterior: Posterior, guess: Tensor, n_chains: int, rng: np.random.Generator) -> Point:
    """Starts far enough apart for R-hat to mean something, drawn in where the model cannot be evaluated."""
    centre, n_fixed = guess.new_zeros(sum(posterior.sizes)), posterior.sizes[0]
    centre[:n_fixed], centre[posterior.coordinates.spreads] = guess[:n_fixed], 0.5
    offsets = centre.new_tensor(rng.uniform(-0.5, 0.5, (n_chains, len(centre))))
    point = posterior(centre + offsets)
    for share in (0.3, 0.1, 0.01, 0):
        if (finite := (point.value + point.gradient.sum(1)).isfinite()).all():
            return point
        point = choose(finite, point, posterior(centre + share * offsets))
    raise InputError("the likelihood is not finite where the chains start. Give the parameters a `start`.")


def _draw(sampler: Sampler, coordinates: Coordinates, count: int) -> Draws:
    kept = []
    for _ in range(count):
        divergent, point = sampler.advance(), sampler.point
        shared = point.layers[-1].values[:, 0, : len(coordinates.shared)].clone()
        kept.append((point.position[:, : sampler.n_population].clone(), shared, point.layers[0].values, divergent))
    positions, shared, coefficients, divergent = map(torch.stack, zip(*kept, strict=True))
    population = sampler.posterior.quantities(positions)
    terms = torch.cat([population[..., : coordinates.sizes[0]], shared], 2)
    return Draws(population.cpu(), terms.cpu(), coefficients.cpu(), divergent.cpu())


def _mixing(model: Model, draws: Draws) -> Tensor:
    found = mixing(torch.cat([draws.population, _predictors(model, draws).flatten(2)], 2).permute(2, 1, 0))
    # A chain that never moved gives no number.
    return torch.where(found.isnan(), found.new_tensor([math.inf, 0, 0]), found)


def _shortfall(draws: Draws, diagnostics: Tensor) -> Tensor:
    """[quantity, (R-hat, effective size)]: above 1 where a limit is missed."""
    limits = diagnostics.new_tensor(SUBJECT_LIMITS).repeat(len(diagnostics), 1)
    limits[: draws.population.shape[2]] = limits.new_tensor(POPULATION_LIMITS)
    return torch.stack([diagnostics[:, 0] / limits[:, 0], limits[:, 1] / diagnostics[:, 1:].amin(1)], 1)


def _fit_row(model: Model, quantities: list[Quantity], draws: Draws, diagnostics: Tensor) -> dict[str, Any]:
    names = [f"{name} {term}" if kind == "fixed" else f"{kind}({name}: {term})" for name, term, kind in quantities]
    names += [f"{name} of subject {subject}" for subject in model.subjects for name in model.spec.free]
    (disagree, few), (widest, slowest) = _shortfall(draws, diagnostics).max(0)
    (rhat, bulk, tail), divergent = diagnostics.T, float(draws.divergent.double().mean())
    status, detail = "converged", None
    if disagree > 1:
        status = "not_converged"
        detail = f"The chains disagree: R-hat is {rhat[widest]:.3f} for {names[widest]}. "
        detail += "Raise fit.warmup and fit.draws, or narrow the priors."
    elif few > 1:
        status, least = "imprecise", diagnostics[slowest, 1:].min()
        detail = f"The effective sample size is only {least:.0f} for {names[slowest]}. Raise fit.draws."
    elif divergent > MAX_DIVERGENT:
        status = "imprecise"
        detail = f"{divergent:.0%} of the moves diverged, so the chains may have missed a region. Narrow the priors."
    return {
        "loglik": None,
        "status": status,
        "detail": detail,
        "max_rhat": float(rhat.max()),
        "min_ess": float(bulk.min()),
        "min_ess_tail": float(tail.min()),
        "divergent": divergent,
        "chains": draws.population.shape[1],
        "draws": len(draws.population),
    }


def _tables(model: Model, likelihood: Likelihood, quantities: list[Quantity], draws: Draws) -> dict[str, pl.DataFrame]:
    terms, coefficients = draws.terms.flatten(0, 1), draws.coefficients.flatten(0, 1)

    def p(rows: Tensor, _: Tensor) -> Tensor:
        """Twice the posterior probability of the less likely sign, which draws cannot show to be 0."""
        above = (terms @ rows.T > 0).sum(0).double()
        return (2 * (torch.minimum(above, len(terms) - above) + 1) / (len(terms) + 1)).clamp(max=1)

    def linear(rows: Tensor) -> Tensor:
        values = terms @ rows.T
        return torch.cat([torch.stack([values.mean(0), values.std(0)], 1), percentile_ends(values)], 1)

    with_mean = torch.cat([terms.mean(0, keepdim=True), terms])
    tables = effect_tables(model, Uncertainty(with_mean, lambda _, values: percentile_ends(values[1:]), p, linear))
    mean = coefficients.mean(0)
    offsets = (coefficients - mean).transpose(0, 1)
    tables |= subject_tables(likelihood, mean, offsets.mT @ offsets / len(terms))
    return tables | {"draws": _draws_table(model, quantities, draws)}


def _draws_table(model: Model, quantities: list[Quantity], draws: Draws) -> pl.DataFrame:
    n_draws, n_chains, _ = draws.population.shape
    chain, draw = pl.DataFrame({"chain": range(1, n_chains + 1)}), pl.DataFrame({"draw": range(1, n_draws + 1)})
    population = long_table(
        draws.population.permute(2, 1, 0)[..., None], ["value"], quantity_labels(quantities), chain, draw
    )
    values = subject_draws(model, draws)
    every = math.ceil(values.numel() / MAX_SUBJECT_ROWS)
    labels = pl.DataFrame({"subject": model.subjects}), pl.DataFrame({"parameter": list(model.spec.free)})
    subjects = long_table(values[::every].permute(2, 3, 1, 0)[..., None], ["value"], *labels, chain, draw[::every])
    table = pl.concat([population, subjects.with_columns(kind=pl.lit("subject"))], how="diagonal")
    return table.select("subject", *Quantity._fields, "chain", "draw", "value")
