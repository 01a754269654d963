"""Go/no-go learning with a Pavlovian bias (Zorowitz, Karni, Paredes, Daw & Niv 2023)."""

import torch

from rlpipe.families import Categorical, Table, family, rate, real


@family(
    parameters={
        "beta": real("inverse temperature", 5, sd=4),
        "tau": real("bias towards pressing", 0.5),
        "eta": rate("learning rate", 0.3),
        "xi": rate("lapse rate", 0.05, default=0),
    },
    state=lambda p: {"q": Table([0.5, 0.5], by="stimulus")},  # hold back, press
)
def gonogo(s, p, trial):
    drive = p.beta * (s.q[1] - s.q[0]) + p.tau
    chosen = trial.choose(Categorical(p.xi / 2 + (1 - p.xi) * torch.stack([-drive, drive]).sigmoid()))
    s.q = s.q + p.eta * (trial.reward() - s.q) * chosen
