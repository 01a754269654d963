"""Learners for the Iowa gambling task."""

import math

import torch
from torch import Tensor

from rlpipe.config import Positive
from rlpipe.data import Trials
from rlpipe.errors import InputError
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.checks import miscoded, received, usual_size
from rlpipe.families.parameters import bounded, positive, rate, real
from rlpipe.families.parts import NET_LAYOUT, SAME_IN_HBAYESDM, by_sign, delta_rule, initial_values
from rlpipe.families.rules import Softmax
from rlpipe.families.trial import Trial

USUAL_SIZES = 0.05, 20  # of an outcome, once divided by the payscale
LOSS_AVERSION = positive("loss aversion", 1.2)
CURVATURE = bounded("exponent of the utility", 0.5, 0, 2, 0.3)
INITIAL = {"q0": real("initial value, after the payscale and any utility", 0.5, default=0)}
AS_IN_FRMTMB = {"frmtmb.learn": "the same name and parameters, with payscale: 1"}


class IowaOptions(Options):
    payscale: Positive = 100
    """Net outcomes are divided by this: 100 for the usual dollars, 1 if they are already in hundreds."""


def _check(trials: Trials, options: IowaOptions) -> None:
    net = received(trials)
    if not ((net < 0).any() and (net > 0).any()):
        remedy = "Give it gain minus loss, or name the columns `gain` and `loss` in its place."
        raise miscoded(trials, "reward", "needs net outcomes of both signs", remedy)
    size = usual_size(net)
    if not USUAL_SIZES[0] <= size / options.payscale <= USUAL_SIZES[1]:
        raise InputError(
            f"outcomes are about {size:g} in size, and {size / options.payscale:g} once divided by the payscale of "
            f"{options.payscale:g}. The model expects about 1. Set payscale: {10 ** round(math.log10(size)):g}.",
            ("options", "payscale"),
        )


SHARED = {"options": IowaOptions, "responses": {"choice": 4}, "layouts": NET_LAYOUT, "check": _check, "task": "igt"}


def _net(p: Values, trial: Trial) -> Tensor:
    return trial.reward() * (1 / p.payscale)


def _utility(p: Values, trial: Trial, exponent: Tensor) -> Tensor:
    net = _net(p, trial)
    size = torch.where(net == 0, 1, net.abs())  # 0 ** x has no derivative by x
    utility = (exponent * size.log()).exp() * by_sign(net, net.sign(), -getattr(p, "lambda"))
    trial.record(utility=utility)
    return utility


def _power_of_three(exponent: Tensor) -> Tensor:
    return (math.log(3) * exponent).exp()


@family(
    parameters={
        "alpha": rate("learning rate", 0.2),
        "shape": rate("exponent of the utility", 0.5),
        "lambda": LOSS_AVERSION,
        "tau": positive("inverse temperature", 2),
    }
    | INITIAL,
    state=initial_values,
    citation=sources.AHN_2008,
    elsewhere=AS_IN_FRMTMB
    | {"hBayesDM": "the same name; alpha = A, shape = its alpha (with bounds: [0, 2]), tau = 3^cons - 1"},
    **SHARED,
)
def igt_pvl_delta(s: State, p: Values, trial: Trial) -> None:
    """Prospect valence learning, with the delta rule.

    x = r / payscale.  u = x^shape if x >= 0, and otherwise -lambda |x|^shape.
    Q starts at q0.  P(c) = softmax(tau Q)[c].  Q[c] += alpha (u - Q[c]).
    """
    chosen = trial.choose(Softmax(p.tau * s.q))
    delta_rule(s, trial, chosen, _utility(p, trial, p.shape), p.alpha)


