"""`mle` and `map`: each subject's own maximum, for any number of data sets in one batch."""

import math

import polars as pl
import torch
from scipy.special import bdtr
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.estimators.hierarchical.diagnose import FLAT_SE
from rlpipe.estimators.individual.cells import Cells, blank_unknowable, check_intervals, n_estimated, subject_designs
from rlpipe.estimators.individual.penalty import Penalty, penalties
from rlpipe.estimators.individual.profile import profile_ends
from rlpipe.estimators.intervals import Z
from rlpipe.estimators.result import Estimates, Quantity, column, long_table
from rlpipe.model import Likelihood, Model
from rlpipe.numerics.multistart import default_starts, search_globally
from rlpipe.numerics.optimise import information
from rlpipe.numerics.tensors import eigen, safe_inverse

USUAL = (0.25, 0.75)  # as shares of the range of guesses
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

    bounded, flat = _flags(designs, x, covariance)
    flagged = torch.stack([~converged, *bounded, *flat]).any(0)
    profiled = units[converged & ((flagged & (settings.intervals == "auto")) | (settings.intervals == "profile"))]

    def with_intervals(weights: Tensor) -> Tensor:
        """[data set, subject, function, (estimate, lower, upper)], for weights [unit, function, coordinate]."""
        values = _wald(_with_errors(weights, x, covariance))
        if len(owners := profiled.repeat_interleave(weights.shape[1])):
            usual = guess(x.new_tensor(USUAL)[:, None].expand(-1, x.shape[1]))
            ends = profile_ends(objective, owners, x[owners], weights[profiled].flatten(0, 1), usual)
            values[profiled, :, 1:] = ends.view(len(profiled), -1, 2)
        return values.unflatten(0, shape)

    terms = _with_errors(to_terms, x, covariance)
    terms[flagged, :, 1] = math.nan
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
        summarise_subjects(terms, shrunk=settings.method != "mle"),
        model.to_natural(with_intervals((predictors.averages.to(x) @ to_coefficients).repeat(shape[0], 1, 1))),
        (x @ to_coefficients.T).unflatten(0, shape),
        subject_logliks=loglik.view(shape),
        subject_fits=subject_fits,
        subject_terms=terms,
        tables={"cells": pl.concat(cells)} if cells else {},
    )


def summarise_subjects(terms: Tensor, *, shrunk: bool) -> Tensor:
    """`Estimates.population` from `subject_terms`: each term's median, then its spread.

    An estimate on a bound is infinite on the link scale, which would ruin a mean or a standard deviation. The median
    has the sign test's interval; the spread is the median absolute deviation, scaled to equal a normal's SD.
    """
    n_sets, n_subjects, n_terms, _ = terms.shape
    population = terms.new_full((n_sets, 2 * n_terms, 4), math.nan)
    fixed, spread = population[:, :n_terms], population[:, n_terms:]
    if n_subjects == 1:
        fixed[:] = torch.cat([terms[:, 0], _wald(terms[:, 0])[..., 1:]], 2)
    elif n_terms:
        ranked, counts = terms[..., 0].sort(1).values, terms[..., 0].isnan().logical_not().sum(1)
        fixed[..., 0] = ranked.nanquantile(0.5, 1)
        spread[..., 0] = MAD_TO_SD * (ranked - fixed[:, None, :, 0]).abs().nanquantile(0.5, 1)
        spread[counts < 2] = math.nan
        # A prior pulls every subject the same way, and no interval over their estimates could allow for that.
        for count in () if shrunk else counts.unique().tolist():
            if rank := int((bdtr(range(count), count, 0.5) <= 0.025).sum()):
                fixed[counts == count, 2:] = ranked[:, [rank - 1, count - rank]].mT[counts == count]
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


def _flags(designs: list[Cells], x: Tensor, covariance: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """For each parameter [unit]: whether a cell is on a bound, and whether one that is not is undetermined."""
    cells = [_with_errors(weights.to(x), x, covariance) for weights in _cell_weights(designs)]
    ends = [design.at_bound(own[..., 0]) for design, own in zip(designs, cells, strict=True)]
    flat = [(~own[..., 1].isfinite() & ~end).any(1) for own, end in zip(cells, ends, strict=True)]
    return [end.any(1) for end in ends], flat


def parameter_names(designs: list[Cells], flags: list[Tensor]) -> pl.Series | None:
    rows = zip(*(flag.tolist() for flag in flags), strict=True)
    names = [", ".join(design.name for design, on in zip(designs, row, strict=True) if on) or None for row in rows]
    return pl.Series(names, dtype=pl.String) if designs else None


def cell_table(model: Model, design: Cells, values: Tensor) -> pl.DataFrame:
    labels = pl.DataFrame({"subject": model.subjects}), pl.DataFrame({"parameter": design.name, "cell": design.labels})
    values = values.masked_fill(design.unknowable(design.rows)[..., None], math.nan)
    table = long_table(design.link.to_natural(values), ["estimate", "lower", "upper"], *labels)
    return table.with_columns(at_bound=design.at_bound(values[..., 0]).flatten().numpy())
