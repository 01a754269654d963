"""Say of each hierarchical fit whether it can be trusted, and in plain words what is unusual about it."""

import math
import re
from collections.abc import Iterator
from itertools import combinations, compress

import torch
from scipy.special import chdtrc
from torch import Tensor

from rlpipe.errors import listing
from rlpipe.estimators.hierarchical.combinations import Combinations
from rlpipe.estimators.integration.stored import Integrals
from rlpipe.estimators.intervals import FLAT_SE, NEAR_BOUND
from rlpipe.formula import INTERCEPT
from rlpipe.model import Model
from rlpipe.numerics.tensors import identity

WIDEST_SPREAD = 8.0  # on a logit or log scale, this puts most subjects at the very ends of the range
AT_END = 0.01  # of a parameter's range or typical value, for the share of subjects who are said to lie at an end
COLLINEAR = 1000  # the factor by which the other terms' columns inflate a term's variance
TRADE_OFF = 0.95  # the size of a correlation at which only a combination is determined
SLOPE_P = 0.01
UNDEFINED = 1e-3  # the share of a population that is worth a mention
IMPRECISE = 0.15  # the error of each subject's log-likelihood, on average

Remarks = list[list[str]]
"""Sentences about each problem."""


def diagnose(fit: Combinations, found: Integrals) -> list[tuple[str, str | None]]:
    """Each problem's status, and its `detail`."""
    marginal, best = fit.profiler.marginal, fit.profiler.best
    model, verdicts = marginal.likelihood.model, []
    collinear, imprecise = _collinear(model), best.error > IMPRECISE * len(model.subjects) ** 0.5
    remarks = zip(
        _at_ends(fit), _flat(fit), _trade_offs(fit, found), _undefined(fit), _missing_effects(fit), strict=True
    )
    for converged, unsure, (ends, flat, *rest) in zip(
        best.converged.tolist(), imprecise.tolist(), remarks, strict=True
    ):
        if unsure or not converged:
            verdicts.append(("imprecise" if unsure else "not_converged", " ".join(rest[1]) or None))
            continue
        status = "at_bound" if ends else "flat" if flat else "collinear" if collinear else "converged"
        sentences = [*ends, *flat, *collinear, *(sentence for part in rest for sentence in part)]
        verdicts.append((status, " ".join(sentences) or None))
    return verdicts


def _at_ends(fit: Combinations) -> Remarks:
    """Of each parameter whose typical value has all but reached a bound, or whose spread puts most subjects at one."""
    marginal, x = fit.profiler.marginal, fit.profiler.best.x
    model, factor = marginal.likelihood.model, marginal.coordinates.unpack(x)[1].cpu()
    predictors, remarks = model.predictors, _none(len(x))
    loose = (_looseness(fit) > FLAT_SE).cpu()
    means = torch.einsum("spc,sct,nt->pns", predictors.averages, predictors.all_loadings, fit.terms.cpu())
    spreads = torch.einsum("spe,nef->pnsf", predictors.averages[:, :, : factor.shape[1]], factor).norm(dim=3)
    for mean, spread, (name, form) in zip(means, spreads, model.spec.free.items(), strict=True):
        link, natural = form.link, form.link.to_natural(mean)
        if not math.isfinite(link.lower):
            continue
        size = link.upper - link.lower if math.isfinite(link.upper) else abs(model.scales[name].typical - link.lower)
        # The search stops short of a bound once the likelihood has levelled off.
        margin = size * torch.where(loose[:, [own == name for own, _ in predictors.terms]].any(1), AT_END, NEAR_BOUND)
        reached = (natural - link.lower).minimum(link.upper - natural) < margin[:, None]
        limits = link.lower + AT_END * size, link.upper - AT_END * size if math.isfinite(link.upper) else size / AT_END
        for k in (reached | (spread > WIDEST_SPREAD)).any(1).nonzero()[:, 0].tolist():
            below, not_above = (float(torch.special.ndtr((link(end) - mean[k]) / spread[k]).mean()) for end in limits)
            shares = {f"below {limits[0]:.3g}": below, f"above {limits[1]:.3g}": 1 - not_above}
            where = listing([f"{side} in {share:.0%} of subjects" for side, share in shares.items() if share >= 0.005])
            meaning = model.spec.family.parameters[name].meaning
            remarks[k].append(
                f"{name}{f' ({meaning})' if meaning else ''} is {where or 'at the end of its range for some subjects'}."
            )
    return remarks


def _looseness(fit: Combinations) -> Tensor:
    """[problem, fixed coordinate]: its standard error, in large steps."""
    coordinates, errors = fit.profiler.marginal.coordinates, fit.curvature.covariance.diagonal(0, 1, 2).sqrt()
    return (errors / coordinates.sizes_at(fit.profiler.best.x))[:, : coordinates.sizes[0]]


