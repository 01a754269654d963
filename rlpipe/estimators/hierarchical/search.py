"""Find the maximum of a marginal likelihood, refining its integrals until the answer stops moving."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from rlpipe.estimators.hierarchical.marginal import Marginal
from rlpipe.estimators.hierarchical.refine import FINAL, WORKING, Ascent, Verdict, final_information
from rlpipe.numerics.optimise import maximise, probe
from rlpipe.numerics.tensors import each, eigen, safe_inverse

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
MAX_LAST_STEP = 0.2
# In standard errors: wide enough to average over kinks in the likelihood, yet a flat ridge still looks flat.
HESSIAN_STEP = 0.15


@dataclass
class Maximum:
    """Each field has one row for each problem."""

    x: Tensor
    information: Tensor
    error: Tensor
    """[problem, 2]: how far the last refinement moved the log-likelihood, and the estimates in standard errors."""
    converged: Tensor
    accurate: Tensor

    @classmethod
    def at(cls, x: Tensor, *, settled: bool) -> "Maximum":
        n, size = x.shape
        return cls(
            x=x.clone(),
            information=x.new_zeros(n, size, size),
            error=x.new_zeros(n, 2),
            converged=x.new_full((n,), settled, dtype=torch.bool),
            accurate=x.new_full((n,), settled, dtype=torch.bool),
        )


def search(marginal: Marginal, x: Tensor) -> Maximum:
    if not x.shape[1]:  # every parameter is fixed
        return Maximum.at(x, settled=True)
    best = _climb(marginal, x)
    if marginal.integration == "laplace" and marginal.coordinates.own:
        restart(marginal, best, *_ripples(marginal, best))
    return best


def _ripples(marginal: Marginal, best: Maximum) -> tuple[Tensor, Tensor]:
    """Further starts, along the least certain spread's ridge, where Laplace's approximation may have several maxima.

    It has a spike wherever a subject's mode is about to split, which shows as a posterior wider than the prior.
    """
    coordinates = marginal.coordinates
    posterior = marginal.posterior(each(best.x), best.x).covariance.diagonal(0, 2, 3)[:, :, : len(coordinates.own)]
    prior = coordinates.unpack(best.x)[1].square().sum(2)
    suspect = ((posterior.amax(1) > 1.25 * prior + 1e-6).any(1) & best.converged).nonzero()[:, 0]
    covariance = safe_inverse(best.information[suspect], 1.0)
    ridges = (covariance / covariance.diagonal(0, 1, 2).sqrt()[:, :, None])[:, coordinates.spreads]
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
        value = objective.final(beyond=1)(problems, maximum.x[problems])[0]
        return list(zip(maximum.converged[problems].tolist(), value.tolist(), strict=True))

    to_beat = dict(zip(owners.unique().tolist(), merit(marginal, owners.unique(), best), strict=True))
    for k, (converged, value) in enumerate(merit(rivals, each(owners), found)):
        if (converged, value - 1e-4) > to_beat[owner := int(owners[k])]:
            to_beat[owner] = converged, value
            marginal.adopt(owner, rivals, k)
            for field in fields(best):
                getattr(best, field.name)[owner] = getattr(found, field.name)[k]


def _climb(marginal: Marginal, x: Tensor) -> Maximum:
    best = Maximum.at(x, settled=False)
    inverse = torch.zeros_like(best.information)
    live, rough = each(x), ~best.converged
    stalls = torch.zeros_like(live)
    stale_gain = SHARED_STALE_GAIN if marginal.coordinates.shared else STALE_GAIN
    for round_number in range(MAX_ROUNDS):
        away = marginal.coordinates.has_run_away(best.x[live])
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
            | (away & marginal.coordinates.has_run_away(summit.x)).any(1)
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
    ascent, working = _refine(marginal, problems, best, inverse[problems])
    settled = ~working.climb.any(1)
    if not settled.any():
        return settled
    ascent, problems = ascent.among(settled), problems[settled]
    x, final = ascent.x, ascent.sharpen()

    widest = 1e-4 if marginal.integration == "laplace" else HESSIAN_STEP  # Laplace's surface has narrow spikes
    steps = (HESSIAN_STEP * safe_inverse(inverse[problems], 1e-12).diagonal(0, 1, 2).rsqrt()).clamp(1e-6, widest)
    curvature = final_information(marginal, problems, x, steps)
    curvature.diagonal(0, 1, 2)[:, marginal.coordinates.angles] += ANGLE_RIDGE
    inverse[problems] = safe_inverse(curvature, MIN_CURVATURE)
    step = inverse[problems].bmm(ascent.gradient()[:, :, None])[:, :, 0]
    sizes, directions = eigen(curvature)
    # Among the fixed terms, a curvature just below zero is a flat ridge, which no push would mend.
    among_fixed = directions[:, : marginal.coordinates.sizes[0], 0].norm(dim=1) > 0.5
    saddle = sizes[:, 0] < torch.where(among_fixed, -10 * MIN_CURVATURE, 0)
    moves = (step.abs() * inverse[problems].diagonal(0, 1, 2).rsqrt()).amax(1)
    close = (moves < CONVERGED_SHIFT + 2 * working.error[settled, 1]) & ~saddle

    step = torch.where(saddle[:, None], MAX_LAST_STEP * directions[:, :, 0], step * final.accurate[:, None])
    best.x[problems] = x + step / (step.abs().amax(1, keepdim=True) / MAX_LAST_STEP).clamp(min=1)
    best.information[problems], best.converged[problems] = curvature, close
    best.error[problems], best.accurate[problems] = final.error, final.accurate
    return settled.masked_scatter(settled, close)


def _refine(marginal: Marginal, problems: Tensor, best: Maximum, inverse: Tensor) -> tuple[Ascent, Verdict]:
    """Try each subject's next finer rule, and make it the working rule of those who need it."""
    ascent = Ascent.of(marginal, problems, best.x[problems], inverse)
    verdict = ascent.judge(FINAL if marginal.coordinates.shared else WORKING)  # a determinant cannot be corrected later
    marginal.rungs[problems] += verdict.climb
    marginal.finer[problems], best.error[problems] = 0, verdict.error
    return ascent, verdict
