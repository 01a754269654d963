"""Evaluate subjects' likelihoods at their points, and put them in the form that `Stored` keeps.

All is worked out in the anchor's standard units u. Let g be the likelihood's gradient, so that s = g - u is the
posterior's, and let R be the variance of g that a regression on u leaves unexplained. By Stein's identity, the
likelihood's mean curvature is G = R less that regression's slope. Points are pinned in place by a precision P, a
multiple of R. With B = (I + G + 2 P)^-1,

    H = G + P B P,    h_k = g_k + H u_k - P B s_k.

Under the anchor, each L_k is then one Langevin step from its point. That keeps the posterior's mean and covariance,
and so the marginal likelihood's gradient, while it removes as much of their sampling error as the gradient explains.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlpipe.engine import LANES
from rlpipe.estimators.integration.proposal import MANY_EFFECTS, Points, least_points
from rlpipe.estimators.integration.stored import Population, Stored, variance
from rlpipe.model import Likelihood
from rlpipe.numerics.blocks import Blocks
from rlpipe.numerics.tensors import each, eigen, identity, root_and_inverse, symmetric, transform

MOST_PINNING = 1e4  # P over R. Pinning removes bias and adds noise, so it is one over the integral's error
EDGE_PINNING = 1000.0  # Stein's identity fails where the likelihood ends, so there the points must stay put
LOST = 0.02  # if weights must be tempered further than this, their gradients describe no posterior
STEEPEST = 1e3  # a gradient in standard units; a cliff would cost every digit
LONGEST_STEP = 2.0  # of the mean, in posterior standard deviations
WILDEST_SLOPE = 10.0  # in a coefficient with no effect, in standard deviations of that slope
FEW_WITHOUT_EFFECTS = 3  # each such coefficient costs a pass over the points; past this, over a few of them
CURVATURE_STEP = 1e-4
NO_LIKELIHOOD = -1e300  # finite, so that a subject with no other point still has weights


class Regression(NamedTuple):
    """Of g on u, under each subject's posterior."""

    centre: Tensor
    root: Tensor
    """Of u's covariance."""
    inverse: Tensor
    """Of that root's transpose."""
    gradient: Tensor
    response: Tensor
    """[subject, coefficient, effect]"""
    unexplained: Tensor


class Kernels(NamedTuple):
    """The L_k in standard units: their slopes are `slope` [subject, coefficient, 1] plus `slopes` [block, ...]."""

    slope: Tensor
    slopes: Tensor
    curvature: Tensor
    site: Tensor


def explore(likelihood: Likelihood, units: Tensor, anchor: Population, points: Points) -> Stored:
    """From values alone, at equally many points of the population. Each is blurred over the cell around it."""
    blocks, u = points.blocks, points.effects
    q, n_others = u.shape[1], anchor.mean.shape[1] - u.shape[1]
    values = likelihood.values(units[blocks.owners], anchor.among(blocks.owners).coefficients(u))
    sharpness = (u[:, 0].numel() / len(units)) ** (2 / q) / 4 + 3
    # These points say nothing of the coefficients with no effect, which are held where they are.
    curvature = u.new_tensor([sharpness] * q + [STEEPEST] * n_others).diag().expand(len(units), -1, -1)
    zeros = torch.zeros_like(curvature)
    kernels = Kernels(
        zeros[:, :, :1], pad((1 + sharpness) * u, (0, 0, 0, n_others)), curvature, pad(zeros[:, :q], (1, 0))
    )
    unknown = zeros[:, 0, 0]
    return _stored(
        anchor,
        points,
        _logs(values, points),
        kernels,
        unknown,
        unknown[:, None].repeat(1, 2),
        unknown,
        _undefined(points, values),
    )


def measure(likelihood: Likelihood, units: Tensor, anchor: Population, points: Points) -> Stored:
    blocks, u, owners = points.blocks, points.effects, points.blocks.owners
    q, own = u.shape[1], anchor.among(owners)
    coefficients = own.coefficients(u)
    values, gradient = likelihood(units[owners], coefficients)
    logs, undefined = _logs(values, points), ~(values < math.inf)
    gradient.nan_to_num_(0, 0, 0).clamp_(-1e8, 1e8)
    standard = transform(own.factor.mT, gradient[:, :q]).clamp_(-STEEPEST, STEEPEST)
    data = torch.cat([torch.ones_like(u[:, :1]), u, standard, gradient[:, q:]], 1)

    weights = blocks.softmax(logs)[0]
    shape, power = blocks.tempered(logs, weights, least_points(q))
    fit = _regress(blocks, data, shape, q)
    unexplained = fit.unexplained * power[:, None, None]
    share, control = _control(blocks, weights, points.control)
    noise, lost = variance(blocks, weights, control, q), (power < LOST * (q <= MANY_EFFECTS)).to(power)
    doubt = unexplained[:, :q, :q] + (_unseen(fit, noise) * (power == 1)[:, None]).diag_embed()
    roughness = ((fit.root.mT.bmm(doubt) * fit.root.mT).sum((1, 2)) * power / q).maximum(lost)

    curvature = unexplained.clone()
    curvature[:, :, :q] -= fit.response
    if gradient.shape[1] > q:
        curvature[:, q:, q:] = _bends(likelihood, units, blocks, coefficients, gradient[:, q:], shape)
        curvature[:, :q, q:] = curvature[:, q:, :q].mT
    edges = EDGE_PINNING * (blocks.total(points.control * undefined) + lost)
    pin = doubt * noise.rsqrt().clamp(max=MOST_PINNING)[:, None, None]
    kernels = _kernels(blocks, data, fit, symmetric(curvature), pin, edges)

    logs -= (share * blocks.total(points.control).log())[owners, None]
    return _stored(anchor, points, logs, kernels, roughness, control, noise, _undefined(points, values))


