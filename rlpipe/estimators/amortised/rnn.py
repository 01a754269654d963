"""`rnn`: a recurrent network reads a subject's trials and gives the posterior, as a mixture of normal densities.

It is trained on simulations to give their true scores a high density, which the posterior does best. All its
randomness comes from generators of its own.
"""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from rlpipe.config import Fit
from rlpipe.draws import uniform
from rlpipe.estimators.amortised.fit import Method, Posterior, Simulations
from rlpipe.estimators.amortised.history import Histories

UNITS, HEAD, COMPONENTS = 16, 64, 3
DRAWS = 1024
BATCH = 64
RATE = 1e-2
MAX_EPOCHS, MIN_STEPS, PATIENCE = 8, 600, 3
VALIDATION = 0.1


class Network(nn.Module):
    def __init__(self, sample: Tensor, n_scores: int, generator: torch.Generator) -> None:
        """`sample` [trial, feature] sets the scale of the inputs."""
        super().__init__()
        self.centre, self.spread, self.n_scores = sample.mean(0), sample.std(0).clamp(min=0.05), n_scores
        n_features, n_outputs = sample.shape[1], COMPONENTS * (1 + n_scores + n_scores**2)
        with torch.device("meta"):  # or they would draw their weights from PyTorch's global generator
            self.memory = nn.LSTM(n_features, UNITS, batch_first=True)
            self.head = nn.Sequential(
                nn.Linear(UNITS + n_features + 1, HEAD),
                nn.SiLU(),
                nn.Linear(HEAD, HEAD),
                nn.SiLU(),
                nn.Linear(HEAD, n_outputs),
            )
        self.to_empty(device="cpu")
        for weights in self.parameters():
            reach = weights.shape[1] ** -0.5 if weights.ndim == 2 else 0
            nn.init.uniform_(weights, -reach, reach, generator)

    def forward(self, subjects: Histories, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's log weight and mean, and an upper triangular root of its precision."""
        trials, weights = subjects.padded(batch)
        trials = (trials - self.centre) / self.spread
        # Evidence adds up over trials, so the states are averaged, and none has to be remembered to the end.
        pooled = [(weights.mT @ x)[:, 0] for x in (self.memory(trials)[0], trials)]
        inputs = torch.cat([8 * pooled[0], 2 * pooled[1], (subjects.lengths[batch, None] / 100).log()], 1)
        outputs = self.head(inputs).unflatten(1, (COMPONENTS, -1))
        shares, means, roots = outputs.split([1, self.n_scores, self.n_scores**2], 2)
        roots = roots.unflatten(2, (self.n_scores, self.n_scores))
        return (
            shares[..., 0].log_softmax(1),
            means,
            roots.triu(1) + roots.diagonal(0, 2, 3).clamp(-3, 6).exp().diag_embed(),
        )

    def loss(self, subjects: Histories, batch: Tensor, scores: Tensor) -> Tensor:
        """Less the log density of the true scores, summed over the batch."""
        shares, means, roots = self(subjects, batch)
        gaps = (roots * (scores[batch, None] - means)[:, :, None]).sum(3)
        return -(shares + (roots.diagonal(0, 2, 3).log() - gaps.square() / 2).sum(2)).logsumexp(1).sum()


def learn(simulations: Simulations, settings: Fit, seed: int) -> Posterior:
    parts, truths = zip(*simulations, strict=True)
    subjects, scores = Histories.joined(parts), torch.cat(truths).float()
    generator = torch.Generator().manual_seed(int(2**52 * uniform(seed, "network")[0]))
    with torch.inference_mode(False), torch.enable_grad():
        network = Network(parts[0].trials.float(), scores.shape[1], generator)
        del parts
        _train(network, subjects, scores, generator)
    # The same evenly spread points serve every subject, so their intervals have next to no Monte Carlo error.
    points = torch.quasirandom.SobolEngine(1 + scores.shape[1]).draw(DRAWS) + 0.5 / DRAWS
    pick, normal = points[:, :1], torch.special.ndtri(points[:, 1:])

    @torch.no_grad()
    def posterior(subjects: Histories) -> Tensor:
        draws = torch.empty(len(subjects.lengths), *normal.shape)
        for batch in subjects.batches():
            shares, means, roots = network(subjects, batch)
            component = (shares.exp().cumsum(1)[:, None, :-1] < pick).sum(2)
            each = means[:, :, None] + normal @ roots.inverse().mT
            draws[batch] = each.take_along_dim(component[:, None, :, None], 1)[:, 0]
        return draws.transpose(0, 1).double()

    return posterior


def _train(network: Network, subjects: Histories, scores: Tensor, generator: torch.Generator) -> None:
    """Leaves the weights that did best on simulations set aside, and stops once those no longer improve."""
    order = torch.randperm(len(scores), generator=generator)
    aside, training = order.tensor_split([int(VALIDATION * len(order))])
    size = BATCH * len(subjects.trials) // len(scores)
    n_batches = len(list(subjects.batches(training, size)))
    n_epochs = max(MAX_EPOCHS, math.ceil(MIN_STEPS / n_batches))
    optimiser = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, n_epochs * n_batches, pct_start=0.1)
    least, best_epoch, best_weights = math.inf, 0, deepcopy(network.state_dict())
    for epoch in range(n_epochs):
        batches = list(subjects.batches(training[torch.randperm(len(training), generator=generator)], size))
        for k in torch.randperm(n_batches, generator=generator):
            optimiser.zero_grad()
            (network.loss(subjects, batches[k], scores) / BATCH).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            loss = float(sum(network.loss(subjects, batch, scores) for batch in subjects.batches(aside)))
        if loss < least:
            least, best_epoch, best_weights = loss, epoch, deepcopy(network.state_dict())
        elif epoch - best_epoch >= max(PATIENCE, n_epochs // 3):
            break
    network.load_state_dict(best_weights)


RNN = Method(learn, n_trials=3_000_000, n_sim=(3000, 30_000), max_trials=50_000_000)
fit_rnn, check_rnn = RNN.fit, RNN.check
