"""Record what a program does, and what autograd does to differentiate it, as a scalar graph.

Each tensor's storage gets a shadow that holds one node number for each element. Views and in-place
operations then need no rules of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rlpipe.engine.arraywise import ARRAYWISE, REARRANGING, Nodes
from rlpipe.engine.elementwise import ELEMENTWISE, is_true, trunc
from rlpipe.engine.graph import Graph, Scalar
from rlpipe.engine.program import Program
from rlpipe.engine.special import SPECIAL

ALIASES = {
    "_index_put_impl": "index_put",
    "bitwise_and": "logical_and",
    "bitwise_not": "logical_not",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
}


class Untraceable(Exception):
    """The program uses an operation that only the eager engine can run."""


@dataclass(frozen=True)
class Traced:
    """Nodes over the inputs `state`, `coefficient`, `row`, and `adjoint`: the gradient that flows back in."""

    initial: list[Scalar]
    initial_gradient: list[Scalar]
    next_state: list[Scalar]
    loglik: Scalar
    outputs: list[Scalar]
    state_gradient: list[Scalar]
    coefficient_gradient: list[Scalar]


def trace(program: Program, *, differentiate: bool) -> Traced:
    tracer = Tracer()
    with torch.inference_mode(False), torch.enable_grad(), tracer:
        state = tracer.input("state", program.n_state).requires_grad_(differentiate)
        coefficients = tracer.input("coefficient", program.n_coefficients).requires_grad_(differentiate)
        row = tracer.input("row", program.n_columns)
        initial = program.initial(coefficients, row)
        next_state, loglik, outputs = program.step(state, coefficients, row)

        def gradient(result: Tensor, extra: Tensor | float, *inputs: Tensor) -> Sequence[Tensor]:
            total = result @ tracer.input("adjoint", len(result)) + extra
            if not total.requires_grad:
                return [torch.zeros_like(x) for x in inputs]
            return torch.autograd.grad(total, inputs, materialize_grads=True)

        backward = [*gradient(initial, 0.0, coefficients), *gradient(next_state, loglik, state, coefficients)]
    first, after, (score,), written, *gradients = (
        list(tracer.nodes(x).ravel()) for x in (initial, next_state, loglik, outputs, *backward)
    )
    return Traced(first, gradients[0], after, score, written, gradients[1], gradients[2])


class Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        # The tensor is kept so that no other takes over its address.
        self._shadows: dict[int, tuple[Tensor, np.ndarray]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes longer than any fit

    def input(self, name: str, size: int) -> Tensor:
        tensor = torch.zeros(size, dtype=torch.float64)
        self._store(tensor, np.array([self.graph.input(name, i) for i in range(size)], object))
        return tensor

    def nodes(self, tensor: Tensor) -> Nodes:
        if self._is_known(tensor):
            make, keys = self.graph.nodes.__getitem__, self._numbers(tensor)
        else:
            make, keys = self.graph.constant, np.array(tensor.tolist(), float).reshape(tensor.shape)  # type: ignore[assignment]
        return np.asarray(np.frompyfunc(make, 1, 1)(keys), object)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        name = ALIASES.get(name, name)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable(f"torch.{name} is random")
        shape_only = name.endswith("_like") or name.startswith("new_")
        is_view = func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags
        if is_view or shape_only or not any(map(self._is_known, tensors)):
            return func(*args, **kwargs)

        try:
            values = self._lower(name, func, args, kwargs)
        except (NotImplementedError, TypeError) as error:
            raise Untraceable(f"the fused engine has no rule for this use of torch.{name}") from error
        result = func(*args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        for tensor, nodes in zip(results, values if isinstance(values, tuple) else (values,), strict=False):
            self._store(tensor, nodes, cast=name in ("_to_copy", "copy"))
        return result

    def _lower(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if name == "_to_copy":
            return self.nodes(args[0])
        if name in REARRANGING and not (name == "constant_pad_nd" and any(args[2:])):
            number = np.frompyfunc(lambda node: node.number, 1, 1)
            numbered = tree_map_only(Tensor, lambda x: torch.tensor(np.array(number(self.nodes(x)), int)), args)
            return np.frompyfunc(self.graph.nodes.__getitem__, 1, 1)(func(*numbered, **kwargs).numpy())
        if name.startswith("index") and any(
            x.dtype == torch.bool for x in tree_leaves(args[1]) if isinstance(x, Tensor)
        ):
            raise NotImplementedError
        if name == "index_put":
            args = args[:4]
        args, kwargs = tree_map_only(Tensor, self.nodes, (args, kwargs))
        if name in ARRAYWISE:
            return ARRAYWISE[name](*args, **kwargs)
        if not (rule := ELEMENTWISE.get(name) or SPECIAL.get(name)):
            raise NotImplementedError
        return self._each(rule, args, kwargs)

    def _each(self, rule: Callable[..., Scalar], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands = [self.graph.constant(x) if isinstance(x, int | float) else x for x in args]
        return np.frompyfunc(lambda *scalars: rule(*scalars, **kwargs), len(operands), 1)(*operands)

    def _is_known(self, tensor: Tensor) -> bool:
        """Whether it may depend on an input. Any other tensor is a constant."""
        return tensor.untyped_storage().data_ptr() in self._shadows

    def _numbers(self, tensor: Tensor) -> np.ndarray:
        shadow = self._shadows[tensor.untyped_storage().data_ptr()][1][tensor.storage_offset() :]
        return np.lib.stride_tricks.as_strided(shadow, tensor.shape, [8 * s for s in tensor.stride()])

    def _store(self, tensor: Tensor, nodes: Any, cast: bool = False) -> None:
        if tensor.numel() == 0:
            return
        if not self._is_known(tensor):  # an in-place operation leaves the rest of the storage constant
            storage = tensor.untyped_storage()
            whole = tensor.detach().as_strided((storage.nbytes() // tensor.element_size(),), (1,), 0)
            numbers = np.array([self.graph.constant(x).number for x in whole.tolist()], np.int64)
            self._shadows[storage.data_ptr()] = (tensor, numbers)

        def number(node: Scalar | float) -> int:
            node = node if isinstance(node, Scalar) else self.graph.constant(node)
            if cast and not tensor.is_floating_point():
                node = is_true(node) if tensor.dtype == torch.bool else trunc(node)
            return node.number

        self._numbers(tensor)[...] = np.frompyfunc(number, 1, 1)(nodes)