@family(
    parameters={
        "A": rate("share of every value that is kept", 0.7),
        "alpha": CURVATURE,
        "cons": bounded("consistency", 0.6, 0, 5, 0.3),
        "lambda": LOSS_AVERSION,
    }
    | INITIAL,
    state=initial_values,
    citation=f"{sources.AHN_2008}; {sources.AHN_2014}",
    elsewhere=SAME_IN_HBAYESDM,
    **SHARED,
)
def igt_pvl_decay(s: State, p: Values, trial: Trial) -> None:
    """Prospect valence learning, with values that decay.

    x = r / payscale.  u = x^alpha if x >= 0, and otherwise -lambda |x|^alpha.
    Q starts at q0.  P(c) = softmax((3^cons - 1) Q)[c].  For every deck, Q *= A.  Then Q[c] += u.
    The trace's pe is u - Q[c], which this rule does not itself use.
    """
    chosen = trial.choose(Softmax((_power_of_three(p.cons) - 1) * s.q))
    utility = _utility(p, trial, p.alpha)
    trial.record(pe=utility - s.q @ chosen)
    s.q = p.A * s.q + utility * chosen


@family(
    parameters={
        "A": rate("learning rate", 0.2),
        "alpha": CURVATURE,
        "cons": bounded("consistency", 1.5, 0, 5, 0.3),
        "lambda": LOSS_AVERSION,
        "epP": real("perseverance gained after a net gain", 0.4, 0.2),
        "epN": real("perseverance gained after a net loss", -0.4, 0.2),
        "K": rate("share of the perseverance that is kept", 0.5),
        "w": rate(
            "weight of value against perseverance",
            0.5,
            default=0.5,
            why_fixed="cons, epP and epN can undo any change in it, unless one of them is fixed",
        ),
    }
    | INITIAL,
    state=lambda p: initial_values(p) | {"pers": [0] * 4},
    citation=sources.WORTHY,
    elsewhere=SAME_IN_HBAYESDM,
    **SHARED,
)
def igt_vpp(s: State, p: Values, trial: Trial) -> None:
    """Value plus perseverance.

    x = r / payscale.  u = x^alpha if x >= 0, and otherwise -lambda |x|^alpha.
    Q starts at q0, and H at 0.  P(c) = softmax((3^cons - 1) (w Q + (1 - w) H))[c].  Q[c] += A (u - Q[c]).
    For every deck, H *= K.  Then H[c] += epP if x >= 0, and otherwise epN.
    """
    sharpness = _power_of_three(p.cons) - 1
    chosen = trial.choose(Softmax(sharpness * p.w * s.q + sharpness * (1 - p.w) * s.pers))
    delta_rule(s, trial, chosen, _utility(p, trial, p.alpha), p.A)
    s.pers = p.K * s.pers + by_sign(trial.reward(), p.epP, p.epN) * chosen


@family(
    parameters={
        "Arew": rate("learning rate after a net gain", 0.3),
        "Apun": rate("learning rate after a net loss", 0.1),
        "k": positive("decay of perseverance", 0.5),
        "betaF": real("weight of the frequency of wins", 1.5),
        "betaP": real("weight of perseverance", 1),
    }
    | INITIAL,
    state=lambda p: {"ev": [p.q0] * 4, "ef": [0] * 4, "ps": [0] * 4},
    citation=sources.HAINES,
    elsewhere=AS_IN_FRMTMB | {"hBayesDM": "the same name; k = K, betaP = its betaP / 3^K"},
    **SHARED,
)
def igt_orl(s: State, p: Values, trial: Trial) -> None:
    """Outcome-representation learning: value, frequency of wins, and perseverance.

    x = r / payscale.  EV starts at q0, and EF and PS at 0.  P(c) = softmax(EV + betaF EF + betaP PS)[c].
    (a, b) is (Arew, Apun) if x >= 0, and otherwise (Apun, Arew).
    EV[c] += a (x - EV[c]).  EF[c] += a (sign(x) - EF[c]).  PS[c] = 1.
    For every other deck, EF += b (-sign(x) / 3 - EF) and PS /= 3^k.
    """
    chosen = trial.choose(Softmax(s.ev + p.betaF * s.ef + p.betaP * s.ps))
    net, is_chosen = _net(p, trial), chosen > 0
    own, others = by_sign(net, p.Arew, p.Apun), by_sign(net, p.Apun, p.Arew)
    pe = net - s.ev @ chosen
    trial.record(pe=pe, outcome=net)
    s.ev = s.ev + own * pe * chosen
    s.ef = s.ef + torch.where(is_chosen, own, others) * (net.sign() * torch.where(is_chosen, 1, -1 / 3) - s.ef)
    s.ps = torch.where(is_chosen, 1, s.ps * _power_of_three(-p.k))
