"""ATen's elementwise operations, in terms of the graph's primitives.

A function's parameters are named as in the operation's schema. Those called `*_backward` are operations that
autograd emits; which of them to call, and on what, is still autograd's decision.
"""

import math
from collections.abc import Callable, Sequence

from rlpipe.engine.graph import Scalar


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = x * 0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def is_true(x: Scalar) -> Scalar:
    return x if x.op in ("lt", "le", "eq") else x.equals(0).select(0, 1)


def _isnan(x: Scalar) -> Scalar:
    return x.equals(x).select(0, 1)


def maximum(x: Scalar, other: Scalar) -> Scalar:
    return _isnan(x).select(x, (x > other).select(x, other))


def minimum(x: Scalar, other: Scalar) -> Scalar:
    return _isnan(x).select(x, (x < other).select(x, other))


def _clamp(x: Scalar, min: Scalar | None = None, max: Scalar | None = None) -> Scalar:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def sign(x: Scalar) -> Scalar:
    return (x > 0).select(1, (x < 0).select(-1, 0))


def trunc(x: Scalar) -> Scalar:
    return sign(x) * abs(x).floor()


def nearest_whole(x: Scalar) -> Scalar:
    return (abs(x) < 2.0**51).select((x + 1.5 * 2.0**52) - 1.5 * 2.0**52, x)


def _sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).exp())


def log1p(x: Scalar) -> Scalar:
    rounded = 1 + x
    return rounded.log() + (abs(x) < 1).select((x - (rounded - 1)) / rounded, 0)


def _expm1(x: Scalar) -> Scalar:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 13)])
    return (abs(x) < 0.25).select(series, x.exp() - 1)


def _tanh(x: Scalar) -> Scalar:
    shortfall = _expm1(-2 * abs(x))
    return (x < 0).select(1, -1) * shortfall / (2 + shortfall)


def _softplus(x: Scalar) -> Scalar:
    return (x > 0).select(x, 0) + log1p((-abs(x)).exp())


def _logaddexp(x: Scalar, other: Scalar) -> Scalar:
    return maximum(x, other) + log1p(x.equals(other).select(0, -abs(x - other)).exp())


def power(x: Scalar, exponent: Scalar) -> Scalar:
    if exponent.value == 0.5:
        return x.sqrt()
    if exponent.value is not None and exponent.value in range(-8, 9):
        product = math.prod([x] * abs(int(exponent.value)), start=x.graph.constant(1))
        return product if exponent.value >= 0 else 1 / product
    size = (exponent * abs(x).log()).exp()
    whole, even = exponent.floor().equals(exponent), (exponent / 2).floor().equals(exponent / 2)
    signed = (x < 0).select(whole.select(even.select(size, -size), math.nan), size)
    return exponent.equals(0).select(1, signed)


def _divide(x: Scalar, other: Scalar, rounding_mode: str | None = None) -> Scalar:
    ratio = x / other
    return ratio if rounding_mode is None else ratio.floor() if rounding_mode == "floor" else trunc(ratio)


def _and(x: Scalar, other: Scalar) -> Scalar:
    return x.select(is_true(other), 0)


def _or(x: Scalar, other: Scalar) -> Scalar:
    return x.select(1, is_true(other))


ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    "add": lambda x, other, alpha=1: x + other * alpha,
    "sub": lambda x, other, alpha=1: x - other * alpha,
    "rsub": lambda x, other, alpha=1: other - x * alpha,
    "mul": lambda x, other: x * other,
    "div": _divide,
    "floor_divide": lambda x, other: (x / other).floor(),
    "remainder": lambda x, other: x - (x / other).floor() * other,
    "reciprocal": lambda x: 1 / x,
    "neg": lambda x: -x,
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "pow": power,
    "sqrt": Scalar.sqrt,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "exp": Scalar.exp,
    "exp2": lambda x: (x * math.log(2)).exp(),
    "expm1": _expm1,
    "log": Scalar.log,
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "log1p": log1p,
    "xlogy": lambda x, other: _isnan(other).select(other, x.equals(0).select(0, x * other.log())),
    "logaddexp": _logaddexp,
    "logit": lambda x: (x / (1 - x)).log(),
    "logit_backward": lambda grad, x: grad / (x * (1 - x)),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad, output: grad * (output * (1 - output)),
    "log_sigmoid_forward": lambda x: -_softplus(-x),
    "log_sigmoid_backward": lambda grad, x, buffer: grad * _sigmoid(-x),
    "softplus": lambda x, beta=1, threshold=20: (x * beta > threshold).select(x, _softplus(x * beta) / beta),
    "softplus_backward": lambda grad, x, beta, threshold: grad * (x * beta > threshold).select(1, _sigmoid(x * beta)),
    "tanh": _tanh,
    "tanh_backward": lambda grad, output: grad * (1 - output * output),
    "abs": abs,
    "sign": sign,
    "sgn": sign,
    "floor": Scalar.floor,
    "ceil": lambda x: -(-x).floor(),
    "round": nearest_whole,
    "trunc": trunc,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "relu": lambda x: (x < 0).select(0, x),
    "threshold_backward": lambda grad, x, threshold: (x <= threshold).select(0, grad),
    "lt": lambda x, other: x < other,
    "le": lambda x, other: x <= other,
    "gt": lambda x, other: x > other,
    "ge": lambda x, other: x >= other,
    "eq": Scalar.equals,
    "ne": lambda x, other: x.equals(other).select(0, 1),
    "isnan": _isnan,
    "isinf": lambda x: abs(x).equals(math.inf),
    "logical_not": lambda x: x.select(0, 1),
    "logical_and": _and,
    "logical_or": _or,
    "logical_xor": lambda x, other: is_true(x).equals(is_true(other)).select(0, 1),
    "where": Scalar.select,
    "masked_fill": lambda x, mask, value: mask.select(value, x),
    "fill": lambda x, value: value,
    "zero": lambda x: x * 0,
    "copy": lambda x, source, non_blocking=False: source,
}
