"""The six replaceable parts of the cue learner.

Each takes `v`, what is known of the trial so far, then the parameters and the trial. `v.on` names the parameters
that are in use, so a part that is off adds nothing to the kernel.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from rlpipe.families.base import Values
from rlpipe.families.parameters import Parameter, check_declared
from rlpipe.families.rules import Categorical, Rule, Softmax
from rlpipe.families.trial import Trial

Known = SimpleNamespace
Function = Callable[[Known, Values, Trial], Any]


@dataclass(frozen=True, eq=False)
class Part:
    step: Function
    parameters: Mapping[str, Parameter] = field(default_factory=dict)


def part(parameters: Mapping[str, Parameter]) -> Callable[[Function], Part]:
    """Give a replacement for a part parameters of its own."""
    check_declared(parameters)
    return lambda step: Part(step, parameters)


def bias(v: Known, p: Values, trial: Trial) -> Tensor:
    """What is added to each shown cue's value."""
    total = torch.zeros_like(v.cues)
    if "delta" in v.on and p.count_bonus == "multirl":
        total = total + p.delta * ((v.counts + math.e).log() / (v.counts + 1e-10)).sqrt()
    elif "delta" in v.on:
        total = total + p.delta * ((v.t + 1).log() / (v.counts + 1)).sqrt()
    if "novelty" in v.on:
        total = total + p.novelty * (v.counts == 0)
    for name, repeats in (("sticky", "same_cue"), ("sticky_response", "same_response"), ("sticky_slot", "same_slot")):
        if name in v.on:
            total = total + getattr(p, name) * getattr(v, repeats)
    return total


def choice(v: Known, p: Values, trial: Trial) -> Rule:
    """The rule on a trial that is not random."""
    rules = [Softmax(torch.where(v.shown, p.beta * (values + v.bias), -math.inf)) for values in v.systems.values()]
    if len(rules) == 1:
        return rules[0]
    remembered = 1 - p.weight
    if "capacity" in v.on:
        remembered = remembered * (p.capacity / trial[p.set_size]).clamp(max=1)
    return Categorical((1 - remembered) * rules[0].probabilities() + remembered * rules[1].probabilities())


def exploration(v: Known, p: Values, trial: Trial) -> Tensor | None:
    """The probability of choosing at random, if there is any."""
    if "epsilon" not in v.on:
        return None
    return p.epsilon if p.exploration == "greedy" else 1 / (1 + p.epsilon * v.t)


def utility(v: Known, p: Values, trial: Trial) -> Tensor:
    return v.reward.sign() * v.reward.abs() ** p.gamma if "gamma" in v.on else v.reward


def learning(v: Known, p: Values, trial: Trial) -> Tensor:
    """The chosen cue's next value."""
    if v.system == "WM":
        return v.utility
    rate = torch.where(v.utility < v.value, p.alphaN, p.alphaP) if "alphaN" in v.on else p.alpha
    return v.value + rate * (v.utility - v.value)


def decay(v: Known, p: Values, trial: Trial) -> Tensor:
    """Every cue's next value, were it not chosen."""
    values, name = v.values, "zeta_wm" if v.system == "WM" else "zeta"
    if name in v.on:
        values = values + getattr(p, name) * (v.anchors - values)
    return values - p.bonus * v.reward.sign() if "bonus" in v.on else values


BUILT_IN: dict[str, Function] = {f.__name__: f for f in (bias, choice, exploration, utility, learning, decay)}
