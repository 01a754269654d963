"""A model as the config describes it, before it meets any data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlpipe.config import ModelConfig, ParameterConfig, validated
from rlpipe.errors import InputError, suggest, under
from rlpipe.families import Family, Link, Options, Parameter, find_family
from rlpipe.formula import Formula, parse_formula
from rlpipe.model.distributions import Distribution, parse_distribution

DEFAULT_FORMULA = "~ 1 + (1 | subject)"


@dataclass(frozen=True)
class Free:
    formula: Formula
    link: Link
    start: float | None = None
    prior: Distribution | Mapping[str, Distribution] | None = None
    """On the natural scale; or on the link scale, by `Intercept`, `effects`, a term's name, and `sd`."""


@dataclass(frozen=True)
class Spec:
    family: Family
    options: Options
    parameters: Mapping[str, Free | float | str]
    """Each is estimated, or fixed at a number, or tied to the estimated parameter so named."""

    @property
    def free(self) -> dict[str, Free]:
        return {name: form for name, form in self.parameters.items() if isinstance(form, Free)}


def specify(config: ModelConfig, folder: Path = Path()) -> Spec:
    """A user's files are relative to `folder`."""
    with under("family"):
        family = find_family(config.family, folder)
    with under("options"):
        options = validated(family.options, config.options)
    if family.configure:
        family = family.configure(family, config, options, folder)
    for section in ("parameters", "truth"):
        for name in getattr(config, section):
            check_parameter(name, family, section, name)

    forms = {}
    for name, parameter in family.parameters.items():
        with under("parameters", name):
            forms[name] = _form(parameter, config.parameters.get(name) or _default(parameter, options))
    return Spec(family, options, {name: _follow_ties(name, forms, family) for name in forms})


def check_parameter(name: str, family: Family, *key: str | int) -> None:
    if name not in family.parameters:
        raise InputError(f"{family.name} has no parameter '{name}'. {suggest(name, family.parameters)}", key)


def check_inside(value: float, link: Link, *key: str, closed: bool = False) -> None:
    if not (link.lower < value < link.upper or (closed and value in (link.lower, link.upper))):
        raise InputError(f"{value:g} is out of range. Use a value between {link.lower:g} and {link.upper:g}.", key)


def _default(parameter: Parameter, options: Options) -> ParameterConfig:
    estimated = parameter.default is None or (parameter.when and getattr(options, parameter.when))
    return ParameterConfig() if estimated else ParameterConfig.model_validate(parameter.default)


def _form(parameter: Parameter, config: ParameterConfig) -> Free | float | str:
    if config.tie is not None:
        return config.tie
    link = _link(parameter.link, config)
    if config.value is not None:
        check_inside(config.value, link, closed=True)
        return config.value
    if config.start is not None:
        check_inside(config.start, link, "start")
    with under("prior"):
        prior = _prior(config.prior, link)
    return Free(parse_formula(config.formula or DEFAULT_FORMULA), link, config.start, prior)


def _prior(written: str | Mapping[str, str] | None, link: Link) -> Distribution | dict[str, Distribution] | None:
    if written is None:
        return None
    if isinstance(written, str):
        lower, upper = (prior := parse_distribution(written)).support
        if lower > link.lower or upper < link.upper:
            raise InputError(f"{prior} covers less than the parameter's range. Add bounds: [{lower:g}, {upper:g}].")
        return prior
    priors = {}
    for name, text in written.items():
        with under(name):
            priors[name] = prior = parse_distribution(text)
            if prior.support[0] > (0 if name == "sd" else -math.inf) or prior.support[1] < math.inf:
                example = "half_normal(1)" if name == "sd" else "normal(0, 1)"
                raise InputError(f"{prior} leaves out values that the link scale allows. Use one such as {example}.")
    return priors


def _link(default: Link, config: ParameterConfig) -> Link:
    if config.bounds:
        if config.link in ("identity", "log"):
            raise InputError(f"the {config.link} link has no upper bound. Use logit or probit.", ("link",))
        return Link(config.link or "logit", *config.bounds)
    if config.link not in (None, "identity", "log") and math.isinf(default.upper):
        raise InputError(f"the {config.link} link needs a range. Add bounds: [lower, upper].", ("link",))
    match config.link:
        case None:
            return default
        case "identity":
            return Link("identity")
        case "log":
            return Link("log", default.lower if math.isfinite(default.lower) else 0)
    return Link(config.link, default.lower, default.upper)


def _follow_ties(name: str, forms: Mapping[str, Free | float | str], family: Family) -> Free | float | str:
    chain = [name]
    while isinstance(form := forms[chain[-1]], str):
        check_parameter(form, family, "parameters", chain[-1])
        if form in chain:
            ring = " = ".join([*chain, form])
            raise InputError(f"the ties go round in a ring: {ring}. Give one a formula.", ("parameters", name))
        chain.append(form)
    if len(chain) > 1 and isinstance(form, float):
        check_inside(form, family.parameters[name].link, "parameters", name, closed=True)
    return chain[-1] if len(chain) > 1 and isinstance(form, Free) else form
