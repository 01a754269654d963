"""`mle` and `map`: each subject's own maximum, for any number of data sets in one batch."""

import math

import polars as pl
import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.estimators.individual.cells import Cells, blank_unknowable, check_intervals, n_estimated, subject_designs
from rlpipe.estimators.individual.penalty import Penalty, penalties
from rlpipe.estimators.individual.profile import profile_ends
from rlpipe.estimators.intervals import FLAT_SE, Z
from rlpipe.estimators.result import Estimates, Quantity, column, long_table
from rlpipe.model import Likelihood, Model
from rlpipe.numerics.multistart import default_starts, search_globally
from rlpipe.numerics.optimise import Objective, information
from rlpipe.numerics.tensors import eigen, identity, safe_inverse

USUAL = (0.25, 0.75)  # as shares of the range of guesses
NO_EFFECT = 0.01  # in log-likelihood
MAD_TO_SD = 1.482602218505602


def prepare_alone(model: Model, settings: Fit) -> tuple[list[Cells], list[Penalty]]:
    check_intervals(settings, "wald", "profile")
    designs = subject_designs(model, settings.method)
    return designs, penalties(model, designs) if settings.method == "map" else []


@torch.inference_mode()
def fit_alone(model: Model, likelihood: Likelihood, settings: Fit, seed: int) -> Estimates:
    designs, priors = prepare_alone(model, settings)
    predictors, sizes = model.predictors, [len(design.terms) for design in designs]
    units, shape = likelihood.units.flatten(), likelihood.units.shape
    to_terms = torch.block_diag(predictors.basis[:0, :0], *(design.to_terms for design in designs)).to(units.device)
    to_coefficients = predictors.loadings[0].to(to_terms) @ to_terms

    def objective(units: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        value, by_coefficient = likelihood.at_points(units, x @ to_coefficients.T)
        gradient = by_coefficient @ to_coefficients
        for prior in priors:
            height, slope = prior(x)
            value, gradient = value + height, gradient + slope
        return value, gradient

    def guess(shares: Tensor) -> Tensor:
        return torch.cat([d.guess(own) for d, own in zip(designs, shares.split(sizes, -1), strict=True)], -1)

    n_starts = settings.starts or default_starts(sum(sizes))
    x, peak, converged = search_globally(objective, units, guess, sum(sizes), n_starts)
    loglik = likelihood.at_points(units, x @ to_coefficients.T)[0]
    curvature = information(objective, units, x, torch.full_like(x, 1e-3)) if designs else x.diag_embed()
    covariance = safe_inverse(curvature, 1e-8)
    covariance[~converged | (eigen(curvature)[0] < -1e-3).any(1)] = math.nan

    usual = guess(x.new_tensor(USUAL)[:, None].expand(-1, x.shape[1])) if designs else x
    bounded, flat = _flags(designs, x, covariance, _idle(objective, units, x, peak, usual)) if designs else ([], [])
    flagged = torch.stack([~converged, *bounded, *flat]).any(0)
    profiled = units[converged & ((flagged & (settings.intervals == "auto")) | (settings.intervals == "profile"))]

    def with_intervals(weights: Tensor) -> Tensor:
        """[data set, subject, function, (estimate, lower, upper)], for weights [unit, function, coordinate]."""
        values = _wald(_with_errors(weights, x, covariance))
        if len(owners := profiled.repeat_interleave(weights.shape[1])):
            ends = profile_ends(objective, owners, x[owners], weights[profiled].flatten(0, 1), usual)
            values[profiled, :, 1:] = ends.view(len(profiled), -1, 2)
        return values.unflatten(0, shape)

    terms = _with_errors(to_terms, x, covariance)
    terms[flagged, :, 1] = math.nan
    for own, undetermined in zip(terms.split(sizes, 1), flat, strict=True):
        own[undetermined] = math.nan
    terms = blank_unknowable(designs, terms.unflatten(0, shape).cpu())
    cells = [
        cell_table(model, design, with_intervals(weights.to(x).expand(len(x), -1, -1))[0].cpu())
        for design, weights in zip(designs, _cell_weights(designs), strict=True)
        if likelihood.n_sets == 1 and design.labels and len(design.labels) > 1
    ]
    subject_fits = pl.DataFrame(
        {
            "loglik": column(loglik),
            "n_par": n_estimated(designs, *shape),
            "status": statuses(converged),
            "log_posterior": column(peak if priors else peak * math.nan),
            "at_bound": parameter_names(designs, bounded),
            "flat": parameter_names(designs, flat),
        }
    )
    status = statuses(converged.view(shape).all(1))
    return Estimates(
        pl.DataFrame({"loglik": column(loglik.view(shape).sum(1)), "status": status}),
        [Quantity(*term, kind) for kind in ("fixed", "sd") for term in predictors.terms],
        summarise_subjects(terms),
        model.to_natural(with_intervals((predictors.averages.to(x) @ to_coefficients).repeat(shape[0], 1, 1))),
        (x @ to_coefficients.T).unflatten(0, shape),
        subject_logliks=loglik.view(shape),
        subject_fits=subject_fits,
        subject_terms=terms,
        tables={"cells": pl.concat(cells)} if cells else {},
    )


def summarise_subjects(terms: Tensor) -> Tensor:
    """`Estimates.population` from `subject_terms`: each term's median, then its spread.

    An estimate on a bound is infinite on the link scale, which would ruin a mean or a standard deviation. The spread is
    the median absolute deviation, scaled to equal a normal's SD. Subjects' estimates are all biased the same way, which
    no interval over them could allow for, so there is none.
    """
    n_sets, n_subjects, n_terms, _ = terms.shape
    population = terms.new_full((n_sets, 2 * n_terms, 4), math.nan)
    fixed, spread = population[:, :n_terms], population[:, n_terms:]
    if n_subjects == 1:
        fixed[:] = torch.cat([terms[:, 0], _wald(terms[:, 0])[..., 1:]], 2)
    elif n_terms:
        estimates = terms[..., 0]
        fixed[..., 0] = estimates.nanquantile(0.5, 1)
        spread[..., 0] = MAD_TO_SD * (estimates - fixed[:, None, :, 0]).abs().nanquantile(0.5, 1)
        spread[estimates.isnan().logical_not().sum(1) < 2] = math.nan
    return population


def statuses(converged: Tensor) -> list[str]:
    return ["converged" if good else "not_converged" for good in converged.tolist()]


def _with_errors(weights: Tensor, x: Tensor, covariance: Tensor) -> Tensor:
    """[..., function, (estimate, se)] of linear functions. One that leans on a flat direction has an endless error."""
    se = ((weights @ covariance) * weights).sum(-1).sqrt()
    se = se.masked_fill(se > FLAT_SE * weights.norm(dim=-1), math.inf)
    return torch.stack([(weights @ x[..., None])[..., 0], se], -1)


def _wald(values: Tensor) -> Tensor:
    estimate, se = values.unbind(-1)
    return torch.stack([estimate, estimate - Z * se, estimate + Z * se], -1)


def _cell_weights(designs: list[Cells]) -> list[Tensor]:
    """For each parameter, [cell, coordinate]. With a covariate, the coordinates' own cells stand for them all."""
    sizes = [len(design.terms) for design in designs]
    return [
        design.rows @ design.to_terms @ own if design.labels else design.unit * own
        for design, own in zip(designs, torch.eye(sum(sizes), dtype=torch.float64).split(sizes), strict=True)
    ]


def _idle(objective: Objective, units: Tensor, x: Tensor, peak: Tensor, usual: Tensor) -> Tensor:
    """[unit, coordinate]: whether the fit is as good at its `usual` values, as when a rate of 0 mutes it."""
    moved = torch.where(identity(x.shape[1], x).bool()[:, None], usual, x[:, None, None])
    values = objective(units.repeat_interleave(2 * x.shape[1]), moved.flatten(0, 2))[0].view(moved.shape[:3])
    return (peak[:, None, None] - values < NO_EFFECT).all(2)


def _flags(designs: list[Cells], x: Tensor, covariance: Tensor, idle: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """For each parameter [unit]: whether a cell is on a bound, and whether one is undetermined, wherever it stopped."""
    bounded, flat = [], []
    for design, weights in zip(designs, _cell_weights(designs), strict=True):
        cells, uses = _with_errors(weights.to(x), x, covariance), (weights.abs() > 1e-9).to(x)
        muted = (~idle).to(x) @ uses.T == 0
        ends = design.at_bound(cells[..., 0]) & ~muted
        bounded.append(ends.any(1))
        flat.append((muted | ~cells[..., 1].isfinite() & ~ends).any(1))
    return bounded, flat


def parameter_names(designs: list[Cells], flags: list[Tensor]) -> pl.Series | None:
    rows = zip(*(flag.tolist() for flag in flags), strict=True)
    names = [", ".join(design.name for design, on in zip(designs, row, strict=True) if on) or None for row in rows]
    return pl.Series(names, dtype=pl.String) if designs else None


def cell_table(model: Model, design: Cells, values: Tensor) -> pl.DataFrame:
    labels = pl.DataFrame({"subject": model.subjects}), pl.DataFrame({"parameter": design.name, "cell": design.labels})
    values = values.masked_fill(design.unknowable(design.rows)[..., None], math.nan)
    table = long_table(design.link.to_natural(values), ["estimate", "lower", "upper"], *labels)
    return table.with_columns(at_bound=design.at_bound(values[..., 0]).flatten().numpy())
