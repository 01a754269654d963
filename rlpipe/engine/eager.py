"""The plain engine: a Python loop over trials, in PyTorch. It is the oracle for the fused one."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, vmap

from rlpipe.engine.cuda import capacity
from rlpipe.engine.program import Program, Sequences

TRIAL_LANES_AT_ONCE = 2_000_000  # autograd keeps every intermediate value


class Eager:
    name = "eager"
    compile_seconds = 0.0

    def __init__(self, program: Program, device: str = "cpu", *, batched: bool = True) -> None:
        """Unless `batched`, it takes one sequence and one lane, and the step sees plain tensors."""
        self.program, self.device = program, device
        self._initial = vmap(vmap(program.initial, (0, None)))
        self._step: Callable[..., tuple[Tensor, ...]] = (
            vmap(vmap(program.step, (0, 0, None)))
            if batched
            else lambda *inputs: tuple(x[None, None] for x in program.step(*(x.flatten() for x in inputs)))
        )

    @torch.inference_mode(False)
    @torch.enable_grad()
    def likelihood(self, data: Sequences, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        per_job = data.most_rows * coefficients.shape[2] + 1
        at_once = max(1, TRIAL_LANES_AT_ONCE * capacity(self.device) // per_job)
        values, gradients = [], []
        for some_units, some in zip(units.cpu().split(at_once), coefficients.split(at_once), strict=True):
            lanes = some.mT.to(self.device).clone().requires_grad_()
            total = lanes[:, :, :0].sum(2)  # zeros, tied to the graph even if no coefficient is used
            for jobs, _, loglik, _ in self.trials(data, some_units, lanes):
                total = total.index_add(0, jobs, loglik)
            values.append(total.detach())
            gradients.append(torch.autograd.grad(total.sum(), lanes)[0].mT)
        return torch.cat(values).to(coefficients.device), torch.cat(gradients).to(coefficients.device)

    def values(self, data: Sequences, units: Tensor, coefficients: Tensor) -> Tensor:
        lanes = coefficients.mT.to(self.device)
        total = lanes.new_zeros(lanes.shape[:2])
        for jobs, _, loglik, _ in self.trials(data, units.cpu(), lanes):
            total.index_add_(0, jobs, loglik)
        return total.to(coefficients.device)

    def outputs(self, data: Sequences, coefficients: Tensor) -> Tensor:
        lanes = coefficients[:, None].to(self.device)
        _, rows, loglik, outputs = zip(*self.trials(data, torch.arange(len(lanes)), lanes), strict=True)
        table = torch.cat([torch.cat(loglik), torch.cat(outputs)[:, 0]], 1)
        return table[torch.cat(rows).argsort()].to(coefficients.device)

    def trials(self, data: Sequences, units: Tensor, lanes: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """For each position in a sequence: the jobs still running, their rows, log-likelihoods and outputs."""
        counts = data.unit_starts.diff()[units]
        jobs = torch.repeat_interleave(counts)
        sequences = torch.arange(len(jobs)) + (data.unit_starts[units] - counts.cumsum(0) + counts)[jobs]
        # Longest first, so that the sequences still running are always a prefix.
        lengths, order = data.sequence_starts.diff()[sequences].sort(descending=True)
        jobs, starts = jobs[order].to(self.device), data.sequence_starts[sequences[order]].to(self.device)
        rows, coefficients = data.rows.to(self.device), lanes[jobs]

        lookups = self.program.lookups
        widths = [self.program.n_plain, *(lookup.width for lookup in lookups)]
        # A tensor that the program makes belongs on its device. The mode that sees to it slows every operation.
        placed = nullcontext() if self.device == "cpu" else torch.device(self.device)
        with placed:
            plain, *first_rows = self._initial(coefficients, rows[starts]).split(widths, 2)
        tables = [
            row[:, None].expand(-1, lookup.n_rows, -1, -1)  # [sequence, table row, lane, width]
            for row, lookup in zip(first_rows, lookups, strict=True)
        ]
        seen = [(t, key) for t, lookup in enumerate(lookups) for key in lookup.keys]
        for position in range(int(lengths[0]) if len(lengths) else 0):
            n = int((lengths > position).sum())
            row = rows[starts[:n] + position]
            places = [(t, (torch.arange(n, device=row.device), row[:, key].long())) for t, key in seen]
            state = [plain[:n], *(tables[t][place] for t, place in places)]
            with placed:
                after, loglik, outputs = self._step(torch.cat(state, 2), coefficients[:n], row)
            plain, *new_rows = after.split([part.shape[2] for part in state], 2)
            for (t, place), new in reversed(list(zip(places, new_rows, strict=True))):
                tables[t] = tables[t].index_put(place, new)
            yield jobs[:n], starts[:n] + position, loglik, outputs
