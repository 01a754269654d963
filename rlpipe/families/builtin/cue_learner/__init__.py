"""multiRL's learner and its three textbook models. The config decides which of its parts are on."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Literal

from pydantic import Field, model_serializer

from rlpipe.config import ModelConfig, Section
from rlpipe.data import Cues, Layout, Trials
from rlpipe.errors import InputError, suggest, under
from rlpipe.families import sources
from rlpipe.families.base import Family, Options
from rlpipe.families.builtin.cue_learner.agent import Agent
from rlpipe.families.builtin.cue_learner.parts import Part
from rlpipe.families.loading import load
from rlpipe.families.parameters import Parameter, positive, rate, real

OFF = "off"


def _value(meaning: str, typical: float, default: float | str = 0) -> Parameter:
    return real(meaning, typical, 0.1, payoff_power=1, default=default)


PARAMETERS = {
    "alpha": rate("learning rate", 0.3),
    "alphaN": rate("learning rate after bad news", 0.2, default="alpha"),
    "alphaP": rate("learning rate after good news", 0.4, default="alpha"),
    "beta": positive("inverse temperature", 3, payoff_power=-1),
    "gamma": positive("utility exponent", 0.8, 0.1, default=1),
    "delta": _value("weight of the count bonus", 0.1),
    "novelty": _value("bonus for a cue not yet chosen", 0.2),
    "sticky": _value("bonus for the last cue chosen", 0.1),
    "sticky_response": _value("bonus for the last response", 0.1),
    "sticky_slot": _value("bonus for the last slot", 0.1),
    "epsilon": rate("exploration rate, or its decline", 0.1, default=OFF),
    "lapse": rate("total lapse rate", 0.05, default=0),
    "zeta": rate("decay of the cues not chosen", 0.05, default=0),
    "bonus": real("shift of the cues not chosen, against the outcome's sign", 0.01, 0.01, payoff_power=1, default=0),
    "Q0": _value("initial value", 0),
    "reset": _value("value of every cue when a block begins", 0, OFF),
    "weight": rate("share of incremental learning, against working memory", 0.6, default=1),
    "capacity": positive("capacity of working memory", 3, default=OFF),
    "zeta_wm": rate("decay in working memory", 0.2, default=0),
}
RATES = {"alpha", "alphaN", "alphaP"}
READ_BY = {"learning": RATES, "choice": {"beta"}, "utility": {"gamma"}}
"""The parameters that some preset estimates by default, and that go when their part is replaced."""


class Parts(Section):
    bias: str | None = None
    choice: str | None = None
    exploration: str | None = None
    utility: str | None = None
    learning: str | None = None
    decay: str | None = None

    @model_serializer
    def _only_those_replaced(self) -> dict[str, str]:
        return {name: reference for name, reference in self if reference}


class CueOptions(Options):
    cues: tuple[str, ...] | None = None
    """The elements or whole objects that carry a value. By default, the responses."""
    action: Literal["auto", "object", "slot"] = "auto"
    """Whether a choice names an object (or an element of one) or a slot."""
    initial: Literal["Q0", "first_outcome"] = "Q0"
    """With first_outcome, a cue's first utility replaces its value, and is what it decays to."""
    threshold: Annotated[int, Field(ge=0)] = 0
    """The number of opening trials that are purely random."""
    exploration: Literal["greedy", "decreasing"] = "greedy"
    """Whether epsilon is the chance of a random choice, or how fast that declines."""
    count_bonus: Literal["ucb", "multirl"] = "ucb"
    """With multirl, it is delta sqrt(ln(N + e) / (N + 1e-10)), which all but forces an untried cue."""
    set_size: str | None = None
    """The column that capacity is set against."""
    parts: Parts = Parts()
    """Your own bias, choice, exploration, utility, learning or decay, each as file.py:name."""


def _configure(family: Family, config: ModelConfig, options: Any, folder: Path) -> Family:
    """The family with just the parts and parameters that this config asks for."""
    parts = tuple((name, _load_part(name, reference, folder)) for name, reference in options.parts if reference)
    added = {name: parameter for _, own in parts for name, parameter in own.parameters.items()}
    offered, named = {**family.parameters, **added}, config.parameters
    if unknown := [name for name in named if name not in offered]:
        message = f"{family.name} has no parameter '{unknown[0]}'. {suggest(unknown[0], offered)}"
        raise InputError(message, ("parameters", unknown[0]))

    ties = {entry.tie for entry in named.values() if entry.tie and entry.tie in offered}
    memory_alone = "weight" in named and named["weight"].value == 0 and "capacity" not in named
    kept = _usual(family, [name for name, _ in parts])
    if memory_alone or named.keys() >= {"alphaN", "alphaP"}:
        kept -= RATES
    kept |= {*named, *added, *ties}
    if "alpha" in kept and not kept.isdisjoint({"alphaN", "alphaP"}):
        kept |= RATES
    for name in config.truth:
        if name in offered and name not in kept:
            raise InputError(f"'{name}' is off in this model. Name it under `parameters` too.", ("truth", name))
    for name, entry in named.items():
        if entry.tie in offered and entry.tie not in named and offered[entry.tie].default == OFF:
            raise InputError(f"'{entry.tie}' is off. Give it a formula or a value.", ("parameters", name))

    fixed = {name: entry.value for name, entry in named.items() if entry.value is not None}
    on = {name for name in kept if name not in fixed or fixed[name] != offered[name].default}
    estimated = on - fixed.keys() - {name for name, entry in named.items() if entry.tie}
    _check_parts(on, estimated - ties, options, memory_alone)
    systems = ("WM",) if memory_alone else ("RL", "WM") if "weight" in on else ("RL",)
    return _built(family, frozenset(kept), frozenset(on), systems, parts, Cues(options.cues, options.action))


