"""Learning from four decks at two rates (Nussenbaum et al. 2022, doi 10.1111/cdev.13791)."""

import torch

from rlpipe.families import Softmax, bounded, family, rate


@family(
    parameters={
        "beta": bounded("inverse temperature", 4, 0, 30),
        "alpha_pos": rate("learning rate after good news", 0.15),
        "alpha_neg": rate("learning rate after bad news", 0.07),
    },
    state=lambda p: {"q": torch.zeros(4)},
)
def casino(s, p, trial):
    deck = trial.choose(Softmax(p.beta * s.q)).argmax()
    pe = trial.reward() - s.q[deck]
    trial.record(pe=pe)
    s.q[deck] += torch.where(pe > 0, p.alpha_pos, p.alpha_neg) * pe
