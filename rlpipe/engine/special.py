"""ATen's trigonometric and special functions, as series in the graph's primitives."""

import math
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from rlpipe.engine.elementwise import log1p, minimum, nearest_whole, polynomial, sign
from rlpipe.engine.graph import Scalar

BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
STIRLING_FROM = 10  # where those terms leave less than a rounding error
BESSEL_TAIL_FROM = 20


@cache
def _erfcx_series() -> list[float]:
    """(1 + 2x) exp(x^2) erfc(x) as a polynomial in (x - 3.75) / (x + 3.75), after Shepherd & Laframboise (1981)."""
    from scipy.special import erfcx

    def scaled(t: Any) -> Any:
        x = 3.75 * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    return list(np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled, 22)))


def _erfcx_of_size(x: Scalar) -> Scalar:
    return polynomial(1 - 7.5 / (abs(x) + 3.75), _erfcx_series()) / (1 + 2 * abs(x))


def _erfc(x: Scalar) -> Scalar:
    tail = _erfcx_of_size(x) * (-(x * x)).exp()
    return (x < 0).select(2 - tail, tail)


def _erf(x: Scalar) -> Scalar:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)]
    return (abs(x) < 0.25).select(x * polynomial(x * x, terms), sign(x) * (1 - _erfc(abs(x))))


def _log_ndtr(x: Scalar) -> Scalar:
    z = x / math.sqrt(2)
    return (x < 0).select((_erfcx_of_size(z) / 2).log() - z * z, log1p(_erfc(z) / -2))


def _sin_of_half_turns(turns: Scalar) -> Scalar:
    nearest = nearest_whole(turns)
    angle = (turns - nearest) * math.pi
    sine = angle * polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])
    return (nearest / 2).floor().equals(nearest / 2).select(sine, -sine)


def _ndtri(p: Scalar) -> Scalar:
    """Abramowitz and Stegun's 26.2.23, then Halley's steps on the logarithm of the nearer tail."""
    log_tail = minimum(p, 1 - p).log()
    t = (-2 * log_tail).sqrt()
    size = t - polynomial(t, [2.515517, 0.802853, 0.010328]) / polynomial(t, [1, 1.432788, 0.189269, 0.001308])
    for _ in range(2):
        size = abs(size)
        scaled = _erfcx_of_size(size / math.sqrt(2))
        hazard = math.sqrt(2 / math.pi) / scaled
        step = ((scaled / 2).log() - size * size / 2 - log_tail) / hazard
        size = size + step / (1 + step * (hazard - size) / 2)
    return sign(p - 0.5) * log_tail.equals(-math.inf).select(math.inf, size)


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    steep = abs(y) > abs(x)
    slope = steep.select(abs(x), abs(y)) / steep.select(abs(y), abs(x))
    slope = abs(y).equals(abs(x)).select(y.equals(0).select(0, 1), slope)
    for _ in range(2):  # each halves the angle
        slope = slope / (1 + (1 + slope * slope).sqrt())
    angle = 4 * slope * polynomial(slope * slope, [(-1) ** n / (2 * n + 1) for n in range(12)])
    angle = steep.select(math.pi / 2 - angle, angle)
    return (y < 0).select(-1, 1) * (x < 0).select(math.pi - angle, angle)


def _lgamma(x: Scalar) -> Scalar:
    positive = (x < 0).select(1 - x, x)
    small = positive < STIRLING_FROM
    z = small.select(positive + STIRLING_FROM, positive)
    series = polynomial(1 / (z * z), [b / (n * (n - 1)) for n, b in BERNOULLI.items()]) / z
    rising = math.prod((positive + k for k in range(1, STIRLING_FROM)), start=positive)
    value = (z - 0.5) * (z.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + series - small.select(rising, 1).log()
    return (x < 0).select((math.pi / abs(_sin_of_half_turns(x))).log() - value, value)


def _digamma(x: Scalar) -> Scalar:
    positive = (x < 0).select(1 - x, x)
    z = positive + STIRLING_FROM
    series = polynomial(1 / (z * z), [0, *(b / n for n, b in BERNOULLI.items())])
    value = z.log() - 0.5 / z - series - sum(1 / (positive + k) for k in range(STIRLING_FROM))
    reflected = value - math.pi * _sin_of_half_turns(x + 0.5) / _sin_of_half_turns(x)
    return (x < 0).select(x.floor().equals(x).select(math.nan, reflected), value)


def _polygamma(n: Scalar, x: Scalar) -> Scalar:
    """The derivative of digamma. Its series stops where PyTorch's does, at about 1e-9, so that the engines agree."""
    if n.value != 1:
        raise NotImplementedError
    positive = (x < 0.5).select(1 - x, x)
    z = positive + 6
    series = polynomial(1 / (z * z), [1, BERNOULLI[2], BERNOULLI[4], BERNOULLI[6]])
    value = (series + 0.5 / z) / z + sum(1 / ((positive + k) * (positive + k)) for k in range(6))
    pole = math.pi / _sin_of_half_turns(x)
    return (x < 0.5).select(pole * pole - value, value)


def _bessel(order: int, *, scaled: bool) -> Callable[[Scalar], Scalar]:
    """The modified function of the first kind, of order 0 or 1. If `scaled`, times exp(-|x|)."""
    near_terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    ratios = (((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 26))
    far_terms = list(accumulate(ratios, lambda term, ratio: term * ratio, initial=1.0))

    def value(x: Scalar) -> Scalar:
        size = abs(x)
        near = polynomial(x * x / 4, near_terms) * (size / 2 if order else 1)
        far = polynomial(1 / size, far_terms) / (2 * math.pi * size).sqrt()
        near, far = (near * (-size).exp(), far) if scaled else (near, far * size.exp())
        return (size < BESSEL_TAIL_FROM).select(near, far) * (sign(x) if order else 1)

    return value


SPECIAL: dict[str, Callable[..., Scalar]] = {
    "sin": lambda x: _sin_of_half_turns(x / math.pi),
    "cos": lambda x: _sin_of_half_turns(x / math.pi + 0.5),
    "atan": lambda x: _atan2(x, x.graph.constant(1)),
    "atan2": _atan2,
    "erf": _erf,
    "erfc": _erfc,
    "special_log_ndtr": _log_ndtr,
    "special_ndtri": _ndtri,
    "lgamma": _lgamma,
    "digamma": _digamma,
    "polygamma": _polygamma,
    "i0": _bessel(0, scaled=False),
    "special_i0e": _bessel(0, scaled=True),
    "special_i1": _bessel(1, scaled=False),
    "special_i1e": _bessel(1, scaled=True),
}
