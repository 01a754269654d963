"""R-hat and effective sample sizes, on split chains and ranks (Vehtari et al. 2021), for many quantities at once."""

import math

import numpy as np
import torch
from torch import Tensor

VALUES_AT_ONCE = 2**20


def mixing(draws: Tensor) -> Tensor:
    """[quantity, (R-hat, bulk ESS, tail ESS)], from draws [quantity, chain, draw]."""
    at_once = max(1, VALUES_AT_ONCE // draws[0].numel())
    return torch.cat([_mixing(part) for part in draws.split(at_once)])


def _mixing(draws: Tensor) -> Tensor:
    half = draws.shape[2] // 2
    split = torch.cat([draws[:, :, :half], draws[:, :, -half:]], 1)
    low, median, high = torch.from_numpy(np.quantile(split.flatten(1).numpy(), [0.05, 0.5, 0.95], 1))[..., None, None]
    scores = _normal_scores(split)
    rhat = torch.maximum(_rhat(scores), _rhat(_normal_scores((split - median).abs())))
    tail = torch.minimum(_ess((split <= low).double()), _ess((split <= high).double()))
    return torch.stack([rhat, _ess(scores), tail], 1)


def _normal_scores(draws: Tensor) -> Tensor:
    """Ties, which rejected moves leave, share their mean rank."""
    flat, n = draws.flatten(1), draws[0].numel()
    order = torch.from_numpy(flat.numpy().argsort(1))
    ordered, places = flat.gather(1, order), torch.arange(n)
    differs = torch.nn.functional.pad(ordered.diff() != 0, (1, 1), value=True)
    first = (places * differs[:, :-1]).cummax(1)[0]
    last = n - 1 - (places * differs[:, 1:].flip(1)).cummax(1)[0].flip(1)
    scores = torch.special.ndtri((torch.arange(2 * n - 1, dtype=torch.float64) / 2 + 0.625) / (n + 0.25))
    return torch.empty_like(flat).scatter_(1, order, scores[first + last]).view(draws.shape)


def _variances(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Within chains, and over all."""
    within, n = draws.var(2).mean(1), draws.shape[2]
    return within, within * (n - 1) / n + draws.mean(2).var(1)


def _rhat(draws: Tensor) -> Tensor:
    within, total = _variances(draws)
    return (total / within).sqrt()


def _ess(draws: Tensor) -> Tensor:
    """Autocorrelations are summed in pairs, for as long as those are positive and falling (Geyer 1992)."""
    (within, total), n, size = _variances(draws), draws.shape[2], draws[0].numel()
    spectrum = torch.fft.rfft(draws - draws.mean(2, keepdim=True), 2 * n)
    covariance = torch.fft.irfft((spectrum.real.square() + spectrum.imag.square()).mean(1))[:, : n - n % 2] / n
    correlation = 1 - (within[:, None] - covariance) / total[:, None]
    correlation[:, 0] = 1
    pairs = correlation.unflatten(1, (-1, 2)).sum(2).cummin(1)[0].clamp(min=0)
    return size / (2 * pairs.sum(1) - 1).clamp(min=1 / math.log10(size))
