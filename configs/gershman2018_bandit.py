"""A Kalman learner with directed and random exploration (Gershman 2018, Cognition)."""

import torch

from rlpipe.families import Softmax, family, real


@family(
    parameters={
        "w_value": real("weight of the difference in means", 0.1, sd=0.1),
        "w_directed": real("weight of the difference in uncertainty", 0.1, sd=0.1),
        "w_random": real("weight of the difference in means over the total uncertainty", 0.5),
        "v1": real("prior variance of arm 1", 100, default=100),
        "v2": real("prior variance of arm 2", 100, default=100),
    },
    state=lambda p: {"m": [0, 0], "v": [p.v1, p.v2]},
)
def kalman(s, p, trial):
    value, relative, total = s.m[0] - s.m[1], s.v[0].sqrt() - s.v[1].sqrt(), s.v.sum().sqrt()
    z = p.w_value * value + p.w_directed * relative + p.w_random * value / total
    chosen = trial.choose(Softmax(torch.special.log_ndtr(torch.stack([z, -z]))))  # a probit, exact in its tails
    gain = chosen * s.v / (s.v + 10)
    s.m = s.m + gain * (trial.reward() - s.m)
    s.v = (1 - gain) * s.v
