"""`abc`: approximate Bayesian computation.

Regression reduces many summaries of a subject's trials to one for each score (Fearnhead & Prangle 2012). A subject's
draws are the scores of the simulations nearest in those, adjusted for the gap that remains (Beaumont et al. 2002) and
for how informative each one's trials are.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.errors import InputError
from rlpipe.estimators.amortised import Method, Posterior, Simulations
from rlpipe.estimators.history import Histories
from rlpipe.model import Model

DRAWS, MIN_DRAWS = 500, 100
MAX_KEPT = 0.25  # of the simulations
MAX_PRODUCTS = 600
PENALTIES = torch.logspace(-6, 0, 13, dtype=torch.float64)
SUBJECTS_AT_ONCE = 128


def summaries(subjects: Histories) -> Tensor:
    """[subject, summary]. The first is the log of the number of trials."""
    batches, rows = list(subjects.batches()), []
    for batch in batches:
        trials, weights = subjects.padded(batch)
        signals = trials[..., : subjects.n_signals]
        weighted = signals * weights
        moments, circumstances = (weighted.mT @ trials).tensor_split([subjects.n_signals], 2)
        mean, size = weighted.sum(1), (moments.diagonal(0, 1, 2) + 1e-4).sqrt()
        # A signal has the sign of the choice, so regressing 1 on the signals regresses the choice on what came before.
        ridge = (0.01 * size.square()).diag_embed() + torch.eye(subjects.n_signals) / subjects.lengths[
            batch, None, None
        ]
        slopes = torch.linalg.solve(moments + ridge, mean)
        against = (weights.mT @ signals.clamp(max=0))[:, 0]
        parts = [mean, size, mean / size, (1e-3 - against).log(), slopes, signals.amin(1), circumstances.flatten(1)]
        rows.append(torch.cat([subjects.lengths[batch, None].log(), *parts], 1))
    return torch.cat(rows)[torch.cat(batches).argsort()].double()


class Ridge:
    """Regressions on one set of predictors, each with the penalty that predicts best by leaving one out."""

    def __init__(self, x: Tensor) -> None:
        self.scaled = _scaler(x)
        x = self.scaled(x)
        self.centre = x.mean(0)
        x -= self.centre
        self.sizes, self.axes = torch.linalg.eigh(x.T @ x)
        self.rotated = x @ self.axes

    def fit(self, y: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """The regression of y [row, target], and each row's prediction from the others."""
        scaled, centre, level = self.scaled, self.centre, y.mean(0)
        shrink = 1 / (self.sizes[:, None] + len(y) * PENALTIES)
        slopes = shrink[:, :, None] * (self.rotated.T @ (y - level))[:, None]
        leverage = 1 / len(y) + self.rotated.square() @ shrink
        errors = ((y - level)[:, None] - torch.tensordot(self.rotated, slopes, 1)) / (1 - leverage[:, :, None])
        best, targets = errors.square().mean(0).argmin(0), torch.arange(y.shape[1])
        chosen = self.axes @ slopes[:, best, targets]
        return lambda x: level + (scaled(x) - centre) @ chosen, y - errors[:, best, targets]


def _scaler(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Standardises, and keeps within the range seen, so that no regression extrapolates."""
    centre, spread, lowest, highest = x.mean(0), x.std(0).clamp(min=1e-6), x.amin(0), x.amax(0)
    return lambda new: (new.clamp(lowest, highest) - centre) / spread


def learn(simulations: Simulations, settings: Fit, seed: int) -> Posterior:
    plain, scores = map(torch.cat, zip(*((summaries(subjects), own) for subjects, own in simulations), strict=True))
    n_draws = settings.draws or min(DRAWS, int(MAX_KEPT * len(scores)))

    # What a summary says of one parameter depends on the others, so a second regression takes in their products.
    first, guesses = Ridge(plain).fit(scores)
    scaled, n_factors = _scaler(plain), scores.shape[1] + 1
    standard = scaled(plain)
    directions = torch.linalg.eigh(standard.T @ standard)[1][:, -(MAX_PRODUCTS // n_factors) :]

    def expanded(x: Tensor, guess: Tensor) -> Tensor:
        x = scaled(x)
        factors = torch.cat([guess, x[:, :1]], 1)
        products = torch.cat([x @ directions, guess.square()], 1)[:, :, None] * factors[:, None]
        return torch.cat([x, products.flatten(1)], 1)

    ridge = Ridge(expanded(plain, guesses))
    second, centres = ridge.fit(scores)
    errors = scores - centres
    third, log_sizes = ridge.fit((errors.abs() + 0.3 * errors.std(0)).log())

    def position(x: Tensor, centre: Tensor, log_size: Tensor) -> Tensor:
        return torch.cat([centre, log_size.mean(1, keepdim=True), x[:, :1]], 1)

    positions, errors = position(plain, centres, log_sizes), errors / log_sizes.exp()

    def posterior(subjects: Histories) -> Tensor:
        x = summaries(subjects)
        wide = expanded(x, first(x))
        centre, log_size = (
            predict(wide).clamp(seen.amin(0), seen.amax(0)) for predict, seen in ((second, centres), (third, log_sizes))
        )
        parts = position(x, centre, log_size).split(SUBJECTS_AT_ONCE)
        adjusted = torch.cat([_adjusted(positions, errors, here, n_draws) for here in parts])
        return centre + log_size.exp() * adjusted.transpose(0, 1)

    return posterior


def _adjusted(positions: Tensor, errors: Tensor, here: Tensor, n_draws: int) -> Tensor:
    """[subject, draw, score]: the errors of the nearest simulations, less their linear trend in the gap."""
    nearest = torch.cdist(here, positions).topk(n_draws, largest=False, sorted=False).indices.sort().values
    gaps, own = positions[nearest] - here[:, None], errors[nearest]
    centred = gaps - gaps.mean(1, keepdim=True)
    slopes = torch.linalg.solve(centred.mT @ centred + torch.eye(gaps.shape[2]), centred.mT @ own)
    return own - gaps @ slopes


ABC = Method(learn, n_trials=4_000_000, n_sim=(5000, 20_000), max_trials=1_000_000_000)
fit_abc = ABC.fit


def check_abc(model: Model, settings: Fit) -> None:
    ABC.check(model, settings)
    most = int(MAX_KEPT * ABC.replicates(model, settings) * len(model.subjects))
    if settings.draws and not MIN_DRAWS <= settings.draws <= most:
        message = f"abc keeps from {MIN_DRAWS} simulations up to a quarter of them, here {most:,}."
        raise InputError(f"{message} Choose a number between, or raise fit.n_sim.", ("fit", "draws"))
