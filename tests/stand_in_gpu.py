"""A stand-in for a GPU. It computes on the CPU, but refuses what CUDA would: tensors of two devices in one operation,
and NumPy views of the device's memory."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from rlpipe.engine import fused
from rlpipe.engine.cpu import CpuKernel

CUDA = torch.device("cuda")
MAKERS = {Tensor.new_tensor, Tensor.copy_}  # these may read from the CPU


def _is_there(x):
    return getattr(x, "on_stand_in", False)


def _names(x, device):
    return isinstance(x, str | torch.device) and str(x) == device


class _StandIn(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        everything = tree_leaves((args, kwargs))
        tensors = [x for x in everything if isinstance(x, Tensor)]
        there = any(map(_is_there, tensors))
        if function == Tensor.device.__get__ and there:
            return CUDA
        if function is Tensor.numpy and there and not kwargs.get("force"):
            raise TypeError("a tensor on the GPU has no NumPy view")
        if function is Tensor.cpu or any(_names(x, "cpu") for x in everything):
            there = False
        elif any(_names(x, "cuda") for x in everything):
            there = True
        elif function is Tensor.to and isinstance(args[1], Tensor):
            there = _is_there(args[1])
        elif function in MAKERS:
            there = _is_there(args[0])
        elif there:
            if function in (Tensor.__getitem__, Tensor.__setitem__):  # an index may come from the CPU
                tensors = [args[0], *(x for x in args[2:] if isinstance(x, Tensor))]
            if not all(_is_there(x) or not x.dim() for x in tensors):
                raise RuntimeError(f"{function.__name__} was given tensors on two devices")
        args, kwargs = tree_map(lambda x: "cpu" if _names(x, "cuda") else x, (args, kwargs))
        result = function(*args, **kwargs)
        if function in (Tensor.to, Tensor.cpu) and there != _is_there(args[0]):
            result = result.clone()
        for x in tree_leaves(result):
            if isinstance(x, Tensor) and there:
                x.on_stand_in = True
        return result


class _Kernel(CpuKernel):
    def __init__(self, function):
        super().__init__(function, 1)

    def __call__(self, launch, arrays, threads):
        assert all(map(_is_there, arrays))
        super().__call__(launch, arrays, 1)


@contextmanager
def stand_in_gpu():
    with (
        patch.object(fused, "CudaKernel", _Kernel),
        patch.object(torch.cuda, "mem_get_info", lambda: (2**33, 2**33)),
        _StandIn(),
    ):
        yield