def _flat(fit: Combinations) -> Remarks:
    predictors, errors = fit.profiler.marginal.likelihood.model.predictors, _looseness(fit)
    remarks = _none(len(errors))
    for k in (errors > FLAT_SE).any(1).nonzero()[:, 0].tolist():
        loose = list(
            dict.fromkeys(
                compress((name for name, _ in predictors.terms), (errors[k] > 0.15 * errors[k].max()).tolist())
            )
        )
        remarks[k].append(
            f"{listing(loose)} {'trade off against each other' if len(loose) > 1 else 'hardly changes the fit'}."
        )
    return remarks


def _trade_offs(fit: Combinations, found: Integrals) -> Remarks:
    """Of pairs of effects that most subjects' data determine only together."""
    model, remarks = fit.profiler.marginal.likelihood.model, _none(len(found.value))
    sd = found.covariance.diagonal(0, 2, 3).sqrt()
    correlation = (found.covariance / (sd[..., None] * sd[..., None, :])).nanmedian(1).values.tolist()
    for (i, (first, term)), (j, (second, other)) in combinations(enumerate(model.predictors.effects), 2):
        tied = any(i in block and j in block for block in model.predictors.blocks)
        products = "identity" not in (model.spec.free[name].link.kind for name in (first, second))
        for own, sentences in zip(correlation, remarks, strict=True):
            if term == other == INTERCEPT and abs(own[i][j]) > TRADE_OFF and not tied:
                form = (
                    "the product"
                    if products and own[i][j] < 0 and "log" in (model.spec.free[n].link.kind for n in (first, second))
                    else "a combination"
                )
                sentences.append(f"For most subjects, the data determine little but {form} of {first} and {second}.")
    return remarks


def _undefined(fit: Combinations) -> Remarks:
    marginal = fit.profiler.marginal
    if not marginal.coordinates.own or not marginal.stored.undefined.any():
        return _none(len(marginal.units))
    sentence = "The model is undefined for {:.1%} of the population's values, which count as having no likelihood."
    shares = marginal.explore(fit.profiler.best.x).undefined.view_as(marginal.slots).mean(1).tolist()
    return [[sentence.format(share)] if share > UNDEFINED else [] for share in shares]


def _missing_effects(fit: Combinations) -> Remarks:
    """Of terms about which subjects disagree more than the formulas allow, by the ratio of the two variances."""
    marginal, remarks = fit.profiler.marginal, _none(len(fit.terms))
    model, predictors = marginal.likelihood.model, marginal.likelihood.model.predictors
    varying = {name for name, _ in predictors.effects}
    tested = [
        k
        for k, ((name, term), between) in enumerate(zip(predictors.terms, predictors.between, strict=True))
        if term != INTERCEPT and (name, term) not in predictors.effects and not (between and name in varying)
    ]
    if fit.method != "auto" or not tested or marginal.coordinates.shared:
        return remarks
    errors = fit.errors(identity(fit.terms.shape[1], fit.terms)[tested])
    degrees, ratios = (
        errors.degrees.clamp(max=len(model.subjects)).numpy(force=True),
        errors.inflation.square().numpy(force=True),
    )
    for sentences, chances in zip(remarks, chdtrc(degrees, degrees * ratios), strict=True):
        sentences += _advice(model, list(compress(tested, chances < SLOPE_P / len(tested))))
    return remarks


def _advice(model: Model, terms: list[int]) -> Iterator[str]:
    predictors, subject = model.predictors, model.trials.columns["subject"]
    for name in dict.fromkeys(predictors.terms[k][0] for k in terms):
        within = (predictors.terms[k][1] for k in terms if predictors.terms[k][0] == name and not predictors.between[k])
        slopes = list(dict.fromkeys(re.sub(r"\[.*?\]", "", term) for term in within))
        what = f"the effect of {listing(slopes)} on {name}" if slopes else name
        yield (
            f"Subjects differ in {what}, which the formula of {name} leaves out. The intervals allow for that, but the "
            f"estimates may be biased: use ({' + '.join(['1', *slopes])} | {subject}) in it."
        )


def _collinear(model: Model) -> list[str]:
    inflated = []
    for parameter, design in model.predictors.designs.items():
        # Products and powers are near their own factors by construction, which harms nothing.
        plain = {name: x for name, x in design.columns.items() if name in design.variables and name != INTERCEPT}
        if len(plain) > 1 and INTERCEPT in design.columns:
            inflation = torch.linalg.inv(torch.stack([torch.tensor(x) for x in plain.values()]).corrcoef()).diagonal()
            inflated += [
                f"{name} (on {parameter})" for name, size in zip(plain, inflation, strict=True) if size > COLLINEAR
            ]
    return [f"{listing(inflated)} are nearly collinear."] if inflated else []


def _none(n_problems: int) -> Remarks:
    return [[] for _ in range(n_problems)]
