"""Mice learning which port goes with each odour (Chase et al. 2024, doi 10.1371/journal.pcbi.1012667)."""

import torch

from rlpipe.families import Softmax, Table, bounded, family, rate


@family(
    parameters={
        "alpha": rate("learning rate, from rewards alone", 0.01),
        "beta": bounded("inverse temperature", 5, 0, 20),
        "s1": bounded("pull of the last port after no reward and another odour", 0, -1, 1),
        "s2": bounded("pull of the last port after a reward", 0, -1, 1),
        "s3": bounded("pull of the last port after no reward and the same odour", 0, -1, 1),
    },
    state=lambda p: {"q": Table([0.5, 0.5], by="s"), "last_port": [0, 0], "last_odour": 0, "last_reward": 0},
    sees_unscored=True,  # a missed trial cancels the pull on the next
)
def odours(s, p, trial):
    pull = torch.where(s.last_reward > 0, p.s2, torch.where(trial["s"] == s.last_odour, p.s3, p.s1))
    chosen = trial.choose(Softmax(p.beta * (s.q + pull * s.last_port)))
    s.q = s.q + p.alpha * (trial.reward() - s.q).relu() * chosen
    s.last_port, s.last_odour, s.last_reward = chosen, trial["s"], trial.reward()
