"""Models that learn no values. A learner that cannot beat them has not been shown to learn."""

import torch

from rlpipe.config import Number
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.checks import wins_and_losses
from rlpipe.families.parameters import positive, rate, real
from rlpipe.families.parts import OUTCOME_LAYOUT, hbayesdm
from rlpipe.families.rules import Categorical, Softmax
from rlpipe.families.trial import Trial

UNPAID = {"outcomes": (), "layouts": hbayesdm(), "citation": sources.WILSON}


@family(
    parameters={
        "bias": real("log odds of option 1 against the last", 0.3),
        "bias2": real("the same for option 2, of three or more", 0, default=0),
        "bias3": real("the same for option 3, of four or more", 0, default=0),
    },
    state=lambda p: {},
    **UNPAID,
)
def biased_random(s: State, p: Values, trial: Trial) -> None:
    """Choice at random, with a constant bias.

    P(c) = softmax(bias, bias2, bias3, 0, ...)[c], where the last option always has 0.
    """
    biases = torch.stack([p.bias, p.bias2, p.bias3][: p.n_options - 1])
    trial.choose(Softmax(torch.cat([biases, biases.new_zeros(p.n_options - len(biases))])))


class WinOptions(Options):
    threshold: Number = 0
    """An outcome above this is a win."""


@family(
    parameters={
        "stay": rate("probability of staying after a win", 0.85),
        "shift": rate("probability of shifting after a loss", 0.6),
    },
    state=lambda p: {"last": [0] * p.n_options, "won": 0},
    options=WinOptions,
    layouts=OUTCOME_LAYOUT,
    check=lambda trials, options: wins_and_losses(trials, threshold=options.threshold),
    citation=sources.WILSON,
)
def win_stay_lose_shift(s: State, p: Values, trial: Trial) -> None:
    """Repeat a choice that won, and leave one that lost.

    P(the last choice) is stay after a win, and 1 - shift after a loss. The other options share the rest equally.
    A session's first choice is made at random.
    """
    repeat = torch.where(s.won > 0, p.stay, 1 - p.shift)
    shares = torch.where(s.last > 0, repeat, (1 - repeat) * (1 / (p.n_options - 1)))
    s.last = trial.choose(Categorical(torch.where(s.last.sum() > 0, shares, 1 / p.n_options)))
    s.won = torch.where(trial.reward() > p.threshold, 1.0, 0.0)


@family(
    parameters={"alpha": rate("rate at which the kernel follows choices", 0.3), "tau": positive("its weight", 1.5)},
    state=lambda p: {"kernel": [0] * p.n_options},
    **UNPAID,
)
def choice_kernel(s: State, p: Values, trial: Trial) -> None:
    """Repeat recent choices, whatever they paid.

    K starts at 0.  P(c) = softmax(tau K)[c].  K[c] += alpha (1 - K[c]).  For every other option, K *= 1 - alpha.
    """
    chosen = trial.choose(Softmax(p.tau * s.kernel))
    s.kernel = s.kernel + p.alpha * (chosen - s.kernel)
