"""Compile a kernel to PTX, with one thread for each lane, and launch it on PyTorch's stream."""

import ctypes
import re
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from llvmlite import binding as llvm
from llvmlite import ir
from torch import Tensor

from rlpipe.engine.arithmetic import INT, Value
from rlpipe.engine.kernel import COUNTS, Launch, optimised

BLOCK = 128
BYTES_PER_BATCH = 2**33  # with room for a batch on each of many threads
SCRATCH_PER_BATCH = 2**27


def why_no_gpu(*, fused: bool = True) -> str | None:
    """The reason, and its remedy."""
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU here. Use --device cpu, or a CUDA build of PyTorch."
    if fused and not (find_spec("cuda") and find_spec("cuda.bindings")):
        return "this needs the package cuda-bindings. Install rlpipe with its `cuda` extra."
    if fused and torch.cuda.get_device_capability() < (7, 0):
        return "this GPU is older than NVIDIA's Volta. Use --device cpu."
    if torch.version.hip is None and not _is_built_for(capability := torch.cuda.get_device_capability()):
        return (
            "this build of PyTorch has no code for this GPU, whose compute capability is {}.{}. Install one that has, "
            "or use --device cpu."
        ).format(*capability)
    return None


def _is_built_for(capability: tuple[int, int]) -> bool:
    """Machine code runs on later GPUs of its own generation, and PTX on any later one."""
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())):
        if (built := divmod(int(number), 10)) <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return False


def has_fast_doubles() -> bool:
    """Most cards but those for data centres are 32 or 64 times slower in float64, and no match for a few cores."""
    from cuda.bindings import driver

    ratio = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO
    return _driver("cuDeviceGetAttribute", ratio, _driver("cuDeviceGet", torch.cuda.current_device())) <= 4


@cache
def capacity(device: str) -> int:
    """How many of the CPU's batches of work make one on this device. On a GPU, its free memory decides."""
    return 1 if device == "cpu" else max(1, torch.cuda.mem_get_info()[0] // BYTES_PER_BATCH)


def to_ptx(work: Value) -> str:
    """PTX whose entry point `launch` takes the arguments of `work`, less the thread's number."""
    work.linkage = "internal"
    work.attributes.add("alwaysinline")
    entry = ir.Function(work.module, ir.FunctionType(ir.VoidType(), work.ftype.args[1:]), "launch")
    entry.calling_convention = "ptx_kernel"
    b = ir.IRBuilder(entry.append_basic_block())

    def register(name: str) -> Value:
        reader = ir.Function(work.module, ir.FunctionType(ir.IntType(32), []), f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return b.zext(b.call(reader, []), INT)

    b.call(work, [b.add(b.mul(register("ctaid"), register("ntid")), register("tid")), *entry.args])
    b.ret_void()

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    machine = target.create_target_machine(cpu="sm_70", codemodel="small", opt=2)
    return machine.emit_assembly(optimised(work.module, machine))


class CudaKernel:
    width = 1

    def __init__(self, function: Value) -> None:
        torch.zeros(1, device="cuda")  # makes PyTorch's context the current one
        module = _driver("cuModuleLoadData", to_ptx(function).encode() + b"\0")
        self._entry = _driver("cuModuleGetFunction", module, b"launch")

    def __call__(self, launch: Launch, arrays: list[Tensor], threads: int) -> None:
        n_items, n_lanes, _, n_slots = launch
        room = SCRATCH_PER_BATCH * capacity("cuda") // (8 * BLOCK * max(n_slots, 1))
        n_blocks = max(1, min(-(-n_items // BLOCK), room))
        scratch = torch.empty(n_slots * n_blocks * BLOCK, dtype=torch.float64, device="cuda")
        values = (n_blocks * BLOCK, 0, n_items, n_lanes, *(array.data_ptr() for array in (scratch, *arrays)))
        types = (ctypes.c_longlong,) * (len(COUNTS) - 1) + (ctypes.c_void_p,) * (1 + len(arrays))
        stream = torch.cuda.current_stream().cuda_stream
        _driver("cuLaunchKernel", self._entry, n_blocks, 1, 1, BLOCK, 1, 1, 0, stream, (values, types), 0)


def _driver(call: str, *args: Any) -> Any:
    from cuda.bindings import driver

    status, *results = getattr(driver, call)(*args)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{call} failed with {status.name}")
    return results[0] if results else None
