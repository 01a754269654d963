"""Learning to act, or not to, for each of several stimuli. Option 1 is no-go and option 2 is go."""

import torch
from torch import Tensor

from rlpipe.data import Trials
from rlpipe.data.names import matching
from rlpipe.errors import InputError
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Table, Values, family
from rlpipe.families.checks import both_signs
from rlpipe.families.parameters import positive, rate, real
from rlpipe.families.parts import LAPSE, SAME_IN_HBAYESDM, by_sign, delta_rule, hbayesdm
from rlpipe.families.rules import Lapsing
from rlpipe.families.trial import Trial

LEARNING = {"xi": LAPSE, "ep": rate("learning rate", 0.2)}
GO_BIAS = {"b": real("bias to go", 0.5)}
PAVLOVIAN = {"pi": real("weight of the stimulus's value on going", 0.3, 0.2)}
RHO = {"rho": positive("sensitivity to outcomes", 6, payoff_power=-1)}
INITIAL = {"q0": real("initial value, after the sensitivity", 0.5, default=0)}


def _check(trials: Trials, options: Options) -> None:
    if not matching("cue", trials.table.columns):
        message = "this model learns about each stimulus apart. Name its column in `data.derive`, as {cue: stimulus}."
        raise InputError(message, ("family",))
    first, second = ("".join(filter(str.isalnum, str(label).lower())) for label in trials.labels["choice"])
    if first in ("go", "true") or second in ("nogo", "false", "0", "00"):
        raise InputError("option 1 must be no-go and option 2 go. Swap the labels in `data.choices`.", ("family",))


def _check_valence(trials: Trials, options: Options) -> None:
    _check(trials, options)
    both_signs(trials)


SHARED = {
    "responses": {"choice": 2},
    "layouts": hbayesdm([0, 1], choice="keyPressed", reward="outcome"),
    "task": "gonogo",
    "elsewhere": SAME_IN_HBAYESDM,
}
INSTRUMENTAL = SHARED | {"state": lambda p: {"q": Table([p.q0, p.q0], by="cue")}, "check": _check}
WITH_VALENCE = SHARED | {
    "state": lambda p: {"q": Table([p.q0, p.q0], by="cue"), "v": Table(p.q0, by="cue")},
    "check": _check_valence,
}


def _act(s: State, p: Values, trial: Trial, urge: Tensor | float, rho: Tensor, if_lost: Tensor | None = None) -> Tensor:
    """Returns the outcome as it is felt."""
    chosen = trial.choose(Lapsing(torch.stack([s.q[0], s.q[1] + urge]), p.xi))
    reward = trial.reward()
    felt = reward * (rho if if_lost is None else by_sign(reward, rho, if_lost))
    delta_rule(s, trial, chosen, felt, p.ep)
    return felt


@family(parameters=LEARNING | RHO | INITIAL, citation=sources.GUITART_MASIP, **INSTRUMENTAL)
def gng_m1(s: State, p: Values, trial: Trial) -> None:
    """Go/no-go learning with lapses.

    Option 1 is no-go and option 2 is go. Each value of the column `cue` has its own Q, which starts at q0.
    P(go) = (1 - xi) logistic(Q[go] - Q[no-go]) + xi / 2.  Q[c] += ep (rho r - Q[c]).
    """
    _act(s, p, trial, 0, p.rho)


@family(parameters=LEARNING | GO_BIAS | RHO | INITIAL, citation=sources.GUITART_MASIP, **INSTRUMENTAL)
def gng_m2(s: State, p: Values, trial: Trial) -> None:
    """gng_m1 with a bias to go.

    P(go) = (1 - xi) logistic(Q[go] - Q[no-go] + b) + xi / 2.  The rest is as in gng_m1.
    """
    _act(s, p, trial, p.b, p.rho)


@family(parameters=LEARNING | GO_BIAS | PAVLOVIAN | RHO | INITIAL, citation=sources.GUITART_MASIP, **WITH_VALENCE)
def gng_m3(s: State, p: Values, trial: Trial) -> None:
    """gng_m2 with a Pavlovian urge to go for stimuli that have paid.

    Each cue also has a value V, which starts at q0.  V += ep (rho r - V), whatever was done.
    P(go) = (1 - xi) logistic(Q[go] - Q[no-go] + b + pi V) + xi / 2.  The rest is as in gng_m1.
    """
    s.v = s.v + p.ep * (_act(s, p, trial, p.b + p.pi * s.v, p.rho) - s.v)


@family(
    parameters=LEARNING
    | GO_BIAS
    | PAVLOVIAN
    | {
        "rhoRew": positive("sensitivity to rewards", 6, payoff_power=-1),
        "rhoPun": positive("sensitivity to punishments", 5, payoff_power=-1),
    }
    | INITIAL,
    citation=sources.CAVANAGH,
    **WITH_VALENCE,
)
def gng_m4(s: State, p: Values, trial: Trial) -> None:
    """gng_m3 with separate sensitivities to rewards and punishments.

    As gng_m3, where rho is rhoRew if r >= 0, and otherwise rhoPun.
    """
    s.v = s.v + p.ep * (_act(s, p, trial, p.b + p.pi * s.v, p.rhoRew, p.rhoPun) - s.v)