def _undefined(points: Points, values: Tensor) -> Tensor:
    blocks, undefined = points.blocks, ~(values < math.inf)
    return blocks.total((blocks.softmax(points.log_weights)[0] if undefined.any() else points.control) * undefined)


def _logs(values: Tensor, points: Points) -> Tensor:
    return (values + points.log_weights).nan_to_num_(NO_LIKELIHOOD, NO_LIKELIHOOD, NO_LIKELIHOOD)


def _bends(
    likelihood: Likelihood, units: Tensor, blocks: Blocks, points: Tensor, gradient: Tensor, weights: Tensor
) -> Tensor:
    """The mean curvature in the last coefficients, from their `gradient` at `points` [block, coefficient, point]."""
    n_coefficients, count = points.shape[1], gradient.shape[1]
    if count > FEW_WITHOUT_EFFECTS:
        block, point = blocks.resample(weights, each(units), LANES)
        points, gradient, blocks = (
            points[block, :, point].mT,
            gradient[block, :, point].mT,
            Blocks.of(torch.ones_like(units)),
        )
        weights = torch.full_like(points[:, 0], 1 / LANES)
    steps = CURVATURE_STEP / blocks.sum((gradient.square() * weights[:, None]).sum(2)).sqrt().clamp(min=1)
    moved = points[:, :, None] + pad(steps.diag_embed(), (0, 0, n_coefficients - count, 0))[blocks.owners, :, :, None]
    after = likelihood(units[blocks.owners], moved.flatten(2))[1][:, -count:].unflatten(2, (count, -1))
    change = (gradient[:, :, None] - after).nan_to_num_(0, 0, 0).clamp_(-1e8, 1e8).mul_(weights[:, None, None])
    return blocks.sum(change.sum(3)) / steps[:, None]


def _regress(blocks: Blocks, data: Tensor, weights: Tensor, q: int) -> Regression:
    moments = blocks.sum((data * weights[:, None]).bmm(data.mT))
    mean = moments[:, 1:, :1]
    moments = torch.baddbmm(moments[:, 1:, 1:], mean, mean.mT, alpha=-1)
    root, inverse = root_and_inverse(moments[:, :q, :q] + 1e-12 * identity(q, data))
    explained = moments[:, q:, :q].bmm(inverse)
    unexplained = torch.baddbmm(moments[:, q:, q:], explained, explained.mT, alpha=-1)
    return Regression(mean[:, :q], root, inverse, mean[:, q:], explained.bmm(inverse.mT), unexplained)


def _unseen(fit: Regression, noise: Tensor) -> Tensor:
    """[subject, effect]: how far Stein's identity fails beyond its `noise`, as the variance of a gradient.

    It does where the likelihood jumps, or falls off a cliff so narrow that no point lies on it.
    """
    q = fit.root.shape[1]
    implied = torch.baddbmm(fit.root, fit.response[:, :q], fit.root, alpha=-1)
    misfit = torch.cat([fit.gradient[:, :q] - fit.centre, fit.inverse - implied], 2).square().sum(2)
    size = fit.inverse.square().sum(2) + fit.unexplained.diagonal(0, 1, 2)[:, :q]
    return (misfit - 10 * (q + 1) * noise[:, None] * size).relu()


