"""Find the maximum of a marginal likelihood, refining its integrals until the answer stops moving."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from rlpipe.estimators.marginal import Marginal
from rlpipe.estimators.optimise import information, maximise, probe, safe_inverse

MAX_ROUNDS = 30
STEPS_PER_ROUND = 25
STALE_GAIN = 3.0  # after a climb this large, the sites belong to another place
GAIN_TOLERANCE = 1e-6
CONVERGED_SHIFT = 0.05  # in standard errors
ANGLE_RIDGE = 1e-2  # an angle is rightly flat where a spread is zero
MIN_CURVATURE = 1e-2


@dataclass(frozen=True)
class Tolerance:
    """How much the next finer rule may change the answer."""

    shift: float
    """In standard errors."""
    loglik: float

    def for_subjects(self, count: int) -> "Tolerance":
        """Past 100 subjects, hold each one's accuracy, so that time grows no faster than the data."""
        growth = max(1, count / 100)
        return Tolerance(self.shift * growth**0.25, self.loglik * growth)


TOLERANCES = {
    "quadrature": Tolerance(0.02, 0.02),
    "importance": Tolerance(0.1, 0.2),
    "laplace": Tolerance(0, 0),
}


@dataclass
class Maximum:
    """Each field has one row for each problem."""

    x: Tensor
    information: Tensor
    correction: Tensor
    """What the next finer rule adds to the log-likelihood."""
    shift: Tensor
    """How far, in standard errors, that rule moved the estimates."""
    converged: Tensor
    accurate: Tensor

    @classmethod
    def of_nothing(cls, n_problems: int) -> "Maximum":
        """Where every parameter is fixed."""
        zeros, yes = torch.zeros(n_problems, dtype=torch.float64), torch.ones(n_problems, dtype=torch.bool)
        return cls(zeros.new_zeros(n_problems, 0), zeros.new_zeros(n_problems, 0, 0), zeros, zeros, yes, yes)


def search(marginal: Marginal, x: Tensor) -> Maximum:
    if not x.shape[1]:
        return Maximum.of_nothing(len(x))
    best = _climb(marginal, x)
    if marginal.integration == "laplace" and len(marginal.chart.scales):
        _restart(marginal, best, *_ripples(marginal, best))
    return best


def _ripples(marginal: Marginal, best: Maximum) -> tuple[Tensor, Tensor]:
    """Further starts, along each spread's ridge if that is not concave.

    Laplace's approximation has a spike, and so a local maximum, wherever a subject's mode is about to split.
    """
    n_terms, n_effects, _ = marginal.chart.sizes
    covariance = safe_inverse(best.information, 1.0)
    ridges = (covariance / covariance.diagonal(0, 1, 2).sqrt()[:, :, None])[:, n_terms : n_terms + n_effects]
    points = best.x[:, None, None] + torch.linspace(-2, 2, 9)[:, None] * ridges[:, :, None]
    owners = torch.arange(len(points))[:, None, None].expand(points.shape[:3])
    gradients = marginal(owners.flatten(), points.flatten(0, 2))[1].view(points.shape)
    convex = (gradients * ridges[:, :, None]).sum(3).diff() > 0
    # Mirrored about zero, a spread's ridge is convex there for no such reason.
    spreads = points[..., n_terms : n_terms + n_effects].diagonal(0, 1, 3).mT
    far = spreads * spreads[:, :, 4:5].sign() > spreads[:, :, 4:5].abs() * 0.6
    rippled = (convex & far[:, :, 1:] & far[:, :, :-1]).any(2) | ~best.converged[:, None]
    return owners[rippled].flatten(), points[rippled].flatten(0, 1)


