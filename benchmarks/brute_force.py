"""A long integration of one subject at a time, which shares nothing with rlpipe's own but the likelihood.

Points come first from the population, and then in waves from kernels around the weightiest points so far. Every point
is kept, and weighed against all the waves (the balance heuristic), so a bump that was once seen guides the last ones.
"""

import numpy as np
import torch
from scipy.special import logsumexp, ndtri
from scipy.stats import qmc

FIRST, WIDER = 2**14, 1.3  # points from the population, and how much it is widened for them
WAVES, KERNELS, NEIGHBOURS = 4, 48, 24


def marginal_loglik(loglik, mean, sd, seed):
    """The log integral of exp(`loglik`) over a normal distribution, and its standard error."""
    rng, d = np.random.default_rng(seed), len(mean)

    def normal(count):
        return ndtri(qmc.Sobol(d, seed=rng).random(count).clip(1e-12, 1 - 1e-12))

    def around(centres, roots, count):
        turns = np.linalg.qr(rng.standard_normal((len(centres), d, d)))[0]
        return (centres[:, None] + normal(count) @ (roots @ turns).mT).reshape(-1, d)

    def weigh(points):
        return loglik(mean + sd * points) - (points**2).sum(1) / 2

    # A vast population needs points in the middle of the link's range too.
    middle = np.where(sd > 12, -mean / sd, 0), np.diag(np.where(sd > 12, 3 / sd, 1))
    waves = [(np.stack([np.zeros(d), middle[0]]), np.stack([WIDER * np.eye(d), middle[1]]), FIRST // 2)]
    points = around(*waves[0])
    heights, cover = weigh(points), _density(points, *waves[0])
    for _ in range(WAVES):
        waves.append((*_kernels(points, heights - cover, rng), 64))
        new = around(*waves[-1])
        cover = np.r_[np.logaddexp(cover, _density(points, *waves[-1])), _cover(new, waves)]
        points, heights = np.r_[points, new], np.r_[heights, weigh(new)]

    # Fresh points, twice, so that the estimate owes nothing to what guided the kernels.
    waves = [(*waves[0][:2], FIRST // 4), (*waves[-1][:2], 64), (*_kernels(points, heights - cover, rng), 256)]
    samples = (np.concatenate([around(*wave) for wave in waves]) for _ in range(2))
    first, second = (logsumexp(weigh(points) - _cover(points, waves)) for points in samples)
    return np.logaddexp(first, second) - np.log(2), abs(np.tanh((first - second) / 2))


def _cover(points, waves):
    return logsumexp([_density(points, *wave) for wave in waves], 0)


def _kernels(points, logs, rng):
    """Centres among the weightiest points, each with the shape of its weighty neighbours."""
    keys = logs / 2 + rng.gumbel(size=len(logs))
    order = np.argsort(-keys)
    good = points[order[: 8 * KERNELS]]
    white = good @ np.linalg.inv(np.linalg.cholesky(np.cov(good.T).reshape(good.shape[1], -1))).T
    nearest = np.argsort(((white[:KERNELS, None] - white) ** 2).sum(2), 1)[:, : NEIGHBOURS * max(1, good.shape[1] // 2)]
    gaps = good[nearest] - good[:KERNELS, None]
    return good[:KERNELS], np.linalg.cholesky(gaps.mT @ gaps / gaps.shape[1] + 1e-12 * np.eye(good.shape[1]))


def _density(u, centres, roots, count):
    """The log of the points that kernels put at u, without the normal density's constant."""
    precision = np.linalg.inv(roots @ roots.mT)
    pull = (precision @ centres[:, :, None])[:, :, 0]
    height = np.log(count) - np.log(roots.diagonal(0, 1, 2)).sum(1) - (pull * centres).sum(1) / 2
    features = np.c_[u, (u[:, :, None] * u[:, None]).reshape(len(u), -1)]
    logs = torch.from_numpy(features @ np.c_[pull, precision.reshape(len(pull), -1) / -2].T + height)
    return (logs - logs.amax(1, keepdim=True)).clamp_(min=-60).exp_().sum(1).log().add_(logs.amax(1)).numpy()