def _kernels(blocks: Blocks, data: Tensor, fit: Regression, curvature: Tensor, pin: Tensor, edges: Tensor) -> Kernels:
    """`data` holds 1, u and g. `curvature` is G, and `pin` is P so far."""
    owners, centre, (n_coefficients, q) = blocks.owners, fit.centre, fit.response.shape[1:]
    u, eye, others = data[:, 1 : 1 + q], identity(q, data), (0, n_coefficients - q)
    sizes, directions = eigen(curvature[:, :q, :q])
    sizes = sizes.clamp(min=-0.95)[:, None]
    convex = sizes.neg().relu()

    def along(sizes: Tensor) -> Tensor:
        return (directions * sizes).bmm(directions.mT)

    # A convex likelihood has no Gaussian form. This much pinning makes H positive.
    pin = pin + along(convex + convex.sqrt() + edges[:, None, None] * (1 + sizes))
    curvature[:, :q, :q] = along(sizes)
    concave = curvature[:, :q] + pad(along(convex), others)
    drag = torch.linalg.solve_ex(eye + curvature[:, :q, :q] + 2 * pin, pin)[0].mT
    curvature[:, :q, :q] = symmetric(torch.baddbmm(curvature[:, :q, :q], drag, pin))
    drag = pad(drag, (0, 0, *others))
    precision, through = eye + curvature[:, :q, :q], identity(n_coefficients, eye) - pad(drag, others)

    # Each slope is a part that is linear in u, and the step that the unexplained gradient makes. At a cliff that step
    # would promise heights that nobody has seen, so if it is longer than the posterior is wide, L_k peaks at its point.
    wildest = WILDEST_SLOPE * fit.unexplained.diagonal(0, 1, 2).relu().sqrt() + 1e-12
    to_steps, from_steps = through / wildest[:, :, None], wildest.diag_embed()
    to_steps[:, :q] = fit.inverse.mT.bmm(torch.linalg.solve_ex(precision, through[:, :q])[0])
    from_steps[:, :q, :q] = precision.bmm(fit.root)
    intercept = torch.baddbmm(fit.gradient, fit.response, centre, alpha=-1)
    steps = transform(
        to_steps[owners],
        data[:, 1 + q :],
        transform(-to_steps.bmm(fit.response)[owners], u, -to_steps.bmm(intercept)[owners]),
    )
    steps[:, q:].clamp_(-1, 1)
    linear = torch.baddbmm(curvature[:, :, :q] + drag, through, fit.response)
    slopes = transform(from_steps[owners], steps, transform(linear[owners], u, -linear.bmm(centre)[owners]))

    slope = torch.baddbmm(through.bmm(fit.gradient), curvature[:, :, :q] + drag, centre)
    step = fit.inverse.mT.bmm(torch.linalg.solve_ex(precision, slope[:, :q])[0] - centre)
    slope[:, :q] = precision.bmm(torch.baddbmm(centre, fit.root, step.clamp(-LONGEST_STEP, LONGEST_STEP)))
    site = torch.cat([torch.baddbmm(fit.gradient[:, :q], concave[:, :, :q], centre), concave], 2)
    standing = transform(curvature[owners, :, :q], u, -slope[owners])
    return Kernels(slope, standing.where(steps.abs_().amax(1, keepdim=True) > 1, slopes), curvature, site)


def _control(blocks: Blocks, weights: Tensor, control: Tensor) -> tuple[Tensor, Tensor]:
    """The slope of the weights' regression on the control variate, and `Stored.control`."""
    control = control / blocks.total(control)[blocks.owners, None]
    even = blocks.total(control.sign()).reciprocal()
    both, alone = blocks.total(weights * control) - even, blocks.total(control.square()) - even
    share = (both / alone).nan_to_num(0).clamp(0, 1)
    excess = share * (2 * blocks.total(control[:, ::2]) - 1)
    return share, torch.stack([excess, share * (2 * both - share * alone) + even], 1)


def _stored(anchor: Population, points: Points, logs: Tensor, kernels: Kernels, *quality: Tensor) -> Stored:
    """From standard units to the coefficients' own. `quality` holds the last fields."""
    slope, slopes, curvature, site = kernels
    owners, q = points.blocks.owners, anchor.factor.shape[1]
    root, inverse = root_and_inverse(identity(q, logs) + curvature[:, :q, :q])
    whitened = transform(inverse.mT[owners], slopes[:, :q] + slope[owners, :q])
    log_integrals = whitened.square_().sum(1) / 2 - root.diagonal(0, 1, 2).log().sum(1)[owners, None]

    back = identity(slope.shape[1], logs).repeat(len(slope), 1, 1)
    back[:, :q, :q] = whiten = torch.linalg.solve_triangular(anchor.factor, identity(q, logs), upper=False)
    slopes[:, :q] = transform(whiten.mT[owners], slopes[:, :q])
    site, root = whiten.mT.bmm(site), whiten.mT.bmm(root)
    rows = site[:, :, 1:].bmm(back)
    return Stored(
        pad(slopes, (0, 0, 1, 0), value=1),
        logs - log_integrals,
        points.blocks.counts,
        points.own,
        anchor.mean,
        whiten,
        slope.mT.bmm(back)[:, 0],
        back.mT.bmm(curvature).bmm(back),
        anchor.coefficients(inverse.bmm(inverse.mT.bmm(slope[:, :q])))[:, :, 0],
        root.bmm(root.mT),
        torch.cat([torch.baddbmm(site[:, :, :1], rows, anchor.mean[:, :, None]), rows], 2),
        *quality,
    )
