"""Random numbers that are a pure function of their keys.

A draw depends only on (seed, purpose, replicate, subject, trial), so it is the same on every engine and
device, and however the work is split.
"""

from zlib import crc32

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


def uniform(seed: int, purpose: str, *keys: ArrayLike) -> NDArray[np.float64]:
    """One draw from the open interval (0, 1) for each combination of the broadcast integer `keys`."""
    state = np.zeros(1, np.uint64)
    for key in (seed, crc32(purpose.encode()), *keys):
        state = _mix(state ^ _mix(np.atleast_1d(key).astype(np.uint64)))
    # The top 52 bits become the fraction of a number from 1 to 2.
    state >>= 12
    state |= np.float64(1).view(np.uint64)
    shares = state.view(np.float64)
    shares -= 1 - 2.0**-53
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
