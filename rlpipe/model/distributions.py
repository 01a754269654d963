"""Distributions as a config writes them, such as `beta(1.1, 1.1)`. The text is parsed, never run."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlpipe.errors import InputError, suggest


def _normal(x: Tensor, mean: float, sd: float) -> Tensor:
    return -((x - mean) / sd).square() / 2 - math.log(sd * math.sqrt(2 * math.pi))


def _student_t(x: Tensor, df: float, location: float, scale: float) -> Tensor:
    constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(scale * math.sqrt(df * math.pi))
    return constant - (df + 1) / 2 * (((x - location) / scale).square() / df).log1p()


def _beta(x: Tensor, a: float, b: float) -> Tensor:
    return torch.xlogy(a - 1, x) + torch.xlogy(b - 1, 1 - x) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)


def _gamma(x: Tensor, shape: float, scale: float) -> Tensor:
    return torch.xlogy(shape - 1, x) - x / scale - shape * math.log(scale) - math.lgamma(shape)


def _logistic(x: Tensor, location: float, scale: float) -> Tensor:
    z = (x - location) / scale
    return torch.nn.functional.logsigmoid(z) + torch.nn.functional.logsigmoid(-z) - math.log(scale)


@dataclass(frozen=True)
class Kind:
    arguments: tuple[str, ...]
    log_density: Callable[..., Tensor]
    in_scipy: Callable[..., tuple[Any, ...]]
    """The name in scipy.stats, then its shapes, location and scale."""
    lower: float = -math.inf
    upper: float = math.inf


LOG_2 = math.log(2)
SIGNED = ("mean", "location", "lower", "upper", "meanlog")
KINDS = {
    "normal": Kind(("mean", "sd"), _normal, lambda mean, sd: ("norm", mean, sd)),
    "student_t": Kind(("df", "location", "scale"), _student_t, lambda *args: ("t", *args)),
    "cauchy": Kind(("location", "scale"), lambda x, *args: _student_t(x, 1, *args), lambda *args: ("cauchy", *args)),
    "logistic": Kind(("location", "scale"), _logistic, lambda *args: ("logistic", *args)),
    "uniform": Kind(("lower", "upper"), lambda x, a, b: 0 * x - math.log(b - a), lambda a, b: ("uniform", a, b - a)),
    "beta": Kind(("a", "b"), _beta, lambda a, b: ("beta", a, b), 0, 1),
    "gamma": Kind(("shape", "scale"), _gamma, lambda shape, scale: ("gamma", shape, 0, scale), 0),
    "exponential": Kind(("scale",), lambda x, scale: -x / scale - math.log(scale), lambda s: ("expon", 0, s), 0),
    "lognormal": Kind(
        ("meanlog", "sdlog"),
        lambda x, *args: _normal(x.log(), *args) - x.log(),
        lambda meanlog, sdlog: ("lognorm", sdlog, 0, math.exp(meanlog)),
        0,
    ),
    "half_normal": Kind(("sd",), lambda x, sd: LOG_2 + _normal(x, 0, sd), lambda sd: ("halfnorm", 0, sd), 0),
    "half_t": Kind(("df", "scale"), lambda x, df, s: LOG_2 + _student_t(x, df, 0, s), lambda df, s: ("t", df, 0, s), 0),
    "half_cauchy": Kind(("scale",), lambda x, s: LOG_2 + _student_t(x, 1, 0, s), lambda s: ("halfcauchy", 0, s), 0),
}


@dataclass(frozen=True)
class Distribution:
    name: str
    values: tuple[float, ...]

    @property
    def support(self) -> tuple[float, float]:
        kind = KINDS[self.name]
        return (self.values[0], self.values[1]) if self.name == "uniform" else (kind.lower, kind.upper)

    def log_density(self, x: Tensor) -> Tensor:
        """For x within the support. It is not renormalised to a parameter's bounds."""
        return KINDS[self.name].log_density(x, *self.values)

    def quantile(self, share: Tensor, lower: float = -math.inf, upper: float = math.inf) -> Tensor:
        """Of the distribution cut off at `lower` and `upper`."""
        from scipy import stats  # slow to import

        name, *arguments = KINDS[self.name].in_scipy(*self.values)
        frozen = getattr(stats, name)(*arguments)
        below, above = frozen.cdf([max(lower, self.support[0]), upper])
        return torch.as_tensor(frozen.ppf(below + share.numpy() * (above - below)))

    def __str__(self) -> str:
        names = KINDS[self.name].arguments
        label = {name: "scale=" * (name == "scale" and self.name in ("gamma", "exponential")) for name in names}
        return f"{self.name}({', '.join(f'{label[n]}{value:g}' for n, value in zip(names, self.values, strict=True))})"


def parse_distribution(text: str) -> Distribution:
    try:
        call = ast.parse(text.strip()[:200], mode="eval").body
        assert isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
        by_position = [float(ast.literal_eval(value)) for value in call.args]
        named = {str(keyword.arg): float(ast.literal_eval(keyword.value)) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, AssertionError):
        raise InputError(f"cannot read '{text}'. Write a distribution with numbers, as in normal(0, 1).") from None
    name = call.func.id.lower().replace("log_normal", "lognormal")
    if name not in KINDS:
        raise InputError(f"there is no distribution '{name}'. {suggest(name, KINDS)}")
    arguments = KINDS[name].arguments
    if name in ("gamma", "exponential"):
        if len(named.keys() & {"rate", "scale"}) != 1:
            raise InputError(f"packages differ on what '{text}' means. Name its last number, as rate= or scale=.")
        if "rate" in named:
            named["scale"] = 1 / (named.pop("rate") or math.inf)
    if sorted(named) != sorted(arguments[len(by_position) :]) or len(by_position) > len(arguments):
        raise InputError(f"cannot use '{text}'. Write {name}({', '.join(arguments)}).")
    values = dict(zip(arguments, by_position, strict=False)) | named
    for argument, value in values.items():
        if not math.isfinite(value) or (value <= 0 and argument not in SIGNED):
            raise InputError(f"in '{text}', {argument} is out of range. Use a positive number.")
    if name == "uniform" and values["lower"] >= values["upper"]:
        raise InputError(f"'{text}' is empty. Write uniform(lower, upper).")
    return Distribution(name, tuple(values[argument] for argument in arguments))
