"""Random numbers that are a pure function of their keys.

A draw depends only on (seed, purpose, replicate, subject, trial), so it is the same on every engine and
device, and however the work is split.
"""

from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray


def uniform(seed: int, purpose: str, *keys: ArrayLike) -> NDArray[np.float64]:
    """One draw from the open interval (0, 1) for each combination of the broadcast integer `keys`."""
    state = np.zeros(1, np.uint64)
    for key in (seed, crc32(purpose.encode()), *keys):
        state = _mix(state ^ _mix(np.atleast_1d(key).astype(np.uint64)))
    return ((state >> np.uint64(12)) + 0.5) * 2.0**-52


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64 (Steele, Lea & Flood 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
