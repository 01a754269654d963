"""Delta-rule learners with one value for each arm."""

from typing import Literal

import torch

from rlpipe.data import Trials
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.checks import wins_and_losses
from rlpipe.families.parameters import rate
from rlpipe.families.parts import (
    LEARNING_RATE,
    NET_LAYOUT,
    OUTCOME_LAYOUT,
    Q0,
    SAME_IN_FRMTMB,
    SAME_IN_HBAYESDM,
    delta_rule,
    initial_values,
    inverse_temperature,
)
from rlpipe.families.rules import Softmax
from rlpipe.families.trial import Trial

TAU = inverse_temperature(3.0)
TWO_ARMS = {"state": initial_values, "responses": {"choice": 2}, "layouts": OUTCOME_LAYOUT}


@family(
    parameters={"alpha": LEARNING_RATE, "tau": TAU, "q0": Q0},
    citation=sources.RESCORLA,
    elsewhere=SAME_IN_FRMTMB | {"hBayesDM": "the same name; alpha = A", "multiRL": "TD; tau = beta"},
    **TWO_ARMS,
)
def bandit2arm_delta(s: State, p: Values, trial: Trial) -> None:
    """The delta rule with one learning rate.

    Q starts at q0.  P(c) = softmax(tau Q)[c].  Q[c] += alpha (r - Q[c]).
    """
    chosen = trial.choose(Softmax(p.tau * s.q))
    delta_rule(s, trial, chosen, trial.reward(), p.alpha)


class DualOptions(Options):
    split: Literal["pe", "outcome"] = "pe"
    """Whether the sign of the prediction error or of the outcome picks the rate."""


def _check_split(trials: Trials, options: DualOptions) -> None:
    if options.split == "outcome":
        wins_and_losses(trials)


@family(
    parameters={
        "Arew": rate("learning rate after good news", 0.4),
        "Apun": rate("learning rate after bad news", 0.25),
        "tau": TAU,
        "q0": Q0,
    },
    options=DualOptions,
    check=_check_split,
    citation=f"{sources.FRANK}; {sources.DEN_OUDEN}",
    elsewhere=SAME_IN_FRMTMB
    | {
        "hBayesDM": "prl_rp, with split: outcome; tau = beta",
        "multiRL": "RSTD; Arew = alphaP, Apun = alphaN, tau = beta",
    },
    **TWO_ARMS,
)
def bandit2arm_dual(s: State, p: Values, trial: Trial) -> None:
    """The delta rule with one rate for good news and one for bad.

    Q starts at q0.  P(c) = softmax(tau Q)[c].  Q[c] += rate (r - Q[c]).
    The rate is Arew if r > Q[c] (split: pe) or if r > 0 (split: outcome), and otherwise Apun.
    """
    chosen = trial.choose(Softmax(p.tau * s.q))
    reward = trial.reward()
    pe = reward - s.q @ chosen
    good = (1 + pe.detach().sign()) / 2 if p.split == "pe" else torch.where(reward > 0, 1.0, 0.0)
    step_size = good * p.Arew + (1 - good) * p.Apun
    delta_rule(s, trial, chosen, reward, step_size)
    trial.record(rate=step_size)


@family(
    parameters={"A": LEARNING_RATE, "tau": TAU, "q0": Q0},
    state=initial_values,
    layouts=NET_LAYOUT,
    task="banditNarm",
    citation=sources.RESCORLA,
    elsewhere=SAME_IN_HBAYESDM,
)
def banditNarm_delta(s: State, p: Values, trial: Trial) -> None:
    """The delta rule on any number of arms.

    Q starts at q0.  P(c) = softmax(tau Q)[c].  Q[c] += A (r - Q[c]).
    """
    chosen = trial.choose(Softmax(p.tau * s.q))
    delta_rule(s, trial, chosen, trial.reward(), p.A)
