"""Find the maximum of a marginal likelihood, refining its integrals until the answer stops moving."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.estimators.marginal import Marginal
from rlpipe.estimators.optimise import information, maximise, probe
from rlpipe.estimators.tensors import each, eigen, safe_inverse

MAX_ROUNDS = 30
PATIENCE = 2
MAX_STALLS = 3  # rounds that gained less than they left, as at a jump in the objective
STEPS_PER_ROUND = 25
STALE_GAIN = 3.0  # after a climb this large, the sites belong to another place
SHARED_STALE_GAIN = 2e-3  # no finer rule checks the shared effects' anchor, so it has to settle
GAIN_TOLERANCE = 1e-6
CONVERGED_SHIFT = 0.05  # in standard errors
ANGLE_RIDGE = 1e-2  # an angle is rightly flat where a spread is zero
MIN_CURVATURE = 1e-2
# In standard errors: wide enough to average over kinks in the likelihood, yet a flat ridge still looks flat.
HESSIAN_STEP = 0.15


class Target(NamedTuple):
    """How much the next finer rule may change the log-likelihood, and any estimate in standard errors."""

    errors: tuple[float, float]
    cheap_nodes: int
    """Past this many, each digit costs dearly, so the target widens..."""
    slack: float
    """...up to this factor."""
    adding: float
    """The power of the number of subjects with which their errors add up."""


TARGETS = {"quadrature": Target((0.02, 0.02), 64, 5, 1), "importance": Target((0.4, 0.1), 512, 2.5, 0.5)}


@dataclass
class Maximum:
    """Each field has one row for each problem."""

    x: Tensor
    information: Tensor
    correction: Tensor
    """[problem, subject]: what the next finer rule adds to the log-likelihood."""
    error: Tensor
    """[problem, 2]: how far that rule moved the log-likelihood, and the estimates in standard errors."""
    converged: Tensor
    accurate: Tensor

    @classmethod
    def at(cls, x: Tensor, marginal: Marginal, *, settled: bool) -> "Maximum":
        zeros = (x.new_zeros(len(x), *shape) for shape in (x.shape[1:] * 2, marginal.units.shape[1:], (2,)))
        return cls(x.clone(), *zeros, *x.new_full((2, len(x)), settled, dtype=torch.bool))


def search(marginal: Marginal, x: Tensor) -> Maximum:
    if not x.shape[1]:  # every parameter is fixed
        return Maximum.at(x, marginal, settled=True)
    best = _climb(marginal, x)
    if marginal.integration == "laplace" and marginal.chart.own:
        restart(marginal, best, *_ripples(marginal, best))
    return best


def _ripples(marginal: Marginal, best: Maximum) -> tuple[Tensor, Tensor]:
    """Further starts, along the least certain spread's ridge, where Laplace's approximation may have several maxima.

    It has a spike wherever a subject's mode is about to split, which shows as a posterior wider than the prior.
    """
    chart = marginal.chart
    posterior = marginal.posterior(each(best.x), best.x)[2].diagonal(0, 2, 3)[:, :, : len(chart.own)]
    prior = chart.unpack(best.x)[1].square().sum(2)
    suspect = ((posterior.amax(1) > 1.25 * prior + 1e-6).any(1) & best.converged).nonzero()[:, 0]
    covariance = safe_inverse(best.information[suspect], 1.0)
    ridges = (covariance / covariance.diagonal(0, 1, 2).sqrt()[:, :, None])[:, chart.spreads]
    longest = ridges[each(suspect), ridges.norm(dim=2).argmax(1)]
    points = best.x[suspect, None] + torch.linspace(-2, 2, 8).to(longest)[:, None] * longest[:, None]
    return suspect.repeat_interleave(8), points.flatten(0, 1)


def restart(marginal: Marginal, best: Maximum, owners: Tensor, starts: Tensor) -> None:
    """Climb from each start, and keep what beats its owner's maximum."""
    if not len(owners):
        return
    rivals = marginal.copies(owners)
    found = _climb(rivals, starts)

    def merit(objective: Marginal, problems: Tensor, maximum: Maximum) -> list[tuple[bool, float]]:
        value = objective(problems, maximum.x[problems])[0] + maximum.correction[problems].sum(1)
        return list(zip(maximum.converged[problems].tolist(), value.tolist(), strict=True))

    to_beat = dict(zip(owners.unique().tolist(), merit(marginal, owners.unique(), best), strict=True))
    for k, (converged, value) in enumerate(merit(rivals, each(owners), found)):
        if (converged, value - 1e-4) > to_beat[owner := int(owners[k])]:
            to_beat[owner] = converged, value
            marginal.adopt(owner, rivals, k)
            for field in fields(best):
                getattr(best, field.name)[owner] = getattr(found, field.name)[k]


