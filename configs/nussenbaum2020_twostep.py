"""A two-step learner with separate weights for planning and habit (Nussenbaum et al. 2020, Collabra 6, 17213)."""

import torch

from rlpipe.families import Categorical, Softmax, bounded, family, rate

TRANSITIONS = torch.tensor([[0.7, 0.3], [0.3, 0.7]])


@family(
    parameters={
        "alpha": rate("learning rate", 0.5),
        "beta_mb": bounded("weight of planned values", 2.5, 0, 30),
        "beta_mf": bounded("weight of cached values", 2, 0, 30),
        "beta": bounded("inverse temperature at the second stage", 3, 0, 30),
        "lam": rate("eligibility trace", 0.6),
        "stickiness": bounded("pull of the last first choice", 1, -30, 30, sd=0.05),
    },
    state=lambda p: {"q1": [0, 0], "q2": [[0, 0], [0, 0]], "last": [0, 0]},
    responses={"choice": 2, "state2": 2, "choice2": 2},
    paid_by=("state2", "choice2"),
    sees_unscored=True,  # the skipped opening trials still supply the last choice
)
def twostep(s, p, trial):
    planned = TRANSITIONS @ s.q2.amax(1)
    first = trial.choose(Softmax(p.beta_mb * planned + p.beta_mf * s.q1 + p.stickiness * s.last))
    state = trial.observe(Categorical(trial.response() @ TRANSITIONS), "state2")
    second = trial.choose(Softmax(p.beta * (state @ s.q2)), "choice2")
    value = state @ s.q2 @ second
    s.q1 = s.q1 + p.alpha * (value - s.q1 + p.lam * (trial.reward() - value)) * first
    s.q2 = s.q2 + p.alpha * (trial.reward() - value) * torch.outer(state, second)
    s.last = torch.where(trial.response().sum() > 0, trial.response(), s.last)
