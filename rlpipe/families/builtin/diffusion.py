"""Learning that drives both the choice and how long it takes."""

from rlpipe.data import Trials
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.checks import miscoded, received, usual_size
from rlpipe.families.parameters import positive, rate, real
from rlpipe.families.parts import LEARNING_RATE, Q0, delta_rule, hbayesdm, initial_values
from rlpipe.families.trial import Trial
from rlpipe.families.wiener import Wiener

NON_DECISION = positive("non-decision time, in seconds", 0.25, 0.15)
LONGEST_USUAL_RT = 30


def _check(trials: Trials, options: Options) -> None:
    if usual_size(received(trials, "rt")) > LONGEST_USUAL_RT:
        remedy = 'If these are milliseconds, divide them in `data.derive`, as in {seconds: "rt / 1000.0"}.'
        raise miscoded(trials, "rt", "needs seconds", remedy)


def _starts(trials: Trials, options: Options) -> dict[str, float]:
    return {"ndt": 0.8 * min(NON_DECISION.typical, received(trials, "rt").to_numpy().min())}


@family(
    parameters={
        "alpha": LEARNING_RATE,
        "drift": real("drift for each unit of difference in value", 2.5, 0.6, payoff_power=-1),
        "bs": positive("separation of the boundaries", 1.5, 0.2),
        "ndt": NON_DECISION,
        "bias": rate("starting point; above 0.5 favours option 2", 0.5, 0.2),
        "q0": Q0,
    },
    state=initial_values,
    responses={"choice": 2},
    measures=("rt",),
    layouts=hbayesdm(context="cond", rt="RT", reward="feedback"),
    check=_check,
    starts=_starts,
    citation=f"{sources.PEDERSEN}; {sources.NAVARRO}",
    elsewhere={
        "frmtmb.learn": "the same name and parameters, with choices: [0, 1]; its ndt has an upper bound",
        "hBayesDM": "pstRT_rlddm1, with bias: 0.5 and q0: 0.5; drift = v, bs = a, ndt = tau",
    },
)
def rlddm(s: State, p: Values, trial: Trial) -> None:
    """The delta rule driving a diffusion, which gives the choice and its response time.

    Q starts at q0.  Evidence starts at bias bs, and drifts at drift (Q[2] - Q[1]) with unit noise.
    It stops at 0 (option 1) or at bs (option 2).  rt is that time plus ndt, in seconds.  Q[c] += alpha (r - Q[c]).
    The trace's p is the joint density of the choice and rt.
    Below a density of about exp(-50), as when rt <= ndt, its logarithm follows a steep line and stays finite.
    Remove fast guesses first: a single one holds its subject's ndt below it.
    """
    drift = p.drift * (s.q[1] - s.q[0])
    chosen = trial.choose(Wiener(drift, p.bs, p.bias, p.ndt))
    trial.record(drift_t=drift)
    delta_rule(s, trial, chosen, trial.reward(), p.alpha)