def _climb(marginal: Marginal, x: Tensor) -> Maximum:
    best = Maximum.at(x, marginal, settled=False)
    inverse = torch.zeros_like(best.information)
    live, rough = each(x), ~best.converged
    stalls = torch.zeros_like(live)
    stale_gain = SHARED_STALE_GAIN if marginal.chart.shared else STALE_GAIN
    for round_number in range(MAX_ROUNDS):
        away = marginal.chart.has_run_away(best.x[live])
        marginal.anchor(live, best.x[live])
        if len(fresh := live[rough[live]]):
            value, gradient, curvature = probe(marginal, fresh, best.x[fresh])
            inverse[fresh] = safe_inverse(curvature, 1.0)
        known = (value, gradient) if len(fresh) == len(live) else None
        tolerance, max_steps = (0.3, 6) if round_number == 0 else (GAIN_TOLERANCE, STEPS_PER_ROUND)
        summit = maximise(marginal, live, best.x[live], inverse[live], tolerance, max_steps, known)
        best.x[live], inverse[live] = summit.x, summit.inverse
        rough[live] = summit.remaining > CONVERGED_SHIFT**2 / 2 if round_number else False
        near = ~rough[live] & (summit.climbed < stale_gain) & (round_number > 0)
        stalls[live] += ~near & (summit.climbed < summit.remaining)
        # Ever finer rules would be needed to follow a spread that runs away, and would show nothing more.
        done = (
            ~summit.value.isfinite()
            | (stalls[live] > MAX_STALLS)
            | (away & marginal.chart.has_run_away(summit.x)).any(1)
        )
        if round_number >= PATIENCE and len(restless := live[~near & ~done]):
            _refine(marginal, restless, best, inverse[restless])  # it may be climbing the errors of a coarse rule
        if len(some := (near & ~done).nonzero()[:, 0]):
            done[some] = _finish(marginal, live[some], best, inverse)
        live = live[~done]
        if not len(live):
            break
    return best


def _finish(marginal: Marginal, problems: Tensor, best: Maximum, inverse: Tensor) -> Tensor:
    """Whether each problem is done. Those that are not get finer rules, or a push off their saddle."""
    x = best.x[problems]
    gradient, settled = _refine(marginal, problems, best, inverse[problems])
    done = torch.zeros_like(settled)
    if not settled.any():
        return done
    problems, x, gradient = problems[settled], x[settled], gradient[settled]

    widest = 1e-4 if marginal.integration == "laplace" else HESSIAN_STEP  # Laplace's surface has narrow spikes
    steps = (HESSIAN_STEP * safe_inverse(inverse[problems], 1e-12).diagonal(0, 1, 2).rsqrt()).clamp(1e-6, widest)
    curvature = information(marginal, problems, x, steps).nan_to_num(0, 0, 0)
    curvature.diagonal(0, 1, 2)[:, marginal.chart.angles] += ANGLE_RIDGE
    inverse[problems] = safe_inverse(curvature, MIN_CURVATURE)
    step = inverse[problems].bmm(gradient[:, :, None])[:, :, 0]
    sizes, directions = eigen(curvature)
    # Among the fixed terms, a curvature just below zero is a flat ridge, which no push would mend.
    among_fixed = directions[:, : marginal.chart.sizes[0], 0].norm(dim=1) > 0.5
    saddle = sizes[:, 0] < torch.where(among_fixed, -10 * MIN_CURVATURE, 0)
    moves = step.abs() * inverse[problems].diagonal(0, 1, 2).rsqrt()
    close = moves.amax(1) < CONVERGED_SHIFT + 2 * best.error[problems, 1]

    step = torch.where(saddle[:, None], 0.2 * directions[:, :, 0], step * best.accurate[problems, None])
    best.x[problems] = x + step / (5 * step.abs().amax(1, keepdim=True)).clamp(min=1)
    best.information[problems], best.converged[problems] = curvature, close & ~saddle
    done[settled] = close & ~saddle
    return done


def _refine(marginal: Marginal, problems: Tensor, best: Maximum, inverse: Tensor) -> tuple[Tensor, Tensor]:
    """Try each subject's next finer rule, and move up those who need it.

    Returns the finer gradient, and whether each problem keeps the rules that it has.
    """
    x, rungs, top = best.x[problems], marginal.rungs[problems], len(marginal.node_counts) - 1
    if top == 0:
        best.accurate[problems] = True
        return marginal(problems, x)[1], best.accurate[problems]
    values, gradients = marginal.by_subject(problems.repeat(2), x.repeat(2, 1), torch.cat([rungs, rungs + 1]))
    (value, finer_value), (gradient, finer_gradient) = values.chunk(2), gradients.chunk(2)
    weights = marginal.weights[problems, :, None]
    value_error, gradient_error = finer_value - value, (finer_gradient - gradient) * weights

    moves = gradient_error.bmm(inverse) * inverse.diagonal(0, 1, 2)[:, None].rsqrt()
    target = TARGETS[marginal.integration]
    # Past 100 subjects, hold each one's accuracy, so that time grows no faster than the data.
    growth = max(1, rungs.shape[1] / 100) ** x.new_tensor([1] + [0.25] * x.shape[1])
    tolerance = x.new_tensor([target.errors[0]] + [target.errors[1]] * x.shape[1]) * growth
    parts = torch.cat([value_error[:, :, None], moves], 2)
    error = torch.maximum(parts.sum(1).abs(), parts.norm(dim=1))  # errors that happen to cancel show no accuracy
    blame, excess = (parts.abs() / tolerance).amax(2), (error / tolerance).amax(1)
    slack = (x.new_tensor(marginal.node_counts)[rungs].mean(1) / target.cheap_nodes).sqrt().clamp(1, target.slack)
    share = torch.minimum(slack / rungs.shape[1] ** target.adding, blame.mean(1)) * 0.8
    climb = (excess > slack)[:, None] & (blame > share[:, None]) & (rungs + 1 < top)
    marginal.rungs[problems] = rungs + climb
    best.correction[problems], best.error[problems] = value_error, torch.stack([error[:, 0], error[:, 1:].amax(1)], 1)
    best.accurate[problems] = excess <= target.slack
    return (finer_gradient * weights).sum(1) + marginal.extra(problems, x)[2], ~climb.any(1)
