"""Let ordinary PyTorch mean the same when one call stands for every trial and subject.

Wherever PyTorch would turn a tensor into a Python number, and so freeze it at whatever it held while being traced,
the operation is either rewritten or refused.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rlpipe.errors import InputError

AS_NUMBER = (
    "this turns a tensor into a plain number, as math.exp, NumPy, float() and .item() do, but it stands for every "
    "trial at once. Use torch's own functions, such as torch.exp(x)."
)
RANDOM = "a model cannot draw random numbers itself. Hand the probabilities to trial.choose or trial.observe."
REFUSED = {
    "__bool__": "Python's if, and, or, not, max and min cannot look at a tensor, which stands for every trial at "
    "once. Use torch.where(condition, a, b), the operators &, | and ~, x.max(), or torch.maximum(a, b).",
    "__index__": "a tensor cannot index a list or count a range. Make the list a tensor, with torch.tensor([...]).",
    **dict.fromkeys(("__float__", "__int__", "__array__", "__contains__", "item", "tolist", "numpy"), AS_NUMBER),
    **dict.fromkeys(("rand", "randn", "rand_like", "randn_like", "randint", "normal", "normal_", "uniform_"), RANDOM),
    **dict.fromkeys(("bernoulli", "multinomial", "randperm"), RANDOM),
}
MAX_UNKNOWNS = 6  # the code for a system of equations grows with their cube
FACTORIES = {"zeros", "ones", "empty", "full", "eye", "arange", "linspace"}
VIEWS = {"__getitem__", "__get__", "view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "transpose", "unbind"}
UPDATES = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}


class Ordinary(TorchFunctionMode):
    def __init__(self, like: Tensor) -> None:
        """`like` is batched in every way that the engine batches."""
        super().__init__()
        self._like = like
        self._write_backs: dict[int, tuple[Tensor, Callable[[], None]]] = {}

    def fresh(self, value: Tensor) -> Tensor:
        """A copy that anything may be written into."""
        return self._like.new_zeros(value.shape, dtype=value.dtype).copy_(value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in REFUSED:
            raise InputError(REFUSED[name])
        args = [_double(x) for x in args]
        result = self._call(name, func, args, {key: _double(x) for key, x in (kwargs or {}).items()})
        # Picking by a tensor makes a copy where PyTorch gives a view, so q[i][j] = x has to be passed back to q.
        if args and id(args[0]) in self._write_backs:
            write_back = self._write_backs[id(args[0])][1]
            if name in UPDATES or (name.endswith("_") and not name.endswith("__")):
                write_back()
            elif name in VIEWS:
                for view in tree_leaves(result):
                    self._write_backs.setdefault(id(view), (view, write_back))
        return result

    def _call(self, name: str, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        match name, args:
            case "__getitem__", [x, key] if _has_mask(key):
                raise InputError("a mask picks a number of values that may change. Use torch.where(mask, x, 0).")
            case "__getitem__", [x, key] if _picks(key):
                picked = _read(x, key)
                self._write_backs[id(picked)] = picked, partial(self._pass_back, x, key, picked)
                return picked
            case "__setitem__", [x, Tensor(dtype=torch.bool) as mask, value]:
                x.copy_(torch.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), value, x))
                return None
            case "__setitem__", [x, key, value] if _picks(key):
                return _write(x, key, value)
            case ("tensor" | "as_tensor" | "asarray", [values]) | ("new_tensor", [_, values]):
                made = _stacked(values) if _holds_tensor(values) else func(*args, **kwargs)
                return self.fresh(made.to(kwargs.get("dtype") or made.dtype))
            case "linalg_solve", [a, b] if _is_small(a) and b.ndim in (1, 2) and len(b) == len(a) and not kwargs:
                return _solved(a, b.reshape(len(b), -1)).reshape(b.shape)
            case "linalg_inv" | "inverse", [a] if _is_small(a):
                return _solved(a, torch.eye(len(a), dtype=a.dtype, device=a.device))
            case "float", [x]:
                return x.double()
            case "one_hot", [x, *size] if size or kwargs:
                return (x[..., None] == torch.arange(*size, *kwargs.values(), device=x.device)).double()
            case ("sqrt", [x]) | ("pow" | "__pow__", [Tensor() as x, Tensor() | float()]):
                # The slope at 0 is infinite, which makes a NaN of the gradient even where x cannot move.
                args[0] = torch.where(x == 0, x.detach(), x)
        result = func(*args, **kwargs)
        return self.fresh(result) if name in FACTORIES else result

    def _pass_back(self, x: Tensor, key: Any, picked: Tensor) -> None:
        _write(x, key, picked)
        if id(x) in self._write_backs:
            self._write_backs[id(x)][1]()


def _double(argument: Any) -> Any:
    return torch.float64 if argument is torch.float32 else argument


def _holds_tensor(values: Any) -> bool:
    return any(isinstance(x, Tensor) for x in tree_leaves(values))


def _stacked(values: Any) -> Tensor:
    if not isinstance(values, list | tuple):
        return torch.as_tensor(values)
    parts = [_stacked(part) for part in values]
    device = next((part.device for part in parts if part.device.type != "cpu"), "cpu")
    return torch.stack([part.to(device) for part in parts])


def _is_small(matrix: Tensor) -> bool:
    return matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] <= MAX_UNKNOWNS


def _solved(a: Tensor, b: Tensor) -> Tensor:
    """Gaussian elimination with row swaps, which compiles, and gives no error for the zeros that a trace runs on."""
    n, rows = len(a), list(torch.cat([a, b], 1))
    for k in range(n):
        for j in range(k + 1, n):
            larger = rows[j][k].abs() > rows[k][k].abs()
            rows[k], rows[j] = torch.where(larger, rows[j], rows[k]), torch.where(larger, rows[k], rows[j])
        pivot = rows[k] / rows[k][k]
        rows = [pivot if j == k else row - row[k] * pivot for j, row in enumerate(rows)]
    return torch.stack(rows)[:, n:]


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _has_mask(key: Any) -> bool:
    return any(isinstance(part, Tensor) and part.dtype == torch.bool and part.ndim for part in _parts(key))


def _picks(key: Any) -> list[int]:
    """Where in an index there are single numbers held in tensors."""
    tensors = {j: part for j, part in enumerate(_parts(key)) if isinstance(part, Tensor)}
    if any(part.ndim and part.is_floating_point() for part in tensors.values()):
        raise InputError("a one-hot vector is not an index. Write q @ chosen, or q[chosen.argmax()].")
    return [j for j, part in tensors.items() if part.ndim == 0]


def _cases(x: Tensor, key: Any) -> Iterator[tuple[Any, Tensor | bool]]:
    """Each plain index that the key may stand for, and whether it does."""
    if not (picks := _picks(key)):
        yield key, True
        return
    parts, j = _parts(key), picks[0]
    from_end = any(part is Ellipsis for part in parts[:j])
    dim = -sum(part is not None for part in parts[j:]) if from_end else sum(part is not None for part in parts[:j])
    for k in range(x.shape[dim]):
        hit = (parts[j] == k) | (parts[j] == k - x.shape[dim])
        for plain, others in _cases(x, (*parts[:j], k, *parts[j + 1 :])):
            yield plain, hit & others


def _read(x: Tensor, key: Any) -> Tensor:
    value: Any = False if x.dtype == torch.bool else math.nan  # an index out of range must not pass for another
    for plain, hit in _cases(x, key):
        value = torch.where(torch.as_tensor(hit), x[plain], value)
    return value


def _write(x: Tensor, key: Any, value: Any) -> None:
    found: Any = False
    for plain, hit in _cases(x, key):
        x[plain] = torch.where(torch.as_tensor(hit), value, x[plain])
        found = hit | found
    if x.is_floating_point():
        x.copy_(torch.where(found, x, math.nan))
