"""The two-step task, which sets planning against habit."""

from typing import Annotated

import polars as pl
import torch
from pydantic import Field

from rlpipe.config import Number
from rlpipe.data import Trials
from rlpipe.errors import InputError
from rlpipe.families import sources
from rlpipe.families.base import Options, State, Values, family
from rlpipe.families.parameters import positive, rate, real
from rlpipe.families.parts import Q0, SAME_IN_FRMTMB, hbayesdm
from rlpipe.families.rules import Categorical, Softmax
from rlpipe.families.trial import Trial

SECOND_STAGE = {"state2": "FLOOR((level2_choice + 1) / 2.0)", "choice2": "level2_choice - 2 * state2 + 2"}
BEYOND_CHANCE = 4  # standard errors


class TwoStepOptions(Options):
    p_common: Annotated[Number, Field(gt=0.5, lt=1)] = 0.7
    """The probability, known to the learner, that first choice k leads to state k."""


def _check(trials: Trials, options: Options) -> None:
    """With the states' labels swapped, the plan would aim for the worse state."""
    rare = (pl.col("choice") != pl.col("state2")).sum()
    by_subject = trials.coded.filter("scored").group_by("subject", maintain_order=True).agg(rare=rare, n=pl.len())
    swapped = by_subject.filter(pl.col("rare") > (pl.col("n") + BEYOND_CHANCE * pl.col("n").sqrt()) / 2)
    if swapped.height:
        subject, n_rare, n = swapped.row(0)
        raise InputError(
            f"first choice k must usually lead to state k, but for subject '{subject}' it led to the other state on "
            f"{n_rare:,} of {n:,} trials. Swap the labels of state2 in `data.choices`, or recode it in `data.derive`.",
            ("family",),
        )


@family(
    parameters={
        "w": rate("weight of planning against habit", 0.5),
        "alpha1": rate("learning rate at the first stage", 0.5),
        "tau1": positive("inverse temperature at the first stage", 5, payoff_power=-1),
        "alpha2": rate("learning rate at the second stage", 0.4),
        "tau2": positive("inverse temperature at the second stage", 4, payoff_power=-1),
        "lambda": rate("eligibility of the first choice for the reward", 0.6),
        "pers": real("bonus for repeating the first choice", 0.15, 0.1, payoff_power=1),
        "q0": Q0,
    },
    state=lambda p: {"qmf": [p.q0] * 2, "q2": [[p.q0] * 2] * 2, "rep": [0, 0]},
    options=TwoStepOptions,
    responses={"choice": 2, "state2": 2, "choice2": 2},
    paid_by=("state2", "choice2"),
    layouts=hbayesdm(None, SECOND_STAGE, choice="level1_choice", state2="state2", choice2="choice2", reward="reward"),
    check=_check,
    task="twostep",
    citation=sources.DAW_2011,
    elsewhere=SAME_IN_FRMTMB
    | {
        "hBayesDM": "the same name; alpha1 = a1, alpha2 = a2, tau1 = beta1, tau2 = beta2, pers = pi / beta1, "
        "lambda = its lambda times (1 - a2), p_common = trans_prob"
    },
)
def ts_par7(s: State, p: Values, trial: Trial) -> None:
    """The two-step task, with a mixture of model-based and model-free values.

    A first choice a leads to a state s, where a second choice b is paid. F and Q start at q0.
    M[a] = p_common max Q[a, :] + (1 - p_common) max Q[other state, :].  R[a] is 1 if a was the last first choice.
    P(a) = softmax(tau1 (w M + (1 - w) F + pers R))[a].  P(b) = softmax(tau2 Q[s, :])[b].
    d1 = Q[s, b] - F[a].  d2 = r - Q[s, b].  F[a] += alpha1 (d1 + lambda d2).  Q[s, b] += alpha2 d2.
    Payoff columns are in the order (s, b) = (1, 1), (1, 2), (2, 1), (2, 2). The transition is not scored.
    """
    transitions = s.q2.new_tensor([[p.p_common, 1 - p.p_common], [1 - p.p_common, p.p_common]])
    planned = transitions @ torch.where(s.q2[:, 0] > s.q2[:, 1], s.q2[:, 0], s.q2[:, 1])
    first = trial.choose(Softmax(p.tau1 * (p.w * planned + (1 - p.w) * s.qmf + p.pers * s.rep)))
    state = trial.observe(Categorical(first @ transitions), "state2")
    offered = state @ s.q2
    second = trial.choose(Softmax(p.tau2 * offered), "choice2")
    pe, pe2 = offered @ second - s.qmf @ first, trial.reward() - offered @ second
    trial.record(qmb=planned, pe=pe, pe2=pe2, p1=trial.log_probs[0].exp(), p2=trial.log_probs[1].exp())
    s.qmf = s.qmf + p.alpha1 * (pe + getattr(p, "lambda") * pe2) * first
    s.q2 = s.q2 + p.alpha2 * pe2 * torch.outer(state, second)
    s.rep = first
