"""Learners for probabilistic reversal: two options, of which one is the better at any time."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlpipe.data import Trials
from rlpipe.errors import InputError
from rlpipe.families import sources
from rlpipe.families.base import Family, Options, State, Values, family
from rlpipe.families.checks import both_signs, wins_and_losses
from rlpipe.families.parameters import rate, real
from rlpipe.families.parts import (
    LEARNING_RATE,
    Q0,
    SAME_IN_FRMTMB,
    SAME_IN_HBAYESDM,
    by_sign,
    delta_rule,
    hbayesdm,
    initial_values,
    inverse_temperature,
)
from rlpipe.families.rules import Softmax
from rlpipe.families.trial import Trial

SIGNED: dict[str, Any] = {"reward": "signed_outcome", "derive": {"signed_outcome": "SIGN(outcome)"}}
SHARED = {"responses": {"choice": 2}, "layouts": hbayesdm(**SIGNED), "task": "prl"}
FICTITIOUS = SHARED | {"state": lambda p: {"ev": [0, 0]}, "check": both_signs}
BETA = inverse_temperature(2)
INDIFFERENCE = real("point of indifference; above 0 favours option 2", 0.05, 0.15, payoff_power=1)
TWO_RATES = {
    "eta_pos": rate("learning rate after a prediction error of 0 or more", 0.45),
    "eta_neg": rate("learning rate after a negative one", 0.3),
}


def _fictitious(s: State, trial: Trial, lead: Tensor, step_size: Tensor, if_negative: Tensor | None = None) -> None:
    """`lead` is the log odds of option 1. The two values stay opposite, and so do their prediction errors."""
    chosen = trial.choose(Softmax(torch.stack([lead, torch.zeros_like(lead)])))
    side = chosen[0] - chosen[1]
    pe = trial.reward() - side * s.ev[0]
    trial.record(pe=pe)
    first = s.ev[0] + (step_size if if_negative is None else by_sign(pe, step_size, if_negative)) * pe * side
    s.ev = torch.stack([first, -first])


def _gap(s: State) -> Tensor:
    return 2 * s.ev[0]


@family(
    parameters={"alpha": LEARNING_RATE, "bias": real("bias to option 1, in log odds", 0.1, 0.3), "tau": BETA},
    citation=sources.GLAESCHER,
    elsewhere=SAME_IN_FRMTMB | {"hBayesDM": "the same name; alpha = eta, tau = beta, bias = -beta times its alpha"},
    **FICTITIOUS,
)
def prl_fictitious(s: State, p: Values, trial: Trial) -> None:
    """The option not chosen learns the opposite outcome.

    V starts at 0.  P(1) = logistic(tau (V[1] - V[2]) + bias).
    V[c] += alpha (r - V[c]).  For the other option, V[o] += alpha (-r - V[o]).
    """
    _fictitious(s, trial, p.tau * _gap(s) + p.bias, p.alpha)


@family(
    parameters={"eta": LEARNING_RATE, "beta": BETA},
    citation=sources.GLAESCHER,
    elsewhere=SAME_IN_HBAYESDM,
    **FICTITIOUS,
)
def prl_fictitious_woa(s: State, p: Values, trial: Trial) -> None:
    """Fictitious updating without a bias.

    V starts at 0.  P(1) = logistic(beta (V[1] - V[2])).
    V[c] += eta (r - V[c]).  For the other option, V[o] += eta (-r - V[o]).
    """
    _fictitious(s, trial, p.beta * _gap(s), p.eta)


@family(
    parameters=TWO_RATES | {"alpha": INDIFFERENCE, "beta": BETA},
    citation=f"{sources.GLAESCHER}; {sources.DEN_OUDEN}",
    elsewhere=SAME_IN_HBAYESDM,
    **FICTITIOUS,
)
def prl_fictitious_rp(s: State, p: Values, trial: Trial) -> None:
    """Fictitious updating with two learning rates.

    V starts at 0.  P(1) = logistic(beta (V[1] - V[2] - alpha)).  eta is eta_pos if r >= V[c], and otherwise eta_neg.
    V[c] += eta (r - V[c]).  For the other option, V[o] += eta (-r - V[o]).
    """
    _fictitious(s, trial, p.beta * (_gap(s) - p.alpha), p.eta_pos, p.eta_neg)


@family(
    parameters=TWO_RATES | {"beta": BETA},
    citation=f"{sources.GLAESCHER}; {sources.DEN_OUDEN}",
    elsewhere=SAME_IN_HBAYESDM,
    **FICTITIOUS,
)
def prl_fictitious_rp_woa(s: State, p: Values, trial: Trial) -> None:
    """Fictitious updating with two learning rates and no bias.

    As prl_fictitious_rp, with alpha = 0.
    """
    _fictitious(s, trial, p.beta * _gap(s), p.eta_pos, p.eta_neg)


def _in_blocks(single: Family) -> Family:
    def check(trials: Trials, options: Options) -> None:
        if "session" not in trials.columns:
            message = "this model restarts its values in each block. Name the block's column as `columns.session`."
            raise InputError(message, ("family",))
        if single.check:
            single.check(trials, options)

    return replace(single, check=check, layouts=hbayesdm(session="block", **SIGNED))


@_in_blocks
@family(
    parameters={"eta": LEARNING_RATE, "alpha": INDIFFERENCE, "beta": BETA},
    citation=sources.GLAESCHER,
    elsewhere=SAME_IN_HBAYESDM,
    **FICTITIOUS,
)
def prl_fictitious_multipleB(s: State, p: Values, trial: Trial) -> None:
    """Fictitious updating that restarts in each block, which is the role `session`.

    As prl_fictitious_rp, with eta_pos = eta_neg = eta.
    """
    _fictitious(s, trial, p.beta * (_gap(s) - p.alpha), p.eta)


@family(
    parameters={
        "Apun": rate("learning rate after a loss", 0.3),
        "Arew": rate("learning rate after a win", 0.45),
        "beta": BETA,
        "q0": Q0,
    },
    state=initial_values,
    check=wins_and_losses,
    citation=sources.DEN_OUDEN,
    elsewhere=SAME_IN_HBAYESDM | {"frmtmb.learn": "bandit2arm_dual, with split = outcome; beta = tau"},
    **SHARED,
)
def prl_rp(s: State, p: Values, trial: Trial) -> None:
    """The delta rule with one rate for wins and one for losses.

    Q starts at q0.  P(c) = softmax(beta Q)[c].  Q[c] += rate (r - Q[c]).
    The rate is Arew if r > 0, and otherwise Apun.
    """
    chosen = trial.choose(Softmax(p.beta * s.q))
    reward = trial.reward()
    delta_rule(s, trial, chosen, reward, torch.where(reward > 0, p.Arew, p.Apun))


prl_rp_multipleB = replace(
    _in_blocks(prl_rp), alias=("prl_rp_multipleB", "prl_rp, restarting in each block, which is the role `session`.")
)


@family(
    parameters={
        "phi": rate("share of the past payoffs that is kept", 0.6),
        "rho": rate("share of the experience that is kept", 0.5),
        "beta": BETA,
        "q0": Q0,
    },
    state=lambda p: initial_values(p) | {"n": [0, 0]},
    citation=sources.DEN_OUDEN,
    elsewhere=SAME_IN_HBAYESDM,
    **SHARED,
)
def prl_ewa(s: State, p: Values, trial: Trial) -> None:
    """Experience-weighted attraction: learning slows as an option is tried.

    Q starts at q0, and the experience N at 0.  P(c) = softmax(beta Q)[c].
    Q[c] = (phi N[c] Q[c] + r) / (rho N[c] + 1).  Then N[c] = rho N[c] + 1.
    The trace's pe is r - Q[c], which this rule does not itself use.
    """
    chosen = trial.choose(Softmax(p.beta * s.q))
    trial.record(pe=trial.reward() - s.q @ chosen)
    before = s.n @ chosen
    after = p.rho * before + 1
    s.q = torch.where(chosen > 0, (p.phi * before * (s.q @ chosen) + trial.reward()) * after.reciprocal(), s.q)
    s.n = torch.where(chosen > 0, after, s.n)
