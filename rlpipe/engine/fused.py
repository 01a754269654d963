"""The fast engine: a program traced, compiled and run as one kernel."""

from functools import lru_cache
from threading import Lock

import torch
from torch import Tensor

from rlpipe.engine.cpu import LANES, TRIALS_PER_THREAD, CpuKernel
from rlpipe.engine.cuda import CudaKernel
from rlpipe.engine.kernel import emit, scratch_slots
from rlpipe.engine.program import Backend, Program, Sequences
from rlpipe.engine.schedule import taped
from rlpipe.engine.tracer import trace

_COMPILING = Lock()  # LLVM's context is shared


class Fused:
    name = "fused"

    def __init__(self, program: Program, backend: Backend, *, differentiate: bool) -> None:
        self.program, self.threads = program, backend.threads
        with _COMPILING:
            self._kernel, self._n_outputs, self._n_taped = _compiled(program, backend.device, differentiate)

    def likelihood(self, data: Sequences, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        n_jobs, _, n_lanes = coefficients.shape
        lanes = coefficients.to(self._kernel.device)
        if spare := -n_lanes % self._kernel.width:
            lanes = torch.cat([lanes, lanes[:, :, -1:].expand(-1, -1, spare)], 2)
        values, gradient = lanes.new_empty(n_jobs, lanes.shape[2]), lanes.new_empty(lanes.shape)
        self._launch(data, units, lanes, values, gradient, data.longest * self._n_taped)
        return values[:, :n_lanes].to(coefficients.device), gradient[:, :, :n_lanes].to(coefficients.device)

    def outputs(self, data: Sequences, coefficients: Tensor) -> Tensor:
        lanes = coefficients[:, :, None].to(self._kernel.device)
        values = lanes.new_empty(len(data.rows), 1 + self._n_outputs)
        self._launch(data, torch.arange(len(lanes)), lanes, values, lanes.new_empty(0), 0)
        return values.to(coefficients.device)

    def _launch(
        self, data: Sequences, units: Tensor, lanes: Tensor, values: Tensor, gradient: Tensor, tape_length: int
    ) -> None:
        program, kernel = self.program, self._kernel
        # The kernel trusts these shapes with raw pointers.
        assert lanes.shape[:2] == (len(units), program.n_coefficients) and data.rows.shape[1] == program.n_columns
        assert lanes.dtype == data.rows.dtype == torch.float64 and units.dtype == torch.int64
        n_blocks = lanes.shape[2] // kernel.width
        n_trials = int(data.rows_per_unit[units].sum()) * n_blocks
        inputs = [units, data.unit_starts, data.sequence_starts, data.rows, lanes]
        kernel.launch(
            len(units) * n_blocks,
            lanes.shape[2],
            scratch_slots(program, tape_length),
            [*(array.to(kernel.device).contiguous() for array in inputs), values, gradient],
            self.threads if n_trials >= self.threads * TRIALS_PER_THREAD else 1,
        )


@lru_cache(maxsize=256)
def _compiled(program: Program, device: str, differentiate: bool) -> tuple[CpuKernel | CudaKernel, int, int]:
    traced = trace(program, differentiate=differentiate)
    width = LANES if differentiate and device == "cpu" else 1
    function = emit(program, traced, width, differentiate=differentiate)
    kernel = CpuKernel(function, width) if device == "cpu" else CudaKernel(function)
    return kernel, len(traced.outputs), len(taped(traced))