def _usual(family: Family, replaced: Collection[str]) -> set[str]:
    """The parameters that are estimated without being named, once these parts are replaced."""
    unread = {name for part in replaced for name in READ_BY.get(part, ())}
    return {name for name, parameter in family.parameters.items() if parameter.default is None} - unread


def _load_part(name: str, reference: str, folder: Path) -> Part:
    with under("options", "parts", name):
        found = load(reference, folder)
        if not isinstance(found, Part | FunctionType):
            raise InputError(f"{reference} is not a part. Write a function (v, p, trial).")
    return found if isinstance(found, Part) else _plain_part(found)


_plain_part = lru_cache(maxsize=256)(Part)


def _check_parts(on: Collection[str], estimated: set[str], options: CueOptions, memory_alone: bool) -> None:
    def refuse(name: str, message: str) -> None:
        raise InputError(message, ("parameters", name))

    if "alpha" in estimated and {"alphaN", "alphaP"} <= estimated and not options.parts.learning:
        refuse("alpha", "alphaN and alphaP take the place of alpha. Remove it, or one of them.")
    if {"epsilon", "lapse"} <= estimated and options.exploration == "greedy" and not options.parts.exploration:
        refuse("lapse", "a constant epsilon and a lapse do the same thing, so cannot both be estimated. Fix one.")
    for name in ("capacity", "zeta_wm"):
        if name in on and "weight" not in on:
            refuse(name, f"{name} belongs to working memory, which is off. Name `weight` too.")
    if memory_alone and (idle := estimated & {*RATES, "zeta"}):
        refuse(min(idle), f"with `weight: 0` only working memory acts, so {min(idle)} has no effect. Remove it.")
    if "capacity" in on and not options.set_size:
        refuse("capacity", "capacity is set against the set size. Name that column in the option `set_size`.")
    if options.exploration == "decreasing" and "epsilon" not in on:
        raise InputError("this needs the parameter epsilon. Name it under `parameters`.", ("options", "exploration"))


@lru_cache(maxsize=256)  # so that equal configs share their kernels
def _built(
    family: Family,
    kept: frozenset[str],
    on: frozenset[str],
    systems: tuple[str, ...],
    parts: tuple[tuple[str, Part], ...],
    cues: Cues,
) -> Family:
    agent = Agent(on, systems, {name: own.step for name, own in parts})
    parameters = {name: parameter for name, parameter in family.parameters.items() if name in kept}
    for _, part in parts:
        parameters |= part.parameters

    def check(trials: Trials, options: CueOptions) -> None:
        if "reset" in on and "block" not in trials.columns:
            raise InputError("`reset` acts when a block begins. Name `columns.block`.", ("parameters", "reset"))
        if "capacity" in on:
            with under("options", "set_size"):
                if (trials.column(str(options.set_size), numeric=True).filter(trials.coded["played"]) <= 0).any():
                    raise InputError("a set size is not positive. Name the column that counts what is to be learned.")

    own = tuple(agent.own.values())
    return replace(family, step=agent.step, state=agent.state, parameters=parameters, check=check, cues=cues, parts=own)


def _preset(name: str, brief: str, counterpart: str, defaults: Mapping[str, str | None]) -> Family:
    agent = Agent(frozenset(), ("RL",), {})
    columns = {"subject": "Subject", "block": "Block", "shown": "Object_*", "reward": "Reward_*", "choice": "Action"}
    return Family(
        agent.step,
        PARAMETERS | {key: replace(PARAMETERS[key], default=default) for key, default in defaults.items()},
        agent.state,
        CueOptions,
        paid_by=("slot",),
        layouts={"multirl": Layout(columns)},
        cues=Cues(),
        configure=_configure,
        task="cues",
        citation=f"{sources.RESCORLA}; {sources.COLLINS}",
        elsewhere={"multiRL": f"{counterpart}; lapse = its lapse times the cues shown. See docs/cue-learner.md"},
        alias=(name, brief),
    )


cue_learner = _preset("cue_learner", "Learning about whichever cues are shown, from optional parts.", "its learner", {})
td = _preset("td", "The cue learner with one learning rate.", "TD", {})
rstd = _preset(
    "rstd",
    "The cue learner with one rate for bad news and one for good.",
    "RSTD",
    {"alpha": OFF, "alphaN": None, "alphaP": None},
)
utility = _preset("utility", "The cue learner with a power utility.", "Utility", {"gamma": None})
