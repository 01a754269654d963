"""Probabilistic selection: two of several stimuli are shown, and each keeps its value in any pair."""

from rlpipe.data import Trials
from rlpipe.errors import InputError
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Table, Values, family
from rlpipe.families.parameters import rate
from rlpipe.families.parts import Q0, SAME_IN_HBAYESDM, by_sign, delta_rule, hbayesdm, inverse_temperature
from rlpipe.families.rules import Softmax
from rlpipe.families.trial import Trial

BETA = inverse_temperature(4)
DIGITS = {"first_shown": "CAST(FLOOR(type / 10.0) AS INT)", "second_shown": "CAST(type % 10 AS INT)"}


def _check(trials: Trials, options: Options) -> None:
    shown = trials.columns.get("shown")
    if not isinstance(shown, list) or len(shown) != 2:
        message = "this model needs the two stimuli on offer. Name their columns, as `columns.shown`: [left, right]."
        raise InputError(message, ("family",))


SHARED = {
    "state": lambda p: {"q": Table(p.q0, by="shown")},
    "responses": {"choice": 2},
    "layouts": hbayesdm([1, 0], DIGITS, reward="reward", shown=list(DIGITS)),
    "check": _check,
    "task": "pst",
    "citation": sources.FRANK,
    "elsewhere": SAME_IN_HBAYESDM,
}


@family(parameters={"alpha": rate("learning rate", 0.2), "beta": BETA, "q0": Q0}, **SHARED)
def pst_Q(s: State, p: Values, trial: Trial) -> None:
    """The delta rule on stimuli that are shown in pairs.

    The role `shown` names the stimulus in each of two slots, and the choice is the slot.
    Each stimulus's Q starts at q0.  P(c) = softmax(beta Q)[c], over those shown.  Q[c] += alpha (r - Q[c]).
    """
    chosen = trial.choose(Softmax(p.beta * s.q))
    delta_rule(s, trial, chosen, trial.reward(), p.alpha)


@family(
    parameters={
        "alpha_pos": rate("learning rate after a prediction error of 0 or more", 0.3),
        "alpha_neg": rate("learning rate after a negative one", 0.2),
        "beta": BETA,
        "q0": Q0,
    },
    **SHARED,
)
def pst_gainloss_Q(s: State, p: Values, trial: Trial) -> None:
    """pst_Q with one rate for good news and one for bad.

    As pst_Q, where alpha is alpha_pos if r >= Q[c], and otherwise alpha_neg.
    """
    chosen = trial.choose(Softmax(p.beta * s.q))
    reward = trial.reward()
    delta_rule(s, trial, chosen, reward, by_sign(reward - s.q @ chosen, p.alpha_pos, p.alpha_neg))
