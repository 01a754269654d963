"""The fast engine: a program traced, compiled and run as one kernel."""

from functools import lru_cache
from threading import Lock
from time import perf_counter

import torch
from torch import Tensor

from rlpipe.engine.cpu import LANES, WIDE_WORK, CpuKernel
from rlpipe.engine.cuda import CudaKernel
from rlpipe.engine.kernel import Launch, emit, scratch_slots
from rlpipe.engine.program import Backend, Program, Result, Sequences
from rlpipe.engine.schedule import taped
from rlpipe.engine.tracer import trace

Kernel = CpuKernel | CudaKernel
_COMPILING = Lock()  # LLVM's context is shared


class Fused:
    name = "fused"

    def __init__(self, program: Program, backend: Backend, *, differentiate: bool) -> None:
        self.program, self.threads, self.device = program, backend.threads, backend.device
        self._width = LANES if differentiate and self.device == "cpu" else 1
        self._kernels: dict[tuple[Result, int], tuple[Kernel, int, int]] = {}
        self.compile_seconds = 0.0
        self._compile("gradient" if differentiate else "outputs", self._width)

    def likelihood(self, data: Sequences, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        return self._in_lanes("gradient", data, units, coefficients)

    def values(self, data: Sequences, units: Tensor, coefficients: Tensor) -> Tensor:
        return self._in_lanes("values", data, units, coefficients)[0]

    def _in_lanes(self, result: Result, data: Sequences, units: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        n_jobs, n_coefficients, n_lanes = coefficients.shape
        n_trials, width = n_jobs * data.mean_rows, self._width
        large = n_trials * n_lanes >= WIDE_WORK or result == "values"  # which has to be compiled in any case
        if width > 1 and large and -n_lanes % (2 * width) < n_lanes / 5:
            width *= 2
        kernel, _, n_taped = self._compile(result, width)
        lanes = coefficients.to(self.device)
        if spare := -n_lanes % width:
            lanes = torch.cat([lanes, lanes[:, :, -1:].expand(-1, -1, spare)], 2)
        values = lanes.new_empty(n_jobs, lanes.shape[2])
        gradient = lanes.new_empty(n_jobs, n_coefficients * (result == "gradient"), lanes.shape[2])
        self._launch(kernel, data, units, n_trials, [lanes, values, gradient], data.longest * n_taped)
        return values[:, :n_lanes].to(coefficients.device), gradient[:, :, :n_lanes].to(coefficients.device)

    def outputs(self, data: Sequences, coefficients: Tensor) -> Tensor:
        kernel, n_outputs, _ = self._compile("outputs", 1)
        lanes = coefficients[:, :, None].to(self.device)
        values = lanes.new_empty(len(data.rows), 1 + n_outputs)
        self._launch(kernel, data, torch.arange(len(lanes)), len(values), [lanes, values, lanes.new_empty(0)], 0)
        return values.to(coefficients.device)

    def _compile(self, result: Result, width: int) -> tuple[Kernel, int, int]:
        if (result, width) not in self._kernels:
            began = perf_counter()
            with _COMPILING:
                self._kernels[result, width] = _compiled(self.program, self.device, result, width)
            self.compile_seconds += perf_counter() - began
        return self._kernels[result, width]

    def _launch(
        self, kernel: Kernel, data: Sequences, units: Tensor, n_trials: float, arrays: list[Tensor], tape_length: int
    ) -> None:
        program, (lanes, *results) = self.program, arrays
        # The kernel trusts these shapes with raw pointers.
        assert lanes.shape[:2] == (len(units), program.n_coefficients) and data.rows.shape[1] == program.n_columns
        assert lanes.dtype == data.rows.dtype == torch.float64 and units.dtype == torch.int64
        inputs = [units.to(self.device).contiguous(), *data.on(self.device), lanes.contiguous()]
        n_items = len(units) * lanes.shape[2] // kernel.width
        launch = Launch(n_items, lanes.shape[2], n_trials * lanes.shape[2], scratch_slots(program, tape_length))
        kernel(launch, [*inputs, *results], self.threads)


_traced = lru_cache(maxsize=8)(trace)  # one trace serves every width, with the gradient and without


@lru_cache(maxsize=256)
def _compiled(program: Program, device: str, result: Result, width: int) -> tuple[Kernel, int, int]:
    """The kernel, and how many values it writes and tapes on each trial."""
    traced = _traced(program, differentiate=result != "outputs")
    function = emit(program, traced, width, result)
    kernel = CpuKernel(function, width) if device == "cpu" else CudaKernel(function)
    return kernel, len(traced.outputs), len(taped(traced)) if result == "gradient" else 0
