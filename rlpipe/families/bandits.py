"""Delta-rule learners on two-armed bandits."""

from typing import Literal

import torch

from rlpipe.data import Layout
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.parameters import positive, rate
from rlpipe.families.rules import Softmax
from rlpipe.families.trial import Trial

TAU = positive("inverse temperature", 3.0, payoff_power=-1)
TWO_ARMS = {
    "state": lambda p: {"q": [0, 0]},
    "responses": {"choice": 2},
    "layouts": {"hbayesdm": Layout({"subject": "subjID", "choice": "choice", "reward": "outcome"})},
}


@family(
    parameters={"alpha": rate("learning rate", 0.35), "tau": TAU},
    citation="Rescorla & Wagner (1972)",
    **TWO_ARMS,
)
def bandit2arm_delta(s: State, p: Values, trial: Trial) -> None:
    """The delta rule with one learning rate.

    Q starts at 0.  P(c) = softmax(tau Q)[c].  Q[c] += alpha (r - Q[c]).
    """
    chosen = trial.choose(Softmax(p.tau * s.q))
    pe = trial.reward() - s.q @ chosen
    trial.record(pe=pe)
    s.q = s.q + p.alpha * pe * chosen


class DualOptions(Options):
    split: Literal["pe", "outcome"] = "pe"
    """Whether the sign of the prediction error or of the outcome picks the rate."""


@family(
    parameters={
        "Arew": rate("learning rate after good news", 0.4),
        "Apun": rate("learning rate after bad news", 0.25),
        "tau": TAU,
    },
    options=DualOptions,
    citation="Frank et al. (2007); den Ouden et al. (2013)",
    **TWO_ARMS,
)
def bandit2arm_dual(s: State, p: Values, trial: Trial) -> None:
    """The delta rule with one rate for good news and one for bad.

    Q starts at 0.  P(c) = softmax(tau Q)[c].  Q[c] += rate (r - Q[c]).
    The rate is Arew if r > Q[c] (split: pe) or if r > 0 (split: outcome), and otherwise Apun.
    """
    chosen = trial.choose(Softmax(p.tau * s.q))
    reward = trial.reward()
    pe = reward - s.q @ chosen
    good = (1 + pe.detach().sign()) / 2 if p.split == "pe" else torch.where(reward > 0, 1.0, 0.0)
    step_size = good * p.Arew + (1 - good) * p.Apun
    trial.record(pe=pe, rate=step_size)
    s.q = s.q + step_size * pe * chosen
