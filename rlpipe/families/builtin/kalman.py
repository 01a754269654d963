"""Learners who track each arm's mean and their uncertainty about it."""

from dataclasses import replace

from torch import Tensor

from rlpipe.config import Positive
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.parameters import positive, rate, real
from rlpipe.families.parts import NET_LAYOUT, OUTCOME_LAYOUT, SAME_IN_FRMTMB, SAME_IN_HBAYESDM, inverse_temperature
from rlpipe.families.rules import TINY, Softmax
from rlpipe.families.trial import Trial

ONLY_AT_FIRST = "it acts on the first few trials alone"
TEMPERATURE = inverse_temperature(8)
DECAY = rate("share of a mean that survives a trial", 0.92)
CENTER = real("level that the means drift to", 0.9, 0.08, payoff_power=1)
MU0 = replace(CENTER, meaning="initial mean", why_fixed=ONLY_AT_FIRST)
# The means depend on the three standard deviations only through their ratios, so these two follow sigma_o.
SIGMA0 = positive("initial standard deviation", 10, default=10, why_fixed=ONLY_AT_FIRST)
DRIFT = positive("standard deviation of the drift", 3)


class FilterOptions(Options):
    sigma_o: Positive = 4
    """The standard deviation of an outcome around its arm's mean, as the learner assumes it."""


class BonusOptions(FilterOptions):
    bonus: bool = False
    """Whether to estimate phi, the bonus for uncertain arms."""


def _filter(s: State, p: Values, trial: Trial, utilities: Tensor, center: Tensor, drift: Tensor) -> None:
    chosen = trial.choose(Softmax(utilities))
    variance, pe = s.s @ chosen, trial.reward() - s.mu @ chosen
    gain = variance * (variance + p.sigma_o**2).reciprocal()
    decay = getattr(p, "lambda")
    trial.record(pe=pe)
    s.mu = decay * (s.mu + gain * pe * chosen) + (1 - decay) * center
    s.s = decay * decay * (s.s - gain * variance * chosen) + drift * drift


@family(
    parameters={
        "tau": TEMPERATURE,
        "lambda": DECAY,
        "center": CENTER,
        "mu0": replace(MU0, default="center"),
        "sigma0": SIGMA0,
        "sigmaD": DRIFT,
        "phi": real("bonus for each unit of uncertainty", 0.02, 0.01, payoff_power=1, default=0, when="bonus"),
    },
    state=lambda p: {"mu": [p.mu0] * 4, "s": [p.sigma0 * p.sigma0] * 4},
    options=BonusOptions,
    responses={"choice": 4},
    layouts=OUTCOME_LAYOUT,
    task="bandit4arm_restless",
    citation=sources.DAW_2006,
    elsewhere=SAME_IN_FRMTMB
    | {"hBayesDM": "the same name; tau = beta, center = theta, sigma0 = s0, sigmaD = sD; no bonus"},
)
def bandit4arm2_kalman_filter(s: State, p: Values, trial: Trial) -> None:
    """A Kalman filter on four drifting arms, with an optional bonus for uncertainty.

    Means M start at mu0, and variances S at sigma0^2.  P(c) = softmax(tau (M + phi sqrt(S)))[c].
    G = S[c] / (S[c] + sigma_o^2).  M[c] += G (r - M[c]).  S[c] *= 1 - G.
    Then for every arm, M = lambda M + (1 - lambda) center and S = lambda^2 S + sigmaD^2.
    """
    _filter(s, p, trial, p.tau * (s.mu + p.phi * (s.s + TINY).sqrt()), p.center, p.sigmaD)


@family(
    parameters={
        "lambda": DECAY,
        "theta": CENTER,
        "beta": TEMPERATURE,
        "mu0": replace(MU0, default="theta"),
        "s0": SIGMA0,
        "sD": DRIFT,
    },
    state=lambda p: {"mu": [p.mu0] * p.n_options, "s": [p.s0 * p.s0] * p.n_options},
    options=FilterOptions,
    layouts=NET_LAYOUT,
    task="bandit4arm_restless",
    citation=sources.DAW_2006,
    elsewhere=SAME_IN_HBAYESDM,
)
def banditNarm_kalman_filter(s: State, p: Values, trial: Trial) -> None:
    """A Kalman filter on any number of drifting arms.

    Means M start at mu0, and variances S at s0^2.  P(c) = softmax(beta M)[c].
    G = S[c] / (S[c] + sigma_o^2).  M[c] += G (r - M[c]).  S[c] *= 1 - G.
    Then for every arm, M = lambda M + (1 - lambda) theta and S = lambda^2 S + sD^2.
    """
    _filter(s, p, trial, p.beta * s.mu, p.theta, p.sD)
