"""Compile a kernel for this processor, and run it on several threads."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import torch
from llvmlite import binding as llvm
from torch import Tensor

from rlpipe.engine.arithmetic import Value
from rlpipe.engine.kernel import ARRAYS, COUNTS, Launch, optimised

LANES = 8
# Instructions, as for 350 options. Optimising makes a kernel three times as fast, in time that grows as their square.
MOST_OPTIMISED = 50_000
# These three count trials times lanes.
WIDE_WORK = 1_500_000  # twice the lanes hide the latency of exp and division, which repays compiling for them
WORK_PER_SHARE = 100_000  # with less, waking a thread costs more than it saves
MOST_WORK_PER_SHARE = 5_000_000  # Ctrl-C is heard only between shares
SHARES_PER_THREAD = 4  # so that long sequences in one share do not keep the others waiting


class CpuKernel:
    def __init__(self, function: Value, width: int) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        optimise = sum(len(block.instructions) for block in function.blocks) <= MOST_OPTIMISED
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=2 if optimise else 0, jit=True
        )
        module = optimised(function.module, machine) if optimise else llvm.parse_assembly(str(function.module))
        self._code = llvm.create_mcjit_compiler(module, machine)
        self._code.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(COUNTS), *[ctypes.c_void_p] * len(ARRAYS))
        self.work = signature(self._code.get_function_address(function.name))
        self.width = width

    def __call__(self, launch: Launch, arrays: list[Tensor], threads: int) -> None:
        pointers = [array.data_ptr() for array in arrays]

        def run(items: tuple[int, int]) -> None:
            scratch = torch.empty(launch.n_slots * self.width, dtype=torch.float64)
            self.work(0, 1, *items, launch.n_lanes, scratch.data_ptr(), *pointers)

        for_threads = min(threads * SHARES_PER_THREAD, launch.size // WORK_PER_SHARE) if threads > 1 else 1
        n_shares = max(1, min(int(max(for_threads, launch.size // MOST_WORK_PER_SHARE)), launch.n_items))
        shares = pairwise(launch.n_items * k // n_shares for k in range(n_shares + 1))
        list(_pool(threads).map(run, shares) if threads > 1 and n_shares > 1 else map(run, shares))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "rlpipe-kernel")