def _restart(marginal: Marginal, best: Maximum, owners: Tensor, starts: Tensor) -> None:
    """Climb from each start, and keep what beats its owner's maximum."""
    if not len(owners):
        return
    rivals = marginal.copies(owners)
    found = _climb(rivals, starts)

    def merit(objective: Marginal, problems: Tensor, maximum: Maximum) -> list[tuple[bool, float]]:
        value = objective(problems, maximum.x[problems])[0] + maximum.correction[problems]
        return list(zip(maximum.converged[problems].tolist(), value.tolist(), strict=True))

    to_beat = dict(zip(owners.unique().tolist(), merit(marginal, owners.unique(), best), strict=True))
    for k, (converged, value) in enumerate(merit(rivals, torch.arange(len(owners)), found)):
        if (converged, value - 1e-4) > to_beat[owner := int(owners[k])]:
            to_beat[owner] = converged, value
            marginal.sites[owner], marginal.rungs[owner] = rivals.sites[k], rivals.rungs[k]
            for field in fields(best):
                getattr(best, field.name)[owner] = getattr(found, field.name)[k]


def _climb(marginal: Marginal, x: Tensor) -> Maximum:
    n_problems, n = x.shape
    zeros, no = x.new_zeros(n_problems), torch.zeros(n_problems, dtype=torch.bool)
    best = Maximum(x.clone(), x.new_zeros(n_problems, n, n), zeros, zeros.clone(), no, no.clone())
    inverse = torch.zeros_like(best.information)
    live, rough = torch.arange(n_problems), ~no
    for round_number in range(MAX_ROUNDS):
        marginal.anchor(live, best.x[live])
        if len(fresh := live[rough[live]]):
            value, gradient, curvature = probe(marginal, fresh, best.x[fresh])
            inverse[fresh] = safe_inverse(curvature, 1.0)
        known = (value, gradient) if len(fresh) == len(live) else None
        tolerance, max_steps = (0.3, 6) if round_number == 0 else (GAIN_TOLERANCE, STEPS_PER_ROUND)
        summit = maximise(marginal, live, best.x[live], inverse[live], tolerance, max_steps, known)
        best.x[live], inverse[live] = summit.x, summit.inverse
        rough[live] = (summit.climbed > STALE_GAIN) | (summit.remaining > CONVERGED_SHIFT**2 / 2)
        if round_number == 0:
            rough[live] = True

        done = ~summit.value.isfinite()
        if len(near := (~rough[live] & ~done).nonzero()[:, 0]):
            done[near] = _finish(marginal, live[near], best, inverse)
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

    # Wide enough to average over kinks in the likelihood, and narrow enough to see a flat ridge as flat.
    steps = (0.1 * safe_inverse(inverse[problems], 1e-12).diagonal(0, 1, 2).rsqrt()).clamp(1e-6, 5e-3)
    curvature = information(marginal, problems, x, steps).nan_to_num(0, 0, 0)
    curvature.diagonal(0, 1, 2)[:, sum(marginal.chart.sizes[:2]) :] += ANGLE_RIDGE
    inverse[problems] = safe_inverse(curvature, MIN_CURVATURE)
    step = inverse[problems].bmm(gradient[:, :, None])[:, :, 0]
    sizes, directions = torch.linalg.eigh(curvature)
    saddle = sizes[:, 0] < -10 * MIN_CURVATURE
    close = (step * gradient).sum(1).sqrt() < CONVERGED_SHIFT + best.shift[problems]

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
    value_error, gradient_error = finer_value - value, finer_gradient - gradient

    def in_standard_errors(errors: Tensor) -> Tensor:
        return (errors.bmm(inverse) * errors).sum(2).sqrt()

    tolerance = TOLERANCES[marginal.integration].for_subjects(rungs.shape[1])
    correction, shift = value_error.sum(1), in_standard_errors(gradient_error.sum(1, keepdim=True))[:, 0]
    blame = torch.maximum(
        value_error.abs() / tolerance.loglik, in_standard_errors(gradient_error) / tolerance.shift
    )
    # Errors that happen to cancel between subjects are no sign of accuracy, so their joint size counts too.
    accurate = (correction.abs() < tolerance.loglik) & (shift < tolerance.shift) & (blame.norm(dim=1) < 1)
    climb = ~accurate[:, None] & (blame * rungs.shape[1] > 1) & (rungs + 1 < top)
    marginal.rungs[problems] = rungs + climb
    best.correction[problems], best.shift[problems], best.accurate[problems] = correction, shift, accurate
    return finer_gradient.sum(1), ~climb.any(1)
