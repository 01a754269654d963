"""Random numbers that are a pure function of their keys.

A draw depends only on (seed, purpose, replicate, subject, trial), so it is the same on every engine and
device, and however the work is split.
"""

from zlib import crc32

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

DRAWS_AT_ONCE = 2**18  # keeps the hash's steps within the cache


def uniform(seed: int, purpose: str, *keys: ArrayLike) -> NDArray[np.float64]:
    """One draw from the open interval (0, 1) for each combination of the broadcast integer `keys`."""
    arrays = [np.atleast_1d(key).astype(np.uint64) for key in (seed, crc32(purpose.encode()), *keys)]
    shares = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)))
    hashes = [_mix(array)[(None,) * (shares.ndim - array.ndim)] for array in arrays]
    step = max(1, DRAWS_AT_ONCE * len(shares) // max(1, shares.size))
    for first in range(0, len(shares), step):
        part, state = slice(first, first + step), np.zeros(1, np.uint64)
        for key in hashes:
            state = _mix(state ^ (key[part] if len(key) > 1 else key))
        shares[part] = ((state >> 12).view(np.int64) + 0.5) * 2.0**-52
    return shares


def normal(seed: int, purpose: str, *keys: ArrayLike) -> Tensor:
    """The same, as standard normal scores."""
    return torch.special.ndtri(torch.from_numpy(uniform(seed, purpose, *keys)))


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64 (Steele, Lea & Flood 2014), in place."""
    x += 0x9E3779B97F4A7C15
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x
