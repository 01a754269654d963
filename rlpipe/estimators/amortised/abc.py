"""`abc`: approximate Bayesian computation.

Regression reduces many summaries of a subject's trials to one for each score. A subject's draws are the scores of the
simulations nearest in those, adjusted for the gap that remains and for how informative each one's trials are.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rlpipe.config import Fit
from rlpipe.draws import uniform
from rlpipe.errors import InputError
from rlpipe.estimators.amortised.fit import Method, Posterior, Simulations
from rlpipe.estimators.amortised.history import Histories
from rlpipe.model import Model

DRAWS, MIN_DRAWS = 500, 100
SIMULATIONS_A_DRAW = 6  # at least
MAX_PRODUCTS = 600
PENALTIES = torch.logspace(-6, 0, 13, dtype=torch.float64)
SUBJECTS_AT_ONCE = 128


def summaries(subjects: Histories) -> Tensor:
    """[subject, summary]. The first is the log of the number of trials."""
    batches, rows = list(subjects.batches()), []
    for batch in batches:
        (trials, weights), lengths = subjects.padded(batch), subjects.lengths[batch, None]
        signals = trials[..., : subjects.n_signals]
        weighted = signals * weights
        moments, circumstances = (weighted.mT @ trials).tensor_split([subjects.n_signals], 2)
        mean, size = weighted.sum(1), (moments.diagonal(0, 1, 2) + 1e-4).sqrt()
        # A signal has the sign of the choice, so regressing 1 on the signals regresses the choice on what came before.
        ridge = (0.01 * size.square() + 1 / lengths).diag_embed()
        slopes = torch.linalg.solve(moments + ridge, mean)
        against = (weights.mT @ signals.clamp(max=0))[:, 0]
        parts = [mean, size, mean / size, (1e-3 - against).log(), slopes, signals.amin(1), circumstances.flatten(1)]
        rows.append(torch.cat([lengths.log(), *parts], 1))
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
        """The regression of y [row, target], kept within the range of y; and each row's error when left out."""
        scaled, centre, level, ends = self.scaled, self.centre, y.mean(0), y.aminmax(dim=0)
        shrink = 1 / (self.sizes[:, None] + len(y) * PENALTIES)
        slopes = shrink[:, :, None] * (self.rotated.T @ (y - level))[:, None]
        leverage = 1 / len(y) + self.rotated.square() @ shrink
        errors = ((y - level)[:, None] - torch.tensordot(self.rotated, slopes, 1)) / (1 - leverage[:, :, None])
        best, targets = errors.square().mean(0).argmin(0), torch.arange(y.shape[1])
        chosen = self.axes @ slopes[:, best, targets]
        return lambda x: (level + (scaled(x) - centre) @ chosen).clamp(*ends), errors[:, best, targets]


def _scaler(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Standardises, and keeps within the range seen, so that no regression extrapolates."""
    centre, spread, lowest, highest = x.mean(0), x.std(0).clamp(min=1e-6), x.amin(0), x.amax(0)
    return lambda new: (new.clamp(lowest, highest) - centre) / spread


def reduction(plain: Tensor, scores: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """From summaries to a prediction of each score, and of the log of its error's size."""
    first, scaled = Ridge(plain).fit(scores)[0], _scaler(plain)
    standard = scaled(plain)
    directions = torch.linalg.eigh(standard.T @ standard)[1][:, -(MAX_PRODUCTS // (scores.shape[1] + 1)) :]

    def expanded(x: Tensor) -> Tensor:
        """What a summary says of one parameter depends on the others, and on the number of trials."""
        guess, x = first(x), scaled(x)
        products = torch.cat([x @ directions, guess.square()], 1)[:, :, None] * torch.cat([guess, x[:, :1]], 1)[:, None]
        return torch.cat([x, products.flatten(1)], 1)

    ridge = Ridge(expanded(plain))
    centre, errors = ridge.fit(scores)
    log_size = ridge.fit((errors.abs() + 0.3 * errors.std(0)).log())[0]
    return lambda x: (centre(wide := expanded(x)), log_size(wide))


def learn(simulations: Simulations, settings: Fit, seed: int) -> Posterior:
    batches = [(summaries(subjects), own) for subjects, own in simulations]
    plain, scores = map(torch.cat, zip(*batches, strict=True))
    n_draws = settings.draws or min(DRAWS, len(scores) // SIMULATIONS_A_DRAW)
    # The regressions fit their own simulations too well, so the draws come from others.
    order = torch.from_numpy(uniform(seed, "reference", range(len(scores))).argsort())
    reference, training = order.tensor_split([len(order) // 3])
    reduce = reduction(plain[training], scores[training])

    def placed(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centre, log_size = reduce(x)
        return centre, log_size.exp(), torch.cat([centre, log_size.mean(1, keepdim=True), x[:, :1]], 1)

    centres, sizes, positions = placed(plain[reference])
    errors = (scores[reference] - centres) / sizes

    def posterior(subjects: Histories) -> Tensor:
        centre, size, position = placed(summaries(subjects))
        adjusted = [_adjusted(positions, errors, here, n_draws) for here in position.split(SUBJECTS_AT_ONCE)]
        return centre + size * torch.cat(adjusted).transpose(0, 1)

    return posterior


def _adjusted(positions: Tensor, errors: Tensor, here: Tensor, n_draws: int) -> Tensor:
    """[subject, draw, score]: the errors of the nearest simulations, less their linear trend in the gap."""
    nearest = torch.cdist(here, positions).topk(n_draws, largest=False, sorted=False).indices.sort().values
    gaps, own = positions[nearest] - here[:, None], errors[nearest]
    centred = gaps - gaps.mean(1, keepdim=True)
    slopes = torch.linalg.solve(centred.mT @ centred + torch.eye(gaps.shape[2]), centred.mT @ own)
    return own - gaps @ slopes


ABC = Method(learn, n_trials=6_000_000, n_sim=(6000, 30_000), max_trials=1_000_000_000)
fit_abc = ABC.fit


def check_abc(model: Model, settings: Fit) -> None:
    ABC.check(model, settings)
    most = ABC.replicates(model, settings) * len(model.subjects) // SIMULATIONS_A_DRAW
    if settings.draws and not MIN_DRAWS <= settings.draws <= most:
        message = f"abc keeps from {MIN_DRAWS} simulations up to a sixth of them, here {most:,}."
        raise InputError(f"{message} Choose a number between, or raise fit.n_sim.", ("fit", "draws"))
