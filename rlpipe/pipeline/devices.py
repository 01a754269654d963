"""Which engine and device a run's fits use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from rlpipe.engine import Backend
from rlpipe.engine.cuda import has_fast_doubles, why_no_gpu
from rlpipe.errors import InputError
from rlpipe.estimators.effort import Job, seconds_saved_by_gpu

WORTH_STARTING = 4.0  # seconds; starting CUDA and loading its libraries takes over two


def choose_backend(engine: str, device: str, threads: int | None) -> Backend:
    if engine not in ("fused", "eager"):
        raise InputError(f"there is no engine '{engine}'. Choose fused or eager.")
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"there is no device '{device}'. Choose auto, cpu or cuda.")
    if device == "cuda" and (reason := why_no_gpu(fused=engine == "fused")):
        raise InputError(f"--device cuda: {reason}")
    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"cannot use {threads} threads. Choose from 1 to 1024.")
    return Backend(
        "fused" if engine == "fused" else "eager",
        "cuda" if device == "cuda" else "cpu",
        threads or torch.get_num_threads(),
        may_move=device == "auto" and engine == "fused",
    )


def backend_for(backend: Backend, jobs: Iterable[Job]) -> Backend:
    """The GPU in its place, if that is allowed and would clearly be faster."""
    # The work is weighed first, since even asking for a GPU takes longer than a small fit.
    worthwhile = backend.may_move and sum(seconds_saved_by_gpu(*job) for job in jobs) > WORTH_STARTING
    return replace(backend, device="cuda") if worthwhile and not why_no_gpu() and has_fast_doubles() else backend


@contextmanager
def plain_memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise OSError("the GPU ran out of memory. Free some, or use --device cpu.") from None
